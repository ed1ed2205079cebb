/* Which columns of a list hold labels. Sheets have others too, such as row numbers, sizes and
 * notes, and those must not become classes. */
#ifndef WH_DATA_COLUMNS_H
#define WH_DATA_COLUMNS_H

#include "data/layouts/lists/table.h"

/* A column, with counts of its cells by what they hold. */
typedef struct wh_column {
    const char *heading; /* "" for none */
    uint32_t filled;
    uint32_t ticks; /* a yes or a no */
    uint32_t zeros;
    uint32_t minus_ones;
    uint32_t integers;
    uint32_t decimals;
    uint32_t splits; /* a split's name */
    uint32_t images; /* an image file's name */
    uint32_t sentences;
    bool chosen;
} wh_column;

/* Zero it to start, and free the items to end. */
typedef struct wh_columns {
    wh_column *items;
    size_t count;
    bool ticked;         /* each chosen column is a class, which its heading names */
    bool headed;         /* the chosen ones' headings say that they hold labels */
    size_t split_column; /* SIZE_MAX for none */
} wh_columns;

/* Chooses none if the list holds only names of files. `like` are another list's columns, to be
 * followed where this one has them too; it may be NULL. */
whet_status wh_choose_columns(wh_columns *columns, wh_reading *reading, const wh_table *table,
                              const wh_columns *like);

bool wh_is_yes(const char *cell);

/* The split that a row is for, by its list's name or its own cell; or WH_NO_SPLIT. */
int wh_row_split(const wh_table *table, const wh_columns *columns, const wh_row *row);

#endif
