/* What the columns of a list hold. */
#include "data/layouts/lists/contents.h"

#define DIGITS "0123456789"

bool wh_is_yes(const char *cell)
{
    return *cell && !cell[1] ? strchr("1xX", *cell) != NULL
                             : wh_is_one_of(cell, strlen(cell), "1.0 true yes");
}

static void count_cell(wh_column *column, const char *cell, bool decimal_comma)
{
    column->filled++;
    if ((*cell == '0' || *cell == '1') && !cell[1]) {
        column->ticks++;
        column->zeros += *cell == '0';
        column->integers++;
        return;
    }
    column->ticks += wh_is_yes(cell) || wh_is_one_of(cell, strlen(cell), "0.0 false no");
    column->minus_ones += strcmp(cell, "-1") == 0;
    const char *digits = cell + (*cell == '-');
    const char *point = digits + strspn(digits, DIGITS);
    bool has_point = *point == '.' || (decimal_comma && *point == ',');
    const char *end = has_point ? point + 1 + strspn(point + 1, DIGITS) : point;
    if (end > digits && (*end == 'e' || *end == 'E') && (end[1] == '-' || end[1] == '+'))
        end += 2 + strspn(end + 2, DIGITS);
    if (!*end && end > digits + has_point) {
        bool whole = !*point || strcmp(point, ".0") == 0;
        column->integers += whole;
        column->decimals += !whole;
        return;
    }
    column->splits += wh_usual_split(cell, strlen(cell)) != WH_NO_SPLIT;
    column->images += wh_is_image_name(cell);
    const char *space = strchr(cell, ' ');
    column->sentences += space && !strpbrk(cell, ";|");
}

void wh_count_cells(wh_column *columns, const wh_table *table)
{
    char *heading = table->header ? table->header->cells : NULL;
    for (size_t i = 0; i < table->rows.width; i++) {
        bool headed = heading && i < table->header->width;
        columns[i].heading = headed ? heading : "";
        heading = headed ? wh_next_cell(heading) : NULL;
    }
    for (const wh_row *row = table->body; row < table->end; row++) {
        char *cell = row->cells;
        for (size_t i = 0; i < row->width; i++, cell = wh_next_cell(cell))
            if (*cell && i != table->path_column)
                count_cell(&columns[i], cell, table->separator == ';');
    }
    /* Some lists have -1 for no. Beside 0, it means something else. */
    for (size_t i = 0; i < table->rows.width; i++)
        columns[i].ticks += columns[i].zeros ? 0 : columns[i].minus_ones;
}

whet_status wh_column_determines(bool *result, const wh_table *table, size_t a, size_t b)
{
    json_t *seen = json_object();
    *result = true;
    for (const wh_row *row = table->body; seen && *result && row < table->end; row++) {
        const char *before = json_string_value(json_object_get(seen, wh_cell(row, a)));
        if (before)
            *result = strcmp(before, wh_cell(row, b)) == 0;
        else
            wh_json_set(&seen, wh_cell(row, a), json_string(wh_cell(row, b)));
    }
    whet_status status = seen ? WHET_OK : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    json_decref(seen);
    return status;
}
