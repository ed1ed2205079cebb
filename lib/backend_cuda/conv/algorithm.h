/* What a convolution algorithm is given, and what it offers. Each has a file in this folder, and a
 * row in conv.c's table. */
#ifndef WH_BACKEND_CUDA_CONV_ALGORITHM_H
#define WH_BACKEND_CUDA_CONV_ALGORITHM_H

#include "backend_cuda/conv/source.h"
#include "backend_cuda/region/region.h"

enum { WH_PACK = 8 }; /* 16-bit channels in one load of 16 bytes */

/* The shapes that whet has kernels for. All have their channels last and in packs, and all but one
 * have 16 bits. A matmul counts as a 1x1 convolution of one line of pixels, or as its gradient. */
typedef enum wh_conv_kind {
    WH_KIND_OTHER,
    WH_KIND_DENSE, /* these two are forward, or the input gradient */
    WH_KIND_DEPTHWISE,
    WH_KIND_INTEGER, /* dense and forward. Its source counts channels in pairs, as if of 16 bits */
    WH_KIND_POOL_GRADIENT,
    WH_KIND_DENSE_WEIGHTS, /* these two are the weight gradient */
    WH_KIND_DEPTHWISE_WEIGHTS
} wh_conv_kind;

wh_conv_kind wh_find_conv_kind(const wh_group *conv);
/* Whether the result has 16 bits and is a channels-last image. */
bool wh_makes_half_image(const wh_group *conv);

typedef struct wh_conv_task {
    wh_gpu *gpu;
    const wh_prepare_request *request;
    const wh_group *conv; /* the request's group without its epilogue */
    wh_conv_kind kind;
    whet_dtype dtype;
    bool is_forward;
    bool is_pointwise; /* 1x1, with no stride or padding */
    /* For a weight gradient, these three describe the forward convolution. */
    wh_source source;
    int64_t pixels; /* of the result */
    int64_t depth;  /* of a dense convolution's GEMM: taps times input channels */

    /* The epilogue, with the launch's own addresses. It stores the result if that is an output, and
     * for a convolution on its own does nothing else. */
    wh_region region;
    uint64_t in_place;
    wh_region_step steps[2]; /* for a matmul that has a bias, or a residual too, as inputs */
    wh_operand loads[WH_MAX_REGISTERS];
    wh_operand stores[WH_MAX_REGISTERS + 1];
    wh_region_total totals[WH_MAX_TOTALS];
} wh_conv_task;

const wh_window *wh_window_of(const wh_node *node);
void wh_describe_conv(wh_conv_task *task, wh_gpu *gpu, const wh_prepare_request *request);

/* A value's place among a launch's addresses, or WH_PRODUCED if it has none. */
int wh_place_of(const wh_group *group, const whet_value *value);
/* Turns the inputs that an epilogue may overwrite into those of its launch. */
uint64_t wh_launch_in_place(const wh_group *group, uint64_t of_epilogue);

/* How well an algorithm suits a task. */
typedef enum wh_rating {
    WH_REFUSES, /* it cannot compute this */
    WH_ACCEPTS, /* it can, but is not worth trying */
    WH_MAY_WIN, /* it is timed against the others */
    WH_LIKELY,  /* likewise, and where nothing is timed the first of these is taken */
    WH_WINS     /* it is taken without timing */
} wh_rating;

typedef struct wh_conv_algorithm {
    const char *name;
    bool compiles_slowly;
    wh_rating (*rate)(const wh_conv_task *task);
    /* The definitions of its module, for the caller to free, or NULL if it needs none. */
    whet_status (*define)(const wh_conv_task *task, char **definitions);
    /* WHET_UNSUPPORTED if it could not launch. As in wh_backend, `out` may be set even so. */
    whet_status (*prepare)(const wh_conv_task *task, CUmodule module, wh_kernel **out);
    whet_status (*load)(void); /* optional: the library that it stands on */
} wh_conv_algorithm;

extern const wh_conv_algorithm wh_cudnn_conv, wh_cublas_matmul, wh_unfused_pool_gradient,
    wh_depthwise, wh_pool_gradient, wh_depthwise_gradient, wh_stem_gradient, wh_implicit_gemm,
    wh_tma_gemm, wh_tall_tma_gemm, wh_halo_tma_gemm, wh_small_channel;

/* The struct of a kernel that carries the epilogue starts with this one. */
typedef struct wh_conv_kernel {
    wh_region_kernel region;
    wh_source source;
} wh_conv_kernel;

/* Makes one of `size` bytes, for wh_region_kernel_complete to finish. */
whet_status wh_conv_kernel_create(wh_kernel **out, size_t size, const wh_conv_task *task,
                                  wh_region_form form);

/* Weight gradients are summed in two launches. The first's blocks each write partial sums of [taps,
 * channels], and this one, kernels/depthwise_gradient.cuh's `finish`, adds them up. */
typedef struct wh_partial_sums {
    wh_jit_kernel finish;
    unsigned blocks;
    unsigned taps;
    unsigned channels;
} wh_partial_sums;

/* Gives the workspace that they need. */
whet_status wh_partial_sums_prepare(wh_partial_sums *sums, const wh_gpu *gpu, CUmodule module,
                                    size_t *workspace_size);
whet_status wh_partial_sums_add_up(wh_partial_sums *sums, const wh_launch_context *context);

/* For the algorithms on Hopper's tensor cores: kernels/hopper.cuh's MULTIPLY, a wgmma instruction
 * whose right matrix has up to 256 columns. For u8, the left matrix is signed. */
typedef struct wh_wgmma {
    char text[3000];
} wh_wgmma;

wh_wgmma wh_define_wgmma(whet_dtype dtype, int columns, bool left_transposed,
                         bool right_transposed);

#endif
