/* The description of a tensor in someone else's memory, and NumPy's .npy files. */
#ifndef WHET_TENSOR_H
#define WHET_TENSOR_H

#include <whet/status.h>

WHET_BEGIN

#define WHET_MAX_RANK 8

typedef enum whet_dtype {
    WHET_F32 = 0,
    WHET_F16 = 1,
    WHET_BF16 = 2,
    WHET_I32 = 3,
    WHET_I64 = 4,
    WHET_U8 = 5,
    WHET_U16 = 6,
    WHET_F64 = 7
} whet_dtype;

typedef enum whet_memory {
    WHET_MEMORY_HOST = 0,
    WHET_MEMORY_DEVICE = 1 /* of the device that the call runs on; on a CPU, the same as host */
} whet_memory;

/* The order of elements in memory. Shapes are always logical: N, C, H, W under either layout. */
typedef enum whet_layout {
    WHET_LAYOUT_AUTO = 0,         /* a device chooses for itself; on a tensor, the same as plain */
    WHET_LAYOUT_PLAIN = 1,        /* row-major: NCHW */
    WHET_LAYOUT_CHANNELS_LAST = 2 /* dimension 1 varies fastest: NHWC */
} whet_layout;

/* A dense tensor. It owns nothing. Zero it, then set the fields that apply. */
typedef struct whet_tensor {
    const void *data;
    whet_dtype dtype;
    whet_memory memory;
    whet_layout layout;
    int rank;
    int64_t shape[WHET_MAX_RANK];
} whet_tensor;

/* Reads a .npy file into host memory, in plain layout. */
WHET_API whet_status whet_tensor_load(whet_tensor **out, const char *path);

/* Frees a tensor from whet_tensor_load, and no other. */
WHET_API void whet_tensor_free(whet_tensor *tensor);

/* Writes a plain host tensor as a .npy file. */
WHET_API whet_status whet_tensor_save(const whet_tensor *tensor, const char *path);

WHET_END

#endif
