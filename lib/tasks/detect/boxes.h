/* Boxes as x0, y0, x1, y1: their overlap, moving them through an affine map, and the target that
 * holds an image's objects. */
#ifndef WH_TASKS_DETECT_BOXES_H
#define WH_TASKS_DETECT_BOXES_H

#include "tasks/target.h"

/* The columns of a row of the target, after its box. A caller may leave out the last. */
enum { WH_OBJECT_CLASS = 4, WH_OBJECT_KIND, WH_OBJECT_COLUMNS };

/* Rows of the target, for one sample. */
typedef struct wh_object_rows {
    const float *values;
    int64_t count;
    int64_t columns;
} wh_object_rows;

static inline wh_object_rows wh_rows_of_sample(const float *target, const wh_shape *shape,
                                               int64_t sample)
{
    return (wh_object_rows){target + sample * shape->dim[1] * shape->dim[2], shape->dim[1],
                            shape->dim[2]};
}

static inline double wh_box_area(const float *box)
{
    return ((double)box[2] - box[0]) * ((double)box[3] - box[1]);
}

/* NULL for a row that is not used. Targets in a GPU's memory have not been checked, so this also
 * passes over a class that the model lacks, and a box without an area. */
static inline const float *wh_object_row(const wh_object_rows *rows, int64_t index, int64_t classes)
{
    const float *row = rows->values + index * rows->columns;
    bool is_used = row[WH_OBJECT_CLASS] >= 0 && row[WH_OBJECT_CLASS] < (float)classes &&
                   row[2] > row[0] && row[3] > row[1];
    return is_used ? row : NULL;
}

static inline bool wh_is_ordinary(const wh_object_rows *rows, const float *row)
{
    return rows->columns <= WH_OBJECT_KIND || row[WH_OBJECT_KIND] == WHET_BOX_ORDINARY;
}

static inline double wh_intersection(const float *a, const float *b)
{
    double width = (double)WH_MIN(a[2], b[2]) - WH_MAX(a[0], b[0]);
    double height = (double)WH_MIN(a[3], b[3]) - WH_MAX(a[1], b[1]);
    return width > 0 && height > 0 ? width * height : 0;
}

/* Intersection over union. */
static inline double wh_iou(const float *a, const float *b)
{
    double shared = wh_intersection(a, b);
    return shared > 0 ? shared / (wh_box_area(a) + wh_box_area(b) - shared) : 0;
}

/* Moves a box into the map's output, and cuts it to that. False if too little of it is left to
 * learn from. `out` may be `box`. */
bool wh_move_box(float *out, const float *box, const wh_affine *map);

/* The inverse, for a map without a flip: from the output back into the source's window. */
void wh_unmove_box(float *box, const wh_affine *map);

/* The target's functions, which wh_target describes. */
void wh_write_objects(void *out, const wh_annotation *annotation, const wh_affine *map,
                      const wh_batch_sizes *sizes);
void wh_move_objects(float *rows, const wh_shape *shape, const wh_affine *map);
whet_status wh_check_objects(const whet_tensor *tensor, size_t classes, int64_t ignore_label);
double wh_synthetic_object(double draw, int64_t index, const wh_batch_sizes *sizes);

#endif
