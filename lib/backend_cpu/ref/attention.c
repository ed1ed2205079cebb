/* Reference kernels: fused attention and its gradients, one query at a time. */
#include "backend_cpu/ref/ref.h"

#include <math.h>

enum { QUERY, KEY, VALUE, RESULT, STATISTICS, GRADIENT };

/* One query of one head of one sample. */
typedef struct query_at {
    int64_t tokens;
    int64_t size;
    int64_t gap;      /* in the inputs, from one token to the next */
    int64_t heads[3]; /* where the head's first token starts in each */
    int64_t query;
    int64_t result;
    double scale;
} query_at;

/* Queries are counted in the order of the statistics. */
static query_at locate(const wh_ref_call *call, int64_t index)
{
    const wh_attention *how = call->node->attributes;
    const int64_t *dim = call->node->in[QUERY]->shape.dim;
    int64_t heads = how->packed ? dim[2] / 3 : dim[2];
    int64_t sample = index / (heads * dim[1]);
    int64_t head = index / dim[1] % heads;
    query_at at = {.tokens = dim[1], .size = dim[3], .gap = dim[2] * dim[3], .scale = how->scale};
    for (int i = QUERY; i <= VALUE; i++)
        at.heads[i] =
            sample * at.tokens * at.gap + (head + (how->packed ? i * heads : 0)) * at.size;
    at.query = at.heads[QUERY] + index % at.tokens * at.gap;
    at.result = ((sample * at.tokens + index % at.tokens) * heads + head) * at.size;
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
    return at->scale * dot(call->in[QUERY] + at->query,
                           call->in[KEY] + at->heads[KEY] + token * at->gap, at->size);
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
            add_scaled(call->scratch, call->in[VALUE] + at.heads[VALUE] + token * at.gap, share,
                       at.size);
        }
        for (int64_t j = 0; j < at.size; j++)
            call->out[0][at.result + j] = (float)(call->scratch[j] / total);
        call->out[1][i] = (float)(largest + log(total));
    }
}

void wh_ref_attention_gradient(const wh_ref_call *call)
{
    int64_t count = wh_shape_count(&call->node->out[0]->shape);
    int64_t apart = ((const wh_attention *)call->node->attributes)->packed ? 0 : count / 3;
    double *sums = call->scratch;
    memset(sums, 0, (size_t)count * sizeof(double));
    for (int64_t i = 0; i < wh_shape_count(&call->node->in[STATISTICS]->shape); i++) {
        query_at at = locate(call, i);
        const float *dy = call->in[GRADIENT] + at.result;
        double expected = dot(dy, call->in[RESULT] + at.result, at.size);
        for (int64_t token = 0; token < at.tokens; token++) {
            int64_t key = at.heads[KEY] + token * at.gap;
            int64_t value = at.heads[VALUE] + token * at.gap;
            double share = exp(score(call, &at, token) - call->in[STATISTICS][i]);
            double slope =
                at.scale * share * (dot(dy, call->in[VALUE] + value, at.size) - expected);
            add_scaled(sums + QUERY * apart + at.query, call->in[KEY] + key, slope, at.size);
            add_scaled(sums + KEY * apart + key, call->in[QUERY] + at.query, slope, at.size);
            add_scaled(sums + VALUE * apart + value, dy, share, at.size);
        }
    }
    for (int64_t i = 0; i < count; i++)
        call->out[0][i] = (float)sums[i];
}
