/* Host tensors: shared blobs, and copies between strided and plain order. */
#ifndef WH_CORE_TENSOR_H
#define WH_CORE_TENSOR_H

#include "core/dtype.h"
#include "core/error.h"
#include "core/shape.h"

#include <stdatomic.h>

/* A plain tensor that never changes once it is shared. A new version of a weight is a new blob with
 * a new identity, which is how copies derived from the old one are known to be stale. */
typedef struct wh_blob {
    atomic_int references;
    uint64_t identity;
    whet_dtype dtype;
    wh_shape shape;
    void *data;
} wh_blob;

/* The contents are for the caller to fill. NULL when memory ran out. */
wh_blob *wh_blob_create(whet_dtype dtype, const wh_shape *shape);
wh_blob *wh_blob_retain(wh_blob *blob);
void wh_blob_release(wh_blob *blob);

static inline size_t wh_bytes(whet_dtype dtype, const wh_shape *shape)
{
    return (size_t)wh_shape_count(shape) * wh_dtype_size(dtype);
}

static inline wh_shape wh_tensor_shape(const whet_tensor *tensor)
{
    return wh_shape_make(tensor->rank, tensor->shape);
}

/* The tensor's layout as the compiler tags it: never AUTO, and plain below rank 3. */
static inline whet_layout wh_tensor_layout(const whet_tensor *tensor)
{
    bool channels_last = tensor->layout == WHET_LAYOUT_CHANNELS_LAST && tensor->rank > 2;
    return channels_last ? WHET_LAYOUT_CHANNELS_LAST : WHET_LAYOUT_PLAIN;
}

/* A plain host tensor over existing memory. */
whet_tensor wh_tensor_over(const void *data, whet_dtype dtype, const wh_shape *shape);

/* Checks all of a caller's description but `data`. `what` names it in the message. */
whet_status wh_tensor_validate(const whet_tensor *tensor, const char *what);

/* Copies between strided elements of any type and plain f32. */
void wh_gather(float *plain, const void *strided, whet_dtype dtype, const wh_shape *shape,
               const int64_t *strides);
void wh_scatter(void *strided, whet_dtype dtype, const wh_shape *shape, const int64_t *strides,
                const float *plain);

#endif
