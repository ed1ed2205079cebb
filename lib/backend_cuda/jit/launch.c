/* Checks a grid against the limits of the GPU and of a compiled function, and launches it. */
#include "backend_cuda/jit/launch.h"

#include <inttypes.h>

enum { MAX_CLUSTER = 8, MAX_BLOCKS_YZ = 65535 };

static whet_status check_limit(const char *what, int64_t needed, int64_t least, int64_t most)
{
    return needed >= least && needed <= most
               ? WHET_OK
               : WH_FAIL(WHET_UNSUPPORTED,
                         "a kernel needs %" PRId64 " %s, and the GPU allows %" PRId64
                         " to %" PRId64,
                         needed, what, least, most);
}

static CUlaunchConfig configure(const wh_grid *grid, CUstream stream, CUlaunchAttribute *attribute)
{
    return (CUlaunchConfig){(unsigned)grid->blocks[0],
                            (unsigned)grid->blocks[1],
                            (unsigned)grid->blocks[2],
                            (unsigned)grid->threads[0],
                            (unsigned)grid->threads[1],
                            1,
                            (unsigned)grid->shared_bytes,
                            stream,
                            attribute,
                            attribute != NULL};
}

static whet_status reserve_shared_memory(const wh_jit_kernel *kernel)
{
    int fixed;
    int allowed;
    int64_t wanted = kernel->grid.shared_bytes;
    WH_CUDA(cuFuncGetAttribute, &fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel->function);
    WH_TRY(check_limit("bytes of shared memory", fixed + wanted, 0, kernel->gpu->shared_bytes));
    /* Launches of other shapes share the function, so its limit must never come down. */
    WH_CUDA(cuFuncGetAttribute, &allowed, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            kernel->function);
    if (wanted > allowed)
        WH_CUDA(cuFuncSetAttribute, kernel->function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)wanted);
    return WHET_OK;
}

/* A block's most threads follow from the registers that each has, and from the launch bounds. */
static whet_status fit_block(wh_jit_kernel *kernel)
{
    int64_t threads = kernel->grid.threads[0] * kernel->grid.threads[1];
    int most_threads;
    int resident;
    WH_CUDA(cuFuncGetAttribute, &kernel->registers, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel->function);
    WH_CUDA(cuFuncGetAttribute, &most_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
            kernel->function);
    WH_TRY(check_limit("threads in a block", threads, 1, most_threads));
    WH_TRY(reserve_shared_memory(kernel));
    WH_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &resident, kernel->function, (int)threads,
            (size_t)kernel->grid.shared_bytes);
    kernel->capacity = (int64_t)resident * kernel->gpu->multiprocessors;
    return resident > 0
               ? WHET_OK
               : WH_FAIL(WHET_UNSUPPORTED, "a kernel's block does not fit a multiprocessor");
}

/* A GPU that is shared out, as under MIG, may have too few multiprocessors side by side. */
static whet_status fit_cluster(const wh_jit_kernel *kernel)
{
    int64_t size = kernel->grid.blocks[2];
    CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 .value.clusterDim = {1, 1, (unsigned)size}};
    CUlaunchConfig config = configure(&kernel->grid, NULL, &cluster);
    int resident;
    WH_TRY(check_limit("blocks in a cluster", size, 1, MAX_CLUSTER));
    WH_CUDA(cuOccupancyMaxActiveClusters, &resident, kernel->function, &config);
    return resident > 0 ? WHET_OK
                        : WH_FAIL(WHET_UNSUPPORTED,
                                  "a cluster of %" PRId64 " blocks does not fit the GPU", size);
}

whet_status wh_jit_prepare(wh_jit_kernel *kernel, const wh_gpu *gpu, CUmodule module,
                           const char *name, wh_grid grid)
{
    *kernel = (wh_jit_kernel){gpu, .grid = grid};
    WH_TRY(check_limit("blocks along x", grid.blocks[0], 1, INT32_MAX));
    WH_TRY(check_limit("blocks along y", grid.blocks[1], 1, MAX_BLOCKS_YZ));
    WH_TRY(check_limit("blocks along z", grid.blocks[2], 1, MAX_BLOCKS_YZ));
    WH_CUDA(cuModuleGetFunction, &kernel->function, module, name);
    WH_TRY(fit_block(kernel));
    return grid.is_clustered ? fit_cluster(kernel) : WHET_OK;
}

whet_status wh_launch_grid(CUfunction function, const wh_grid *grid, bool starts_early,
                           CUstream stream, void **arguments)
{
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = configure(grid, stream, starts_early ? &early : NULL);
    WH_CUDA(cuLaunchKernelEx, &config, function, arguments, NULL);
    return WHET_OK;
}

whet_status wh_jit_launch(const wh_jit_kernel *kernel, const wh_launch_context *context,
                          void **arguments)
{
    return wh_launch_grid(kernel->function, &kernel->grid,
                          kernel->gpu->capability >= WH_FIRST_WITH_EARLY_LAUNCH,
                          wh_stream_of(context), arguments);
}
