/* Fused attention, in either direction. */
#ifndef WH_BACKEND_CUDA_ATTENTION_ATTENTION_H
#define WH_BACKEND_CUDA_ATTENTION_ATTENTION_H

#include "backend_cuda/jit/modules.h"

bool wh_gpu_fuses_attention(void *device, const wh_shape *query, float scale);
whet_status wh_gpu_prepare_attention(wh_gpu *gpu, const wh_prepare_request *request,
                                     wh_kernel **out);
void wh_list_attention_source(wh_gpu *gpu, const wh_prepare_request *request, wh_jit_batch *batch);

#endif
