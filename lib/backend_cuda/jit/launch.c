/* Launching the kernels that are compiled at run time, and their arguments. */
#include "backend_cuda/jit/launch.h"

#include <stdlib.h>

enum { FIRST_WITH_EARLY_LAUNCH = 90 };

whet_status wh_jit_launch(const wh_gpu *gpu, CUfunction function, const wh_grid *grid,
                          const wh_launch_context *context, void **arguments)
{
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {grid->blocks[0],
                             grid->blocks[1],
                             grid->blocks[2],
                             grid->threads[0],
                             grid->threads[1],
                             1,
                             grid->shared_bytes,
                             wh_stream_of(context),
                             &early,
                             gpu->capability >= FIRST_WITH_EARLY_LAUNCH};
    WH_CUDA(cuLaunchKernelEx, &config, function, arguments, NULL);
    return WHET_OK;
}

whet_status wh_jit_capacity(const wh_gpu *gpu, CUfunction function, const wh_grid *grid,
                            int64_t *blocks)
{
    int resident;
    *blocks = gpu->multiprocessors;
    if (gpu->rehearsing)
        return WHET_OK;
    /* Launches of other shapes share the function, so its limit must never come down. */
    int allowed;
    WH_CUDA(cuFuncGetAttribute, &allowed, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            function);
    if (grid->shared_bytes > (unsigned)allowed)
        WH_CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                (int)grid->shared_bytes);
    WH_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &resident, function,
            (int)(grid->threads[0] * grid->threads[1]), grid->shared_bytes);
    *blocks *= WH_MAX(resident, 1);
    return WHET_OK;
}

whet_status wh_finish_gradient(const wh_gpu *gpu, CUfunction finish,
                               const wh_launch_context *context, unsigned blocks, unsigned taps,
                               unsigned channels)
{
    void *partials = context->workspace;
    void *gradient = context->addresses[2];
    wh_grid grid = {{(unsigned)wh_divide_up((int64_t)taps * channels, 16), 1, 1},
                    {16, WH_BLOCK_THREADS / 16},
                    0};
    return wh_jit_launch(gpu, finish, &grid, context,
                         (void *[]){&partials, &blocks, &taps, &channels, &gradient});
}

/* Granlund and Montgomery's method, whose multiplier has an implied 33rd bit. */
wh_divisor wh_make_divisor(int64_t value)
{
    uint32_t shift = 0;
    while ((int64_t)1 << shift < value)
        shift++;
    uint64_t excess = ((uint64_t)1 << shift) - (uint64_t)value;
    return (wh_divisor){(uint32_t)value, (uint32_t)((excess << 32) / (uint64_t)value + 1), shift};
}

wh_source wh_make_source(const wh_window *window, const whet_value *image, const whet_value *result,
                         bool gradient)
{
    wh_source source = {.channels = (int)image->shape.dim[1],
                        .channel_divisor = wh_make_divisor(image->shape.dim[1]),
                        .result_channels = (int)result->shape.dim[1]};
    for (int axis = 0; axis < 2; axis++) {
        source.size[axis] = (int)image->shape.dim[2 + axis];
        source.result_size[axis] = wh_make_divisor(result->shape.dim[2 + axis]);
        source.taps[axis] = window->size[axis];
        source.stride[axis] = gradient ? 1 : window->stride[axis];
        source.origin[axis] = gradient ? window->before[axis] : -window->before[axis];
        source.step[axis] = gradient ? -window->dilation[axis] : window->dilation[axis];
        source.spread_shift[axis] = gradient && window->stride[axis] == 2;
    }
    return source;
}

int wh_cut_strips(wh_source *source)
{
    int width = (int)source->result_size[1].value;
    int length = width % 7 == 0 && !source->spread_shift[1] ? 7
                 : (8 - width % 8) % 8 * 6 <= width         ? 8
                                                            : 4;
    /* Wide strides and gaps would need too many registers. */
    if (source->stride[1] > 2 || abs(source->step[1]) > 2)
        length = 2;
    source->strips = wh_make_divisor(wh_divide_up(width, length));
    return length;
}
