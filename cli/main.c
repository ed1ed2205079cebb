/* The whet command: finds the subcommand, runs it, and frees what it opened. */
#include "cli.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

typedef struct command {
    const char *name;
    unsigned bit;
    int (*run)(job *work);
    int least_operands;
    int most_operands;
    const char *operands;
    const char *summary;
    const char *examples;
} command;

/* manual.awk reads this table too, and counts on its layout. */
/* clang-format off */
static const command commands[] = {
    {"data", DATA, command_data, 1, 1, "DATA", "show how the images and labels are understood",
     "  whet data photos\n"
     "  whet data labels.csv --labels 2 --json\n"},
    {"finetune", FINETUNE, command_finetune, 2, 2, "MODEL DATA -o DIR", "fine-tune a model on your images",
     "  whet finetune hf:timm/resnet18.a1_in1k photos -o tuned\n"
     "  whet finetune net.onnx labels.csv -o tuned --freeze backbone --skip-bad\n"
     "  whet finetune hf:timm/resnet18.a1_in1k photos -o tuned --resume\n"},
    {"predict", PREDICT, command_predict, 2, INT_MAX, "MODEL FILE-OR-FOLDER...", "classify, detect, segment, inspect, measure or embed",
     "  whet predict tuned new.jpg --top 2\n"
     "  whet predict tuned photos --csv\n"
     "  whet predict tuned new.jpg --explain -o pictures\n"
     "  whet predict tuned new.jpg --embed --json\n"},
    {"eval", EVAL, command_eval, 2, 2, "MODEL DATA", "measure accuracy, per class too",
     "  whet eval tuned photos\n"
     "  whet eval tuned photos --split val -o scores\n"},
    {"quantize", QUANTIZE, command_quantize, 2, 2, "MODEL DATA -o DIR", "make a model run in 8 bits",
     "  whet quantize tuned photos -o small\n"
     "  whet quantize tuned photos -o small --tolerance 0.2 --overwrite\n"},
    {"run", RUN, command_run, 1, 1, "MODEL -i [NAME=]X.npy -o DIR", "run raw tensors",
     "  whet run net.onnx -i x.npy -o outputs\n"
     "  whet run net.onnx -i x.npy -o outputs --debug\n"},
    {"export", EXPORT, command_export, 1, 1, "MODEL -o X.onnx", "write as ONNX",
     "  whet export tuned -o tuned.onnx\n"},
    {"check", CHECK, command_check, 1, INT_MAX, "MODEL [IMAGE...]", "compare two devices, kernel by kernel",
     "  whet check tuned new.jpg --precision f32\n"},
    {"bench", BENCH, command_bench, 1, 1, "MODEL", "time inference or training",
     "  whet bench tuned --batch 8 --train\n"
     "  whet bench tuned --profile --trace step.json\n"},
    {"info", INFO, command_info, 1, 1, "MODEL", "list layers and sizes",
     "  whet info net.onnx\n"},
    {"download", DOWNLOAD, command_download, 1, 1, "hf:OWNER/NAME", "fetch a model, and print its directory",
     "  whet download hf:timm/resnet18.a1_in1k\n"},
    {"devices", DEVICES, command_devices, 0, 0, "", "list this machine's devices",
     "  whet devices --json\n"},
    {"doctor", DOCTOR, command_doctor, 0, 0, "", "test this machine's devices and libraries",
     "  whet doctor\n"},
};

static const char model_help[] =
    "\nMODEL is hf:OWNER/NAME, a model directory, a .safetensors or .onnx file, or an architecture\n"
    "such as resnet50 (random weights).\n";
static const char data_help[] =
    "\nDATA is a directory with a folder per class, or with images and their masks, boxes (COCO, YOLO,\n"
    "Pascal VOC) or CSV list, in splits or not. It may also be a .csv, .rec, .json or .yaml file, or\n"
    "synthetic[:IMAGES[,CLASSES]].\n";
/* clang-format on */

static void print_overview(FILE *stream)
{
    fputs("usage: whet COMMAND [OPTION...]\n\n", stream);
    for (size_t i = 0; i < COUNT(commands); i++)
        fprintf(stream, "  %-9s %-29s %s\n", commands[i].name, commands[i].operands,
                commands[i].summary);
    fputs(model_help, stream);
    fputs(data_help, stream);
    fputs(
        "\n  whet finetune hf:timm/resnet18.a1_in1k photos -o tuned\n  whet predict tuned new.jpg\n"
        "\n'whet COMMAND --help' gives a command's options and examples.\n",
        stream);
}

static int run_command(const command *chosen, job *work, int argc, char **argv)
{
    TRY_EXIT(parse_arguments(&work->given, chosen->bit, argc, argv));
    if (work->given.help) {
        printf("usage: whet %s%s%s [OPTION...]\n\n%c%s.\n%s%s", chosen->name,
               *chosen->operands ? " " : "", chosen->operands, toupper(*chosen->summary),
               chosen->summary + 1, strstr(chosen->operands, "MODEL") ? model_help : "",
               strstr(chosen->operands, "DATA") ? data_help : "");
        print_options(chosen->bit);
        printf("\nExamples:\n%s", chosen->examples);
        return EXIT_DONE;
    }
    if (work->given.operand_count < chosen->least_operands ||
        work->given.operand_count > chosen->most_operands)
        return usage_error("expected: whet %s %s", chosen->name, chosen->operands);
    set_quiet(work->given.quiet);
    return chosen->run(work);
}

static int dispatch(job *work, int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
        strcmp(argv[1], "help") == 0) {
        print_overview(stdout);
        return EXIT_DONE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("whet %s\n", whet_version());
        return EXIT_DONE;
    }
    for (size_t i = 0; i < COUNT(commands); i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return run_command(&commands[i], work, argc - 1, argv + 1);
    return usage_error("there is no command '%s'", argv[1]);
}

int main(int argc, char **argv)
{
    job work = {0};
    int status = dispatch(&work, argc, argv);
    json_decref(work.report);
    whet_predictor_free(work.predictor);
    whet_predictor_free(work.explainer);
    whet_dataset_free(work.data);
    whet_model_free(work.model);
    status = close_device(&work, status);
    if (fflush(stdout) != 0 || ferror(stdout))
        return failure("cannot write the results");
    return status;
}
