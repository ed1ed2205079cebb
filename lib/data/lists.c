/* Data sets listed in CSV or TSV files: a path and its labels a row, or a column of 0 and 1 per
 * class under a header. */
#include "core/file.h"
#include "data/dataset.h"

#include <limits.h>
#include <stdlib.h>

/* Every row's fields, each row ended by NULL. They point into the file's text. */
typedef struct table {
    const char *path;
    wh_text_list cells;
    bool has_header;
    bool ticked; /* labels are columns of 0 and 1 */
} table;

/* Ends the field at `text` with a NUL, in place. Returns what ended it, or -1 for an open quote. */
static int cut_field(char **text, char separator, const char **field)
{
    char *from = *text + strspn(*text, " ");
    char *to = from;
    *field = from;
    if (*from == '"') {
        for (from++; *from != '"' || *++from == '"'; *to++ = *from++)
            if (!*from)
                return -1;
    }
    while (*from && *from != separator && *from != '\r' && *from != '\n')
        *to++ = *from++;
    while (to > *field && to[-1] == ' ')
        to--;
    char end = *from;
    *to = '\0';
    *text = from + (end != '\0') + (end == '\r' && from[1] == '\n');
    return (unsigned char)end;
}

static whet_status cut_rows(table *list, char *text)
{
    /* Spreadsheets use semicolons where the comma is the decimal mark. */
    const char *first = strpbrk(text, ",;\t");
    char separator = wh_has_ending(list->path, ".tsv") ? '\t' : ',';
    if (separator == ',' && first && strcspn(text, ",") >= strcspn(text, "\r\n"))
        separator = *first;
    for (size_t row = 1; *text; row++) {
        for (int end = separator; end == separator;) {
            const char *field;
            end = cut_field(&text, separator, &field);
            if (end < 0)
                return WH_FAIL(WHET_BAD_FILE, "%s: a quote in row %zu is never closed", list->path,
                               row);
            if (!WH_PUSH(list->cells, field))
                return WHET_OUT_OF_MEMORY;
        }
        if (!WH_PUSH(list->cells, NULL))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

static size_t width_of(const char *const *row)
{
    size_t width = 0;
    while (row[width])
        width++;
    return width;
}

static bool is_ticked(const table *list)
{
    const char **cells = list->cells.items;
    size_t width = width_of(cells);
    for (size_t i = width + 1, column = 0; i < list->cells.count; i++, column++) {
        if (!cells[i])
            column = SIZE_MAX;
        else if (column > 0 && *cells[i] &&
                 (column >= width || !strchr("01", cells[i][0]) ||
                  (cells[i][1] && strcmp(cells[i] + 1, ".0") != 0)))
            return false;
    }
    return list->has_header && width > 2;
}

/* A relative path starts from the list's directory. */
static const char *locate(whet_dataset *dataset, const table *list, const char *name)
{
    int length = *name == '/' ? 0 : (int)(wh_last_part(list->path) - list->path);
    char *path = wh_format("%.*s%s", length, list->path, name);
    if (path && strchr(name, '\\') && !wh_is_file(path))
        for (char *slash = path + length; (slash = strchr(slash, '\\'));)
            *slash = '/';
    const char *kept = path ? wh_pool_text(&dataset->pool, path) : NULL;
    free(path);
    return kept;
}

/* One field may hold several labels, with ; or | between them. */
static whet_status add_labels(whet_dataset *dataset, json_t *known, wh_sample *sample,
                              const char *field)
{
    char *text = (char *)field;
    while (*text) {
        const char *name = text + strspn(text, " ");
        char *end = text + strcspn(text, ";|");
        text = end + (*end != '\0');
        while (end > name && end[-1] == ' ')
            end--;
        *end = '\0';
        if (*name)
            WH_TRY(wh_add_named_label(dataset, known, sample, name));
    }
    return WHET_OK;
}

static whet_status add_rows(whet_dataset *dataset, json_t *known, table *list,
                            wh_sample_list *samples)
{
    const char **cells = list->cells.items;
    for (size_t at = 0, row = 1; at < list->cells.count; at += width_of(cells + at) + 1, row++) {
        wh_sample sample = {.path = locate(dataset, list, cells[at])};
        if (!sample.path)
            return WHET_OUT_OF_MEMORY;
        bool exists = wh_is_file(sample.path);
        if (row == 1) {
            list->has_header = !exists && !wh_is_image_name(sample.path);
            list->ticked = is_ticked(list);
        }
        if ((row == 1 && list->has_header) || (!*cells[at] && (!cells[at + 1] || !*cells[at + 1])))
            continue;
        if (!exists && !dataset->skip_bad)
            return WH_FAIL(WHET_BAD_FILE,
                           "%s, row %zu: there is no file %s; the first column holds paths, from "
                           "the list's own directory",
                           list->path, row, sample.path);
        for (size_t i = 1; cells[at + i]; i++) {
            if (!list->ticked)
                WH_TRY(add_labels(dataset, known, &sample, cells[at + i]));
            else if (cells[at + i][0] == '1')
                WH_TRY(wh_add_named_label(dataset, known, &sample, cells[i]));
        }
        if (sample.label_count != 1)
            dataset->task = WHET_TASK_MULTI_LABEL;
        if (!WH_PUSH(*samples, sample))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

static whet_status add_list(whet_dataset *dataset, json_t *known, table *list,
                            wh_sample_list *samples)
{
    char *text;
    WH_TRY(wh_read_text(dataset, list->path, &text));
    WH_TRY(cut_rows(list, text));
    WH_TRY(add_rows(dataset, known, list, samples));
    return samples->count && dataset->classes.count
               ? WHET_OK
               : WH_FAIL(WHET_BAD_FILE,
                         "%s lists no labelled images; each row is a path, then its labels",
                         list->path);
}

whet_status wh_open_lists(whet_dataset *dataset, const char *const *paths)
{
    json_t *known = json_object();
    whet_status status = WHET_OK;
    for (int split = 0; status == WHET_OK && split < 2; split++) {
        table list = {.path = paths[split]};
        if (list.path)
            status = add_list(dataset, known, &list, &dataset->splits[split]);
        free(list.cells.items);
    }
    json_decref(known);
    return status == WHET_OK ? wh_sort_classes(dataset) : status;
}
