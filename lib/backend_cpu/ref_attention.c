/* Reference kernels: fused attention and its gradients, one query at a time. */
#include "backend_cpu/ref.h"

#include <math.h>

enum { QUERY, KEY, VALUE, RESULT, STATISTICS, GRADIENT };

/* One query of one head of one sample. */
typedef struct query_at {
    int64_t tokens;
    int64_t size;
    int64_t gap;  /* from one token to the next */
    int64_t head; /* where the head's first token starts */
    int64_t own;
    double scale;
} query_at;

/* Queries are counted in the order of the statistics. */
static query_at locate(const wh_ref_call *call, int64_t index)
{
    const int64_t *dim = call->node->in[QUERY]->shape.dim;
    query_at at = {.tokens = dim[1],
                   .size = dim[3],
                   .gap = dim[2] * dim[3],
                   .scale = ((const wh_attention *)call->node->attributes)->scale};
    at.head =
        index / (dim[2] * at.tokens) * at.tokens * at.gap + index / at.tokens % dim[2] * at.size;
    at.own = at.head + index % at.tokens * at.gap;
    return at;
}

static double dot(const float *a, const float *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static double score(const wh_ref_call *call, const query_at *at, int64_t token)
{
    return at->scale *
           dot(call->in[QUERY] + at->own, call->in[KEY] + at->head + token * at->gap, at->size);
}

static void add_scaled(double *sums, const float *values, double weight, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sums[i] += weight * values[i];
}

void wh_ref_attention(const wh_ref_call *call)
{
    for (int64_t i = 0; i < wh_shape_count(&call->node->out[1]->shape); i++) {
        query_at at = locate(call, i);
        double largest = -INFINITY;
        double total = 0;
        for (int64_t token = 0; token < at.tokens; token++)
            largest = fmax(largest, score(call, &at, token));
        memset(call->scratch, 0, (size_t)at.size * sizeof(double));
        for (int64_t token = 0; token < at.tokens; token++) {
            double share = exp(score(call, &at, token) - largest);
            total += share;
            add_scaled(call->scratch, call->in[VALUE] + at.head + token * at.gap, share, at.size);
        }
        for (int64_t j = 0; j < at.size; j++)
            call->out[0][at.own + j] = (float)(call->scratch[j] / total);
        call->out[1][i] = (float)(largest + log(total));
    }
}

void wh_ref_attention_gradient(const wh_ref_call *call)
{
    int64_t count = wh_shape_count(&call->node->in[QUERY]->shape);
    double *sums = call->scratch;
    memset(sums, 0, 3 * (size_t)count * sizeof(double));
    for (int64_t i = 0; i < wh_shape_count(&call->node->in[STATISTICS]->shape); i++) {
        query_at at = locate(call, i);
        const float *dy = call->in[GRADIENT] + at.own;
        double expected = dot(dy, call->in[RESULT] + at.own, at.size);
        for (int64_t token = 0; token < at.tokens; token++) {
            int64_t other = at.head + token * at.gap;
            double share = exp(score(call, &at, token) - call->in[STATISTICS][i]);
            double slope =
                at.scale * share * (dot(dy, call->in[VALUE] + other, at.size) - expected);
            add_scaled(sums + QUERY * count + at.own, call->in[KEY] + other, slope, at.size);
            add_scaled(sums + KEY * count + other, call->in[QUERY] + at.own, slope, at.size);
            add_scaled(sums + VALUE * count + other, dy, share, at.size);
        }
    }
    for (int64_t i = 0; i < 3 * count; i++)
        call->out[0][i] = (float)sums[i];
}
