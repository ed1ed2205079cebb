/* Cutting CSV text into rows and cells, in place. */
#include "data/layouts/lists/csv.h"

enum { OPEN_QUOTE = -1, MAX_COLUMNS = 1 << 20 };

/* Copies a cell from `*text` down to `*out`, and moves both on. Returns what ended it. */
static int cut_cell(char **text, char **out, char separator)
{
    char *from = *text;
    char *to = *out;
    while (*from == ' ')
        from++;
    if (*from == '"') {
        for (from++; *from != '"' || *++from == '"'; *to++ = *from++)
            if (!*from)
                return OPEN_QUOTE;
    }
    while (*from && *from != separator && *from != '\r' && *from != '\n')
        *to++ = *from++;
    while (to > *out && to[-1] == ' ')
        to--;
    char end = *from;
    *text = from + (end != '\0') + (end == '\r' && from[1] == '\n');
    *to = '\0';
    *out = to + 1;
    return (unsigned char)end;
}

whet_status wh_cut_rows(wh_rows *rows, char *text, char separator, size_t most)
{
    for (uint32_t number = 1; *text && rows->list.count < most; number++) {
        wh_row row = {.cells = text, .number = number};
        char *out = text;
        uint32_t count = 0;
        for (int end = (unsigned char)separator; end == separator;) {
            const char *cell = out;
            end = cut_cell(&text, &out, separator);
            if (end == OPEN_QUOTE)
                return WH_FAIL(WHET_BAD_FILE, "a quote in row %u is never closed", number);
            count++;
            row.width = *cell ? count : row.width;
        }
        if (row.width > MAX_COLUMNS)
            return WH_FAIL(WHET_BAD_FILE, "row %u is over the limit of %d columns", number,
                           MAX_COLUMNS);
        rows->width = WH_MAX(rows->width, row.width);
        if (row.width && !WH_PUSH(rows->list, row))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

const char *wh_cell(const wh_row *row, size_t column)
{
    if (!row || column >= row->width)
        return "";
    char *cell = row->cells;
    while (column-- > 0)
        cell = wh_next_cell(cell);
    return cell;
}
