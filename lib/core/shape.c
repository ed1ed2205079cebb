/* Shapes and strides. */
#include "core/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

wh_shape wh_shape_make(int rank, const int64_t *dims)
{
    wh_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.dim[axis] = dims[axis];
    return shape;
}

bool wh_shape_equal(const wh_shape *a, const wh_shape *b)
{
    return a->rank == b->rank && memcmp(a->dim, b->dim, (size_t)a->rank * sizeof a->dim[0]) == 0;
}

void wh_dense_strides(const wh_shape *shape, whet_layout layout, int64_t *strides)
{
    bool channels_last = layout == WHET_LAYOUT_CHANNELS_LAST && shape->rank > 2;
    int64_t stride = channels_last ? shape->dim[1] : 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (channels_last && axis == 1) {
            strides[axis] = 1;
        } else {
            strides[axis] = stride;
            stride *= shape->dim[axis];
        }
    }
}

int64_t wh_strided_offset(const wh_shape *shape, const int64_t *strides, int64_t index)
{
    int64_t offset = 0;
    for (int axis = shape->rank - 1; axis >= 0 && index > 0; axis--) {
        offset += index % shape->dim[axis] * strides[axis];
        index /= shape->dim[axis];
    }
    return offset;
}

wh_shape_text wh_show(const wh_shape *shape)
{
    wh_shape_text shown = {"["};
    size_t used = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        const char *comma = axis ? ", " : "";
        size_t room = sizeof shown.text - used;
        if (shape->dim[axis] == -1)
            used += (size_t)snprintf(shown.text + used, room, "%s?", comma);
        else
            used +=
                (size_t)snprintf(shown.text + used, room, "%s%" PRId64, comma, shape->dim[axis]);
    }
    shown.text[used] = ']';
    return shown;
}
