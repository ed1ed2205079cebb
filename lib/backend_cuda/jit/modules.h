/* The modules that are compiled at run time, each known by the definitions in front of its source.
 */
#ifndef WH_BACKEND_CUDA_JIT_MODULES_H
#define WH_BACKEND_CUDA_JIT_MODULES_H

#include "backend_cuda/device/gpu.h"

/* From memory, the disk cache or NVRTC. The module lasts until the device closes. */
whet_status wh_jit_module(wh_gpu *gpu, const char *definitions, CUmodule *module);

/* Modules that are compiled side by side. Start with only `gpu` set. What fails here is left for
 * wh_jit_module to meet and report. */
typedef struct wh_jit_batch {
    wh_gpu *gpu;
    WH_LIST(struct wh_compilation *) jobs;
} wh_jit_batch;

/* Accepts NULL. */
void wh_jit_batch_add(wh_jit_batch *batch, const char *definitions);
/* Compiles and loads what was added, and frees the batch's memory. If other threads are compiling,
 * this one calls `meanwhile` before it joins them. */
void wh_jit_batch_finish(wh_jit_batch *batch, void (*meanwhile)(void *user), void *user);

#endif
