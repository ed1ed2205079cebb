/* Describes a convolution, or its input gradient, as one sliding window. */
#include "backend_cuda/conv/source.h"

#include <stdlib.h>

/* Granlund and Montgomery's method, whose multiplier has an implied 33rd bit. */
wh_divisor wh_make_divisor(int64_t value)
{
    uint32_t shift = 0;
    while ((int64_t)1 << shift < value)
        shift++;
    uint64_t excess = ((uint64_t)1 << shift) - (uint64_t)value;
    return (wh_divisor){(uint32_t)value, (uint32_t)((excess << 32) / (uint64_t)value + 1), shift};
}

wh_source wh_make_source(const wh_window *window, const wh_shape *image, const wh_shape *result,
                         bool gradient)
{
    wh_source source = {.channels = (int)image->dim[1],
                        .channel_divisor = wh_make_divisor(image->dim[1]),
                        .result_channels = (int)result->dim[1]};
    for (int axis = 0; axis < 2; axis++) {
        source.size[axis] = (int)image->dim[2 + axis];
        source.result_size[axis] = wh_make_divisor(result->dim[2 + axis]);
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
