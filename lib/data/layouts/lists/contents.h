/* What the columns of a list hold. */
#ifndef WH_DATA_CONTENTS_H
#define WH_DATA_CONTENTS_H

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
    int32_t class; /* of a chosen column of measurements */
} wh_column;

/* Fills a zeroed column for each of the table's. That of the paths gets only its heading. */
void wh_count_cells(wh_column *columns, const wh_table *table);

/* Whether rows that agree in column `a` agree in column `b` too. */
whet_status wh_column_determines(bool *result, const wh_table *table, size_t a, size_t b);

bool wh_is_yes(const char *cell);

#endif
