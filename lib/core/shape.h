/* Shapes and strides. */
#ifndef WH_CORE_SHAPE_H
#define WH_CORE_SHAPE_H

#include <whet/tensor.h>

/* Kernels index with 32 bits, so a larger tensor is refused when a graph is built or compiled. */
#define WH_MAX_ELEMENTS INT32_MAX

typedef struct wh_shape {
    int rank;
    int64_t dim[WHET_MAX_RANK];
} wh_shape;

#define WH_SHAPE(...) \
    ((wh_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

/* -1 when a dimension is unknown; INT64_MAX when the product overflows. */
static inline int64_t wh_shape_count(const wh_shape *shape)
{
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dim[axis] < 0)
            return -1;
        if (__builtin_mul_overflow(count, shape->dim[axis], &count))
            return INT64_MAX;
    }
    return count;
}

/* The product of the dimensions from `first` up to, and not including, `end`. */
static inline int64_t wh_shape_span(const wh_shape *shape, int first, int end)
{
    int64_t count = 1;
    for (int axis = first; axis < end; axis++)
        count *= shape->dim[axis];
    return count;
}

static inline int64_t wh_divide_up(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

/* Where a part starts when `count` things are shared out. The first parts get any that are over. */
static inline size_t wh_shard_start(size_t count, int shard, int shards)
{
    size_t over = count % (size_t)shards;
    return count / (size_t)shards * (size_t)shard + ((size_t)shard < over ? (size_t)shard : over);
}

wh_shape wh_shape_make(int rank, const int64_t *dims);
bool wh_shape_equal(const wh_shape *a, const wh_shape *b);

/* The strides, in elements, of a dense tensor. */
void wh_dense_strides(const wh_shape *shape, whet_layout layout, int64_t *strides);

/* Where the element with this row-major index lies under the strides. */
int64_t wh_strided_offset(const wh_shape *shape, const int64_t *strides, int64_t index);

/* "[2, ?, 3]". Returned by value, so that it can stand in an argument list. */
typedef struct wh_shape_text {
    char text[WHET_MAX_RANK * 22 + 3];
} wh_shape_text;

wh_shape_text wh_show(const wh_shape *shape);

#endif
