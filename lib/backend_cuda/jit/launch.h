/* Kernels that are compiled at run time: finding them, launching them, and their arguments. */
#ifndef WH_JIT_H
#define WH_JIT_H

#include "backend_cuda/device/gpu.h"

/* In modules.c. A function of the module that these definitions give, from memory, the disk cache
 * or NVRTC. */
whet_status wh_jit_function(wh_gpu *gpu, const char *definitions, const char *name,
                            CUfunction *function);

typedef struct wh_grid {
    unsigned blocks[3];
    unsigned threads[2];
    unsigned shared_bytes;
} wh_grid;

/* On Hopper the kernel may start before the one ahead of it has ended. */
whet_status wh_jit_launch(const wh_gpu *gpu, CUfunction function, const wh_grid *grid,
                          const wh_launch_context *context, void **arguments);

/* How many blocks the whole GPU holds at once. */
whet_status wh_jit_capacity(const wh_gpu *gpu, CUfunction function, const wh_grid *grid,
                            int64_t *blocks);

/* Launches filter_kernels.cuh's `finish`, which adds up the blocks' partial sums of a gradient. */
whet_status wh_finish_gradient(const wh_gpu *gpu, CUfunction finish,
                               const wh_launch_context *context, unsigned blocks, unsigned taps,
                               unsigned channels);

/* These two are common.cuh's Divisor and Source. */
typedef struct wh_divisor {
    uint32_t value;
    uint32_t multiplier;
    uint32_t shift;
} wh_divisor;

typedef struct wh_source {
    const void *image;
    const void *other;
    int size[2];
    int channels;
    wh_divisor channel_divisor;
    wh_divisor result_size[2];
    wh_divisor strips;
    int result_channels;
    int taps[2];
    int stride[2];
    int origin[2];
    int step[2];
    int spread_shift[2];
} wh_source;

wh_divisor wh_make_divisor(int64_t value);

/* The window that makes `result` from `image`: forward, or as the gradient of its input. */
wh_source wh_make_source(const wh_window *window, const whet_value *image, const whet_value *result,
                         bool gradient);

/* Cuts the result's rows into strips, and gives their length: even, if the image is spread. */
int wh_cut_strips(wh_source *source);

#endif
