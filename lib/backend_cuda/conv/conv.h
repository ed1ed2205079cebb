/* Convolutions, matmuls and the gradient of a maximum pool, with or without a fused epilogue. */
#ifndef WH_BACKEND_CUDA_CONV_CONV_H
#define WH_BACKEND_CUDA_CONV_CONV_H

#include "backend_cuda/jit/modules.h"

/* The backend's functions. */
bool wh_gpu_prefers_bytes(void *device, const wh_node *node, int zero);
bool wh_gpu_fuses_epilogue(const wh_group *producer, const wh_group *epilogue);
const char *wh_gpu_algorithm(int index);

whet_status wh_gpu_prepare_conv(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
void wh_list_conv_sources(wh_gpu *gpu, const wh_prepare_request *request, wh_jit_batch *batch);
/* cuDNN and cuBLASLt take about as long to start and plan as NVRTC takes to compile, so this does
 * that ahead for a launch that will need them, and is not timed. A failure is left for preparing.
 */
void wh_plan_vendor_conv(wh_gpu *gpu, const wh_prepare_request *request);

#endif
