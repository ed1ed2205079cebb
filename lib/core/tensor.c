/* Host tensors: shared blobs, and copies between strided and plain order. */
#include "core/tensor.h"

#include "core/memory.h"
#include "core/random.h"

wh_blob *wh_blob_create(whet_dtype dtype, const wh_shape *shape)
{
    static atomic_uint_fast64_t created;
    size_t header = wh_align(sizeof(wh_blob));
    wh_blob *blob = wh_allocate_lasting(header + wh_bytes(dtype, shape));
    if (!blob)
        return NULL;
    atomic_init(&blob->references, 1);
    blob->identity = wh_mix(1, atomic_fetch_add(&created, 1));
    blob->dtype = dtype;
    blob->shape = *shape;
    blob->data = (char *)blob + header;
    return blob;
}

wh_blob *wh_blob_retain(wh_blob *blob)
{
    if (blob)
        atomic_fetch_add(&blob->references, 1);
    return blob;
}

void wh_blob_release(wh_blob *blob)
{
    if (blob && atomic_fetch_sub(&blob->references, 1) == 1)
        free(blob);
}

whet_tensor wh_tensor_over(const void *data, whet_dtype dtype, const wh_shape *shape)
{
    whet_tensor tensor = {
        .data = data, .dtype = dtype, .layout = WHET_LAYOUT_PLAIN, .rank = shape->rank};
    memcpy(tensor.shape, shape->dim, (size_t)shape->rank * sizeof shape->dim[0]);
    return tensor;
}

whet_status wh_tensor_validate(const whet_tensor *tensor, const char *what)
{
    WH_REQUIRE(tensor->rank >= 0 && tensor->rank <= WHET_MAX_RANK,
               "%s has rank %d; it must be 0 to %d", what, tensor->rank, WHET_MAX_RANK);
    WH_REQUIRE((unsigned)tensor->dtype < WH_DTYPE_COUNT &&
                   (unsigned)tensor->memory <= WHET_MEMORY_DEVICE &&
                   (unsigned)tensor->layout <= WHET_LAYOUT_CHANNELS_LAST,
               "%s has an unknown dtype, memory or layout: zero the struct before filling it",
               what);
    wh_shape shape = wh_tensor_shape(tensor);
    for (int axis = 0; axis < shape.rank; axis++)
        WH_REQUIRE(shape.dim[axis] > 0, "%s has shape %s; every dimension must be at least 1", what,
                   wh_show(&shape).text);
    if (wh_shape_count(&shape) > WH_MAX_ELEMENTS)
        return WH_FAIL(WHET_UNSUPPORTED, "%s has shape %s, over the limit of %d elements", what,
                       wh_show(&shape).text, WH_MAX_ELEMENTS);
    return WHET_OK;
}

/* Axes that one stride covers between them. */
typedef struct run {
    int64_t length;
    int64_t stride;
} run;

/* Takes the longest run off the end of the first `*rank` axes. */
static run take_run(const wh_shape *shape, const int64_t *strides, int *rank)
{
    run found = {1, 1};
    for (; *rank > 0; --*rank) {
        int axis = *rank - 1;
        if (found.length == 1)
            found.stride = strides[axis];
        else if (shape->dim[axis] > 1 && strides[axis] != found.length * found.stride)
            break;
        found.length *= shape->dim[axis];
    }
    return found;
}

void wh_gather(float *plain, const void *strided, whet_dtype dtype, const wh_shape *shape,
               const int64_t *strides)
{
    int rank = shape->rank;
    run inner = take_run(shape, strides, &rank);
    run outer = take_run(shape, strides, &rank);
    for (int64_t i = 0, count = wh_shape_count(shape); i < count;) {
        int64_t start = wh_strided_offset(shape, strides, i);
        for (int64_t j = 0; j < outer.length; j++, i += inner.length)
            wh_load_floats(plain + i, strided, dtype, start + j * outer.stride, inner.stride,
                           inner.length);
    }
}

void wh_scatter(void *strided, whet_dtype dtype, const wh_shape *shape, const int64_t *strides,
                const float *plain)
{
    int rank = shape->rank;
    run inner = take_run(shape, strides, &rank);
    run outer = take_run(shape, strides, &rank);
    for (int64_t i = 0, count = wh_shape_count(shape); i < count;) {
        int64_t start = wh_strided_offset(shape, strides, i);
        for (int64_t j = 0; j < outer.length; j++, i += inner.length)
            wh_store_floats(strided, dtype, start + j * outer.stride, inner.stride, plain + i,
                            inner.length);
    }
}
