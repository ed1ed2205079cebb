/* Launches regions: finds or compiles the kernel, and shapes its grid. See region_kernel.cuh. */
#include "backend_cuda/gpu.h"
#include "backend_cuda/region_source.h"

#include <inttypes.h>

enum {
    MAX_OPERANDS = WH_MAX_REGISTERS + WH_MAX_TOTALS,
    WARP = 32,
    MAX_GRID_Y = 65535,
    POINTWISE_WAVES = 4 /* a reduction takes one, since each block adds to what `finish` reads */
};

typedef struct extent {
    unsigned x;
    unsigned y;
} extent;

typedef struct region_kernel {
    wh_kernel base;
    const wh_region *region;
    CUfunction main;
    CUfunction finish;
    extent grid;
    extent block;
    int64_t kept_count;
    int32_t geometry[2 + WHET_MAX_RANK * (1 + 2 * MAX_OPERANDS)]; /* the kernel's Geometry */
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
    const wh_region *region = kernel->region;
    void *addresses[2 * MAX_OPERANDS];
    for (int i = 0; i < wh_region_operand_count(region); i++) {
        const wh_operand *operand = wh_region_operand(region, i);
        addresses[i] = (char *)context->addresses[operand->address] +
                       (size_t)operand->offset * wh_dtype_size(operand->dtype);
    }
    void *partials = context->workspace;
    void *arguments[] = {addresses, kernel->geometry, &partials, &kernel->grid.y};
    CUstream stream = wh_stream_of(context);
    WH_CUDA(cuLaunchKernel, kernel->main, kernel->grid.x, kernel->grid.y, 1, kernel->block.x,
            kernel->block.y, 1, 0, stream, arguments, NULL);
    if (!kernel->finish)
        return WHET_OK;
    /* Narrow blocks when there are many partial totals, so that several multiprocessors share them.
     */
    unsigned down = power_of_two(wh_divide_up(kernel->grid.y, 4), 128);
    unsigned across = WH_MAX(WH_BLOCK_THREADS / down, 8);
    WH_CUDA(cuLaunchKernel, kernel->finish, (unsigned)wh_divide_up(kernel->kept_count, across), 1,
            1, across, down, 1, 0, stream, arguments, NULL);
    return WHET_OK;
}

static whet_status load_module(wh_gpu *gpu, const char *definitions, CUmodule *module)
{
    const wh_host *host = gpu->host;
    char *key = wh_format("region sm_%d %016" PRIx64 " %s", gpu->capability,
                          wh_region_compiler_hash(), definitions);
    if (!key)
        return WHET_OUT_OF_MEMORY;
    size_t size;
    void *image = host->cache_load(host->device, key, &size);
    whet_status status = WHET_OK;
    if (!image &&
        (status = wh_compile_region(definitions, gpu->capability, &image, &size)) == WHET_OK)
        host->cache_store(host->device, key, image, size);
    if (status == WHET_OK)
        status = wh_cuda_status(cuModuleLoadData(module, image), "cuModuleLoadData");
    free(image);
    free(key);
    return status;
}

static whet_status find_module(wh_gpu *gpu, const wh_region *region, wh_region_form form,
                               CUmodule *module)
{
    char *definitions = wh_region_definitions(region, form);
    if (!definitions)
        return WHET_OUT_OF_MEMORY;
    for (size_t i = 0; i < gpu->regions.count; i++) {
        if (strcmp(gpu->regions.items[i].definitions, definitions) == 0) {
            *module = gpu->regions.items[i].module;
            free(definitions);
            return WHET_OK;
        }
    }
    whet_status status = load_module(gpu, definitions, module);
    if (status == WHET_OK && !WH_PUSH(gpu->regions, ((wh_compiled){definitions, *module}))) {
        cuModuleUnload(*module);
        status = WHET_OUT_OF_MEMORY;
    }
    if (status != WHET_OK)
        free(definitions);
    return status;
}

static void fill_geometry(region_kernel *kernel, wh_region_form form)
{
    const wh_region *region = kernel->region;
    int inner = region->rank - 1;
    int32_t *next = kernel->geometry + 2;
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

static whet_status shape_grid(const wh_gpu *gpu, region_kernel *kernel, wh_region_form form)
{
    const wh_region *region = kernel->region;
    int64_t fixed = kernel->geometry[0];
    int64_t looped = wh_divide_up(kernel->geometry[1], form.unroll);
    bool inner_is_looped = form.looped >> (region->rank - 1) & 1;
    /* A warp's worth of threads goes along the innermost axis first, if it is that long. */
    unsigned walkers = inner_is_looped
                           ? power_of_two(looped, WH_BLOCK_THREADS)
                           : power_of_two(looped, WH_BLOCK_THREADS / power_of_two(fixed, WARP));
    unsigned owners = power_of_two(fixed, WH_BLOCK_THREADS / walkers);
    kernel->block = inner_is_looped ? (extent){walkers, owners} : (extent){owners, walkers};
    kernel->grid.x = (unsigned)wh_divide_up(fixed, owners);

    int resident;
    WH_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &resident, kernel->main, WH_BLOCK_THREADS,
            0);
    int64_t blocks =
        (int64_t)gpu->multiprocessors * resident * (region->total_count ? 1 : POINTWISE_WAVES);
    int64_t splits = WH_MIN(blocks / kernel->grid.x, wh_divide_up(looped, walkers));
    kernel->grid.y = (unsigned)WH_MAX(1, WH_MIN(splits, MAX_GRID_Y));
    kernel->kept_count = fixed * (inner_is_looped ? 1 : form.width);
    kernel->base.workspace_size =
        (size_t)(kernel->kept_count * region->total_count) * kernel->grid.y * sizeof(float);
    return WHET_OK;
}

whet_status wh_gpu_prepare_region(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(region_kernel), run));
    region_kernel *kernel = (region_kernel *)*out;
    wh_region_form form = wh_choose_region_form(request->group);
    CUmodule module;
    kernel->region = request->group->region;
    kernel->base.in_place = wh_region_in_place(kernel->region);
    WH_TRY(find_module(gpu, kernel->region, form, &module));
    WH_CUDA(cuModuleGetFunction, &kernel->main, module, "region");
    if (kernel->region->total_count)
        WH_CUDA(cuModuleGetFunction, &kernel->finish, module, "finish");
    fill_geometry(kernel, form);
    return shape_grid(gpu, kernel, form);
}
