/* Reference kernels: pointwise operators, reductions and top-k. */
#include "backend_cpu/ref/ref.h"

#define EVALUATE(name, gradient, formula) \
    case WH_FUNCTION_##name: \
        return formula;

static inline float evaluate(int function, float a, float b, float c, float d, float e, float f)
{
    switch (function) {
        WH_POINTWISE(
            EVALUATE) /* NOLINT(bugprone-branch-clone): some differ only in their gradient */
    default:
        return NAN;
    }
}

void wh_ref_pointwise(const wh_ref_call *call)
{
    const float *in[WH_MAX_ARITY];
    for (int i = 0; i < WH_MAX_ARITY; i++)
        in[i] = call->in[i < call->node->in_count ? i : 0];
    int function = call->node->op->function;
    int64_t count = wh_shape_count(&call->node->out[0]->shape);
    for (int64_t i = 0; i < count; i++)
        call->out[0][i] =
            evaluate(function, in[0][i], in[1][i], in[2][i], in[3][i], in[4][i], in[5][i]);
}

typedef enum fold { SUM, MAXIMUM, SQUARED_DISTANCE } fold;

/* Folds every element into the total that it belongs to. Distances are from `centres`. */
static void fold_elements(const wh_ref_call *call, fold kind, const float *centres)
{
    const wh_shape *in = &call->node->in[0]->shape;
    const wh_shape *out = &call->node->out[0]->shape;
    int64_t strides[WHET_MAX_RANK];
    wh_dense_strides(out, WHET_LAYOUT_PLAIN, strides);
    for (int axis = 0; axis < out->rank; axis++)
        strides[axis] *= out->dim[axis] > 1;
    for (int64_t i = 0; i < wh_shape_count(out); i++)
        call->scratch[i] = kind == MAXIMUM ? -INFINITY : 0;

    int64_t width = in->rank ? in->dim[in->rank - 1] : 1;
    int64_t step = in->rank ? strides[in->rank - 1] : 0;
    int64_t count = wh_shape_count(in);
    for (int64_t row = 0; row < count; row += width) {
        int64_t place = wh_strided_offset(in, strides, row);
        for (int64_t i = 0; i < width; i++, place += step) {
            double x = call->in[0][row + i];
            double *total = &call->scratch[place];
            if (kind == SUM)
                *total += x;
            else if (kind == SQUARED_DISTANCE)
                *total += (x - centres[place]) * (x - centres[place]);
            else if (x > *total || isnan(x))
                *total = x;
        }
    }
}

static void write_totals(const wh_ref_call *call, int output, double divisor)
{
    for (int64_t i = 0; i < wh_shape_count(&call->node->out[0]->shape); i++)
        call->out[output][i] = (float)(call->scratch[i] / divisor);
}

void wh_ref_reduce(const wh_ref_call *call)
{
    const wh_node *node = call->node;
    fold_elements(call, node->op->reduction == WH_REDUCE_MAX ? MAXIMUM : SUM, NULL);
    if (node->op->reduction != WH_REDUCE_STATISTICS) {
        write_totals(call, 0, 1);
        return;
    }
    double count =
        (double)wh_shape_count(&node->in[0]->shape) / (double)wh_shape_count(&node->out[0]->shape);
    write_totals(call, 0, count);
    fold_elements(call, SQUARED_DISTANCE, call->out[0]);
    write_totals(call, 1, count);
}

/* A NaN ranks above every number. */
static bool ranks_above(float a, float b)
{
    return a > b || (isnan(a) && !isnan(b));
}

void wh_ref_top_k(const wh_ref_call *call)
{
    const wh_top_k *top = call->node->attributes;
    const wh_shape *shape = &call->node->in[0]->shape;
    int64_t size = shape->dim[top->axis];
    int64_t inner = wh_shape_span(shape, top->axis + 1, shape->rank);
    int64_t lines = wh_shape_count(shape) / size;
    for (int64_t line = 0; line < lines; line++) {
        const float *x = call->in[0] + line / inner * size * inner + line % inner;
        int64_t start = line / inner * top->k * inner + line % inner;
        float *values = call->out[0] + start;
        float *indices = call->out[1] + start;
        /* An insertion sort that keeps only the best k. */
        for (int64_t i = 0; i < size; i++) {
            int64_t place = WH_MIN(i, top->k);
            for (; place > 0 && ranks_above(x[i * inner], values[(place - 1) * inner]); place--) {
                if (place < top->k) {
                    values[place * inner] = values[(place - 1) * inner];
                    indices[place * inner] = indices[(place - 1) * inner];
                }
            }
            if (place < top->k) {
                values[place * inner] = x[i * inner];
                indices[place * inner] = (float)i;
            }
        }
    }
}
