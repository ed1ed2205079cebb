/* Data sets listed in CSV or TSV files: a path and its labels a row, or a column of 0 and 1 per
 * class under a header. */
#include "data/layouts/layouts.h"

#include <stdlib.h>

/* A title and a header may come before the first image. */
enum { MAX_LEADING_ROWS = 32 };

/* Every row's fields, each row ended by NULL. They point into the file's text. */
typedef struct table {
    const char *path;
    wh_text_list cells;
    const char **header; /* may be NULL */
    size_t header_width;
    const char **body; /* the first row with an image */
    size_t first_row;  /* its number */
    size_t path_column;
    size_t unlabelled_row; /* the first, or 0 */
    enum { EVERY_COLUMN, NAMED_COLUMNS, TICKED_COLUMNS } labels;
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
    char separator = wh_has_ending(list->path, ".tsv") && strchr(text, '\t') ? '\t' : ',';
    if (separator == ',' && first && strcspn(text, ",") >= strcspn(text, "\r\n"))
        separator = *first;
    for (size_t row = 1; *text; row++) {
        for (int end = (unsigned char)separator; end == separator;) {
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

static const char **next_row(const char **row)
{
    while (*row)
        row++;
    return row + 1;
}

static const char **end_of(const table *list)
{
    return list->cells.items + list->cells.count;
}

static size_t filled_cells(const char *const *row)
{
    size_t count = 0;
    for (; *row; row++)
        count += **row != '\0';
    return count;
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

/* The paths are in the column where an image is first named. */
static whet_status find_body(whet_dataset *dataset, table *list)
{
    const char **row = list->cells.items;
    for (size_t number = 1; row && row != end_of(list) && number <= MAX_LEADING_ROWS; number++) {
        for (size_t i = 0; row[i]; i++) {
            const char *path = locate(dataset, list, row[i]);
            if (!path)
                return WHET_OUT_OF_MEMORY;
            if (wh_is_image_name(row[i]) || wh_is_file(path)) {
                list->body = row;
                list->first_row = number;
                list->path_column = i;
                return WHET_OK;
            }
        }
        if (filled_cells(row) > 1) {
            if (list->header)
                return WH_FAIL(WHET_BAD_FILE,
                               "%s, row %zu names no image file, and the header is above it; give "
                               "each path with its ending, from the list's own directory",
                               list->path, number);
            list->header = row;
            list->header_width = (size_t)(next_row(row) - row) - 1;
        }
        row = next_row(row);
    }
    return WH_FAIL(WHET_BAD_FILE, "%s lists no images; each row is a path, then its labels",
                   list->path);
}

static const char *heading(const table *list, size_t column)
{
    return column < list->header_width ? list->header[column] : "";
}

static bool is_headed_as_label(const table *list, size_t column)
{
    const char *name = heading(list, column);
    size_t length = strlen(name);
    while (length > 0 && strchr("0123456789_ ", name[length - 1]))
        length--;
    return wh_is_one_of(name, length,
                        "label labels class classes category categories tag tags target");
}

static bool is_yes(const char *cell)
{
    return wh_is_one_of(cell, strlen(cell), "1 1.0 true");
}

/* The first cell under a heading that is neither a yes nor a no, or NULL. */
static const char *find_non_tick(const table *list, size_t *number)
{
    *number = list->first_row;
    for (const char **row = list->body; row != end_of(list); row = next_row(row), ++*number)
        for (size_t i = 0; row[i]; i++)
            if (i != list->path_column && *heading(list, i) && *row[i] && !is_yes(row[i]) &&
                !wh_is_one_of(row[i], strlen(row[i]), "0 0.0 false"))
                return row[i];
    return NULL;
}

/* Sheets have other columns too, such as sizes and notes, which must not become classes. */
static whet_status choose_label_columns(table *list)
{
    size_t others = 0;
    size_t named = 0;
    for (size_t i = 0; i < list->header_width; i++) {
        others += i != list->path_column && *heading(list, i);
        named += i != list->path_column && is_headed_as_label(list, i);
    }
    list->labels = named ? NAMED_COLUMNS : EVERY_COLUMN;
    if (named == 1 || others <= 1)
        return WHET_OK;
    size_t row;
    const char *odd = find_non_tick(list, &row);
    if (!odd)
        list->labels = TICKED_COLUMNS;
    else if (!named)
        return WH_FAIL(WHET_BAD_FILE,
                       "%s has %zu columns beside the paths, and row %zu holds '%.40s'; give each "
                       "class a column of 0 and 1, or head the one with the classes 'label'",
                       list->path, others, row, odd);
    return WHET_OK;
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
        /* A data frame writes 7 as 7.0 once its column has had a gap. */
        const char *point = name + strspn(name, "0123456789");
        if (point > name && end == point + 2 && strncmp(point, ".0", 2) == 0)
            end -= 2;
        *end = '\0';
        if (*name)
            WH_TRY(wh_add_named_label(dataset, known, sample, name));
    }
    return WHET_OK;
}

static whet_status add_cell(whet_dataset *dataset, json_t *known, const table *list,
                            wh_sample *sample, const char **row, size_t column)
{
    const char *name = heading(list, column);
    /* A column with no heading before the paths is a data frame's index. */
    if (column == list->path_column || (list->header && !*name && column < list->path_column))
        return WHET_OK;
    if (list->labels == TICKED_COLUMNS)
        return *name && is_yes(row[column]) ? wh_add_named_label(dataset, known, sample, name)
                                            : WHET_OK;
    return list->labels == EVERY_COLUMN || is_headed_as_label(list, column)
               ? add_labels(dataset, known, sample, row[column])
               : WHET_OK;
}

static whet_status add_rows(whet_dataset *dataset, json_t *known, table *list,
                            wh_sample_list *samples)
{
    size_t number = list->first_row;
    for (const char **row = list->body; row != end_of(list); row = next_row(row), number++) {
        if (filled_cells(row) == 0)
            continue;
        size_t width = (size_t)(next_row(row) - row) - 1;
        if (width <= list->path_column || !*row[list->path_column])
            return WH_FAIL(WHET_BAD_FILE, "%s, row %zu: there is no path in column %zu", list->path,
                           number, list->path_column + 1);
        wh_sample sample = {.path = locate(dataset, list, row[list->path_column])};
        if (!sample.path)
            return WHET_OUT_OF_MEMORY;
        if (!dataset->skip_bad && !wh_is_file(sample.path))
            return WH_FAIL(WHET_BAD_FILE,
                           "%s, row %zu: there is no file %s; paths start from the list's own "
                           "directory",
                           list->path, number, sample.path);
        for (size_t i = 0; i < width; i++)
            WH_TRY(add_cell(dataset, known, list, &sample, row, i));
        if (sample.label_count == 0 && !list->unlabelled_row)
            list->unlabelled_row = number;
        if (sample.label_count > 1 || (sample.label_count == 0 && list->labels == TICKED_COLUMNS))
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
    WH_TRY(find_body(dataset, list));
    WH_TRY(choose_label_columns(list));
    WH_TRY(add_rows(dataset, known, list, samples));
    return dataset->classes.count
               ? WHET_OK
               : WH_FAIL(WHET_BAD_FILE,
                         "%s lists no labelled images; each row is a path, then its labels",
                         list->path);
}

whet_status wh_open_lists(whet_dataset *dataset, const char *const *paths)
{
    json_t *known = json_object();
    whet_status status = WHET_OK;
    table lists[] = {{.path = paths[0]}, {.path = paths[1]}};
    for (int split = 0; status == WHET_OK && split < 2; split++) {
        if (paths[split])
            status = add_list(dataset, known, &lists[split], &dataset->splits[split]);
        free(lists[split].cells.items);
    }
    json_decref(known);
    WH_TRY(status);
    for (int split = 0; split < 2 && wh_task_of(dataset->task)->one_label; split++)
        if (lists[split].unlabelled_row)
            return WH_FAIL(WHET_BAD_FILE,
                           "%s, row %zu has no label, and no row has several; label it, or if it "
                           "shows none of the classes, pass --multi-label (in C, multi_label)",
                           paths[split], lists[split].unlabelled_row);
    return wh_sort_classes(dataset);
}
