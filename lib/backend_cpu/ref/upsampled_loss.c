/* The cross-entropy of upsampled logits, and its gradient, a pixel at a time. */
#include "backend_cpu/ref/ref.h"

#include <math.h>

typedef struct pixel {
    const float *weights; /* of its two taps */
    int64_t first;        /* the place of the first tap's first logit */
    int64_t class_stride;
    int64_t label; /* -1 if it is no class */
} pixel;

static pixel find_pixel(const wh_ref_call *call, int64_t index)
{
    const int64_t *x = call->node->in[0]->shape.dim;
    int64_t width = call->node->in[2]->shape.dim[3];
    int64_t line = index / width;
    const float *taps = call->in[1] + 3 * (index % width);
    float label = call->in[2][index];
    return (pixel){taps + 1, (line / x[2] * x[1] * x[2] + line % x[2]) * x[3] + (int64_t)taps[0],
                   x[2] * x[3], label >= 0 && label < (float)x[1] ? (int64_t)label : -1};
}

static double logit_of(const wh_ref_call *call, const pixel *at, int64_t channel)
{
    double sum = 0;
    for (int tap = 0; tap < 2; tap++)
        if (at->weights[tap] != 0)
            sum += (double)at->weights[tap] *
                   call->in[0][at->first + channel * at->class_stride + tap];
    return sum;
}

void wh_ref_upsampled_loss(const wh_ref_call *call)
{
    int64_t classes = call->node->in[0]->shape.dim[1];
    for (int64_t i = 0, count = wh_shape_count(&call->node->in[2]->shape); i < count; i++) {
        pixel at = find_pixel(call, i);
        double largest = -INFINITY;
        double sum = 0;
        for (int64_t channel = 0; channel < classes; channel++)
            largest = fmax(largest, logit_of(call, &at, channel));
        for (int64_t channel = 0; channel < classes; channel++)
            sum += exp(logit_of(call, &at, channel) - largest);
        double total = largest + log(sum);
        call->out[0][i] = at.label < 0 ? 0 : (float)(total - logit_of(call, &at, at.label));
        call->out[1][i] = (float)total;
    }
}

void wh_ref_upsampled_loss_gradient(const wh_ref_call *call)
{
    const wh_shape *x = &call->node->in[0]->shape;
    memset(call->scratch, 0, (size_t)wh_shape_count(x) * sizeof *call->scratch);
    for (int64_t i = 0, count = wh_shape_count(&call->node->in[2]->shape); i < count; i++) {
        pixel at = find_pixel(call, i);
        for (int64_t channel = 0; at.label >= 0 && channel < x->dim[1]; channel++) {
            double miss =
                exp(logit_of(call, &at, channel) - call->in[3][i]) - (channel == at.label);
            for (int tap = 0; tap < 2; tap++)
                if (at.weights[tap] != 0)
                    call->scratch[at.first + channel * at.class_stride + tap] +=
                        at.weights[tap] * miss * call->in[4][i];
        }
    }
    for (int64_t i = 0, count = wh_shape_count(x); i < count; i++)
        call->out[0][i] = (float)call->scratch[i];
}
