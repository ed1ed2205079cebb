/* Times kernels on synthetic operands. */
#ifndef WH_BACKEND_CUDA_AUTOTUNE_TIMER_H
#define WH_BACKEND_CUDA_AUTOTUNE_TIMER_H

#include "backend_cuda/device/gpu.h"

/* Gives the milliseconds that each kernel of a launch takes. `timed` counts those that ran, so that
 * after a failure it is the one at fault. */
whet_status wh_time_kernels(wh_gpu *gpu, const wh_prepare_request *request,
                            wh_kernel *const *kernels, int count, float *milliseconds, int *timed);

#endif
