/* whet's own convolution kernels, on channels-last images. They treat a matmul as a
 * convolution of images of one pixel. */
#ifndef WH_BACKEND_CPU_CONV_CONV_H
#define WH_BACKEND_CPU_CONV_CONV_H

#include "backend_cpu/fused/threaded.h"
#include "ops/layers/integer.h"

enum { WH_MOST_PHASES = 16 };

/* Input 0 is x going forward, and otherwise dy. Input 1 is the weight, or for its gradient x. */
typedef struct wh_conv_task {
    int direction;
    wh_window window; /* `input` is x's size */
    int grid[2];      /* y's */
    int64_t images;
    int inputs; /* channels */
    int outputs;
    bool half;
    bool integer;
    /* Without VNNI, bytes are multiplied as i16: the older instruction for bytes saturates. */
    bool widens;
    int zero;          /* of an integer x */
    int winograd_side; /* of its output tiles: 2 or 4, or 0 for another algorithm */
} wh_conv_task;

/* A kernel's own struct starts with this one. */
typedef struct wh_conv_kernel {
    wh_threaded_kernel threaded;
    wh_conv_task task;
} wh_conv_kernel;

whet_status wh_conv_kernel_create(wh_cpu *cpu, const wh_group *group, const wh_conv_task *task,
                                  size_t size, wh_kernel **out);
/* Tells one way of packing this task's weight from another. */
uint64_t wh_conv_format(const wh_conv_kernel *kernel);

static inline whet_dtype wh_operand_type(const wh_conv_task *task)
{
    return task->integer ? WHET_U8 : task->half ? WHET_BF16 : WHET_F32;
}

/* How many of a GEMM's operands make a word. */
static inline int wh_per_word(const wh_conv_task *task)
{
    return task->half || task->widens ? 2 : task->integer ? WH_WORD : 1;
}

static inline int wh_taps(const wh_window *window)
{
    return window->size[0] * window->size[1];
}

static inline int64_t wh_pixels(const wh_conv_task *task, const int *grid)
{
    return task->images * grid[0] * grid[1];
}

/* The channels of input 0 and of the result, unless that is the weight's gradient. */
static inline int wh_read_channels(const wh_conv_task *task)
{
    return task->direction == WH_CONV_FORWARD ? task->inputs : task->outputs;
}

static inline int wh_made_channels(const wh_conv_task *task)
{
    return task->direction == WH_CONV_INPUT_GRADIENT ? task->inputs : task->outputs;
}

/* A worker's part of the result: its places on the grid, and its panels of made channels. */
static inline wh_range wh_own_pixels(const wh_conv_task *task, const int *grid, wh_split split,
                                     int worker)
{
    return wh_share(wh_pixels(task, grid), worker / split.columns, split.rows);
}

static inline wh_range wh_own_panels(const wh_conv_task *task, wh_split split, int worker)
{
    return wh_share(wh_panel_count(wh_made_channels(task)), worker % split.columns, split.columns);
}

/* x as y sees it; and dy as dx sees it, with its pixels spread by the stride and the taps reversed.
 * Their pixels have no address yet. */
wh_patches wh_forward_patches(const wh_conv_task *task);
wh_patches wh_backward_patches(const wh_conv_task *task);
/* Whether each output's patch is just the pixel of the same number. */
bool wh_is_pointwise(const wh_patches *patches);

/* Queues for prefetching the pixels that these outputs' patches add to those of the outputs before
 * them. */
void wh_prefetch_patches(wh_prefetch_queue *prefetches, const wh_patches *patches,
                         wh_range outputs);
/* The patches of Winograd's tiles. */
wh_patches wh_tile_patches(wh_patches pixels, int side);

/* Packs one tap of the weight: `depth` read channels from `first`, for one panel of made ones. */
void wh_pack_tap(const wh_worker *worker, float *to, int tap, int first, int depth, int64_t panel,
                 bool pairs);

bool wh_winograd_accepts(const wh_cpu *cpu, const wh_conv_task *task);
/* The side of the tiles with which Winograd's method is fastest, or 0 if it is slower. */
int wh_fastest_winograd_side(const wh_cpu *cpu, const wh_conv_task *task, bool packs_once);

typedef whet_status wh_prepare_conv(wh_cpu *cpu, const wh_prepare_request *request,
                                    const wh_conv_task *task, wh_kernel **out);
wh_prepare_conv wh_prepare_im2col_gemm;
wh_prepare_conv wh_prepare_winograd;
wh_prepare_conv wh_prepare_weight_gradient;
wh_prepare_conv wh_prepare_depthwise;
wh_prepare_conv wh_prepare_depthwise_gradient;

#endif
