/* The table of options, which drives both parsing and --help. */
#include "cli.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <string.h>

/* Each stores an option's text in its field, or returns what the text should have been. */
typedef const char *(*parser)(const char *text, const char *choices, void *field);

typedef struct option_row {
    const char *name;
    char letter;
    unsigned commands;
    parser parse;
    size_t field;
    const char *value; /* its name in the help; for a choice, the choices in their enum's order */
    const char *help;
} option_row;

static const char *as_flag(const char *text, const char *choices, void *field)
{
    *(bool *)field = true;
    return NULL;
}

static const char *as_text(const char *text, const char *choices, void *field)
{
    *(const char **)field = text;
    return NULL;
}

static const char *as_list(const char *text, const char *choices, void *field)
{
    text_list *list = field;
    if (list->count == COUNT(list->items))
        return "given at most 16 times";
    list->items[list->count++] = text;
    return NULL;
}

static const char *as_choice(const char *text, const char *choices, void *field)
{
    const char *at = choices;
    for (int index = 0; *at; index++) {
        size_t length = strcspn(at, "|");
        if (length == strlen(text) && strncmp(at, text, length) == 0) {
            *(int *)field = index;
            return NULL;
        }
        at += length + (at[length] == '|');
    }
    return choices;
}

/* Reads a whole number from 1 up. Returns what follows it, or NULL. */
static const char *read_count(const char *text, int *count)
{
    char *end;
    long number = strtol(text, &end, 10);
    *count = (int)number;
    return number >= 1 && number <= INT_MAX ? end : NULL;
}

static const char *as_count(const char *text, const char *choices, void *field)
{
    const char *end = read_count(text, field);
    return end && !*end ? NULL : "a whole number from 1 up";
}

static const char *as_size(const char *text, const char *choices, void *field)
{
    int *size = field;
    const char *end = read_count(text, &size[0]);
    size[1] = size[0];
    if (end && *end == 'x')
        end = read_count(end + 1, &size[1]);
    return end && !*end ? NULL : "a size such as 224 or 320x240";
}

static const char *as_seed(const char *text, const char *choices, void *field)
{
    char *end;
    errno = 0;
    *(uint64_t *)field = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && errno == 0 ? NULL : "a whole number from 0 up";
}

static const char *as_number(const char *text, const char *choices, void *field)
{
    char *end;
    double number = strtod(text, &end);
    *(double *)field = number;
    return end != text && !*end && isfinite(number) && number >= 0 ? NULL : "a number from 0 up";
}

static const char *as_triple(const char *text, const char *choices, void *field)
{
    double *triple = field;
    int count = 0;
    for (char *end; count < 3; text = end + 1) {
        triple[count] = strtod(text, &end);
        if (end == text || !isfinite(triple[count++]) || (*end && *end != ','))
            break;
        if (*end)
            continue;
        if (count == 2)
            break;
        for (; count < 3; count++)
            triple[count] = triple[0];
        triple[3] = 1;
        return NULL;
    }
    return "one number, or three with commas between";
}

#define FIELD(name) offsetof(arguments, name)
#define WITH_MODEL (ALL_COMMANDS & ~(DOWNLOAD | DEVICES))

/* clang-format off */
static const option_row rows[] = {
    {"output", 'o', FINETUNE | RUN, as_text, FIELD(output), "DIR", "where to write"},
    {"overwrite", 0, FINETUNE, as_flag, FIELD(overwrite), NULL, "replace a model that is already in DIR"},
    {"input", 'i', RUN, as_list, FIELD(inputs), "[NAME=]X.npy", "an input tensor; repeat for each"},
    {"epochs", 0, FINETUNE, as_count, FIELD(epochs), "N", "passes over the data (10)"},
    {"batch", 0, FINETUNE | PREDICT | EVAL | CHECK | BENCH, as_count, FIELD(batch), "N", "images a step (32; check 4; bench 1)"},
    {"optimizer", 0, FINETUNE, as_choice, FIELD(optimizer), "adamw|sgd", "SGD has momentum 0.9"},
    {"lr", 0, FINETUNE, as_number, FIELD(rate), "RATE", "the peak rate (AdamW 0.0005, SGD 0.02)"},
    {"head-lr-factor", 0, FINETUNE, as_number, FIELD(head_rate_factor), "X", "how much faster the last layer learns (10)"},
    {"weight-decay", 0, FINETUNE, as_number, FIELD(weight_decay), "X", "not on biases or norms (AdamW 0.05, SGD 0.0001)"},
    {"schedule", 0, FINETUNE, as_choice, FIELD(schedule), "cosine|constant", "after a warm-up over a tenth of the steps"},
    {"freeze", 0, FINETUNE, as_text, FIELD(freeze), "LAYERS", "'backbone', or a list such as conv1,bn1,layer1"},
    {"head", 0, FINETUNE, as_choice, FIELD(head), "auto|new|extend", "auto keeps the classes of a fine-tuned model"},
    {"no-crop", 0, FINETUNE, as_flag, FIELD(no_crop), NULL, "no random crops"},
    {"no-flip", 0, FINETUNE, as_flag, FIELD(no_flip), NULL, "no random flips"},
    {"top", 0, PREDICT, as_count, FIELD(top), "K", "how many classes to show (5)"},
    {"train", 0, CHECK | BENCH, as_flag, FIELD(train), NULL, "a training step, not inference"},
    {"against", 0, CHECK, as_text, FIELD(against), "DEVICE", "what to compare with (ref)"},
    {"seconds", 0, BENCH, as_number, FIELD(seconds), "S", "how long to measure (3)"},
    {"profile", 0, BENCH, as_flag, FIELD(profile), NULL, "time each kernel too"},
    {"seed", 0, WITH_MODEL, as_seed, FIELD(seed), "N", "for everything random (0)"},
    {"arch", 0, WITH_MODEL, as_text, FIELD(architecture), "NAME", "the architecture of a weights file"},
    {"size", 0, WITH_MODEL, as_size, FIELD(size), "N|WxH", "the input size"},
    {"fit", 0, WITH_MODEL, as_choice, FIELD(fit), "crop|stretch|letterbox", "how an image takes that size"},
    {"mean", 0, WITH_MODEL, as_triple, FIELD(mean), "A,B,C", "subtracted from the channels, in 0 to 255 units"},
    {"std", 0, WITH_MODEL, as_triple, FIELD(std), "A,B,C", "what the channels are then divided by"},
    {"bgr", 0, WITH_MODEL, as_flag, FIELD(bgr), NULL, "the model takes blue first"},
    {"device", 0, ALL_COMMANDS, as_text, FIELD(device), "NAME", "auto, cpu, cuda, cuda:N or ref"},
    {"precision", 0, ALL_COMMANDS, as_choice, FIELD(precision), "auto|f32|tf32|fp16|bf16", ""},
    {"layout", 0, ALL_COMMANDS, as_choice, FIELD(layout), "auto|nchw|nhwc", ""},
    {"threads", 0, ALL_COMMANDS, as_count, FIELD(threads), "N", "for the CPU and for loading (one per core)"},
    {"deterministic", 0, ALL_COMMANDS, as_flag, FIELD(deterministic), NULL, "the same bits on every run"},
    {"cache-dir", 0, ALL_COMMANDS, as_text, FIELD(cache_directory), "DIR", "for tuning results; '' for none (~/.cache/whet)"},
    {"json", 0, ALL_COMMANDS, as_flag, FIELD(json), NULL, "one JSON object a line"},
    {"quiet", 'q', ALL_COMMANDS, as_flag, FIELD(quiet), NULL, "no progress or notes"},
    {"verbose", 'v', ALL_COMMANDS, as_flag, FIELD(verbose), NULL, "log compiling and tuning"},
    {"help", 'h', ALL_COMMANDS, as_flag, FIELD(help), NULL, "show this"},
};
/* clang-format on */

enum { FIRST_LONG_CODE = 256 };

static int code_of(size_t row)
{
    return rows[row].letter ? rows[row].letter : FIRST_LONG_CODE + (int)row;
}

static int apply(arguments *given, unsigned command, int code, char **argv)
{
    if (code == ':')
        return usage_error("%s needs a value", argv[optind - 1]);
    for (size_t i = 0; i < COUNT(rows); i++) {
        if (code_of(i) != code)
            continue;
        if (!(rows[i].commands & command))
            return usage_error("'whet %s' does not take --%s", argv[0], rows[i].name);
        const char *expected = rows[i].parse(optarg, rows[i].value, (char *)given + rows[i].field);
        return expected ? usage_error("--%s must be %s, not '%s'", rows[i].name, expected, optarg)
                        : EXIT_DONE;
    }
    if (optopt > 0 && optopt < FIRST_LONG_CODE)
        return usage_error("there is no option -%c", optopt);
    return usage_error("there is no option %s", argv[optind - 1]);
}

int parse_arguments(arguments *given, unsigned command, int argc, char **argv)
{
    struct option options[COUNT(rows) + 1] = {{0}};
    for (size_t i = 0; i < COUNT(rows); i++)
        options[i] = (struct option){rows[i].name, rows[i].value ? required_argument : no_argument,
                                     NULL, code_of(i)};
    *given = (arguments){
        .fit = -1, .rate = -1, .weight_decay = -1, .head_rate_factor = -1, .seconds = -1};
    for (int code; (code = getopt_long(argc, argv, ":o:i:qvh", options, NULL)) != -1;)
        TRY_EXIT(apply(given, command, code, argv));
    given->operands = argv + optind;
    given->operand_count = argc - optind;
    return EXIT_DONE;
}

void print_options(unsigned command)
{
    for (size_t i = 0; i < COUNT(rows); i++) {
        if (!(rows[i].commands & command))
            continue;
        int width = rows[i].letter ? printf("  -%c, ", rows[i].letter) : printf("      ");
        width += printf("--%s %s", rows[i].name, rows[i].value ? rows[i].value : "");
        printf("%*s%s\n", *rows[i].help ? 38 - width : 0, "", rows[i].help);
    }
}
