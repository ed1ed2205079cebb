/* Shapes a region's grid, and launches it. See kernels/region_parts.cuh. */
#include "backend_cuda/region/region.h"

enum { MAX_GRID_Y = 65535, POINTWISE_WAVES = 4, ROW_BLOCK_THREADS = 128, ROW_WAVES = 8 };

static int64_t power_of_two(int64_t at_least, int64_t at_most)
{
    int64_t power = 1;
    while (power < at_least && power < at_most)
        power *= 2;
    return power;
}

static bool loops_innermost(const wh_region *region, wh_region_form form)
{
    return form.looped >> (region->rank - 1) & 1;
}

void wh_region_kernel_describe(wh_region_kernel *kernel, const wh_region *region,
                               wh_region_form form)
{
    wh_geometry *geometry = &kernel->geometry;
    int32_t *next = geometry->sizes_then_strides;
    int inner = region->rank - 1;
    geometry->fixed_count = 1;
    geometry->looped_count = 1;
    for (int axis = 0; axis <= inner; axis++, next++) {
        *next = (int32_t)(region->size[axis] / (axis == inner ? form.width : 1));
        *(form.looped >> axis & 1 ? &geometry->looped_count : &geometry->fixed_count) *= *next;
    }
    kernel->operand_count = wh_region_operand_count(region);
    for (int i = 0; i < kernel->operand_count; i++) {
        const wh_operand *operand = wh_region_operand(region, i);
        kernel->operands[i].address = operand->address;
        kernel->operands[i].offset = (size_t)operand->offset * wh_dtype_size(operand->dtype);
        for (int axis = 0; axis <= inner; axis++)
            *next++ = (int32_t)(operand->strides[axis] * (axis == inner ? form.width : 1));
    }
    kernel->total_count = region->total_count;
    kernel->kept_count = region->by_row ? region->size[inner]
                                        : (int64_t)geometry->fixed_count *
                                              (loops_innermost(region, form) ? 1 : form.width);
}

/* Blocks are narrow when there are many partial totals, so that several multiprocessors share them.
 */
static whet_status prepare_finish(wh_region_kernel *kernel, CUmodule module)
{
    int64_t partials = kernel->main.grid.blocks[1];
    int64_t down = power_of_two(wh_divide_up(partials, 4), 128);
    int64_t across = WH_MAX(WH_BLOCK_THREADS / down, 8);
    kernel->base.workspace_size =
        (size_t)(kernel->kept_count * kernel->total_count * partials) * sizeof(float);
    wh_grid grid = {{wh_divide_up(kernel->kept_count, across), 1, 1}, .threads = {across, down}};
    return wh_jit_prepare(&kernel->finish, kernel->main.gpu, module, "finish", grid);
}

whet_status wh_region_kernel_complete(wh_region_kernel *kernel, const wh_gpu *gpu, CUmodule module,
                                      wh_grid grid, int waves)
{
    int64_t useful = WH_MIN(grid.blocks[1], MAX_GRID_Y);
    grid.blocks[1] = 1;
    WH_TRY(wh_jit_prepare(&kernel->main, gpu, module, "region", grid));
    int64_t fitting = waves * kernel->main.capacity / grid.blocks[0] / grid.blocks[2];
    grid.blocks[1] = WH_MAX(1, WH_MIN(fitting, useful));
    WH_TRY(wh_jit_prepare(&kernel->main, gpu, module, "region", grid));
    return kernel->total_count ? prepare_finish(kernel, module) : WHET_OK;
}

whet_status wh_region_kernel_launch(wh_region_kernel *kernel, const wh_launch_context *context,
                                    void *source, void *plan)
{
    void *addresses[WH_MAX_REGION_OPERANDS];
    for (int i = 0; i < kernel->operand_count; i++) {
        int place = kernel->operands[i].address;
        addresses[i] = place == WH_PRODUCED
                           ? NULL
                           : (char *)context->addresses[place] + kernel->operands[i].offset;
    }
    void *partials = context->workspace;
    unsigned blocks = (unsigned)kernel->main.grid.blocks[1];
    WH_TRY(wh_jit_launch(&kernel->main, context,
                         (void *[]){addresses, &kernel->geometry, &partials, source, plan}));
    return kernel->total_count
               ? wh_jit_launch(&kernel->finish, context,
                               (void *[]){addresses, &kernel->geometry, &partials, &blocks})
               : WHET_OK;
}

wh_grid wh_shape_block(int64_t packs, int64_t most, int64_t walkers)
{
    int64_t blocks = wh_divide_up(packs, most);
    int64_t owners = wh_divide_up(packs, blocks);
    /* Fours of packs keep each block to whole sectors. */
    int64_t across = blocks > 1 ? WH_MIN((owners + 3) / 4 * 4, most) : owners;
    return (wh_grid){{wh_divide_up(packs, across), 1, 1},
                     .threads = {across, WH_MIN(WH_BLOCK_THREADS / across, walkers)}};
}

/* ---- A region on its own ---- */

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    return wh_region_kernel_launch((wh_region_kernel *)base, context, NULL, NULL);
}

/* Threads along x walk a row. Short rows, if there are many, get few threads each, which leaves
 * less to merge. */
static wh_grid shape_over_rows(const wh_geometry *geometry, int64_t steps)
{
    bool many_short =
        geometry->looped_count <= WH_BLOCK_THREADS && geometry->fixed_count >= 1 << 16;
    int64_t across = power_of_two(many_short ? wh_divide_up(geometry->looped_count, 8) : steps,
                                  WH_BLOCK_THREADS);
    int64_t down = power_of_two(geometry->fixed_count, WH_BLOCK_THREADS / across);
    return (wh_grid){{wh_divide_up(geometry->fixed_count, down),
                      many_short ? 1 : wh_divide_up(steps, across), 1},
                     .threads = {across, down}};
}

/* A warp's worth of threads goes along the innermost axis first, if it is that long. */
static wh_grid shape_over_columns(const wh_geometry *geometry, int64_t steps)
{
    wh_grid grid =
        wh_shape_block(geometry->fixed_count,
                       WH_BLOCK_THREADS / power_of_two(steps, WH_BLOCK_THREADS / WH_WARP), steps);
    grid.blocks[1] = wh_divide_up(steps, grid.threads[1]);
    return grid;
}

whet_status wh_gpu_prepare_region(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    const wh_region *region = request->group->region;
    wh_region_form form = wh_choose_region_form(request->group);
    char *definitions;
    CUmodule module;
    WH_TRY(wh_define_region(&definitions, region, form, ""));
    whet_status status = wh_jit_module(gpu, definitions, &module);
    free(definitions);
    WH_TRY(status);

    WH_TRY(wh_kernel_create(out, sizeof(wh_region_kernel), run));
    wh_region_kernel *kernel = (wh_region_kernel *)*out;
    kernel->base.in_place = wh_region_in_place(region);
    wh_region_kernel_describe(kernel, region, form);
    if (region->by_row) {
        int64_t rows = ROW_BLOCK_THREADS / form.sharers;
        int64_t held = (int64_t)ROW_BLOCK_THREADS * form.unroll * form.width;
        wh_grid grid = {{1, wh_divide_up(kernel->geometry.fixed_count, rows), 1},
                        {form.sharers, rows},
                        .shared_bytes = region->total_count * held * (int64_t)sizeof(float)};
        return wh_region_kernel_complete(kernel, gpu, module, grid,
                                         region->total_count ? 1 : ROW_WAVES);
    }
    int64_t steps = wh_divide_up(kernel->geometry.looped_count, form.unroll);
    wh_grid grid = (loops_innermost(region, form) ? shape_over_rows
                                                  : shape_over_columns)(&kernel->geometry, steps);
    /* With totals, every further block is more for `finish` to merge. */
    return wh_region_kernel_complete(kernel, gpu, module, grid,
                                     region->total_count ? 1 : POINTWISE_WAVES);
}

void wh_list_region_source(wh_gpu *gpu, const wh_prepare_request *request, wh_jit_batch *batch)
{
    char *definitions;
    wh_define_region(&definitions, request->group->region, wh_choose_region_form(request->group),
                     "");
    wh_jit_batch_add(batch, definitions);
    free(definitions);
}
