/* The host's kernels, and the state that they share. */
#ifndef WH_BACKEND_CPU_KERNELS_H
#define WH_BACKEND_CPU_KERNELS_H

#include "backend_cpu/vector/loops.h"
#include "core/thread_pool.h"

/* The names of the convolution algorithms. */
#define WH_CPU_GEMM "im2col GEMM"
#define WH_CPU_WINOGRAD_2 "Winograd 2x2"
#define WH_CPU_WINOGRAD_4 "Winograd 4x4"
#define WH_CPU_INTEGER_GEMM "integer GEMM"
#define WH_CPU_INTEGER_WINOGRAD "integer Winograd 2x2"
#define WH_CPU_DEPTHWISE "depthwise"
#define WH_CPU_ONEDNN "oneDNN"

typedef struct wh_packed {
    struct wh_packed *next;
    uint64_t identity; /* of the weight */
    uint64_t format;
    int references;
    size_t size;
    void *data;
} wh_packed;

typedef struct wh_cpu {
    const wh_host *host;
    const wh_loops *loops; /* NULL on `ref` */
    bool avoids_vnni;      /* for tests */
    wh_packed *packed;
    struct wh_dnnl *dnnl; /* NULL until a kernel needs it */
    bool warned_of_dnnl;
    atomic_int dnnl_kernels;
} wh_cpu;

typedef struct wh_range {
    int64_t first;
    int64_t end;
} wh_range;

static inline wh_range wh_share(int64_t count, int64_t part, int64_t parts)
{
    return (wh_range){count * part / parts, count * (part + 1) / parts};
}

/* As wh_run_pieces. A launch's queue is its wh_cpu. */
void wh_cpu_run_pieces(const wh_cpu *cpu, int count, wh_piece run, void *user);

/* Divides the indices below `count` among as many threads as so many elements are worth. */
typedef void (*wh_range_kernel)(const wh_kernel *kernel, void *const *addresses, wh_range own);
whet_status wh_cpu_share(const wh_kernel *kernel, const wh_launch_context *context, int64_t count,
                         int64_t elements, wh_range_kernel run);

/* For pieces that need no more than this. */
typedef struct wh_running {
    const wh_kernel *kernel;
    const wh_launch_context *context;
} wh_running;

typedef whet_status (*wh_cpu_prepare)(wh_cpu *cpu, const wh_prepare_request *request,
                                      wh_kernel **out);

/* Finds a constant weight in some format, or makes room that the caller must fill if `empty`. On
 * failure, what was made is still handed out, to be released. */
whet_status wh_packed_acquire(wh_cpu *cpu, const whet_value *weight, uint64_t format, size_t size,
                              wh_packed **out, bool *empty);
void wh_packed_release(wh_cpu *cpu, wh_packed *packed);

/* Each of these kernels is prepared only for what its test takes. */
bool wh_cpu_takes_conv(const wh_loops *loops, const wh_group *producer, bool fused);
whet_status wh_cpu_prepare_conv(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);
bool wh_cpu_takes_max_pool(const wh_loops *loops, const wh_group *producer);
whet_status wh_cpu_prepare_max_pool(wh_cpu *cpu, const wh_prepare_request *request,
                                    wh_kernel **out);
bool wh_cpu_takes_batched_matmul(const wh_loops *loops, const wh_group *group);
whet_status wh_cpu_prepare_batched_matmul(wh_cpu *cpu, const wh_prepare_request *request,
                                          wh_kernel **out);
bool wh_cpu_suits_interpreter(const wh_cpu *cpu, const wh_group *group);
whet_status wh_cpu_prepare_interpreted(wh_cpu *cpu, const wh_prepare_request *request,
                                       wh_kernel **out);

bool wh_ref_has_kernel(const wh_node *node);
whet_status wh_ref_prepare(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);

whet_status wh_cpu_prepare_region(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_cpu_prepare_rows(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_cpu_prepare_attention(wh_cpu *cpu, const wh_prepare_request *request,
                                     wh_kernel **out);
whet_status wh_cpu_prepare_pool(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);

whet_status wh_cpu_prepare_top_k(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_cpu_prepare_indexing(wh_cpu *cpu, const wh_prepare_request *request,
                                    wh_kernel **out);
whet_status wh_cpu_prepare_concat(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_cpu_prepare_resample(wh_cpu *cpu, const wh_prepare_request *request,
                                    wh_kernel **out);

/* What no kernel above takes of convolutions and matmuls: by oneDNN, or else by the reference. */
whet_status wh_cpu_prepare_by_library(wh_cpu *cpu, const wh_prepare_request *request,
                                      wh_kernel **out);
/* For the doctor. */
void wh_cpu_libraries(void *device, wh_take_library take, void *user);

#define WH_WITHOUT_DNNL "grouped convolutions are slow on the CPU; install libdnnl-dev"

#ifdef HAVE_DNNL
/* NULL, or why it cannot be loaded. Preparing needs it. */
const char *wh_dnnl_load(void);
void wh_dnnl_report(wh_take_library take, void *user);
void wh_dnnl_close(struct wh_dnnl *dnnl);
whet_status wh_dnnl_prepare_conv(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_dnnl_prepare_matmul(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);
/* Whether oneDNN multiplies bf16 with AMX, which no loop of vectors can match. The window must have
 * its size and its input set. */
bool wh_dnnl_uses_amx(const wh_window *window, bool for_conv_weights);
#else
static inline bool wh_dnnl_uses_amx(const wh_window *window, bool for_conv_weights)
{
    return false;
}
#endif

#endif
