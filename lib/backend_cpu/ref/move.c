/* Reference kernels that move, draw or count elements. */
#include "backend_cpu/ref/ref.h"
#include "core/random.h"

void wh_ref_concat(const wh_ref_call *call)
{
    int axis = ((const wh_axis *)call->node->attributes)->axis;
    float *out = call->out[0];
    for (int64_t row = 0; row < wh_shape_span(&call->node->out[0]->shape, 0, axis); row++) {
        for (int i = 0; i < 2; i++) {
            const wh_shape *part = &call->node->in[i]->shape;
            int64_t run = wh_shape_span(part, axis, part->rank);
            memcpy(out, call->in[i] + row * run, (size_t)run * sizeof *out);
            out += run;
        }
    }
}

void wh_ref_resample(const wh_ref_call *call)
{
    const wh_shape *x = &call->node->in[0]->shape;
    const wh_shape *y = &call->node->out[0]->shape;
    int64_t down_taps = call->node->in[1]->shape.dim[1] - 1;
    int64_t across_taps = call->node->in[2]->shape.dim[1] - 1;
    for (int64_t i = 0, count = wh_shape_count(y); i < count; i++) {
        const float *down = call->in[1] + i / y->dim[3] % y->dim[2] * (1 + down_taps);
        const float *across = call->in[2] + i % y->dim[3] * (1 + across_taps);
        int64_t plane = i / (y->dim[2] * y->dim[3]);
        const float *corner =
            call->in[0] + (plane * x->dim[2] + (int64_t)down[0]) * x->dim[3] + (int64_t)across[0];
        double sum = 0;
        for (int64_t row = 0; row < down_taps; row++)
            for (int64_t column = 0; column < across_taps; column++)
                if (down[1 + row] != 0 && across[1 + column] != 0)
                    sum += (double)down[1 + row] * across[1 + column] *
                           corner[row * x->dim[3] + column];
        call->out[0][i] = (float)sum;
    }
}

void wh_ref_gather(const wh_ref_call *call)
{
    const wh_indexing *how = call->node->attributes;
    for (int i = 0; i < how->outer * how->count * how->inner; i++) {
        int row = i / how->inner;
        int at = wh_index_at(how, call->in[1], row, i % how->inner);
        call->out[0][i] =
            at < 0 ? 0
                   : call->in[0][(row / how->count * how->size + at) * how->inner + i % how->inner];
    }
}

void wh_ref_scatter(const wh_ref_call *call)
{
    const wh_indexing *how = call->node->attributes;
    for (int i = 0; i < how->outer * how->size * how->inner; i++)
        call->out[0][i] = call->node->in_count == 3 ? call->in[2][i] : 0;
    for (int i = 0; i < how->outer * how->count * how->inner; i++) {
        int row = i / how->inner;
        int at = wh_index_at(how, call->in[0], row, i % how->inner);
        int place = (row / how->count * how->size + at) * how->inner + i % how->inner;
        if (at >= 0)
            call->out[0][place] = wh_scattered(how->reduction, call->out[0][place], call->in[1][i]);
    }
}

void wh_ref_gather_sum(const wh_ref_call *call)
{
    const wh_indexing *how = call->node->attributes;
    for (int i = 0; i < how->outer * how->count * how->inner; i++) {
        int row = i / how->inner;
        double sum = 0;
        for (int tap = 0; tap < how->taps; tap++) {
            int at = wh_tapped_row(how, call->in[1], row, tap);
            if (at >= 0)
                sum += (double)call->in[2][row * how->taps + tap] *
                       call->in[0][at * how->inner + i % how->inner];
        }
        call->out[0][i] = (float)sum;
    }
}

void wh_ref_scatter_sum(const wh_ref_call *call)
{
    const wh_indexing *how = call->node->attributes;
    int count = how->outer * how->size * how->inner;
    memset(call->scratch, 0, (size_t)count * sizeof *call->scratch);
    for (int i = 0; i < how->outer * how->count * how->taps; i++) {
        int row = i / how->taps;
        int at = wh_tapped_row(how, call->in[1], row, i % how->taps);
        for (int column = 0; at >= 0 && column < how->inner; column++)
            call->scratch[at * how->inner + column] +=
                (double)call->in[2][i] * call->in[0][row * how->inner + column];
    }
    for (int i = 0; i < count; i++)
        call->out[0][i] = (float)call->scratch[i];
}

void wh_ref_gather_dot(const wh_ref_call *call)
{
    const wh_indexing *how = call->node->attributes;
    for (int i = 0; i < how->outer * how->count * how->taps; i++) {
        int row = i / how->taps;
        int at = wh_tapped_row(how, call->in[1], row, i % how->taps);
        double sum = 0;
        for (int column = 0; at >= 0 && column < how->inner; column++)
            sum += (double)call->in[0][at * how->inner + column] *
                   call->in[2][row * how->inner + column];
        call->out[0][i] = (float)sum;
    }
}

void wh_ref_random_mask(const wh_ref_call *call)
{
    const wh_random_mask *draw = call->node->attributes;
    int64_t size = wh_shape_span(&draw->shape, 1, draw->shape.rank);
    for (int64_t sample = 0; sample < draw->shape.dim[0]; sample++) {
        uint64_t key = wh_sample_key(call->in[0], draw->key, (uint64_t)sample);
        for (int64_t i = 0; i < size; i++)
            call->out[0][sample * size + i] = wh_mix(key, (uint64_t)i) >= draw->threshold ? 1 : 0;
    }
}

void wh_ref_histogram(const wh_ref_call *call)
{
    int64_t bins = call->node->out[0]->shape.dim[0];
    memset(call->out[0], 0, (size_t)bins * sizeof(float));
    for (int64_t i = 0, count = wh_shape_count(&call->node->in[0]->shape); i < count; i++)
        if (call->in[0][i] >= 0 && call->in[0][i] < (float)bins)
            call->out[0][(int64_t)call->in[0][i]]++;
}
