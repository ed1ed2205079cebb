/* Which columns of a list hold labels. Sheets have others too, such as row numbers, sizes and
 * notes, and those must not become classes. */
#ifndef WH_DATA_COLUMNS_H
#define WH_DATA_COLUMNS_H

#include "data/layouts/lists/contents.h"

/* Zero it to start, and free the items to end. */
typedef struct wh_columns {
    wh_column *items;
    size_t count;
    bool ticked;         /* each chosen column is a class, which its heading names */
    bool headed;         /* the chosen ones' headings say that they hold labels */
    bool numbers;        /* each chosen column is a measurement */
    size_t split_column; /* SIZE_MAX for none */
} wh_columns;

/* Chooses none if the list holds only names of files. `like` are another list's columns, to be
 * followed where this one has them too; it may be NULL. */
whet_status wh_choose_columns(wh_columns *columns, wh_reading *reading, const wh_table *table,
                              const wh_columns *like);

/* The split that a row is for, by its list's name or its own cell; or WH_NO_SPLIT. */
int wh_row_split(const wh_table *table, const wh_columns *columns, const wh_row *row);

#endif
