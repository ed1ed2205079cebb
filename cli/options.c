/* The table of options, which drives parsing, --help and, through manual.awk, the manual. */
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

static const char *as_off(const char *text, const char *choices, void *field)
{
    *(bool *)field = false;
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

/* Its field is all the arguments, since it sets one of two. */
static const char *as_head(const char *text, const char *choices, void *field)
{
    arguments *given = field;
    if (as_choice(text, "auto|new|extend", &given->finetune.head))
        given->head = text;
    return NULL;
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

static const char *as_label(const char *text, const char *choices, void *field)
{
    uint64_t label;
    if (as_seed(text, choices, &label) || label > UINT16_MAX)
        return "a whole number from 0 to 65535";
    *(int *)field = (int)label;
    return NULL;
}

static const char *as_mebibytes(const char *text, const char *choices, void *field)
{
    uint64_t count;
    if (as_seed(text, choices, &count) || count > SIZE_MAX >> 20)
        return "a whole number of MiB from 0 up";
    *(size_t *)field = (size_t)count << 20;
    return NULL;
}

static const char *as_numbers(const char *text, const char *choices, void *field)
{
    number_list *list = field;
    list->count = 0;
    for (char *end; list->count < COUNT(list->items); text = end + 1) {
        float number = list->items[list->count++] = strtof(text, &end);
        if (end == text || !isfinite(number) || number < 0 || (*end && *end != ','))
            break;
        if (!*end)
            return NULL;
    }
    return "up to 4096 numbers from 0 up, with commas between";
}

/* Its field is all the arguments, since it sets one of two. */
static const char *as_weights(const char *text, const char *choices, void *field)
{
    arguments *given = field;
    bool named = strcmp(text, "balanced") == 0 || strchr(text, '=');
    given->finetune.class_weights = named ? text : NULL;
    given->class_weights.count = 0;
    return named || !as_numbers(text, choices, &given->class_weights)
               ? NULL
               : "'balanced', weights by name as in scratch=5,dent=2, or up to 4096 numbers from 0 "
                 "up";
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

static const char *as_levels(const char *text, const char *choices, void *field)
{
    double *levels = field;
    char *comma;
    char *end = NULL;
    levels[0] = strtod(text, &comma);
    if (comma != text && *comma == ',')
        levels[1] = strtod(comma + 1, &end);
    return end && end > comma + 1 && !*end && levels[0] < levels[1]
               ? NULL
               : "two numbers with the lower first, such as 0,4095";
}

#define FIELD(name) offsetof(arguments, name)
#define WITH_MODEL (ALL_COMMANDS & ~(DATA | DOWNLOAD | DEVICES | DOCTOR))

/* clang-format off */
static const option_row rows[] = {
    {"output", 'o', FINETUNE | PREDICT | EVAL | QUANTIZE | RUN | EXPORT, as_text, FIELD(output), "PATH", "where to write"},
    {"overwrite", 0, FINETUNE | QUANTIZE, as_flag, FIELD(finetune.overwrite), NULL, "replace a run or a model that is already in DIR"},
    {"resume", 0, FINETUNE, as_flag, FIELD(finetune.resume), NULL, "go on from the checkpoint in DIR, with its options"},
    {"input", 'i', RUN, as_list, FIELD(inputs), "[NAME=]X.npy", "an input tensor; repeat for each"},
    {"epochs", 0, FINETUNE, as_count, FIELD(finetune.epochs), "N", "passes over the data (10; boxes and regression 30)"},
    {"batch", 0, FINETUNE | PREDICT | EVAL | CHECK | BENCH, as_count, FIELD(batch), "N", "images at once (32; masks and boxes 8; check 4; bench 1)"},
    {"accumulate", 0, FINETUNE, as_count, FIELD(finetune.accumulate), "N", "batches to a step (1)"},
    {"last-batch", 0, FINETUNE, as_choice, FIELD(finetune.last_batch), "keep|drop|roll|auto", "auto evens out a tiny one with the one before"},
    {"optimizer", 0, FINETUNE | CHECK, as_choice, FIELD(trainer.optimizer), "adamw|sgd", ""},
    {"lr", 0, FINETUNE, as_number, FIELD(trainer.rate), "RATE", "the peak rate (AdamW 0.0005, SGD 0.02; it depends on the model)"},
    {"head-lr-factor", 0, FINETUNE, as_number, FIELD(trainer.head_rate_factor), "X", "how much faster the head learns (10; transformers 100)"},
    {"momentum", 0, FINETUNE, as_number, FIELD(trainer.momentum), "X", "or AdamW's first beta (0.9)"},
    {"nesterov", 0, FINETUNE, as_flag, FIELD(trainer.nesterov), NULL, "Nesterov's momentum, for SGD"},
    {"weight-decay", 0, FINETUNE, as_number, FIELD(trainer.weight_decay), "X", "(AdamW 0.05, SGD 0.0001)"},
    {"decay-all", 0, FINETUNE, as_flag, FIELD(trainer.decay_vectors), NULL, "decay biases and norms too"},
    {"clip", 0, FINETUNE, as_number, FIELD(trainer.clip_norm), "NORM", "the largest gradient norm"},
    {"schedule", 0, FINETUNE, as_choice, FIELD(schedule), "cosine|constant|step|poly", ""},
    {"warmup", 0, FINETUNE, as_number, FIELD(finetune.warmup), "SHARE", "of the steps, over which the rate rises (0.1)"},
    {"milestones", 0, FINETUNE, as_numbers, FIELD(milestones), "30,60,90", "the epochs after which 'step' lowers the rate"},
    {"gamma", 0, FINETUNE, as_number, FIELD(gamma), "X", "what 'step' multiplies it by (0.1)"},
    {"power", 0, FINETUNE, as_number, FIELD(power), "X", "of 'poly' (0.9)"},
    {"label-smoothing", 0, FINETUNE, as_number, FIELD(trainer.label_smoothing), "X", "(0)"},
    {"class-weights", 0, FINETUNE, as_weights, 0, "WEIGHTS", "balanced, NAME=X,... or a number for each class"},
    {"balance", 0, FINETUNE, as_flag, FIELD(finetune.balanced_sampling), NULL, "give each class an equal share of every epoch"},
    {"dice", 0, FINETUNE | CHECK, as_number, FIELD(trainer.dice_weight), "X", "how much of the Dice loss a segmenter adds (0; with --tile or a U-Net 1)"},
    {"focal", 0, FINETUNE | CHECK, as_number, FIELD(trainer.focal_gamma), "GAMMA", "use the focal loss, with a gamma such as 2"},
    {"false-alarms", 0, FINETUNE, as_number, FIELD(finetune.false_alarm_rate), "SHARE", "of good images that may count as anomalous (0.05)"},
    {"aux-weight", 0, FINETUNE, as_number, FIELD(trainer.aux_weight), "X", "of a segmenter's auxiliary loss (0.5)"},
    {"ema", 0, FINETUNE, as_number, FIELD(trainer.ema_decay), "DECAY", "keep a moving average of the weights"},
    {"patience", 0, FINETUNE, as_count, FIELD(finetune.patience), "N", "stop after N epochs without a better score"},
    {"best", 0, FINETUNE, as_text, FIELD(finetune.best_metric), "METRIC", "what picks the best epoch, such as macro_f1 or val_loss"},
    {"keep-last", 0, FINETUNE, as_flag, FIELD(finetune.keep_last), NULL, "save the last epoch's model, not the best"},
    {"checkpoint-epochs", 0, FINETUNE, as_count, FIELD(finetune.checkpoint_epochs), "N", "between checkpoints (1, at least 30 s apart)"},
    {"checkpoint-steps", 0, FINETUNE, as_count, FIELD(finetune.checkpoint_steps), "N", "between checkpoints"},
    {"freeze", 0, FINETUNE | CHECK, as_text, FIELD(trainer.freeze), "LAYERS", "'backbone', or a list such as conv1,bn1,layer1"},
    {"head", 0, WITH_MODEL, as_head, 0, "auto|new|extend|none|NODE", "auto keeps tuned classes; none drops a head; ONNX ends at NODE"},
    {"lora", 0, FINETUNE | CHECK | BENCH, as_count, FIELD(lora), "RANK", "train low-rank adapters and the head only"},
    {"no-crop", 0, FINETUNE, as_off, FIELD(finetune.random_crop), NULL, "no random crops; for boxes, no scaling, mosaics or colour jitter"},
    {"crop-area", 0, FINETUNE, as_number, FIELD(finetune.crop_area), "SHARE", "the least of an image that a crop keeps (0.35)"},
    {"no-flip", 0, FINETUNE, as_off, FIELD(finetune.random_flip), NULL, "no random flips"},
    {"flip", 0, FINETUNE, as_flag, FIELD(finetune.random_flip), NULL, "random flips for regression too"},
    {"flip-vertical", 0, FINETUNE, as_flag, FIELD(finetune.flip_vertical), NULL, "flip images upside down too"},
    {"quarter-turns", 0, FINETUNE, as_flag, FIELD(finetune.quarter_turns), NULL, "turn images by 0, 90, 180 or 270 degrees"},
    {"rotate", 0, FINETUNE, as_number, FIELD(finetune.rotation), "DEGREES", "rotate images by up to this, either way (0)"},
    {"shift", 0, FINETUNE, as_number, FIELD(finetune.shift), "SHARE", "move images by up to this much of each side (0)"},
    {"brightness", 0, FINETUNE, as_number, FIELD(finetune.brightness), "X", "vary it by a factor of up to 1 + X (0, or as --colour-jitter)"},
    {"contrast", 0, FINETUNE, as_number, FIELD(finetune.contrast), "X", "vary it by a factor of up to 1 + X (0, or as --colour-jitter)"},
    {"mosaic", 0, FINETUNE, as_number, FIELD(finetune.mosaic), "SHARE", "of samples made from four images, for boxes (0.5)"},
    {"colour-jitter", 0, FINETUNE, as_number, FIELD(finetune.colour_jitter), "X", "how much brightness and colours vary, to 2 (0; boxes 1)"},
    {"images", 0, QUANTIZE, as_count, FIELD(quantize.images), "N", "how many to calibrate on (256)"},
    {"tolerance", 0, QUANTIZE, as_number, FIELD(quantize.tolerance), "SHARE", "how much the answers may change; lower keeps more layers in floats (0.05)"},
    {"split", 0, EVAL, as_choice, FIELD(split), "train|val|test", "what to score (val, else test, else all)"},
    {"task", 0, DATA | FINETUNE | EVAL | QUANTIZE, as_choice, FIELD(task), "auto|classify|multi-label|segment|detect|regress|anomaly", "where the data leaves doubt"},
    {"labels", 0, DATA | FINETUNE | EVAL | QUANTIZE, as_text, FIELD(labels), "NAME", "a list's columns, the masks' folder or suffix, part of the boxes' path, or the good folder"},
    {"encoding", 0, DATA | FINETUNE | EVAL | QUANTIZE, as_text, FIELD(encoding), "NAME", "of lists, such as CP1252 or UTF-16 (UTF-8)"},
    {"ignore-label", 0, DATA | FINETUNE | EVAL | QUANTIZE, as_label, FIELD(ignore_label), "N", "the value in masks to leave out (255)"},
    {"multi-label", 0, DATA | FINETUNE, as_flag, FIELD(multi_label), NULL, "the same as --task multi-label"},
    {"skip-bad", 0, DATA | FINETUNE | EVAL | QUANTIZE, as_flag, FIELD(skip_bad), NULL, "read every image first; list and leave out bad ones"},
    {"decode", 0, FINETUNE | EVAL, as_choice, FIELD(finetune.decoding), "auto|exact|reduced", "auto decodes large JPEGs smaller for random crops only"},
    {"image-cache", 0, FINETUNE, as_mebibytes, FIELD(finetune.image_cache), "MIB", "decoded images to keep between epochs; 0 for none (512)"},
    {"explain", 0, PREDICT, as_flag, FIELD(explain), NULL, "draw what speaks for a classifier's answer, to -o DIR"},
    {"embed", 0, PREDICT, as_flag, FIELD(embed), NULL, "print each image's embedding"},
    {"csv", 0, PREDICT, as_flag, FIELD(csv), NULL, "print a CSV table, a row per image or box"},
    {"top", 0, PREDICT, as_count, FIELD(top), "K", "how many classes (5) or boxes (all) to show"},
    {"threshold", 0, PREDICT, as_number, FIELD(threshold), "X", "the score for a box or an anomaly (the model's own, or 0.3)"},
    {"train", 0, CHECK | BENCH, as_flag, FIELD(train), NULL, "a training step, not inference"},
    {"against", 0, CHECK, as_text, FIELD(against), "DEVICE", "what to compare with (ref)"},
    {"seconds", 0, BENCH, as_number, FIELD(seconds), "S", "how long to measure (3)"},
    {"profile", 0, BENCH, as_flag, FIELD(profile), NULL, "time each kernel too, and write a trace"},
    {"trace", 0, BENCH, as_text, FIELD(trace), "FILE", "where that goes, for Perfetto (whet-trace.json)"},
    {"seed", 0, WITH_MODEL | DATA, as_seed, FIELD(seed), "N", "for everything random (0)"},
    {"arch", 0, WITH_MODEL, as_text, FIELD(architecture), "NAME", "the architecture of a weights file, or fcn or deeplabv3"},
    {"prefix", 0, WITH_MODEL, as_text, FIELD(prefix), "NAME", "which network of a weights file, such as model_ema."},
    {"size", 0, WITH_MODEL, as_size, FIELD(size), "N|WxH", "the input size"},
    {"tile", 0, WITH_MODEL, as_size, FIELD(tile), "N|WxH", "cut images into tiles of this size, and do not scale them"},
    {"fit", 0, WITH_MODEL, as_choice, FIELD(fit), "crop|stretch|letterbox|stretch-crop", "how an image takes that size"},
    {"mean", 0, WITH_MODEL, as_triple, FIELD(mean), "A,B,C", "subtracted from the channels, in 0 to 255 units"},
    {"std", 0, WITH_MODEL, as_triple, FIELD(std), "A,B,C", "what the channels are then divided by"},
    {"levels", 0, WITH_MODEL, as_levels, FIELD(levels), "LOW,HIGH", "the values of black and white, such as 0,4095 for 12 bits"},
    {"bgr", 0, WITH_MODEL, as_flag, FIELD(bgr), NULL, "the model takes blue first"},
    {"device", 0, ALL_COMMANDS, as_text, FIELD(device), "NAME", "auto, cpu, cuda, cuda:N, ref, or a comma list"},
    {"precision", 0, ALL_COMMANDS, as_choice, FIELD(precision), "auto|f32|tf32|fp16|bf16", ""},
    {"layout", 0, ALL_COMMANDS, as_choice, FIELD(layout), "auto|nchw|nhwc", ""},
    {"threads", 0, ALL_COMMANDS, as_count, FIELD(threads), "N", "for the CPU and for loading (one per core)"},
    {"sync-bn", 0, FINETUNE | BENCH, as_flag, FIELD(trainer.sync_batch_norm), NULL, "BatchNorm over the batch of all replicas"},
    {"reduce", 0, FINETUNE | BENCH, as_choice, FIELD(reduce), "auto|device|host", "where replicas add up their gradients"},
    {"timeout", 0, FINETUNE | EVAL | BENCH, as_number, FIELD(timeout), "S", "the longest wait for another replica (300)"},
    {"deterministic", 0, ALL_COMMANDS, as_flag, FIELD(deterministic), NULL, "the same bits on every run"},
    {"always-tune", 0, ALL_COMMANDS, as_flag, FIELD(always_tune), NULL, "tune a GPU's kernels for a short run too"},
    {"debug", 0, ALL_COMMANDS, as_flag, FIELD(debug), NULL, "slow: name the node behind a fault or a NaN"},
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

/* A name that is there already is not added, so all of them fit. */
static void note_given(arguments *given, const char *name)
{
    char entry[32];
    snprintf(entry, sizeof entry, ",%s,", name);
    size_t used = strlen(given->names);
    if (!strstr(given->names, entry))
        snprintf(given->names + used, sizeof given->names - used, "%s", entry + (used > 0));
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
        /* --head NODE is about the model, and leaves the choice of head open. */
        if (!optarg || optarg != given->head)
            note_given(given, rows[i].name);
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
    given->fit = -1;
    given->split = -1;
    given->schedule = -1;
    given->gamma = -1;
    given->power = -1;
    given->ignore_label = -1;
    given->threshold = -1;
    given->seconds = -1;
    whet_finetune_options_init(&given->finetune, sizeof given->finetune);
    whet_quantize_options_init(&given->quantize, sizeof given->quantize);
    whet_trainer_options_init(&given->trainer, sizeof given->trainer);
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
        printf("%*s%s\n", !*rows[i].help ? 0 : width < 37 ? 38 - width : 2, "", rows[i].help);
    }
}
