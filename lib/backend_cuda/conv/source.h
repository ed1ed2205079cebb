/* How whet's convolution kernels are told their window. */
#ifndef WH_BACKEND_CUDA_CONV_SOURCE_H
#define WH_BACKEND_CUDA_CONV_SOURCE_H

#include "backend.h"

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
wh_source wh_make_source(const wh_window *window, const wh_shape *image, const wh_shape *result,
                         bool gradient);

/* Cuts the result's rows into strips, and gives their length: even, if the image is spread. */
int wh_cut_strips(wh_source *source);

#endif
