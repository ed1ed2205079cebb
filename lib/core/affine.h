/* The affine map from an image to a model's input. Fitting, cropping, flipping and turning are
 * all cases of it, and a sample's pixels and targets go through the same one. It is held in whole
 * numbers, not as a matrix, so that a resize gives Pillow's bytes and a mask's pixels fall where
 * they should. */
#ifndef WH_CORE_AFFINE_H
#define WH_CORE_AFFINE_H

#include <math.h>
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

/* A point is transposed, goes through the axes, is mirrored, and is rotated, in that order. */
typedef struct wh_affine {
    wh_axis_map x;
    wh_axis_map y;
    bool flip;          /* left to right */
    bool flip_vertical; /* these three are only ever set for training */
    bool transposed;    /* `x` runs down the source, and `y` across it */
    double angle;       /* in radians, clockwise about the output's centre */
} wh_affine;

static inline wh_affine wh_identity_map(int width, int height)
{
    return (wh_affine){.x = {0, width, width, 0, width}, .y = {0, height, height, 0, height}};
}

/* Whether it does more than scale, move and mirror left to right. */
static inline bool wh_is_turned(const wh_affine *map)
{
    return map->flip_vertical || map->transposed || map->angle != 0;
}

/* A position in pixels. The centre of the first pixel is at (0.5, 0.5). */
typedef struct wh_point {
    double x;
    double y;
} wh_point;

static inline double wh_axis_apply(const wh_axis_map *axis, double position)
{
    return (position - axis->start) * (double)axis->scaled / axis->length - (double)axis->shift;
}

static inline double wh_axis_unapply(const wh_axis_map *axis, double position)
{
    return (position + (double)axis->shift) * axis->length / (double)axis->scaled + axis->start;
}

static inline wh_point wh_transpose_point(const wh_affine *map, wh_point point)
{
    return map->transposed ? (wh_point){point.y, point.x} : point;
}

static inline wh_point wh_mirror_point(const wh_affine *map, wh_point point)
{
    return (wh_point){map->flip ? map->x.size - point.x : point.x,
                      map->flip_vertical ? map->y.size - point.y : point.y};
}

static inline wh_point wh_rotate_point(const wh_affine *map, wh_point point, double angle)
{
    if (angle == 0)
        return point;
    wh_point centre = {map->x.size / 2.0, map->y.size / 2.0};
    wh_point arm = {point.x - centre.x, point.y - centre.y};
    return (wh_point){centre.x + arm.x * cos(angle) - arm.y * sin(angle),
                      centre.y + arm.x * sin(angle) + arm.y * cos(angle)};
}

/* Where a point of the source lands in the output. */
static inline wh_point wh_affine_apply(const wh_affine *map, wh_point point)
{
    point = wh_transpose_point(map, point);
    point = (wh_point){wh_axis_apply(&map->x, point.x), wh_axis_apply(&map->y, point.y)};
    return wh_rotate_point(map, wh_mirror_point(map, point), map->angle);
}

static inline wh_point wh_affine_unapply(const wh_affine *map, wh_point point)
{
    point = wh_mirror_point(map, wh_rotate_point(map, point, -map->angle));
    return wh_transpose_point(
        map, (wh_point){wh_axis_unapply(&map->x, point.x), wh_axis_unapply(&map->y, point.y)});
}

/* Replaces x0, y0, x1, y1 with the upright box around where its corners land. */
static inline void wh_affine_apply_box(const wh_affine *map, float *box)
{
    wh_point low = {INFINITY, INFINITY};
    wh_point high = {-INFINITY, -INFINITY};
    for (int i = 0; i < 4; i++) {
        wh_point corner = wh_affine_apply(map, (wh_point){box[i & 2], box[i % 2 ? 3 : 1]});
        low = (wh_point){fmin(low.x, corner.x), fmin(low.y, corner.y)};
        high = (wh_point){fmax(high.x, corner.x), fmax(high.y, corner.y)};
    }
    box[0] = (float)low.x;
    box[1] = (float)low.y;
    box[2] = (float)high.x;
    box[3] = (float)high.y;
}

/* The inverse of any map, for visiting all outputs: the centre of output (x, y) comes from `first`,
 * plus x times `across`, plus y times `down`. */
typedef struct wh_source_grid {
    wh_point first;
    wh_point across;
    wh_point down;
} wh_source_grid;

static inline wh_source_grid wh_source_grid_of(const wh_affine *map)
{
    wh_point first = wh_affine_unapply(map, (wh_point){0.5, 0.5});
    wh_point right = wh_affine_unapply(map, (wh_point){1.5, 0.5});
    wh_point below = wh_affine_unapply(map, (wh_point){0.5, 1.5});
    return (wh_source_grid){
        first, {right.x - first.x, right.y - first.y}, {below.x - first.x, below.y - first.y}};
}

static inline wh_point wh_source_point(const wh_source_grid *grid, int x, int y)
{
    return (wh_point){grid->first.x + x * grid->across.x + y * grid->down.x,
                      grid->first.y + x * grid->across.y + y * grid->down.y};
}

static inline int wh_axis_source(const wh_axis_map *axis, int output)
{
    int64_t position = output + axis->shift;
    return position < 0 || position >= axis->scaled
               ? -1
               : axis->start + (int)((2 * position + 1) * axis->length / (2 * axis->scaled));
}

/* For a map that is not turned: the source column or row under the centre of an output's, or -1 in
 * the padding. */
static inline int wh_source_column(const wh_affine *map, int column)
{
    return wh_axis_source(&map->x, map->flip ? map->x.size - 1 - column : column);
}

static inline int wh_source_row(const wh_affine *map, int row)
{
    return wh_axis_source(&map->y, row);
}

#endif
