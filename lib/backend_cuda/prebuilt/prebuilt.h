/* The kernels that are built ahead of time, from kernels/prebuilt.cu. */
#ifndef WH_BACKEND_CUDA_PREBUILT_PREBUILT_H
#define WH_BACKEND_CUDA_PREBUILT_PREBUILT_H

#include "backend_cuda/device/gpu.h"

/* Pools, their gradients, and padding. */
whet_status wh_gpu_prepare_window(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_gpu_prepare_upsampled_loss(wh_gpu *gpu, const wh_prepare_request *request,
                                          wh_kernel **out);
whet_status wh_gpu_prepare_top_k(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_gpu_prepare_gather(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_gpu_prepare_scatter(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
/* "gather_sum" and "gather_dot". */
whet_status wh_gpu_prepare_tapped(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_gpu_prepare_scatter_sum(wh_gpu *gpu, const wh_prepare_request *request,
                                       wh_kernel **out);
whet_status wh_gpu_prepare_concat(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_gpu_prepare_resample(wh_gpu *gpu, const wh_prepare_request *request,
                                    wh_kernel **out);
whet_status wh_gpu_prepare_random_mask(wh_gpu *gpu, const wh_prepare_request *request,
                                       wh_kernel **out);
whet_status wh_gpu_prepare_histogram(wh_gpu *gpu, const wh_prepare_request *request,
                                     wh_kernel **out);

/* Fills floats of 16 or 32 bits with small random numbers, to time a kernel on. */
whet_status wh_fill_with_noise(const wh_gpu *gpu, void *address, whet_dtype dtype, size_t count,
                               CUstream stream);

#endif
