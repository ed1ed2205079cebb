/* Finds the table in a list's text. The separator and the column of paths are those under which the
 * first rows name the most images; the header is what stands above those rows. */
#include "data/layouts/lists/table.h"

#include "core/random.h"

enum { PROBED_BYTES = 1 << 20, PROBED_ROWS = 100, PROBED_COLUMNS = 32 };

/* What counts as naming an image, from the surest sign on. */
typedef enum evidence { BY_PATH, BY_NAME, BY_ENDING } evidence;

typedef struct probe {
    size_t column;
    size_t first_row;
    size_t hits; /* different images */
    int rank;    /* 2 for endings, plus 1 for a path's heading */
    bool tied;
} probe;

static bool is_path_heading(const char *cell)
{
    return strlen(cell) <= 24 &&
           wh_has_word(cell, "file filename filepath filepaths fname path image imageid img photo "
                             "picture id");
}

whet_status wh_table_find(const wh_table *table, wh_finder *finder, wh_found *found, int split,
                          const char *name)
{
    if (table->by_name)
        return wh_find_by_name(finder, found, split, name);
    wh_find_by_path(finder, found, table->folder, name);
    return WHET_OK;
}

/* `key` is 0 unless the cell names an image. */
static whet_status probe_cell(uint64_t *key, const wh_table *table, wh_finder *finder,
                              const char *cell, evidence sign)
{
    *key = 0;
    const char *ending = cell + wh_stem_length(cell);
    bool has_ending = wh_is_image_name(cell);
    if (!*cell || wh_is_one_of(ending, strlen(ending), ".csv .tsv .txt .xlsx .json"))
        return WHET_OK;
    wh_found found = {0};
    if (sign != BY_ENDING)
        WH_TRY(wh_table_find(table, finder, &found, table->split, cell));
    /* Any small number is some class folder's image, so that alone is no sign of a list. */
    if (sign == BY_ENDING ? has_ending
                          : found.path && (!found.rival || has_ending || table->required))
        *key = wh_hash_text(0, cell) | 1;
    return WHET_OK;
}

static whet_status probe_column(probe *own, const wh_table *table, wh_finder *finder,
                                const wh_rows *rows, evidence sign)
{
    uint64_t seen[PROBED_ROWS];
    const wh_row *list = rows->list.items;
    for (size_t i = 0; i < rows->list.count; i++) {
        const char *cell = wh_cell(&list[i], own->column);
        uint64_t key;
        WH_TRY(probe_cell(&key, table, finder, cell, sign));
        /* A title may name a picture. */
        if (key && own->hits == 1 && i > own->first_row + 1 &&
            is_path_heading(wh_cell(&list[i - 1], own->column)))
            own->hits = 0;
        for (size_t j = 0; j < own->hits; j++)
            key = seen[j] == key ? 0 : key;
        if (!key)
            continue;
        if (own->hits == 0) {
            own->first_row = i;
            own->rank = 2 * wh_is_image_name(cell) +
                        (i > 0 && is_path_heading(wh_cell(&list[i - 1], own->column)));
        }
        seen[own->hits++] = key;
    }
    return WHET_OK;
}

/* The first columns, and any later one in which the last row names an image. */
static whet_status probe_rows(probe *best, const wh_table *table, wh_finder *finder,
                              const wh_rows *rows, evidence sign)
{
    const wh_row *last = &rows->list.items[rows->list.count - 1 - (rows->list.count > 2)];
    char *cell = last->cells;
    for (size_t column = 0; column < rows->width; column++) {
        bool named = column < last->width && wh_is_image_name(cell);
        cell = column < last->width ? wh_next_cell(cell) : cell;
        probe own = {.column = column};
        if (column < PROBED_COLUMNS || (named && !best->hits))
            WH_TRY(probe_column(&own, table, finder, rows, sign));
        if (!own.hits)
            continue;
        /* Labels and row numbers can be images' names too, but few of them, or under no heading. */
        bool better = 2 * own.hits < best->hits   ? false
                      : 2 * best->hits < own.hits ? true
                      : own.rank != best->rank    ? own.rank > best->rank
                                                  : own.rank < 2 && own.hits > best->hits;
        if (better)
            *best = own;
        else if (own.rank == best->rank && own.rank < 2 && own.hits == best->hits)
            for (size_t i = own.first_row; i < rows->list.count; i++)
                best->tied |= strcmp(wh_cell(&rows->list.items[i], column),
                                     wh_cell(&rows->list.items[i], best->column)) != 0;
    }
    if (!table->required && 2 * best->hits + best->first_row < rows->list.count && best->rank < 2)
        best->hits = 0;
    return WHET_OK;
}

static whet_status probe_text(probe *best, const wh_table *table, wh_finder *finder, evidence sign)
{
    size_t length = strnlen(table->text, PROBED_BYTES);
    char *copy;
    WH_NEW(copy, length + 1);
    wh_rows rows = {0};
    whet_status status =
        wh_cut_rows(&rows, memcpy(copy, table->text, length), table->separator, PROBED_ROWS);
    /* The copy may end inside a quote. */
    if (status != WHET_OUT_OF_MEMORY)
        status = rows.list.count ? probe_rows(best, table, finder, &rows, sign) : WHET_OK;
    free(rows.list.items);
    free(copy);
    return status;
}

static whet_status find_paths(probe *best, wh_table *table, wh_finder *finder)
{
    /* Spreadsheets use semicolons where the comma is the decimal mark. */
    const char *separators = wh_has_ending(table->path, ".tsv") ? "\t,;" : ",;\t";
    for (evidence sign = BY_PATH; sign <= (table->required ? BY_ENDING : BY_NAME); sign++) {
        table->by_name = sign == BY_NAME;
        for (const char *separator = separators; *separator; separator++) {
            table->separator = *separator;
            WH_TRY(probe_text(best, table, finder, sign));
            if (best->hits)
                return WHET_OK;
        }
    }
    table->separator = *separators;
    return WHET_OK;
}

static size_t filled_cells(const wh_row *row)
{
    size_t count = 0;
    char *cell = row->cells;
    for (size_t i = 0; i < row->width; i++, cell = wh_next_cell(cell))
        count += *cell != '\0';
    return count;
}

static bool names_labels(const wh_row *row)
{
    char *cell = row->cells;
    for (size_t i = 0; i < row->width; i++, cell = wh_next_cell(cell))
        if (wh_is_one_of(cell, strlen(cell), "label labels class category target"))
            return true;
    return false;
}

/* The body may open with rows whose files are missing, which must not pass for a title. */
static void find_header(wh_table *table, const probe *paths)
{
    const wh_row *top = table->rows.list.items;
    const wh_row *body = top + paths->first_row;
    while (body > top && wh_is_image_name(wh_cell(body - 1, paths->column)) &&
           body[-1].width > (body->width > 1))
        body--;
    for (const wh_row *row = body; paths->rank == 0 && row-- > top;) {
        if (is_path_heading(wh_cell(row, paths->column)) && row->width >= body->width) {
            body = row + 1;
            break;
        }
    }
    table->body = body;
    if (body > top && (filled_cells(body - 1) > 1 || !*wh_cell(body - 1, 0) ||
                       (body->width == 1 && body[-1].width == 1)))
        table->header = body - 1;
    /* A row of units or remarks may stand under the header. */
    if (body - top >= 2 && !is_path_heading(wh_cell(body - 1, paths->column)) &&
        !names_labels(body - 1) && is_path_heading(wh_cell(body - 2, paths->column)) &&
        names_labels(body - 2))
        table->header = body - 2;
}

whet_status wh_table_open(wh_table *table, const wh_reading *reading, wh_finder *finder)
{
    probe paths = {0};
    WH_TRY(wh_read_text(&table->text, table->path, reading->options->encoding));
    WH_TRY(find_paths(&paths, table, finder));
    if (!paths.hits && !table->required)
        return WHET_OK;
    WH_TRY(wh_in_context(wh_cut_rows(&table->rows, table->text, table->separator, SIZE_MAX),
                         table->path));
    if (!paths.hits || paths.first_row >= table->rows.list.count)
        return WH_FAIL(
            WHET_BAD_FILE,
            "%s names no image file in or below %s, in its first %d rows; each row is an "
            "image's path or name, then its labels",
            table->path, reading->tree.root->path, PROBED_ROWS);
    table->path_column = paths.column;
    table->end = table->rows.list.items + table->rows.list.count;
    find_header(table, &paths);
    if (paths.tied)
        return WH_FAIL(WHET_BAD_FILE,
                       "several columns of %s could name the images; head the right one 'file'",
                       table->path);
    return WHET_OK;
}

void wh_table_release(wh_table *table)
{
    free(table->text);
    free(table->rows.list.items);
}
