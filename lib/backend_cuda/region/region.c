/* Launches regions: finds the kernel, and shapes its grid. See region_parts.cuh. */
#include "backend_cuda/region/region.h"

#include "backend_cuda/conv/tma.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_OPERANDS = WH_MAX_REGISTERS + WH_MAX_TOTALS,
    WARP = 32,
    MAX_GRID_Y = 65535,
    HEADER_WORDS = 2,
    POINTWISE_WAVES = 4,
    LINE = 128
};

typedef struct region_kernel {
    wh_kernel base;
    const wh_gpu *gpu;
    wh_region region;
    wh_operand stores[WH_MAX_REGISTERS + 1];
    int source_at; /* among the launch's addresses; 0 without one */
    wh_source source;
    wh_region_form form;
    wh_bulk_plan plan;
    CUfunction main;
    CUfunction finish;
    wh_grid grid;
    int64_t kept_count;
    int32_t
        geometry[HEADER_WORDS + WHET_MAX_RANK * (1 + 2 * MAX_OPERANDS)]; /* the kernel's Geometry */
} region_kernel;

static unsigned power_of_two(int64_t at_least, unsigned at_most)
{
    unsigned power = 1;
    while (power < at_least && power < at_most)
        power *= 2;
    return power;
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    region_kernel *kernel = (region_kernel *)base;
    const wh_region *region = &kernel->region;
    void *addresses[2 * MAX_OPERANDS];
    for (int i = 0; i < wh_region_operand_count(region); i++) {
        const wh_operand *operand = wh_region_operand(region, i);
        addresses[i] = (char *)context->addresses[operand->address] +
                       (size_t)operand->offset * wh_dtype_size(operand->dtype);
    }
    if (kernel->source_at) {
        kernel->source.image = context->addresses[kernel->source_at];
        kernel->source.other = context->addresses[kernel->source_at + 1];
    }
    if (wh_is_bulk(kernel->form.maker))
        WH_TRY(wh_map_bulk(&kernel->source, kernel->form, kernel->geometry[1], &kernel->plan));
    void *partials = context->workspace;
    WH_TRY(wh_jit_launch(
        kernel->gpu, kernel->main, &kernel->grid, context,
        (void *[]){addresses, kernel->geometry, &partials, &kernel->source, &kernel->plan}));
    if (!kernel->finish)
        return WHET_OK;
    /* Narrow blocks when there are many partial totals, so that several multiprocessors share them.
     */
    unsigned down = power_of_two(wh_divide_up(kernel->grid.blocks[1], 4), 128);
    unsigned across = WH_MAX(WH_BLOCK_THREADS / down, 8);
    wh_grid grid = {{(unsigned)wh_divide_up(kernel->kept_count, across), 1, 1}, {across, down}, 0};
    return wh_jit_launch(
        kernel->gpu, kernel->finish, &grid, context,
        (void *[]){addresses, kernel->geometry, &partials, &kernel->grid.blocks[1]});
}

static void fill_geometry(region_kernel *kernel, wh_region_form form)
{
    const wh_region *region = &kernel->region;
    int inner = region->rank - 1;
    int32_t *next = kernel->geometry + HEADER_WORDS;
    kernel->geometry[0] = 1;
    kernel->geometry[1] = 1;
    for (int axis = 0; axis <= inner; axis++, next++) {
        *next = (int32_t)(region->size[axis] / (axis == inner ? form.width : 1));
        kernel->geometry[form.looped >> axis & 1] *= *next;
    }
    for (int i = 0; i < wh_region_operand_count(region); i++)
        for (int axis = 0; axis <= inner; axis++)
            *next++ = (int32_t)(wh_region_operand(region, i)->strides[axis] *
                                (axis == inner ? form.width : 1));
}

void wh_shape_block(wh_grid *grid, int64_t packs, unsigned most, int64_t walkers)
{
    grid->blocks[0] = (unsigned)wh_divide_up(packs, most);
    unsigned owners = (unsigned)wh_divide_up(packs, grid->blocks[0]);
    /* Fours of packs keep each block to whole sectors. */
    grid->threads[0] = grid->blocks[0] > 1 ? WH_MIN((owners + 3) / 4 * 4, most) : owners;
    grid->blocks[0] = (unsigned)wh_divide_up(packs, grid->threads[0]);
    grid->threads[1] = (unsigned)WH_MIN(WH_BLOCK_THREADS / grid->threads[0], walkers);
}

/* A warp along x for each four packs, as far as their weights leave room for a cache. */
static int64_t shape_thin_blocks(region_kernel *kernel, wh_region_form form)
{
    enum { WEIGHT_BYTES = 40 << 10, WARPS = WH_BLOCK_THREADS / WARP };
    int64_t warps = wh_divide_up(kernel->geometry[0], 4);
    int64_t warp_bytes = (int64_t)form.slices * form.width / 2 * WARP * 16;
    int64_t blocks = wh_divide_up(warps, WH_MIN(WARPS, WEIGHT_BYTES / warp_bytes));
    int64_t across = wh_divide_up(warps, blocks);
    int64_t total_bytes = (int64_t)WH_BLOCK_THREADS * form.width * (int64_t)sizeof(float);
    kernel->grid = (wh_grid){{(unsigned)blocks},
                             {(unsigned)(WARP * across), (unsigned)(WARPS / across)},
                             (unsigned)WH_MAX(across * warp_bytes, total_bytes)};
    return wh_divide_up(kernel->geometry[1], WARPS / across * 8 * form.unroll);
}

/* Sets all but the grid's height, and gives the greatest height that would have work. */
static int64_t shape_blocks(region_kernel *kernel, wh_region_form form)
{
    wh_grid *grid = &kernel->grid;
    int64_t fixed = kernel->geometry[0];
    int64_t looped = wh_divide_up(kernel->geometry[1], form.unroll);
    if (form.maker == WH_MAKER_THIN)
        return shape_thin_blocks(kernel, form);
    if (wh_is_bulk(form.maker))
        return wh_plan_bulk(&kernel->source, form, kernel->geometry[1], &kernel->plan, grid);
    if (form.maker == WH_MAKER_GEMM) {
        unsigned packs = (unsigned)form.columns / 8;
        int lines =
            64 * form.warpgroups + (form.transposed ? WH_MAX(form.columns, 64) : form.columns);
        *grid = (wh_grid){{(unsigned)wh_divide_up(fixed, packs)},
                          {packs, 128 * (unsigned)form.warpgroups / packs},
                          (unsigned)(form.stages * lines * LINE + 1024)};
        return wh_divide_up(kernel->geometry[1], (int64_t)64 * form.warpgroups);
    }
    if (form.looped >> (kernel->region.rank - 1) & 1) {
        /* Short rows, if there are many, get few threads each, which leaves less to merge. */
        bool many_short = kernel->geometry[1] <= WH_BLOCK_THREADS && fixed >= 1 << 16;
        grid->threads[0] = power_of_two(many_short ? wh_divide_up(kernel->geometry[1], 8) : looped,
                                        WH_BLOCK_THREADS);
        grid->threads[1] = power_of_two(fixed, WH_BLOCK_THREADS / grid->threads[0]);
        grid->blocks[0] = (unsigned)wh_divide_up(fixed, grid->threads[1]);
        return many_short ? 1 : wh_divide_up(looped, grid->threads[0]);
    }
    if (form.maker != WH_MAKER_NONE) {
        int64_t packs = kernel->source.result_channels / form.width;
        looped = (int64_t)(kernel->geometry[1] / kernel->source.result_size[1].value) *
                 kernel->source.strips.value;
        wh_shape_block(grid, packs, WARP, WH_MAX(looped, 4));
        grid->blocks[0] = (unsigned)(wh_divide_up(packs, grid->threads[0]) * (fixed / packs));
    } else {
        /* A warp's worth of threads goes along the innermost axis first, if it is that long. */
        wh_shape_block(grid, fixed,
                       WH_BLOCK_THREADS / power_of_two(looped, WH_BLOCK_THREADS / WARP), looped);
    }
    return wh_divide_up(looped, grid->threads[1]);
}

/* One wave of blocks where each has a share in `finish`, or work to start with; else several. */
static whet_status shape_grid(region_kernel *kernel, wh_region_form form)
{
    wh_grid *grid = &kernel->grid;
    int64_t useful = shape_blocks(kernel, form);
    int64_t capacity;
    WH_TRY(wh_jit_capacity(kernel->gpu, kernel->main, grid, &capacity));
    if (form.maker == WH_MAKER_NONE && !kernel->region.total_count)
        capacity *= POINTWISE_WAVES;
    if (form.maker == WH_MAKER_DEPTHWISE && kernel->region.rank > 1 && !(form.looped & 1)) {
        /* A block loads its weights once, for several images. */
        int64_t images = kernel->region.size[0];
        int64_t parts = grid->blocks[0] / images;
        int64_t each = wh_divide_up(images, WH_MAX(capacity / parts, 1));
        grid->blocks[0] = (unsigned)(parts * wh_divide_up(images, each));
    }
    grid->blocks[2] = (unsigned)WH_MAX(form.splits, 1);
    grid->blocks[1] = (unsigned)WH_MAX(
        1, WH_MIN(WH_MIN(capacity / grid->blocks[0] / grid->blocks[2], useful), MAX_GRID_Y));
    kernel->kept_count = (int64_t)kernel->geometry[0] *
                         (form.looped >> (kernel->region.rank - 1) & 1 ? 1 : form.width);
    kernel->base.workspace_size =
        (size_t)(kernel->kept_count * kernel->region.total_count) * grid->blocks[1] * sizeof(float);
    return WHET_OK;
}

static void store_what_is_made(region_kernel *kernel, int address)
{
    wh_region *region = &kernel->region;
    memcpy(kernel->stores, region->stores, (size_t)region->store_count * sizeof *region->stores);
    region->stores = kernel->stores;
    wh_operand *store = &region->stores[region->store_count++];
    int load = 0;
    while (region->loads[load].address != address)
        load++;
    *store = region->loads[load];
    store->source = load;
}

static whet_status find_functions(wh_gpu *gpu, region_kernel *kernel, const char *definitions)
{
    WH_TRY(wh_jit_function(gpu, definitions, "region", &kernel->main));
    return kernel->region.total_count ? wh_jit_function(gpu, definitions, "finish", &kernel->finish)
                                      : WHET_OK;
}

whet_status wh_prepare_region_as(wh_gpu *gpu, const wh_group *group, wh_region_form form,
                                 const wh_source *source, bool keep, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(region_kernel), run));
    region_kernel *kernel = (region_kernel *)*out;
    kernel->gpu = gpu;
    kernel->form = form;
    kernel->region = *group->region;
    kernel->base.in_place = wh_region_in_place(group->region);
    if (source) {
        kernel->source = *source;
        kernel->source_at = group->in_count + group->out_count;
    }
    if (keep)
        store_what_is_made(kernel, form.made);
    char *definitions = wh_region_definitions(&kernel->region, form);
    whet_status status =
        definitions ? find_functions(gpu, kernel, definitions) : WHET_OUT_OF_MEMORY;
    free(definitions);
    WH_TRY(status);
    fill_geometry(kernel, form);
    return shape_grid(kernel, form);
}

whet_status wh_gpu_prepare_region(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    return wh_prepare_region_as(gpu, request->group, wh_choose_region_form(request->group), NULL,
                                false, out);
}
