/* Cutting CSV text into rows and cells, in place. */
#ifndef WH_DATA_CSV_H
#define WH_DATA_CSV_H

#include "core/memory.h"

#include <string.h>

/* A row that is not blank. Its cells follow each other, each ended by a NUL. */
typedef struct wh_row {
    char *cells;
    uint32_t width;  /* up to its last cell that is not empty */
    uint32_t number; /* from 1, counting blank rows too */
} wh_row;

typedef struct wh_rows {
    WH_LIST(wh_row) list;
    size_t width; /* of the widest */
} wh_rows;

/* Stops after `most` rows. The caller frees the list's items, even after a failure. */
whet_status wh_cut_rows(wh_rows *rows, char *text, char separator, size_t most);

static inline char *wh_next_cell(char *cell)
{
    return cell + strlen(cell) + 1;
}

/* "" past the row's end, or for no row. */
const char *wh_cell(const wh_row *row, size_t column);

#endif
