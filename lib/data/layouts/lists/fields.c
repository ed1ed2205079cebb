/* The labels in one cell of a list. */
#include "data/layouts/lists/fields.h"

#include "data/layouts/classes.h"

enum { MAX_LABEL = 1024 };

/* As Python prints one: ['cat', 'dog']. */
static bool is_bracketed(const char *cell)
{
    return *cell == '[' && cell[strlen(cell) - 1] == ']' && strchr("'\"]0123456789", cell[1]);
}

/* Copies the next label of a cell, and returns false when none is left. */
static bool next_label(char *label, const char **cell, const char *delimiters, const char *padding)
{
    for (*label = '\0'; !*label && **cell;) {
        const char *start = *cell;
        const char *end = start + strcspn(start, delimiters);
        *cell = end + (*end != '\0');
        while (start < end && strchr(padding, *start))
            start++;
        while (end > start && strchr(padding, end[-1]))
            end--;
        /* A data frame writes 7 as 7.0 once its column has had a gap. */
        const char *point = start + strspn(start, "0123456789");
        if (point > start && end == point + 2 && strncmp(point, ".0", 2) == 0)
            end -= 2;
        snprintf(label, MAX_LABEL + 2, "%.*s", (int)(end - start), start);
    }
    return *label;
}

whet_status wh_add_labels(wh_reading *reading, wh_sample *sample, const char *cell,
                          const char *delimiters)
{
    char label[MAX_LABEL + 2];
    bool bracketed = is_bracketed(cell);
    while (next_label(label, &cell, bracketed ? "," : delimiters, bracketed ? " []'\"" : " ")) {
        if (strlen(label) > MAX_LABEL)
            return WH_FAIL(WHET_BAD_FILE, "a label is over the limit of %d bytes", MAX_LABEL);
        WH_TRY(wh_add_named_label(reading->dataset, reading->known, sample, label));
    }
    return WHET_OK;
}

/* What the cells that hold a delimiter are like. */
typedef struct signs {
    const char *example;
    size_t cells;
    size_t numeric; /* all their parts are numbers */
    size_t sharing; /* a part of theirs is in another cell too */
    size_t mixing;  /* each part is */
    bool alone;     /* some part is a whole cell */
} signs;

static json_t *count_parts(json_t *cells, const char *delimiter)
{
    char part[MAX_LABEL + 2];
    json_t *counts = json_object();
    for (void *at = json_object_iter(cells); at; at = json_object_iter_next(cells, at)) {
        const char *cell = json_object_iter_key(at);
        while (counts && next_label(part, &cell, delimiter, " "))
            if (strlen(part) <= MAX_LABEL)
                wh_json_set(&counts, part,
                            json_integer(json_integer_value(json_object_get(counts, part)) + 1));
    }
    return counts;
}

static whet_status find_signs(signs *found, json_t *cells, const char *delimiter)
{
    char part[MAX_LABEL + 2];
    json_t *counts = count_parts(cells, delimiter);
    if (!counts)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    for (void *at = json_object_iter(cells); at; at = json_object_iter_next(cells, at)) {
        const char *cell = json_object_iter_key(at);
        if (!strstr(cell, delimiter) || is_bracketed(cell) || strpbrk(cell, ";|"))
            continue;
        found->example = cell;
        found->cells++;
        found->numeric += strspn(cell, "0123456789, ") == strlen(cell);
        size_t parts = 0;
        size_t shared = 0;
        for (; next_label(part, &cell, delimiter, " "); parts++) {
            shared += json_integer_value(json_object_get(counts, part)) > 1;
            found->alone |= json_object_get(cells, part) != NULL;
        }
        found->sharing += shared > 0;
        found->mixing += shared == parts;
    }
    json_decref(counts);
    return WHET_OK;
}

whet_status wh_choose_delimiters(const char **delimiters, wh_reading *reading, json_t *cells,
                                 bool plural)
{
    whet_dataset *dataset = reading->dataset;
    bool asked = reading->options->task != WHET_TASK_NONE;
    signs commas = {0};
    signs spaces = {0};
    *delimiters = ";|";
    if (asked && wh_task_of(dataset->task)->one_label)
        return WHET_OK;
    WH_TRY(find_signs(&commas, cells, ","));
    WH_TRY(find_signs(&spaces, cells, " "));
    /* "cat,pet" beside "dog,pet" is two labels, and "tench, Tinca tinca" is one. */
    if (commas.cells &&
        (asked || plural || commas.numeric == commas.cells || 2 * commas.sharing > commas.cells)) {
        *delimiters = ";|,";
        if (!asked && !plural && !commas.alone && commas.numeric < commas.cells)
            return wh_warn(dataset,
                           "a cell such as '%s' is read as several labels; pass --task classify if "
                           "it is one name, or --task multi-label (in C, task)",
                           commas.example);
        return wh_note(dataset, "a cell such as '%s' holds several labels%s", commas.example,
                       asked ? "" : "; --task classify makes it one");
    }
    if (commas.cells)
        return wh_warn(dataset,
                       "a cell such as '%s' is read as one name; pass --task multi-label if it is "
                       "several, or --task classify (in C, task)",
                       commas.example);
    /* "haze road" beside "haze" and "road water" is two labels, and "golden retriever" is one. */
    bool mixes = spaces.cells >= 2 && spaces.alone && (plural || asked);
    if (spaces.cells &&
        (spaces.numeric == spaces.cells || (mixes && spaces.mixing == spaces.cells))) {
        *delimiters = ";| ";
        return wh_note(dataset, "a cell such as '%s' holds several labels%s", spaces.example,
                       asked ? "" : "; --task classify makes it one");
    }
    if (mixes && spaces.sharing == spaces.cells)
        return wh_warn(dataset, "a cell such as '%s' is read as one name; put ; between labels",
                       spaces.example);
    return WHET_OK;
}
