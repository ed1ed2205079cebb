/* Tiles and grids for kernels/implicit_gemm.cuh. */
#include "backend_cuda/autotune/autotune.h"
#include "backend_cuda/conv/algorithm.h"

#include <stdio.h>

enum {
    LINE = 128, /* bytes of shared memory for 64 steps of depth */
    MAX_SPLITS = 8,
    LEAST_SHARE = 512, /* of the depth, for each block of a cluster */
    MAX_LIKELY_WEIGHTS = 1 << 18,
    MAX_SPREAD_WORK = 2000000000
};

typedef struct tiling {
    wh_region_form form;
    int warpgroups; /* each multiplies 64 pixels */
    int columns;
    int stages;
    int resident; /* blocks on a multiprocessor */
    int splits;   /* blocks that share a tile's depth */
} tiling;

/* Untimed, cuDNN is left with the deep GEMMs. */
static wh_rating rate(const wh_conv_task *task)
{
    if (task->kind != WH_KIND_DENSE || task->gpu->capability != WH_HOPPER)
        return WH_REFUSES;
    /* A strided gradient mostly multiplies by zero, which only a small one can afford. */
    const wh_source *source = &task->source;
    int64_t weights = task->depth * source->result_channels;
    if ((source->spread_shift[0] || source->spread_shift[1]) &&
        task->pixels * weights >= MAX_SPREAD_WORK)
        return WH_ACCEPTS;
    return wh_conv_work(task->conv) < WH_LEAST_TIMED_WORK || weights <= MAX_LIKELY_WEIGHTS
               ? WH_LIKELY
               : WH_MAY_WIN;
}

/* The largest tiles that still give most multiprocessors one. */
static tiling size_tiles(const wh_conv_task *task)
{
    int64_t channels = task->source.result_channels;
    int multiprocessors = task->gpu->multiprocessors;
    int64_t enough = multiprocessors * 2 / 3;
    int columns = channels > 64 ? 128 : channels > 32 ? 64 : 32;
    if (wh_divide_up(task->pixels, 128) * wh_divide_up(channels, columns) >= enough)
        return (tiling){
            .warpgroups = 2, .columns = columns, .stages = columns == 128 ? 3 : 4, .splits = 1};
    int64_t rows = wh_divide_up(task->pixels, 64);
    columns = channels > 32 && rows * wh_divide_up(channels, 64) >= enough ? 64 : 32;
    int64_t tiles = rows * wh_divide_up(channels, columns);
    int splits = 1;
    while (splits < MAX_SPLITS && 2 * tiles * splits <= multiprocessors &&
           task->depth / splits / 2 >= LEAST_SHARE)
        splits *= 2;
    return (tiling){
        .warpgroups = 1, .columns = columns, .stages = columns == 32 ? 8 : 6, .splits = splits};
}

static tiling choose_tiling(const wh_conv_task *task)
{
    const wh_region *region = &task->region;
    tiling tiles = size_tiles(task);
    /* A shallow GEMM waits mostly in its epilogue, which a third block hides if it fits. */
    bool light = region->load_count <= 3 && (region->total_count == 0 || tiles.columns == 32);
    tiles.resident =
        tiles.warpgroups == 2 && tiles.columns <= 64 && task->depth <= 192 && light ? 3 : 2;
    tiles.stages = tiles.resident == 3 ? 3 : tiles.stages;
    int unroll = wh_count_streams(region) > 3 - tiles.warpgroups ? 2 : 4;
    tiles.form = (wh_region_form){WH_PACK, WH_MIN(unroll, tiles.columns / 16),
                                  .looped = wh_looped_axes(region)};
    return tiles;
}

static whet_status define(const wh_conv_task *task, char **definitions)
{
    tiling tiles = choose_tiling(task);
    char own[300 + sizeof(wh_wgmma)];
    snprintf(own, sizeof own,
             "#define WARPGROUPS %d\n#define TILE_COLUMNS %d\n#define STAGES %d\n#define RESIDENT "
             "%d\n#define SPLITS %d\n#define TRANSPOSED %d\n#define POINTWISE %d\n#define "
             "WEIGHTS_EARLY %d\n%s",
             tiles.warpgroups, tiles.columns, tiles.stages, tiles.resident, tiles.splits,
             !task->is_forward, task->is_pointwise,
             tiles.warpgroups == 1 && task->conv->in[1]->constant,
             wh_define_wgmma(task->dtype, tiles.columns, false, !task->is_forward).text);
    return wh_define_region(definitions, &task->region, tiles.form, own);
}

static whet_status prepare(const wh_conv_task *task, CUmodule module, wh_kernel **out)
{
    enum { ALIGNMENT = 1024 };
    tiling tiles = choose_tiling(task);
    WH_TRY(wh_conv_kernel_create(out, sizeof(wh_conv_kernel), task, tiles.form));
    int rows = 64 * tiles.warpgroups;
    int packs = tiles.columns / WH_PACK;
    int lines = rows + (task->is_forward ? tiles.columns : WH_MAX(tiles.columns, 64));
    wh_grid grid = {{wh_divide_up(task->source.result_channels, tiles.columns),
                     wh_divide_up(task->pixels, rows), tiles.splits},
                    {packs, 128 * tiles.warpgroups / packs},
                    tiles.stages * lines * LINE + ALIGNMENT,
                    .is_clustered = tiles.splits > 1};
    return wh_region_kernel_complete((wh_region_kernel *)*out, task->gpu, module, grid, 1);
}

const wh_conv_algorithm wh_implicit_gemm = {"implicit GEMM", true, rate, define,
                                            .prepare = prepare};
