/* One list of images: its rows, its header, and the column that names the files. */
#ifndef WH_DATA_TABLE_H
#define WH_DATA_TABLE_H

#include "data/layouts/finder.h"
#include "data/layouts/layouts.h"
#include "data/layouts/lists/csv.h"

/* Set the first four fields and zero the rest. Release it even after a failure. */
typedef struct wh_table {
    const char *path;
    const wh_folder *folder; /* the one that it lies in */
    int split;               /* the one that it is named for, or WH_NO_SPLIT */
    bool required;           /* it is surely a list of the data, rather than perhaps one */

    char *text;
    char separator;
    wh_rows rows;
    const wh_row *header; /* may be NULL */
    const wh_row *body;   /* the first row with an image; NULL if the list names none */
    const wh_row *end;
    size_t path_column;
    bool by_name; /* its images are not where their paths say, or have no endings */
} wh_table;

whet_status wh_table_open(wh_table *table, const wh_reading *reading, wh_finder *finder);
void wh_table_release(wh_table *table);

/* Finds a row's image. `split` is the row's, or WH_NO_SPLIT. */
whet_status wh_table_find(const wh_table *table, wh_finder *finder, wh_found *found, int split,
                          const char *name);

#endif
