/* Moving boxes through an affine map, and the target that holds an image's objects. */
#include "tasks/detect/boxes.h"

#include <math.h>
#include <string.h>

/* An object that a crop cuts down to less than this share can no longer be told from its edge. */
static const double least_visible = 0.2;

static float within(double position, double low, double high)
{
    return (float)fmin(fmax(position, low), high);
}

bool wh_move_box(float *out, const float *box, const wh_affine *map)
{
    wh_point first = wh_affine_apply(map, (wh_point){box[map->flip ? 2 : 0], box[1]});
    wh_point second = wh_affine_apply(map, (wh_point){box[map->flip ? 0 : 2], box[3]});
    out[0] = within(first.x, 0, map->x.size);
    out[1] = within(first.y, 0, map->y.size);
    out[2] = within(second.x, 0, map->x.size);
    out[3] = within(second.y, 0, map->y.size);
    return wh_box_area(out) > least_visible * (second.x - first.x) * (second.y - first.y);
}

void wh_unmove_box(float *box, const wh_affine *map)
{
    for (int i = 0; i < 4; i++) {
        const wh_axis_map *axis = i % 2 ? &map->y : &map->x;
        double inside = (box[i] + (double)axis->shift) * axis->length / (double)axis->scaled;
        box[i] = within(axis->start + inside, axis->start, axis->start + axis->length);
    }
}

void wh_write_objects(void *out, const wh_annotation *annotation, const wh_affine *map,
                      const wh_batch_sizes *sizes)
{
    float(*rows)[WH_OBJECT_COLUMNS] = out;
    int64_t count = 0;
    for (size_t i = 0; i < annotation->object_count && count < sizes->objects; i++) {
        const wh_object *object = &annotation->objects[i];
        if (!wh_move_box(rows[count], object->box, map))
            continue;
        rows[count][WH_OBJECT_CLASS] = (float)annotation->model_classes[object->label];
        rows[count++][WH_OBJECT_KIND] = (float)object->kind;
    }
    for (; count < sizes->objects; count++)
        memcpy(rows[count], (float[WH_OBJECT_COLUMNS]){[WH_OBJECT_CLASS] = -1}, sizeof *rows);
}

void wh_move_objects(float *rows, const wh_shape *shape, const wh_affine *map)
{
    for (int64_t i = 0; i < shape->dim[1]; i++, rows += shape->dim[2])
        if (!wh_move_box(rows, rows, map))
            rows[WH_OBJECT_CLASS] = -1;
}

static whet_status check_row(const float *row, int64_t columns, size_t classes)
{
    float class = row[WH_OBJECT_CLASS];
    float kind = columns > WH_OBJECT_KIND ? row[WH_OBJECT_KIND] : 0;
    WH_REQUIRE(class >= -1 && class < (float)classes && class == floorf(class),
               "its class is %g; it must be a whole number from 0 to %zu, or -1 for no box", class,
               classes - 1);
    WH_REQUIRE(class < 0 || (wh_all_finite(row, 4) && row[2] > row[0] && row[3] > row[1]),
               "it is %g, %g, %g, %g; a box is x0, y0, x1, y1, with x1 above x0 and y1 above y0",
               row[0], row[1], row[2], row[3]);
    WH_REQUIRE(class < 0 || kind == WHET_BOX_ORDINARY || kind == WHET_BOX_DIFFICULT ||
                   kind == WHET_BOX_CROWD,
               "its sixth column is %g, which is no whet_box_kind", kind);
    return WHET_OK;
}

whet_status wh_check_objects(const whet_tensor *tensor, size_t classes, int64_t ignore_label)
{
    wh_shape shape = wh_tensor_shape(tensor);
    WH_REQUIRE(
        tensor->dtype == WHET_F32 && shape.rank == 3 &&
            tensor->layout != WHET_LAYOUT_CHANNELS_LAST &&
            (shape.dim[2] == WH_OBJECT_KIND || shape.dim[2] == WH_OBJECT_COLUMNS),
        "the targets are %s %s; detection takes plain f32 [N, M, 5], with x0, y0, x1, y1 and "
        "the class in each row",
        wh_dtype_name(tensor->dtype), wh_show(&shape).text);
    WH_REQUIRE(ignore_label == -1,
               "detection has no ignore_label; give a box the class -1 to leave "
               "it out, or the kind WHET_BOX_DIFFICULT");
    for (int64_t i = 0; tensor->memory == WHET_MEMORY_HOST && i < shape.dim[0] * shape.dim[1]; i++)
        if (check_row((const float *)tensor->data + i * shape.dim[2], shape.dim[2], classes))
            return WH_FAIL(WHET_INVALID_ARGUMENT, "box %lld of sample %lld: %s",
                           (long long)(i % shape.dim[1]), (long long)(i / shape.dim[1]),
                           whet_last_error());
    return WHET_OK;
}

/* Each row has a cell of a 4x4 grid, and a box around its middle. */
double wh_synthetic_object(double draw, int64_t index, const wh_batch_sizes *sizes)
{
    enum { CELLS = 4 };
    int64_t column = index % WH_OBJECT_COLUMNS;
    int64_t row = index / WH_OBJECT_COLUMNS;
    if (column >= WH_OBJECT_CLASS)
        return column == WH_OBJECT_CLASS ? floor(draw * (double)sizes->classes) : WHET_BOX_ORDINARY;
    int64_t cell = (column % 2 ? row / CELLS : row) % CELLS;
    double inside = (column < 2 ? 0 : 0.7) + 0.3 * draw;
    return ((double)cell + inside) * (double)(column % 2 ? sizes->height : sizes->width) / CELLS;
}
