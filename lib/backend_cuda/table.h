/* The backend's functions that go from an operator to its kernel. */
#ifndef WH_BACKEND_CUDA_TABLE_H
#define WH_BACKEND_CUDA_TABLE_H

#include "backend.h"

bool wh_gpu_accepts(const wh_node *node, wh_accepts *accepts);
void wh_gpu_precompile(void *device, const wh_prepare_request *requests, size_t count);
whet_status wh_gpu_prepare(void *device, const wh_prepare_request *request, wh_kernel **kernel);

#endif
