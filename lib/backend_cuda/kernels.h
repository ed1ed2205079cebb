/* The arguments of the kernels in kernels.cu. */
#ifndef WH_BACKEND_CUDA_KERNELS_H
#define WH_BACKEND_CUDA_KERNELS_H

#include "ops/window.h"

/* Images are always [images, height, width, packs] here: a plain tensor is N * C images of one
 * channel. "Read" is the kernel's first input, and "written" its first output. */
typedef struct wh_window_arguments {
    wh_window window;
    int maximum; /* pooling: otherwise the average */
    int packs;
    int read[2];
    int written[2];
    unsigned count; /* of packs written */
} wh_window_arguments;

/* The input is [lines / inner, size, inner]. */
typedef struct wh_top_k_arguments {
    unsigned lines;
    int size;
    int inner;
    int k;
} wh_top_k_arguments;

#endif
