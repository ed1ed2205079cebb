/* Launches of a region, on its own or as a convolution's fused epilogue. */
#ifndef WH_BACKEND_CUDA_REGION_REGION_H
#define WH_BACKEND_CUDA_REGION_REGION_H

#include "backend_cuda/jit/launch.h"
#include "backend_cuda/jit/modules.h"
#include "backend_cuda/region/source.h"

enum { WH_MAX_REGION_OPERANDS = 2 * (WH_MAX_REGISTERS + WH_MAX_TOTALS) };

/* region_parts.cuh's Geometry. */
typedef struct wh_geometry {
    int32_t fixed_count;  /* places on the axes that a thread keeps; the innermost counts packs */
    int32_t looped_count; /* places on the others */
    int32_t sizes_then_strides[WHET_MAX_RANK * (1 + WH_MAX_REGION_OPERANDS)];
} wh_geometry;

/* The struct of a kernel with an epilogue starts with this one. */
typedef struct wh_region_kernel {
    wh_kernel base;
    int operand_count;
    struct {
        int address;
        size_t offset; /* bytes */
    } operands[WH_MAX_REGION_OPERANDS];
    wh_geometry geometry;
    int total_count;
    int64_t kept_count; /* elements of each total */
    wh_jit_kernel main;
    wh_jit_kernel finish; /* merges the blocks' partial totals, if there are any */
} wh_region_kernel;

/* Fills in all but `base` and the two launches. */
void wh_region_kernel_describe(wh_region_kernel *kernel, const wh_region *region,
                               wh_region_form form);

/* Prepares the launches. The grid's height is set here: enough to fill the GPU `waves` times, but
 * no more than `grid.blocks[1]`, the most that would have work. */
whet_status wh_region_kernel_complete(wh_region_kernel *kernel, const wh_gpu *gpu, CUmodule module,
                                      wh_grid grid, int waves);

/* The last two are a convolution's own arguments, or NULL. */
whet_status wh_region_kernel_launch(wh_region_kernel *kernel, const wh_launch_context *context,
                                    void *source, void *plan);

/* A block with a thread along x for each of at most `most` packs, and as many of the `walkers`
 * along y as then fit. */
wh_grid wh_shape_block(int64_t packs, int64_t most, int64_t walkers);

/* For a region on its own. */
whet_status wh_gpu_prepare_region(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
void wh_list_region_source(wh_gpu *gpu, const wh_prepare_request *request, wh_jit_batch *batch);

#endif
