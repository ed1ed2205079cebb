/* The affine map from an image to a model's input. Fitting, cropping and flipping are all cases of
 * it, and a sample's pixels and targets go through the same one. It is held in whole numbers, not
 * as a matrix, so that a resize gives Pillow's bytes and a mask's pixels fall where they should. */
#ifndef WH_CORE_AFFINE_H
#define WH_CORE_AFFINE_H

#include <stdbool.h>
#include <stdint.h>

/* One axis. A window of `length` source pixels from `start` is scaled to `scaled` pixels, and the
 * output is `size` of those from `shift`. An output pixel outside the scaled window is padding. */
typedef struct wh_axis_map {
    int start;
    int length;
    int64_t scaled;
    int64_t shift;
    int size;
} wh_axis_map;

typedef struct wh_affine {
    wh_axis_map x;
    wh_axis_map y;
    bool flip; /* the output is then mirrored, left to right */
} wh_affine;

/* A position in pixels. The centre of the first pixel is at (0.5, 0.5). */
typedef struct wh_point {
    double x;
    double y;
} wh_point;

static inline double wh_axis_apply(const wh_axis_map *axis, double position)
{
    return (position - axis->start) * (double)axis->scaled / axis->length - (double)axis->shift;
}

/* Where a point of the source lands in the output. */
static inline wh_point wh_affine_apply(const wh_affine *map, wh_point point)
{
    double x = wh_axis_apply(&map->x, point.x);
    return (wh_point){map->flip ? map->x.size - x : x, wh_axis_apply(&map->y, point.y)};
}

static inline int wh_axis_source(const wh_axis_map *axis, int output)
{
    int64_t position = output + axis->shift;
    return position < 0 || position >= axis->scaled
               ? -1
               : axis->start + (int)((2 * position + 1) * axis->length / (2 * axis->scaled));
}

/* The inverse: the source column or row under the centre of an output's, or -1 in the padding. */
static inline int wh_source_column(const wh_affine *map, int column)
{
    return wh_axis_source(&map->x, map->flip ? map->x.size - 1 - column : column);
}

static inline int wh_source_row(const wh_affine *map, int row)
{
    return wh_axis_source(&map->y, row);
}

#endif
