/* The sliding window of convolution, pooling and padding. CUDA kernels take it too. */
#ifndef WH_OPS_WINDOW_H
#define WH_OPS_WINDOW_H

#include "core/portable.h"

/* Each pair is height, then width. */
typedef struct wh_window {
    int size[2];
    int stride[2];
    int dilation[2];
    int before[2];
    int after[2];
    int input[2]; /* gradients only: the size of the forward input */
    int groups;
    int ceil_mode;
    int count_padding;
} wh_window;

/* Where a window's tap falls in the input; outside it, in the padding. */
WH_PORTABLE int wh_tap_position(const wh_window *window, int axis, int output, int tap)
{
    return output * window->stride[axis] - window->before[axis] + tap * window->dilation[axis];
}

/* The output whose window puts this tap on an input position, or -1. */
WH_PORTABLE int wh_tap_output(const wh_window *window, int axis, int position, int tap, int outputs)
{
    int start = position + window->before[axis] - tap * window->dilation[axis];
    int output = start / window->stride[axis];
    return start >= 0 && output * window->stride[axis] == start && output < outputs ? output : -1;
}

/* How many of a window's taps along an axis count towards its average. */
WH_PORTABLE int wh_counted_taps(const wh_window *window, int axis, int output, int inputs)
{
    int first = window->count_padding ? -window->before[axis] : 0;
    int end = window->count_padding ? inputs + window->after[axis] : inputs;
    int count = 0;
    for (int tap = 0; tap < window->size[axis]; tap++) {
        int position = wh_tap_position(window, axis, output, tap);
        count += position >= first && position < end;
    }
    return count;
}

#endif
