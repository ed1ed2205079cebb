/* ONNX's operators that reduce or rank along axes, and softmax. */
#include "onnx/operators/operators.h"

#include <math.h>

enum { SUM, MEAN, MAX, MIN, PRODUCT, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

/* A product that runs with the model is a chain of this many multiplications at most. */
enum { MAX_FACTORS = 256 };

static wh_shape reduced_shape(const wh_shape *shape, unsigned axes, bool keep)
{
    wh_shape out = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (keep || !(axes >> axis & 1))
            out.dim[out.rank++] = axes >> axis & 1 ? 1 : shape->dim[axis];
    return out;
}

static wh_term *reduce_known(wh_call *call, const wh_term *x, unsigned axes, int kind)
{
    wh_term *result = wh_term_known(call, x->type, reduced_shape(&x->shape, axes, true));
    int64_t strides[WHET_MAX_RANK];
    wh_dense_strides(&result->shape, WHET_LAYOUT_PLAIN, strides);
    for (int axis = 0; axis < result->shape.rank; axis++)
        strides[axis] *= !(axes >> axis & 1);
    for (int64_t i = 0; i < wh_term_count(result); i++)
        result->numbers[i] = kind == MAX ? -(double)INFINITY : kind == PRODUCT;
    for (int64_t i = 0; wh_graph_ok(call->graph) && i < wh_term_count(x); i++) {
        double *total = &result->numbers[wh_strided_offset(&x->shape, strides, i)];
        double next = x->numbers[i];
        *total = kind == MAX       ? (next > *total || isnan(next) ? next : *total)
                 : kind == PRODUCT ? *total * next
                                   : *total + next;
    }
    return result;
}

static wh_term *multiply_along(wh_call *call, wh_term *x, int axis)
{
    if (x->shape.dim[axis] > MAX_FACTORS)
        return WH_REFUSE(call, "a product of %lld factors is over the limit of %d",
                         (long long)x->shape.dim[axis], MAX_FACTORS);
    wh_term *result = wh_term_slice(call, x, axis, 0, 1, 1);
    for (int64_t i = 1; i < x->shape.dim[axis]; i++)
        result = WH_TERM(call, multiply, result, wh_term_slice(call, x, axis, i, 1, 1));
    return result;
}

/* For SUM, MEAN, MAX and PRODUCT. The axes stay, with size 1. */
static wh_term *total(wh_call *call, wh_term *x, unsigned axes, int kind)
{
    int list[WHET_MAX_RANK];
    int count = 0;
    double size = 1;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (axes >> axis & 1) {
            list[count++] = axis;
            size *= (double)x->shape.dim[axis];
        }
    }
    if (x->numbers)
        return WH_TERM(call, divide, reduce_known(call, x, axes, kind),
                       wh_term_scalar(call, x->type, kind == MEAN ? size : 1));
    for (int i = 0; kind == PRODUCT && i < count; i++)
        x = multiply_along(call, x, list[i]);
    if (count == 0 || kind == PRODUCT)
        return x;
    return wh_term_of(call, x->type,
                      (kind == SUM    ? whet_op_sum
                       : kind == MEAN ? whet_op_mean
                                      : whet_op_max)(call->graph, x->value, count, list, true));
}

/* x less a constant along the axes, so that exp cannot overflow. */
static wh_term *shifted(wh_call *call, wh_term *x, unsigned axes, wh_term **shift)
{
    wh_term *largest = WH_TERM(call, detach, total(call, x, axes, MAX));
    *shift = WH_TERM(call, select, WH_TERM(call, is_finite, largest), largest, WH_FLOAT(call, 0));
    return WH_TERM(call, subtract, x, *shift);
}

static wh_term *log_sum_exp(wh_call *call, wh_term *x, unsigned axes)
{
    return WH_TERM(call, log, total(call, WH_TERM(call, exp, x), axes, SUM));
}

static wh_term *reduce_over(wh_call *call, wh_term *x, unsigned axes)
{
    wh_term *shift;
    switch (call->variant) {
    case MIN:
        return WH_TERM(call, negate, total(call, WH_TERM(call, negate, x), axes, MAX));
    case L1:
        return total(call, WH_TERM(call, abs, x), axes, SUM);
    case L2:
        return WH_TERM(call, sqrt, total(call, WH_TERM(call, multiply, x, x), axes, SUM));
    case SUM_SQUARE:
        return total(call, WH_TERM(call, multiply, x, x), axes, SUM);
    case LOG_SUM:
        return WH_TERM(call, log, total(call, x, axes, SUM));
    case LOG_SUM_EXP:
        x = log_sum_exp(call, shifted(call, x, axes, &shift), axes);
        return WH_TERM(call, add, x, shift);
    default:
        return total(call, x, axes, call->variant);
    }
}

static wh_term *reduce(wh_call *call)
{
    wh_term *x = call->in[0];
    wh_term *axes = wh_term_setting(call, 1, "axes");
    for (int64_t i = 0; axes && i < wh_term_count(axes); i++)
        call->touched |= 1U << wh_term_axis(call, wh_term_int(axes, i), x->shape.rank);
    if (!call->touched && !wh_onnx_int(call->node, "noop_with_empty_axes", 0))
        call->touched = (1U << x->shape.rank) - 1;
    wh_shape shape =
        reduced_shape(&x->shape, call->touched, wh_onnx_int(call->node, "keepdims", 1));
    return wh_term_reshape(call, reduce_over(call, x, call->touched), shape);
}

static wh_term *global_pool(wh_call *call)
{
    call->touched = ((1U << call->in[0]->shape.rank) - 1) & ~3U;
    return total(call, call->in[0], call->touched, call->variant);
}

static int chosen_axis(wh_call *call, int64_t otherwise)
{
    int axis =
        wh_term_axis(call, wh_onnx_int(call->node, "axis", otherwise), call->in[0]->shape.rank);
    call->touched = 1U << axis;
    return axis;
}

static wh_term *arg_extreme(wh_call *call)
{
    wh_term *x = call->variant == MIN ? WH_TERM(call, negate, call->in[0]) : call->in[0];
    int axis = chosen_axis(call, 0);
    int64_t last = x->shape.dim[axis] - 1;
    bool backwards = wh_onnx_int(call->node, "select_last_index", 0);
    if (backwards)
        x = wh_term_slice(call, x, axis, last, last + 1, -1);
    wh_term *found =
        wh_term_of(call, WH_ONNX_INT64, whet_op_argmax(call->graph, wh_term_value(call, x), axis));
    if (backwards)
        found = WH_TERM(call, subtract, wh_term_scalar(call, WH_ONNX_INT64, (double)last), found);
    return wh_term_reshape(
        call, found,
        reduced_shape(&x->shape, call->touched, wh_onnx_int(call->node, "keepdims", 1)));
}

static wh_term *top_k(wh_call *call)
{
    wh_term *k = wh_term_setting(call, 1, "k");
    WH_NEED(call, k && wh_term_count(k) == 1, "k must be one number");
    bool largest = wh_onnx_int(call->node, "largest", 1);
    wh_term *x = largest ? call->in[0] : WH_TERM(call, negate, call->in[0]);
    whet_value *indices;
    int axis = chosen_axis(call, -1);
    x = wh_term_of(
        call, x->type,
        whet_op_top_k(call->graph, wh_term_value(call, x), axis, wh_term_int(k, 0), &indices));
    wh_term_give(call, 1, wh_term_of(call, WH_ONNX_INT64, indices));
    return largest ? x : WH_TERM(call, negate, x);
}

/* Until opset 13, it is over every axis from the given one on. */
static wh_term *softmax(wh_call *call)
{
    wh_term *x = call->in[0];
    wh_shape shape = x->shape;
    int axis = chosen_axis(call, call->opset < 13 ? 1 : -1);
    if (call->opset < 13)
        call->touched = ((1U << shape.rank) - 1) & ~(call->touched - 1);
    if (call->variant == LOG_SUM_EXP) {
        wh_term *shift;
        x = shifted(call, x, call->touched, &shift);
        return WH_TERM(call, subtract, x, log_sum_exp(call, x, call->touched));
    }
    wh_shape flat = shape;
    if (call->opset < 13) {
        flat.dim[axis] = wh_shape_span(&shape, axis, shape.rank);
        flat.rank = axis + 1;
    }
    whet_value *shares =
        whet_op_softmax(call->graph, wh_term_value(call, wh_term_reshape(call, x, flat)), axis);
    return wh_term_reshape(call, wh_term_of(call, x->type, shares), shape);
}

/* A parallel prefix sum (Hillis and Steele): each round doubles how far back the sums reach. */
static wh_term *running_sum(wh_call *call)
{
    wh_term *x = call->in[0];
    WH_NEED(call, wh_term_count(call->in[1]) == 1, "its axis must be one number");
    int axis = wh_term_axis(call, wh_term_int(call->in[1], 0), x->shape.rank);
    int64_t length = x->shape.dim[axis];
    int64_t direction = wh_onnx_int(call->node, "reverse", 0) ? 1 : -1;
    call->touched = 1U << axis;
    for (int64_t gap = !wh_onnx_int(call->node, "exclusive", 0); gap < length;
         gap = WH_MAX(2 * gap, 1)) {
        wh_term *positions = wh_term_known(call, WH_ONNX_INT64, WH_SHAPE(length));
        for (int64_t i = 0; wh_graph_ok(call->graph) && i < length; i++) {
            int64_t from = i + direction * WH_MAX(gap, 1);
            positions->numbers[i] = from >= 0 && from < length ? (double)from : -1;
        }
        wh_term *earlier = wh_term_take(call, x, axis, positions);
        x = gap ? WH_TERM(call, add, x, earlier) : earlier;
    }
    return x;
}

static wh_term *lp_normalise(wh_call *call)
{
    wh_term *x = call->in[0];
    chosen_axis(call, -1);
    call->variant = wh_onnx_int(call->node, "p", 2) == 1 ? L1 : L2;
    wh_term *norm = reduce_over(call, x, call->touched);
    return WH_TERM(call, divide, x, WH_TERM(call, select, norm, norm, WH_FLOAT(call, 1)));
}

static wh_term *rms_norm(wh_call *call)
{
    wh_term *x = call->in[0];
    chosen_axis(call, -1);
    call->touched = ((1U << x->shape.rank) - 1) & ~(call->touched - 1);
    wh_term *power = total(call, WH_TERM(call, multiply, x, x), call->touched, MEAN);
    power = WH_TERM(call, add, power, WH_FLOAT(call, wh_onnx_float(call->node, "epsilon", 1e-5F)));
    return WH_TERM(call, multiply, WH_TERM(call, divide, x, WH_TERM(call, sqrt, power)),
                   call->in[1]);
}

#define REDUCE(name, kind, exact) \
    { \
        name, reduce, 1, 2, "axes:I keepdims:i noop_with_empty_axes:i", WH_FAMILY_ALONG, exact, 2, \
            kind \
    }

/* clang-format off */
const wh_onnx_operator wh_onnx_reductions[] = {
    REDUCE("ReduceSum", SUM, WH_GROWS_INTEGERS),
    REDUCE("ReduceMean", MEAN, 0),
    REDUCE("ReduceMax", MAX, WH_INTEGERS),
    REDUCE("ReduceMin", MIN, WH_INTEGERS),
    REDUCE("ReduceProd", PRODUCT, WH_GROWS_INTEGERS),
    REDUCE("ReduceL1", L1, 0),
    REDUCE("ReduceL2", L2, 0),
    REDUCE("ReduceSumSquare", SUM_SQUARE, 0),
    REDUCE("ReduceLogSum", LOG_SUM, 0),
    REDUCE("ReduceLogSumExp", LOG_SUM_EXP, 0),
    {"GlobalAveragePool", global_pool, 1, 1, "", WH_FAMILY_ALONG, .variant = MEAN},
    {"GlobalMaxPool", global_pool, 1, 1, "", WH_FAMILY_ALONG, .variant = MAX},
    {"ArgMax", arg_extreme, 1, 1, "axis:i keepdims:i select_last_index:i", WH_FAMILY_ALONG, WH_INTEGERS, .variant = MAX},
    {"ArgMin", arg_extreme, 1, 1, "axis:i keepdims:i select_last_index:i", WH_FAMILY_ALONG, WH_INTEGERS, .variant = MIN},
    {"TopK", top_k, 1, 2, "axis:i k:i largest:i sorted:i", WH_FAMILY_ALONG, WH_INTEGERS, .settings = 2},
    {"Softmax", softmax, 1, 1, "axis:i", WH_FAMILY_ALONG, .variant = SUM},
    {"LogSoftmax", softmax, 1, 1, "axis:i", WH_FAMILY_ALONG, .variant = LOG_SUM_EXP},
    {"CumSum", running_sum, 2, 2, "exclusive:i reverse:i", WH_FAMILY_ALONG, WH_GROWS_INTEGERS, .settings = 2},
    {"LpNormalization", lp_normalise, 1, 1, "axis:i p:i=1|2", WH_FAMILY_ALONG, .traits = 0},
    {"RMSNormalization", rms_norm, 2, 2, "axis:i epsilon:f stash_type:i=1", WH_FAMILY_ALONG, .traits = WH_HAS_WEIGHTS},
    {.name = NULL},
};
/* clang-format on */
