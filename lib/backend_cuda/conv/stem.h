/* Tensor cores want channels in eights, and a network's first convolution has three. With a stride
 * of 2, pairs of pixels can be folded into one of 8 channels, in the image and the weights alike,
 * which leaves a convolution of half the width with a stride of 1. Where windows tile the image, as
 * a transformer's patches do, each is folded into one pixel, which leaves a 1x1 convolution. */
#ifndef WH_BACKEND_CUDA_CONV_STEM_H
#define WH_BACKEND_CUDA_CONV_STEM_H

#include "backend_cuda/conv/algorithm.h"

/* kernels/fold.cuh's Folding. */
typedef struct wh_folding {
    void *lines;
    void *packs;
    uint32_t count;
    wh_divisor columns;
    int width;
    int channels;
    int before;
    int height;
    int patch_height;
    wh_divisor rows;
    wh_divisor patch_line;
    wh_divisor patch_packs;
} wh_folding;

typedef struct wh_folded_operand {
    int place;     /* among the launch's addresses */
    size_t offset; /* of the folded copy, in the workspace */
    wh_folding how;
} wh_folded_operand;

/* A launch as it is once folded. It points into itself, so it must not be copied. */
typedef struct wh_folded_stem {
    wh_group group;
    bool has_patches;
    wh_folded_operand operands[2]; /* the image, then the weights */
    size_t folded_size;            /* of both copies */

    wh_group producer;
    wh_node node;
    wh_window window;
    whet_value folded_values[2];
    wh_node *nodes[WH_MAX_REGISTERS + 1];
    whet_value *values[WH_MAX_REGION_OPERANDS];
} wh_folded_stem;

/* False unless the group is a stem: a convolution or weight gradient over at most 4 channels, with
 * a stride of 2 or patches. */
bool wh_fold_stem(wh_folded_stem *stem, const wh_group *group);

/* Turns the folded group's kernel into the original group's, by putting the copies around it. */
whet_status wh_wrap_stem(wh_gpu *gpu, const wh_folded_stem *stem, wh_kernel **kernel);
void wh_list_stem_source(const wh_folded_stem *stem, wh_jit_batch *batch);

#endif
