/* Grids for kernels/small_channel.cuh. */
#include "backend_cuda/conv/algorithm.h"

#include <stdio.h>

enum {
    SLICE = 32, /* of the depth */
    MAX_DEPTH = 256,
    /* With fewer, blocks of up to 256 pixels leave most of a GPU idle. */
    MANY_PIXELS = 8192,
    WEIGHT_BYTES = 40 << 10, /* of shared memory, which leaves the rest as a cache */
    WARPS = WH_BLOCK_THREADS / WH_WARP
};

static wh_rating rate(const wh_conv_task *task)
{
    const wh_source *source = &task->source;
    if (task->kind != WH_KIND_DENSE || task->gpu->capability < WH_AMPERE ||
        task->depth > MAX_DEPTH ||
        !(task->is_pointwise || (source->channels == WH_PACK && task->is_forward)))
        return WH_REFUSES;
    /* Whole tiles of 64 suit the other algorithms, so those are not worth a compilation. */
    if (source->channels % 64 == 0 && source->result_channels % 64 == 0)
        return WH_ACCEPTS;
    return task->pixels >= MANY_PIXELS ? WH_LIKELY : WH_MAY_WIN;
}

static wh_region_form choose_form(const wh_conv_task *task)
{
    const wh_region *region = &task->region;
    int width = task->source.result_channels <= 16 ? WH_PACK / 2 : WH_PACK;
    bool is_heavy = (wh_count_streams(region) + region->total_count) * width > 2 * WH_PACK;
    return (wh_region_form){width, is_heavy ? 2 : 4, .looped = wh_looped_axes(region)};
}

static whet_status define(const wh_conv_task *task, char **definitions)
{
    char own[100];
    snprintf(own, sizeof own,
             "#define SLICES_AT_ONCE %d\n#define TRANSPOSED %d\n#define TAPS_ACROSS %d\n",
             task->depth > SLICE ? 2 : 1, !task->is_forward,
             task->is_pointwise ? 0 : task->source.taps[1]);
    return wh_define_region(definitions, &task->region, choose_form(task), own);
}

/* A warp along x for each four packs of channels, as many as have room for their weights. */
static whet_status prepare(const wh_conv_task *task, CUmodule module, wh_kernel **out)
{
    wh_region_form form = choose_form(task);
    WH_TRY(wh_conv_kernel_create(out, sizeof(wh_conv_kernel), task, form));
    int64_t warps = wh_divide_up(task->source.result_channels / form.width, 4);
    int64_t warp_bytes = wh_divide_up(task->depth, SLICE) * form.width / 2 * WH_WARP * 16;
    int64_t blocks = wh_divide_up(warps, WH_MIN(WARPS, WEIGHT_BYTES / warp_bytes));
    int64_t across = wh_divide_up(warps, blocks);
    int64_t down = WARPS / across;
    int64_t total_bytes = (int64_t)WH_BLOCK_THREADS * form.width * (int64_t)sizeof(float);
    wh_grid grid = {{blocks, wh_divide_up(task->pixels, down * 8 * form.unroll), 1},
                    {WH_WARP * across, down},
                    .shared_bytes = WH_MAX(across * warp_bytes, total_bytes)};
    return wh_region_kernel_complete((wh_region_kernel *)*out, task->gpu, module, grid, 1);
}

const wh_conv_algorithm wh_small_channel = {"small-channel", true, rate, define,
                                            .prepare = prepare};
