/* The file that names the classes of masks, and may give each one's value or colour. */
#ifndef WH_DATA_LEGEND_H
#define WH_DATA_LEGEND_H

#include "data/layouts/layouts.h"

typedef struct wh_legend_entry {
    const char *line;
    const char *name; /* without the value */
    uint32_t value;
} wh_legend_entry;

/* Zero it to start, and free the items to end. It is empty where there is no such file. */
typedef struct wh_legend {
    const char *path;
    bool has_values; /* every line gives one */
    bool is_plain;   /* whole lines may be names, as in classes.txt */
    WH_LIST(wh_legend_entry) entries;
} wh_legend;

/* Looks in the masks' folder and those above it. */
whet_status wh_read_legend(wh_legend *legend, wh_reading *reading, const wh_folder *home);

#endif
