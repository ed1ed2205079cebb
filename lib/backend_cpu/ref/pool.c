/* Reference kernels: pooling and padding. They work out their windows on their own, apart from the
 * helpers that the tuned backends share. */
#include "backend_cpu/ref/ref.h"

/* One window over one channel of one image. */
typedef struct window_at {
    const wh_window *window;
    int64_t plane; /* where the channel starts in the pooled input */
    int64_t top;
    int64_t left;
    int64_t height;
    int64_t width;
} window_at;

static window_at locate(const wh_ref_call *call, const wh_shape *x, const wh_shape *y,
                        int64_t output)
{
    const wh_window *window = call->node->attributes;
    int64_t column = output % y->dim[3];
    int64_t row = output / y->dim[3] % y->dim[2];
    return (window_at){
        .window = window,
        .plane = output / (y->dim[2] * y->dim[3]) * x->dim[2] * x->dim[3],
        .top = row * window->stride[0] - window->before[0],
        .left = column * window->stride[1] - window->before[1],
        .height = x->dim[2],
        .width = x->dim[3],
    };
}

static int tap_count(const window_at *at)
{
    return at->window->size[0] * at->window->size[1];
}

/* The input element under a tap, or -1 in the padding. */
static int64_t element_under(const window_at *at, int tap)
{
    int64_t row = at->top + (int64_t)(tap / at->window->size[1]) * at->window->dilation[0];
    int64_t column = at->left + (int64_t)(tap % at->window->size[1]) * at->window->dilation[1];
    bool inside = row >= 0 && row < at->height && column >= 0 && column < at->width;
    return inside ? at->plane + row * at->width + column : -1;
}

static double divisor(const window_at *at)
{
    const wh_window *window = at->window;
    int64_t bottom = at->top + window->size[0];
    int64_t right = at->left + window->size[1];
    if (window->count_padding)
        return (double)((WH_MIN(bottom, at->height + window->after[0]) - at->top) *
                        (WH_MIN(right, at->width + window->after[1]) - at->left));
    return (double)((WH_MIN(bottom, at->height) - WH_MAX(at->top, 0)) *
                    (WH_MIN(right, at->width) - WH_MAX(at->left, 0)));
}

void wh_ref_max_pool(const wh_ref_call *call)
{
    const wh_shape *y = &call->node->out[0]->shape;
    for (int64_t i = 0, count = wh_shape_count(y); i < count; i++) {
        window_at at = locate(call, &call->node->in[0]->shape, y, i);
        float best = -INFINITY;
        int winner = 0;
        for (int tap = 0; tap < tap_count(&at); tap++) {
            int64_t element = element_under(&at, tap);
            if (element >= 0 && (call->in[0][element] > best || isnan(call->in[0][element]))) {
                best = call->in[0][element];
                winner = tap;
            }
        }
        call->out[0][i] = best;
        if (call->out[1])
            call->out[1][i] = (float)winner;
    }
}

void wh_ref_max_pool_gradient(const wh_ref_call *call)
{
    const wh_shape *x = &call->node->out[0]->shape;
    const wh_shape *y = &call->node->in[0]->shape;
    memset(call->out[0], 0, wh_bytes(WHET_F32, x));
    for (int64_t i = 0, count = wh_shape_count(y); i < count; i++) {
        window_at at = locate(call, x, y, i);
        int64_t element = element_under(&at, (int)call->in[1][i]);
        if (element >= 0)
            call->out[0][element] += call->in[0][i];
    }
}

void wh_ref_average_pool(const wh_ref_call *call)
{
    const wh_shape *y = &call->node->out[0]->shape;
    for (int64_t i = 0, count = wh_shape_count(y); i < count; i++) {
        window_at at = locate(call, &call->node->in[0]->shape, y, i);
        double sum = 0;
        for (int tap = 0; tap < tap_count(&at); tap++)
            if (element_under(&at, tap) >= 0)
                sum += call->in[0][element_under(&at, tap)];
        call->out[0][i] = (float)(sum / divisor(&at));
    }
}

void wh_ref_average_pool_gradient(const wh_ref_call *call)
{
    const wh_shape *x = &call->node->out[0]->shape;
    const wh_shape *y = &call->node->in[0]->shape;
    memset(call->out[0], 0, wh_bytes(WHET_F32, x));
    for (int64_t i = 0, count = wh_shape_count(y); i < count; i++) {
        window_at at = locate(call, x, y, i);
        for (int tap = 0; tap < tap_count(&at); tap++)
            if (element_under(&at, tap) >= 0)
                call->out[0][element_under(&at, tap)] += (float)(call->in[0][i] / divisor(&at));
    }
}

void wh_ref_pad(const wh_ref_call *call)
{
    const wh_window *window = call->node->attributes;
    const wh_shape *x = &call->node->in[0]->shape;
    const wh_shape *y = &call->node->out[0]->shape;
    for (int64_t i = 0, count = wh_shape_count(y); i < count; i++) {
        int64_t plane = i / (y->dim[2] * y->dim[3]);
        int64_t row = i / y->dim[3] % y->dim[2] - window->before[0];
        int64_t column = i % y->dim[3] - window->before[1];
        bool inside = row >= 0 && row < x->dim[2] && column >= 0 && column < x->dim[3];
        call->out[0][i] = inside ? call->in[0][(plane * x->dim[2] + row) * x->dim[3] + column] : 0;
    }
}
