/* Grids for kernels/depthwise_gradient.cuh, a depthwise convolution's weight gradient. cuDNN's
 * fastest adds up in 16 bits, and fails `whet check`. */
#include "backend_cuda/conv/algorithm.h"

enum { WIDTH = 4, MAX_TAPS_AT_ONCE = 9 };

typedef struct gradient_kernel {
    wh_kernel base;
    wh_source source;
    unsigned strips;
    wh_jit_kernel main;
    wh_partial_sums sums;
} gradient_kernel;

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    gradient_kernel *kernel = (gradient_kernel *)base;
    void *partials = context->workspace;
    kernel->source.other = context->addresses[0];
    kernel->source.image = context->addresses[1];
    WH_TRY(wh_jit_launch(&kernel->main, context,
                         (void *[]){&kernel->source, &kernel->strips, &partials}));
    return wh_partial_sums_add_up(&kernel->sums, context);
}

static wh_rating rate(const wh_conv_task *task)
{
    return task->kind == WH_KIND_DEPTHWISE_WEIGHTS ? WH_WINS : WH_REFUSES;
}

static int rows_at_once(const wh_source *source)
{
    return source->taps[0] * source->taps[1] <= MAX_TAPS_AT_ONCE ? source->taps[0] : 1;
}

static whet_status define(const wh_conv_task *task, char **definitions)
{
    wh_source source = task->source;
    int strip = wh_cut_strips(&source);
    *definitions = wh_format("#define TYPE %s\n#define ROWS_AT_ONCE %d\n#define TAPS_ACROSS "
                             "%d\n#define STRIP %d\n#define STRIDE %d\n#define STEP %d\n",
                             wh_dtype_name(task->dtype), rows_at_once(&source), source.taps[1],
                             strip, source.stride[1], source.step[1]);
    return *definitions ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status prepare(const wh_conv_task *task, CUmodule module, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(gradient_kernel), run));
    gradient_kernel *kernel = (gradient_kernel *)*out;
    wh_source *source = &kernel->source;
    *source = task->source;
    wh_cut_strips(source);
    kernel->strips = (unsigned)(task->pixels / source->result_size[1].value) * source->strips.value;

    wh_grid grid = wh_shape_block(source->channels / WIDTH, WH_WARP, kernel->strips);
    grid.blocks[1] = source->taps[0] / rows_at_once(source);
    WH_TRY(wh_jit_prepare(&kernel->main, task->gpu, module, "region", grid));
    /* A thread should add up enough pixels to repay merging its sums. */
    int64_t useful = wh_divide_up(kernel->strips, 2 * grid.threads[1]);
    grid.blocks[2] =
        WH_MAX(1, WH_MIN(kernel->main.capacity / grid.blocks[0] / grid.blocks[1], useful));
    WH_TRY(wh_jit_prepare(&kernel->main, task->gpu, module, "region", grid));
    kernel->sums = (wh_partial_sums){.blocks = (unsigned)grid.blocks[2],
                                     .taps = (unsigned)(source->taps[0] * source->taps[1]),
                                     .channels = (unsigned)source->channels};
    return wh_partial_sums_prepare(&kernel->sums, task->gpu, module, &kernel->base.workspace_size);
}

const wh_conv_algorithm wh_depthwise_gradient = {"depthwise weight gradient", false, rate, define,
                                                 .prepare = prepare};
