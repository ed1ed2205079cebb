/* The attributes of the source graph's operators that have no kernel, which export reads. */
#ifndef WH_OPS_SETTINGS_H
#define WH_OPS_SETTINGS_H

#include "core/shape.h"

typedef struct wh_axis_order {
    int rank;
    int from[WHET_MAX_RANK];
} wh_axis_order;

typedef struct wh_slicing {
    int64_t axis;
    int64_t start;
    int64_t count; /* -1: to the end */
    int64_t step;
} wh_slicing;

typedef struct wh_reducing {
    unsigned axes;
    int keep_axes;
} wh_reducing;

typedef struct wh_resizing {
    double scale[2]; /* 0 where a size is given or lent */
    int size[2];
    int mode;
    int align_corners;
} wh_resizing;

enum { WH_PAD_ZEROS, WH_PAD_BORDER, WH_PAD_REFLECTION };

/* What the grid's coordinates mean: -1 and 1 are the image's edges, or the centres of its corner
 * pixels; or they count pixels from the first one's centre. */
enum { WH_GRID_EDGES, WH_GRID_CORNERS, WH_GRID_PIXELS };

typedef struct wh_sampling {
    int mode; /* a whet_resize_mode */
    int padding;
    int units;
} wh_sampling;

enum { WH_MAX_DEFORMABLE_LEVELS = 8, WH_MAX_DEFORMABLE_POINTS = 256 };

/* Deformable attention's operands are the tokens, the grid, the weights, and then the maps. */
enum { WH_DEFORMABLE_MAPS = 3 };

typedef struct wh_deformable {
    int points[WH_MAX_DEFORMABLE_LEVELS];
} wh_deformable;

#endif
