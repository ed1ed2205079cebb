/* Turning the rows of lists into samples. */
#ifndef WH_DATA_ROWS_H
#define WH_DATA_ROWS_H

#include "data/layouts/lists/columns.h"

typedef struct wh_list {
    wh_table table;
    wh_columns columns;
} wh_list;

/* Fills the data set from open lists, of which the training list must come first. */
whet_status wh_add_lists(wh_reading *reading, wh_finder *finder, wh_list *lists, size_t count);

#endif
