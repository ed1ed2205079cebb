/* An integer kernel's own copy of its weights, as the signed bytes that tensor cores take. */
#ifndef WH_BACKEND_CUDA_CONV_SIGNED_WEIGHTS_H
#define WH_BACKEND_CUDA_CONV_SIGNED_WEIGHTS_H

#include "backend_cuda/conv/algorithm.h"

typedef struct wh_signed_weights {
    wh_jit_kernel kernel;
    int words; /* of a filter */
    int zero;  /* the input's */
    bool is_constant;
    size_t size;
    void *memory;
    int *offsets; /* what that zero point adds to each filter's sums */
} wh_signed_weights;

/* Constant weights are converted here, and others whenever they are refreshed. */
whet_status wh_signed_weights_prepare(wh_signed_weights *weights, const wh_conv_task *task,
                                      CUmodule module);
whet_status wh_signed_weights_refresh(wh_signed_weights *weights, const wh_launch_context *context);
/* Accepts one that is all zeros. */
void wh_signed_weights_release(wh_signed_weights *weights);

#endif
