/* A depthwise convolution's weight gradient. cuDNN's adds up in 16 bits, and fails `whet check`. */
#include "backend_cuda/conv/conv.h"

#include <stdio.h>

typedef struct gradient_kernel {
    wh_kernel base;
    const wh_gpu *gpu;
    wh_source source;
    unsigned strips;
    wh_grid grid;
    CUfunction main;
    CUfunction finish;
} gradient_kernel;

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    gradient_kernel *kernel = (gradient_kernel *)base;
    void *partials = context->workspace;
    unsigned taps = (unsigned)(kernel->source.taps[0] * kernel->source.taps[1]);
    kernel->source.other = context->addresses[0];
    kernel->source.image = context->addresses[1];
    WH_TRY(wh_jit_launch(kernel->gpu, kernel->main, &kernel->grid, context,
                         (void *[]){&kernel->source, &kernel->strips, &partials}));
    return wh_finish_gradient(kernel->gpu, kernel->finish, context, kernel->grid.blocks[2], taps,
                              (unsigned)kernel->source.channels);
}

whet_status wh_prepare_depthwise_gradient(wh_gpu *gpu, const wh_prepare_request *request,
                                          wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(gradient_kernel), run));
    gradient_kernel *kernel = (gradient_kernel *)*out;
    const wh_window *window = request->group->nodes[0]->attributes;
    const whet_value *dy = request->group->in[0];
    int taps = window->size[0] * window->size[1];
    int rows = taps <= 9 ? window->size[0] : 1;
    kernel->gpu = gpu;
    kernel->source = wh_make_source(window, request->group->in[1], dy, false);
    int strip = wh_cut_strips(&kernel->source);
    kernel->strips = (unsigned)(dy->shape.dim[0] * dy->shape.dim[2]) * kernel->source.strips.value;

    char definitions[200];
    snprintf(definitions, sizeof definitions,
             "#define TYPE %s\n#define ROWS_AT_ONCE %d\n#define TAPS_ACROSS %d\n#define STRIP "
             "%d\n#define STRIDE %d\n#define STEP %d\n",
             wh_dtype_name(dy->dtype), rows, window->size[1], strip, window->stride[1],
             window->dilation[1]);
    WH_TRY(wh_jit_function(gpu, definitions, "region", &kernel->main));
    WH_TRY(wh_jit_function(gpu, definitions, "finish", &kernel->finish));
    wh_grid *grid = &kernel->grid;
    int64_t capacity;
    wh_shape_block(grid, window->groups / 4, 32, kernel->strips);
    WH_TRY(wh_jit_capacity(gpu, kernel->main, grid, &capacity));
    grid->blocks[1] = (unsigned)(window->size[0] / rows);
    /* A thread should add up enough pixels to repay merging its sums. */
    int64_t useful = wh_divide_up(kernel->strips, (int64_t)2 * grid->threads[1]);
    grid->blocks[2] =
        (unsigned)WH_MAX(1, WH_MIN(capacity / grid->blocks[0] / grid->blocks[1], useful));
    kernel->base.workspace_size =
        (size_t)grid->blocks[2] * (size_t)taps * (size_t)window->groups * sizeof(float);
    return WHET_OK;
}
