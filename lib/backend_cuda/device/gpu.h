/* The state of one GPU and of a queue on it. The module uses CUDA's driver API only. */
#ifndef WH_BACKEND_CUDA_DEVICE_GPU_H
#define WH_BACKEND_CUDA_DEVICE_GPU_H

#include "backend.h"
#include "backend_cuda/device/libraries.h"

#include <cuda.h>

enum { WH_LANES = 2, WH_STAGING_SLOTS = 16, WH_STAGING_SIZE = 2 << 20, WH_BLOCK_THREADS = 256 };
enum { WH_WARP = 32, WH_AMPERE = 80, WH_HOPPER = 90 };

typedef struct wh_compiled {
    char *definitions; /* the generated part of its source */
    CUmodule module;
} wh_compiled;

/* A result of autotuning: the hashes of a problem, and of its fastest algorithm's name. */
typedef struct wh_winner {
    uint64_t problem;
    uint64_t algorithm;
} wh_winner;

typedef struct wh_gpu {
    const wh_host *host;
    CUdevice device;
    CUcontext context;
    char name[96];
    int architecture; /* 90 for sm_90 */
    int capability;   /* the newest whose features may be used */
    int multiprocessors;
    int shared_bytes; /* the most that a block can ask for */
    CUmodule prebuilt;
    /* These are made on first use, and last until the device closes. */
    cudnnHandle_t cudnn[WH_LANES];
    cublasLtHandle_t cublas;
    WH_LIST(wh_compiled) modules;
    WH_LIST(struct wh_cudnn_plan *) plans;
    WH_LIST(wh_winner) winners;
    /* A freed queue's, for the next one. Pinning memory takes longer than a small evaluation. */
    char *_Atomic spare_staging;
} wh_gpu;

typedef struct wh_queue {
    wh_gpu *gpu;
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

static inline CUstream wh_stream_of(const wh_launch_context *context)
{
    return ((wh_queue *)context->queue)->lanes[context->lane];
}

/* In status.c. Messages go to the library's function, from the time that it is given. */
void wh_report_errors_to(void (*set_error)(const char *format, ...));
/* The latest message that the module set on this thread. */
const char *wh_last_error(void);
/* Whether a context never recovers from this. */
bool wh_is_fatal(CUresult result);
whet_status wh_cuda_status(CUresult result, const char *call);
whet_status wh_cudnn_status(cudnnStatus_t status, const char *call);

#define WH_CUDA(function, ...) WH_TRY(wh_cuda_status(function(__VA_ARGS__), #function))
#define WH_CUDNN(function, ...) \
    WH_TRY(wh_cudnn_status(wh_cudnn.function(__VA_ARGS__), "cudnn" #function))

/* In nccl.c. Awaiting is for an event, or else for a stream and every sum that has started. */
extern const wh_direct_sums wh_nccl_sums;
int wh_nccl_version(void); /* 0 where it cannot be used */
whet_status wh_nccl_await(struct wh_communicator *communicator, CUevent event, CUstream stream);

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
