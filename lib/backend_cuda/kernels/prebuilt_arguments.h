/* The arguments of the kernels in prebuilt.cu. */
#ifndef WH_BACKEND_CUDA_KERNELS_PREBUILT_ARGUMENTS_H
#define WH_BACKEND_CUDA_KERNELS_PREBUILT_ARGUMENTS_H

#include "ops/indexing.h"
#include "ops/window.h"

/* For resampling a row at a time. The line is the input's, in elements. */
enum { WH_ROW_THREADS = 256, WH_LONGEST_LINE = 12 << 10 };

/* Images are always [images, height, width, packs] here: a plain tensor is N * C images of one
 * channel. "Read" is the kernel's first input, and "written" its first output. */
typedef struct wh_window_arguments {
    wh_window window; /* resampling: only `size`, for the taps of its tables */
    int maximum;      /* pooling: otherwise the average */
    int packs;
    int read[2];
    int written[2];
    unsigned count; /* of packs written */
} wh_window_arguments;

enum { WH_SELECT_THREADS = 1024 }; /* in a block of top-k by selection, and its largest k */
enum { WH_TAP_SHARERS = 4 };       /* threads for each pack of a weighted sum */

/* The input is [lines / inner, size, inner]. */
typedef struct wh_top_k_arguments {
    unsigned lines;
    int size;
    int inner;
    int k;
} wh_top_k_arguments;

/* The axis is cut into bands of `rows` positions. */
typedef struct wh_scatter_arguments {
    wh_indexing how;
    int bands;
    int rows;
} wh_scatter_arguments;

/* In packs: `first` of one input, then the rest of a `row` from the other, in turn. */
typedef struct wh_concat_arguments {
    unsigned count;
    unsigned row;
    unsigned first;
} wh_concat_arguments;

/* A sample is [size / interleaved, interleaved] in memory, and drawn in the transposed order. */
typedef struct wh_mask_arguments {
    unsigned long long key;
    unsigned long long threshold;
    unsigned count;
    unsigned size;
    unsigned interleaved;
} wh_mask_arguments;

enum { WH_LOSS_CLASSES = 8 }; /* whose gradients a thread makes */

/* The logits are [images, classes, height, width], and the labels [images, height, pixels]. */
typedef struct wh_loss_arguments {
    unsigned count; /* of threads */
    int classes;
    int height;
    int width;
    int pixels;
    int taps;       /* of the transposed table */
    int strides[4]; /* of the logits, and of their gradient */
} wh_loss_arguments;

enum { WH_HISTOGRAM_RUN = 16 }; /* elements per thread */

typedef struct wh_histogram_arguments {
    unsigned count;
    unsigned bins;
} wh_histogram_arguments;

#endif
