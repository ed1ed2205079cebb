/* The state of one GPU and of a queue on it. The module uses CUDA's driver API only. */
#ifndef WH_BACKEND_CUDA_GPU_H
#define WH_BACKEND_CUDA_GPU_H

#include "backend.h"

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>

enum { WH_LANES = 2, WH_STAGING_SLOTS = 16, WH_STAGING_SIZE = 2 << 20, WH_BLOCK_THREADS = 256 };
enum { WH_AMPERE = 80, WH_HOPPER = 90 };

typedef struct wh_compiled {
    char *definitions; /* the generated part of its source */
    CUmodule module;
} wh_compiled;

typedef struct wh_gpu {
    const wh_host *host;
    CUdevice device;
    CUcontext context;
    char name[96];
    int architecture; /* 90 for sm_90 */
    int capability;   /* the newest whose features may be used */
    int multiprocessors;
    CUmodule kernels; /* those of kernels.cu */
    /* These are made on first use, and last until the device closes. */
    cudnnHandle_t cudnn[WH_LANES];
    cublasLtHandle_t cublas;
    WH_LIST(wh_compiled) regions;
    WH_LIST(struct wh_conv_plan *) plans;
    /* Of timed chains: a key's hash, whose last three bits say which way won. */
    WH_LIST(uint64_t) verdicts;
    /* In a rehearsal, preparing only lists the sources that it would compile. Its kernels cannot
     * run. */
    bool rehearsing;
    WH_LIST(struct wh_compilation *) wanted;
} wh_gpu;

typedef struct wh_queue {
    CUstream callers;
    CUstream own[WH_LANES];
    CUstream lanes[WH_LANES]; /* where launches go just now */
    CUevent marks[WH_MARKS];
    /* Uploads pass through a ring of pinned slots, each with an event for its last use. */
    char *staging;
    CUevent staged[WH_STAGING_SLOTS];
    int next_slot;
    struct wh_communicator *communicator; /* once a sum has been started from here */
} wh_queue;

whet_status wh_cuda_status(CUresult result, const char *call);
whet_status wh_cudnn_status(cudnnStatus_t status, const char *call);

#define WH_CUDA(function, ...) WH_TRY(wh_cuda_status(function(__VA_ARGS__), #function))
#define WH_CUDNN(function, ...) WH_TRY(wh_cudnn_status(function(__VA_ARGS__), #function))

static inline CUstream wh_stream_of(const wh_launch_context *context)
{
    return ((wh_queue *)context->queue)->lanes[context->lane];
}

/* A kernel of kernels.cu, such as "pad" for f16 and a width of 8. */
whet_status wh_find_function(const wh_gpu *gpu, const char *stem, whet_dtype dtype, int width,
                             CUfunction *function);

/* Launches one thread for each of `count` items. */
whet_status wh_launch_flat(CUfunction function, int64_t count, CUstream stream, void **arguments);

/* In table.c: the backend's functions. */
bool wh_gpu_accepts(const wh_node *node, wh_accepts *accepts);
whet_status wh_gpu_prepare(void *device, const wh_prepare_request *request, wh_kernel **kernel);

whet_status wh_gpu_prepare_region(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_gpu_prepare_conv(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_gpu_prepare_matmul(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_gpu_prepare_window(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_gpu_prepare_top_k(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);

whet_status wh_gpu_prepare_concat(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_gpu_prepare_resample(wh_gpu *gpu, const wh_prepare_request *request,
                                    wh_kernel **out);
whet_status wh_gpu_prepare_random_mask(wh_gpu *gpu, const wh_prepare_request *request,
                                       wh_kernel **out);
whet_status wh_gpu_prepare_histogram(wh_gpu *gpu, const wh_prepare_request *request,
                                     wh_kernel **out);
void wh_conv_plan_free(struct wh_conv_plan *plan);

/* In handles.c: gives the GPU its cuDNN handles, the first on the queue's stream, and takes them.
 */
whet_status wh_cudnn_ready(wh_gpu *gpu, const wh_queue *queue);
void wh_cudnn_give_back(wh_gpu *gpu);

/* In nccl.c. Awaiting is for an event, or else for a stream and every sum that has started. */
extern const wh_direct_sums wh_nccl_sums;
int wh_nccl_version(void); /* 0 where it cannot be used */
whet_status wh_nccl_await(struct wh_communicator *communicator, CUevent event, CUstream stream);

/* In modules.c: the backend's function. */
void wh_gpu_anticipate(void *device, const wh_prepare_request *requests, size_t count);

/* In doctor.c: the backend's functions. */
void wh_gpu_libraries(void *device, wh_take_library take, void *user);
whet_status wh_gpu_copy_to_peer(void *device, const void *from, void *peer, void *to, size_t size,
                                bool *direct);

/* In queue.c: the backend's functions of the same names. */
whet_status wh_queue_create(void *device, void *stream, void **out);
void wh_queue_free(void *opaque);
whet_status wh_queue_copy(void *opaque, wh_copy_kind kind, void *to, const void *from, size_t size);
whet_status wh_queue_fill(void *opaque, void *memory, int byte, size_t size);
whet_status wh_queue_wait(void *opaque);
whet_status wh_queue_mark(void *opaque, int lane, int mark);
whet_status wh_queue_await(void *opaque, int lane, int mark);
whet_status wh_queue_capture_begin(void *opaque);
whet_status wh_queue_capture_end(void *opaque, void **recording);
whet_status wh_queue_replay(void *opaque, void *recording);
void wh_recording_free(void *recording);

#endif
