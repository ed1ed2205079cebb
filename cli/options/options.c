/* Parses the options, by their table. */
#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <string.h>

const char *as_flag(const char *text, const char *choices, void *field)
{
    *(bool *)field = true;
    return NULL;
}

const char *as_off(const char *text, const char *choices, void *field)
{
    *(bool *)field = false;
    return NULL;
}

const char *as_text(const char *text, const char *choices, void *field)
{
    *(const char **)field = text;
    return NULL;
}

const char *as_list(const char *text, const char *choices, void *field)
{
    text_list *list = field;
    if (list->count == COUNT(list->items))
        return "given at most 16 times";
    list->items[list->count++] = text;
    return NULL;
}

const char *as_choice(const char *text, const char *choices, void *field)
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
const char *as_head(const char *text, const char *choices, void *field)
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

const char *as_count(const char *text, const char *choices, void *field)
{
    const char *end = read_count(text, field);
    return end && !*end ? NULL : "a whole number from 1 up";
}

const char *as_size(const char *text, const char *choices, void *field)
{
    int *size = field;
    const char *end = read_count(text, &size[0]);
    size[1] = size[0];
    if (end && *end == 'x')
        end = read_count(end + 1, &size[1]);
    return end && !*end ? NULL : "a size such as 224 or 320x240";
}

const char *as_seed(const char *text, const char *choices, void *field)
{
    char *end;
    errno = 0;
    *(uint64_t *)field = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && errno == 0 ? NULL : "a whole number from 0 up";
}

const char *as_label(const char *text, const char *choices, void *field)
{
    uint64_t label;
    if (as_seed(text, choices, &label) || label > UINT16_MAX)
        return "a whole number from 0 to 65535";
    *(int *)field = (int)label;
    return NULL;
}

const char *as_mebibytes(const char *text, const char *choices, void *field)
{
    uint64_t count;
    if (as_seed(text, choices, &count) || count > SIZE_MAX >> 20)
        return "a whole number of MiB from 0 up";
    *(size_t *)field = (size_t)count << 20;
    return NULL;
}

const char *as_numbers(const char *text, const char *choices, void *field)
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
const char *as_weights(const char *text, const char *choices, void *field)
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

const char *as_number(const char *text, const char *choices, void *field)
{
    char *end;
    double number = strtod(text, &end);
    *(double *)field = number;
    return end != text && !*end && isfinite(number) && number >= 0 ? NULL : "a number from 0 up";
}

const char *as_triple(const char *text, const char *choices, void *field)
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

const char *as_levels(const char *text, const char *choices, void *field)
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

enum { FIRST_LONG_CODE = 256 };

/* All rows of one name have one code. */
static int code_of(const option_row *row)
{
    const option_row *first = option_rows;
    while (!first->name || strcmp(first->name, row->name) != 0)
        first++;
    return row->letter ? row->letter : FIRST_LONG_CODE + (int)(first - option_rows);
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

static int apply_row(arguments *given, const option_row *row)
{
    const char *expected = row->parse(optarg, row->value, (char *)given + row->field);
    /* --head NODE is about the model, and leaves the choice of head open. */
    if (!optarg || optarg != given->head)
        note_given(given, row->name);
    return expected ? usage_error("--%s must be %s, not '%s'", row->name, expected, optarg)
                    : EXIT_DONE;
}

static int apply(arguments *given, unsigned command, int code, char **argv)
{
    if (code == ':')
        return usage_error("%s needs a value", argv[optind - 1]);
    const char *name = NULL;
    unsigned accepting = 0;
    for (const option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        if (!row->name)
            accepting = row->commands;
        else if (code_of(row) == code && (row->commands | accepting) & command)
            return apply_row(given, row);
        else if (code_of(row) == code)
            name = row->name;
    }
    if (name)
        return usage_error("'whet %s' does not take --%s", argv[0], name);
    if (optopt > 0 && optopt < FIRST_LONG_CODE)
        return usage_error("there is no option -%c", optopt);
    return usage_error("there is no option %s", argv[optind - 1]);
}

int parse_arguments(arguments *given, unsigned command, int argc, char **argv)
{
    struct option options[MAX_OPTION_ROWS + 1] = {{0}};
    struct option *next = options;
    for (const option_row *row = option_rows; row < option_rows + option_row_count; row++)
        if (row->name)
            *next++ = (struct option){row->name, row->value ? required_argument : no_argument, NULL,
                                      code_of(row)};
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
