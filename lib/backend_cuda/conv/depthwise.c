/* Grids for kernels/depthwise.cuh, which also runs the gradient of a maximum pool. */
#include "backend_cuda/conv/algorithm.h"

#include <stdio.h>

enum { WIDTH = WH_PACK / 2 };

static whet_status define(const wh_conv_task *task, char **definitions)
{
    wh_source source = task->source;
    wh_region_form form = {WIDTH, wh_cut_strips(&source), .looped = wh_looped_axes(&task->region)};
    char own[200];
    snprintf(own, sizeof own,
             "#define GATHER %s\n#define TAPS_DOWN %d\n#define TAPS_ACROSS %d\n#define SPREAD "
             "%d\n#define STRIDE %d\n#define ORIGIN (%d)\n#define STEP (%d)\n",
             task->kind == WH_KIND_DEPTHWISE ? "DEPTHWISE" : "POOL_GRADIENT", source.taps[0],
             source.taps[1], 1 + source.spread_shift[0], source.stride[1], source.origin[1],
             source.step[1]);
    return wh_define_region(definitions, &task->region, form, own);
}

/* Where each image has totals of its own, blocks along x share out the images as well as the
 * channels. A depthwise block loads its weights once, so it takes several images. */
static whet_status share_out_images(const wh_conv_task *task, CUmodule module, int64_t images,
                                    wh_grid *grid)
{
    int64_t each = 1;
    if (images > 1 && task->kind == WH_KIND_DEPTHWISE) {
        wh_jit_kernel trial;
        WH_TRY(wh_jit_prepare(&trial, task->gpu, module, "region", *grid));
        each = wh_divide_up(images, WH_MAX(trial.capacity / grid->blocks[0], 1));
    }
    grid->blocks[0] *= wh_divide_up(images, each);
    return WHET_OK;
}

static whet_status prepare(const wh_conv_task *task, CUmodule module, wh_kernel **out)
{
    wh_source source = task->source;
    wh_region_form form = {WIDTH, wh_cut_strips(&source), .looped = wh_looped_axes(&task->region)};
    WH_TRY(wh_conv_kernel_create(out, sizeof(wh_conv_kernel), task, form));
    wh_conv_kernel *kernel = (wh_conv_kernel *)*out;
    kernel->source = source;
    const wh_geometry *geometry = &kernel->region.geometry;
    int64_t packs = source.result_channels / WIDTH;
    int64_t strips =
        (int64_t)(geometry->looped_count / source.result_size[1].value) * source.strips.value;
    wh_grid grid = wh_shape_block(packs, WH_WARP, WH_MAX(strips, 4));
    WH_TRY(share_out_images(task, module, geometry->fixed_count / packs, &grid));
    grid.blocks[1] = wh_divide_up(strips, grid.threads[1]);
    return wh_region_kernel_complete(&kernel->region, task->gpu, module, grid, 1);
}

static wh_rating rate_depthwise(const wh_conv_task *task)
{
    return task->kind == WH_KIND_DEPTHWISE ? WH_WINS : WH_REFUSES;
}

static wh_rating rate_pool_gradient(const wh_conv_task *task)
{
    return task->kind == WH_KIND_POOL_GRADIENT ? WH_WINS : WH_REFUSES;
}

const wh_conv_algorithm wh_depthwise = {"depthwise", false, rate_depthwise, define,
                                        .prepare = prepare};
const wh_conv_algorithm wh_pool_gradient = {"pool gradient", false, rate_pool_gradient, define,
                                            .prepare = prepare};
