/* Launching the kernels that are compiled at run time. Whatever could keep a launch from starting
 * is found out when it is prepared. */
#ifndef WH_BACKEND_CUDA_JIT_LAUNCH_H
#define WH_BACKEND_CUDA_JIT_LAUNCH_H

#include "backend_cuda/device/gpu.h"

typedef struct wh_grid {
    int64_t blocks[3];
    int64_t threads[2];
    int64_t shared_bytes;
    bool is_clustered; /* the blocks along z form a cluster */
} wh_grid;

/* A function, and a grid that it is known to launch with. */
typedef struct wh_jit_kernel {
    const wh_gpu *gpu;
    CUfunction function;
    wh_grid grid;
    int64_t capacity; /* how many of its blocks the whole GPU holds at once */
    int registers;    /* of a thread */
} wh_jit_kernel;

/* WHET_UNSUPPORTED, naming the limit, if the function cannot launch so. A grid that depends on the
 * capacity is prepared twice: first with one block along that axis. */
whet_status wh_jit_prepare(wh_jit_kernel *kernel, const wh_gpu *gpu, CUmodule module,
                           const char *name, wh_grid grid);

/* On Hopper the kernel may start before the one ahead of it has ended. */
whet_status wh_jit_launch(const wh_jit_kernel *kernel, const wh_launch_context *context,
                          void **arguments);

/* For any function. One that starts early must call await_earlier_kernels. */
enum { WH_FIRST_WITH_EARLY_LAUNCH = 90 };
whet_status wh_launch_grid(CUfunction function, const wh_grid *grid, bool starts_early,
                           CUstream stream, void **arguments);

#endif
