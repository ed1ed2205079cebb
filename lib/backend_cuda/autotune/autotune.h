/* Autotuning: timing the algorithms that can run a convolution, and remembering the fastest. */
#ifndef WH_BACKEND_CUDA_AUTOTUNE_AUTOTUNE_H
#define WH_BACKEND_CUDA_AUTOTUNE_AUTOTUNE_H

#include "backend_cuda/device/gpu.h"

enum { WH_MAX_CANDIDATES = 8 };

/* Multiply-adds below which no algorithm's lead would repay the timing. */
#define WH_LEAST_TIMED_WORK 5e7

bool wh_is_worth_timing(const wh_gpu *gpu, const wh_prepare_request *request);

/* Which of the named algorithms won when this launch was timed, in this process or an earlier one.
 * -1 if it has not been timed, or another won. */
int wh_recall_winner(const wh_gpu *gpu, const wh_group *group, const char *const *names, int count);

/* Times kernels of the request's launch, and remembers the fastest by its algorithm. With no memory
 * to time in, the first stands. After a failure, `winner` is the kernel that met it. */
whet_status wh_autotune(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel *const *kernels,
                        int count, int *winner);

#endif
