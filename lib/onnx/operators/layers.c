/* ONNX's matrix products, attention and norms. */
#include "onnx/operators/operators.h"

#include <math.h>

static wh_term *swap_last(wh_call *call, wh_term *x)
{
    int order[WHET_MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        order[axis] = axis < x->shape.rank - 2 ? axis : 2 * x->shape.rank - 3 - axis;
    return wh_term_transpose(call, x, order);
}

static wh_term *scaled(wh_call *call, wh_term *x, double factor)
{
    return factor == 1 ? x : WH_TERM(call, multiply, x, WH_FLOAT(call, factor));
}

static wh_term *product(wh_call *call, wh_term *a, wh_term *b)
{
    whet_value *left = wh_term_value(call, a);
    whet_value *right = wh_term_value(call, b);
    const wh_node *producer = right ? right->producer : NULL;
    /* A weight that is stored the other way round is a linear layer's. */
    if (producer && producer->op == &wh_op_transpose && right->shape.rank == 2 &&
        ((const wh_axis_order *)producer->attributes)->from[0] == 1 &&
        producer->in[0]->kind == WH_PARAMETER)
        return wh_term_of(call, a->type, whet_op_linear(call->graph, left, producer->in[0], NULL));
    return wh_term_of(call, a->type, whet_op_matmul(call->graph, left, right));
}

/* ---- Attention ---- */

/* Between [N, heads, tokens, size] and [N, tokens, heads, size]. */
static wh_term *swap_heads(wh_call *call, wh_term *x)
{
    return wh_term_transpose(call, x, (int[]){0, 2, 1, 3});
}

/* All four are [N, heads, tokens, size]. */
static wh_term *attend(wh_call *call, wh_term *const *operands, double scale)
{
    whet_value *values[3];
    for (int i = 0; i < 3; i++)
        values[i] = wh_term_value(call, swap_heads(call, operands[i]));
    return swap_heads(call, wh_term_of(call, WH_ONNX_FLOAT,
                                       whet_op_attention(call->graph, values[0], values[1],
                                                         values[2], (float)scale)));
}

/* What a value is a constant multiple of. */
static whet_value *unscaled(whet_value *value, double *scale)
{
    for (const wh_node *node; (node = value->producer);) {
        bool divides = node->op == WH_POINTWISE_OP(divide);
        if (!divides && node->op != WH_POINTWISE_OP(multiply))
            break;
        int place = divides || node->in[1]->kind == WH_CONSTANT;
        const whet_value *factor = node->in[place];
        if (factor->kind != WH_CONSTANT || wh_shape_count(&factor->shape) != 1 ||
            !wh_shape_equal(&node->in[!place]->shape, &value->shape))
            break;
        *scale *=
            divides ? 1.0 / *(const float *)factor->blob->data : *(const float *)factor->blob->data;
        value = node->in[!place];
    }
    return value;
}

/* Exporters spell attention as softmax(scale * query key') value. NULL if this product is not that.
 */
static wh_term *recognise_attention(wh_call *call, const wh_term *shares, wh_term *value)
{
    int rank = shares->shape.rank;
    const wh_node *softmax = shares->numbers ? NULL : shares->value->producer;
    if (!softmax || softmax->op != &wh_op_softmax || rank < 3 || rank > 4 ||
        ((const wh_axes *)softmax->attributes)->mask != 1U << (rank - 1))
        return NULL;
    double scale = 1;
    const wh_node *scores = unscaled(softmax->in[0], &scale)->producer;
    if (!scores || scores->op != &wh_op_matmul)
        return NULL;
    wh_term *operands[] = {
        wh_term_of(call, WH_ONNX_FLOAT, unscaled(scores->in[0], &scale)),
        swap_last(call, wh_term_of(call, WH_ONNX_FLOAT, unscaled(scores->in[1], &scale))), value};
    for (int i = 0; i < 3; i++)
        if (operands[i]->shape.rank != rank ||
            memcmp(operands[i]->shape.dim, shares->shape.dim,
                   (size_t)(rank - 2) * sizeof(int64_t)) != 0 ||
            !isfinite(scale))
            return NULL;
    for (int i = 0; rank == 3 && i < 3; i++) {
        const int64_t *dim = operands[i]->shape.dim;
        operands[i] = wh_term_reshape(call, operands[i], WH_SHAPE(dim[0], 1, dim[1], dim[2]));
    }
    wh_shape shape = shares->shape;
    shape.dim[rank - 1] = value->shape.dim[rank - 1];
    return wh_term_reshape(call, attend(call, operands, scale), shape);
}

static wh_term *split_heads(wh_call *call, wh_term *x, const char *attribute)
{
    const int64_t *dim = x->shape.dim;
    int64_t heads = wh_onnx_int(call->node, attribute, 0);
    WH_NEED(call, x->shape.rank == 4 || (x->shape.rank == 3 && heads > 0),
            "it needs [N, heads, tokens, size], or three axes and '%s'", attribute);
    return x->shape.rank == 4
               ? x
               : swap_heads(call, wh_term_reshape(call, x,
                                                  WH_SHAPE(dim[0], dim[1], heads, dim[2] / heads)));
}

static wh_term *attend_with_mask(wh_call *call, wh_term *const *operands, double scale,
                                 wh_term *mask)
{
    if (mask->type == WH_ONNX_BOOL)
        mask = WH_TERM(call, select, mask, WH_FLOAT(call, 0), WH_FLOAT(call, -INFINITY));
    wh_term *scores = WH_TERM(
        call, add, product(call, scaled(call, operands[0], scale), swap_last(call, operands[1])),
        mask);
    wh_term *shares = wh_term_of(call, WH_ONNX_FLOAT,
                                 whet_op_softmax(call->graph, wh_term_value(call, scores), -1));
    /* A query that may see no key gives zeros. */
    wh_term *masked = WH_TERM(call, equal, mask, WH_FLOAT(call, -INFINITY));
    return product(call, WH_TERM(call, select, masked, WH_FLOAT(call, 0), shares), operands[2]);
}

static wh_term *attention(wh_call *call)
{
    wh_term *operands[3];
    for (int i = 0; i < 3; i++)
        operands[i] = split_heads(call, call->in[i], i ? "kv_num_heads" : "q_num_heads");
    if (operands[0]->shape.dim[1] != operands[1]->shape.dim[1])
        return WH_REFUSE(call, "whet needs as many heads of keys as of queries");
    double scale = wh_onnx_float(call->node, "scale", 1 / sqrtf((float)operands[0]->shape.dim[3]));
    wh_term *y = call->in[3] ? attend_with_mask(call, operands, scale, call->in[3])
                             : attend(call, operands, scale);
    const int64_t *dim = y->shape.dim;
    call->touched = ~1U;
    return call->in[0]->shape.rank == 4
               ? y
               : wh_term_reshape(call, swap_heads(call, y),
                                 WH_SHAPE(dim[0], dim[2], dim[1] * dim[3]));
}

/* ---- Products ---- */

static wh_term *matmul(wh_call *call)
{
    wh_term *a = call->in[0];
    wh_term *b = call->in[1];
    wh_term *y = recognise_attention(call, a, b);
    if (y)
        return y;
    /* A vector stands for one row or column, which the result then lacks. */
    bool row = a->shape.rank == 1;
    bool column = b->shape.rank == 1;
    a = row ? wh_term_reshape(call, a, WH_SHAPE(1, a->shape.dim[0])) : a;
    b = column ? wh_term_reshape(call, b, WH_SHAPE(b->shape.dim[0], 1)) : b;
    y = product(call, a, b);
    wh_shape shape = {0};
    for (int axis = 0; axis < y->shape.rank; axis++)
        if (!(row && axis == y->shape.rank - 2) && !(column && axis == y->shape.rank - 1))
            shape.dim[shape.rank++] = y->shape.dim[axis];
    return wh_term_reshape(call, y, shape);
}

static wh_term *gemm(wh_call *call)
{
    wh_term *a = call->in[0];
    wh_term *b = call->in[1];
    if (a->shape.rank < 2 || b->shape.rank != 2)
        return WH_REFUSE(call, "%s and %s must be matrices", wh_show(&a->shape).text,
                         wh_show(&b->shape).text);
    bool swaps = wh_onnx_int(call->node, "transA", 0);
    if (swaps && a->shape.rank > 2)
        return WH_REFUSE(call, "whet transposes only one matrix, not %s", wh_show(&a->shape).text);
    call->touched = swaps ? 3 : 1U << (a->shape.rank - 1);
    a = swaps ? swap_last(call, a) : a;
    float alpha = wh_onnx_float(call->node, "alpha", 1);
    wh_term *bias =
        call->in[2] ? scaled(call, call->in[2], wh_onnx_float(call->node, "beta", 1)) : NULL;
    wh_term *y;
    if (wh_onnx_int(call->node, "transB", 0)) {
        bool own_bias =
            bias && alpha == 1 && wh_shape_equal(&bias->shape, &WH_SHAPE(b->shape.dim[0]));
        whet_value *x = wh_term_value(call, a);
        whet_value *weight = wh_term_value(call, b);
        y = wh_term_of(
            call, a->type,
            whet_op_linear(call->graph, x, weight, own_bias ? wh_term_value(call, bias) : NULL));
        bias = own_bias ? NULL : bias;
    } else {
        y = product(call, a, b);
    }
    y = scaled(call, y, alpha);
    return wh_term_as(call, bias ? WH_TERM(call, add, y, bias) : y, a->type);
}

/* ---- Norms ---- */

static float epsilon_of(const wh_call *call)
{
    return wh_onnx_float(call->node, "epsilon", 1e-5F);
}

static wh_term *standardised(wh_call *call, wh_term *x, unsigned axes, float epsilon)
{
    return wh_term_of(call, WH_ONNX_FLOAT,
                      wh_standardise(call->graph, wh_term_value(call, x), axes, epsilon));
}

/* Prediction too uses the statistics of what it is given. That is how weights are standardised. */
static wh_term *norm_by_own_statistics(wh_call *call)
{
    wh_term *x = call->in[0];
    WH_NEED(call, x->shape.rank >= 2, "it needs [N, C, ...]");
    wh_shape vector = x->shape;
    for (int axis = 0; axis < vector.rank; axis++)
        vector.dim[axis] = axis == 1 ? vector.dim[1] : 1;
    call->touched = ~0U;
    unsigned axes = ((1U << vector.rank) - 1) & ~2U;
    float kept = wh_onnx_float(call->node, "momentum", 0.9F);
    wh_node *totals = wh_statistics(call->graph, wh_term_value(call, x), axes);
    for (int i = 0; totals && i < 2; i++) {
        wh_term *own = wh_term_reshape(call, wh_term_of(call, WH_ONNX_FLOAT, totals->out[i]),
                                       call->in[3 + i]->shape);
        wh_term *old = scaled(call, call->in[3 + i], kept);
        wh_term_give(call, 1 + i, WH_TERM(call, add, old, scaled(call, own, 1 - kept)));
    }
    x = standardised(call, x, axes, epsilon_of(call));
    x = WH_TERM(call, multiply, x, wh_term_reshape(call, call->in[1], vector));
    return WH_TERM(call, add, x, wh_term_reshape(call, call->in[2], vector));
}

static wh_term *batch_norm(wh_call *call)
{
    if (wh_onnx_int(call->node, "training_mode", 0))
        return norm_by_own_statistics(call);
    whet_value *values[5];
    for (int i = 0; i < 5; i++)
        values[i] = wh_term_value(call, call->in[i]);
    float momentum = 1 - wh_onnx_float(call->node, "momentum", 0.9F);
    if (call->node->out_count > 1)
        return WH_REFUSE(call,
                         "it gives a batch's statistics; export the model in evaluation mode");
    wh_batch_norm how = {.epsilon = epsilon_of(call), .momentum = fminf(fmaxf(momentum, 0), 1)};
    call->touched = ~1U;
    return wh_term_of(call, WH_ONNX_FLOAT,
                      wh_first_output(wh_emit(call->graph, &wh_op_batch_norm, &how, 5, values)));
}

static wh_term *layer_norm(wh_call *call)
{
    wh_term *x = call->in[0];
    int axis = wh_term_axis(call, wh_onnx_int(call->node, "axis", -1), x->shape.rank);
    call->touched = (1U << x->shape.rank) - (1U << axis);
    wh_node *totals = call->node->out_count > 1
                          ? wh_statistics(call->graph, wh_term_value(call, x), call->touched)
                          : NULL;
    if (totals) {
        wh_term *variance = WH_TERM(call, add, wh_term_of(call, WH_ONNX_FLOAT, totals->out[1]),
                                    WH_FLOAT(call, epsilon_of(call)));
        wh_term_give(call, 1, wh_term_of(call, WH_ONNX_FLOAT, totals->out[0]));
        wh_term_give(call, 2,
                     WH_TERM(call, divide, WH_FLOAT(call, 1), WH_TERM(call, sqrt, variance)));
    }
    wh_term *y = WH_TERM(call, multiply, standardised(call, x, call->touched, epsilon_of(call)),
                         call->in[1]);
    return call->in[2] ? WH_TERM(call, add, y, call->in[2]) : y;
}

/* Also InstanceNormalization, with a group for each channel. */
static wh_term *group_norm(wh_call *call)
{
    wh_term *x = call->in[0];
    const wh_shape shape = x->shape;
    int64_t groups = wh_onnx_int(call->node, "num_groups", shape.dim[1]);
    WH_NEED(call, shape.rank >= 2 && groups > 0 && shape.dim[1] % groups == 0,
            "%s does not have %lld groups of channels", wh_show(&shape).text, (long long)groups);
    call->touched = ~1U;
    wh_shape grouped =
        WH_SHAPE(shape.dim[0], groups, shape.dim[1] / groups, wh_shape_span(&shape, 2, shape.rank));
    bool per_channel = groups == shape.dim[1];
    x = standardised(call, wh_term_reshape(call, x, per_channel ? shape : grouped),
                     per_channel ? (1U << shape.rank) - 4 : 12, epsilon_of(call));
    /* Before opset 21, the scale and bias are per group. */
    x = wh_term_reshape(call, x, per_channel || call->opset >= 21 ? shape : grouped);
    wh_shape vector = x->shape;
    for (int axis = 0; axis < vector.rank; axis++)
        vector.dim[axis] = axis == 1 ? vector.dim[1] : 1;
    x = WH_TERM(call, multiply, x, wh_term_reshape(call, call->in[1], vector));
    return wh_term_reshape(call, WH_TERM(call, add, x, wh_term_reshape(call, call->in[2], vector)),
                           shape);
}

static wh_term *local_response_norm(wh_call *call)
{
    wh_term *x = call->in[0];
    const wh_shape *shape = &x->shape;
    int64_t size = wh_onnx_int(call->node, "size", 0);
    WH_NEED(call, shape->rank >= 2 && size > 0 && size <= INT32_MAX,
            "it needs [N, C, ...] and a size");
    call->touched = ~1U;
    whet_window window;
    whet_window_init(&window, sizeof window, 1, 1, 0);
    window.size[0] = (int)size;
    window.pad_before[0] = (int)(size - 1) / 2;
    window.pad_after[0] = (int)size / 2;
    window.count_padding = true;
    wh_term *squares = wh_term_reshape(
        call, WH_TERM(call, multiply, x, x),
        WH_SHAPE(shape->dim[0], 1, shape->dim[1], wh_shape_span(shape, 2, shape->rank)));
    wh_term *mean =
        wh_term_of(call, WH_ONNX_FLOAT,
                   whet_op_average_pool(call->graph, wh_term_value(call, squares), &window));
    mean = scaled(call, wh_term_reshape(call, mean, *shape),
                  wh_onnx_float(call->node, "alpha", 1e-4F));
    mean = WH_TERM(call, add, mean, WH_FLOAT(call, wh_onnx_float(call->node, "bias", 1)));
    return WH_TERM(
        call, multiply, x,
        WH_TERM(call, power, mean, WH_FLOAT(call, -wh_onnx_float(call->node, "beta", 0.75F))));
}

#define LAYER WH_FAMILY_ALONG, .traits = WH_HAS_WEIGHTS

/* clang-format off */
const wh_onnx_operator wh_onnx_layers[] = {
    {"MatMul", matmul, 2, 2, "", WH_FAMILY_PRODUCT, .traits = WH_HAS_WEIGHTS},
    {"Gemm", gemm, 2, 3, "alpha:f beta:f transA:i transB:i broadcast:i", LAYER},
    {"BatchNormalization", batch_norm, 5, 5, "epsilon:f momentum:f spatial:i=1 training_mode:i is_test:i=1", WH_FAMILY_ALONG, .traits = WH_HAS_WEIGHTS | WH_MOVES},
    {"LayerNormalization", layer_norm, 2, 3, "axis:i epsilon:f stash_type:i=1", LAYER},
    {"InstanceNormalization", group_norm, 3, 3, "epsilon:f", LAYER},
    {"GroupNormalization", group_norm, 3, 3, "epsilon:f num_groups:i stash_type:i=1", LAYER},
    {"LRN", local_response_norm, 1, 1, "alpha:f beta:f bias:f size:i", WH_FAMILY_ALONG, .traits = 0},
    {"Attention", attention, 3, 4, "scale:f q_num_heads:i kv_num_heads:i is_causal:i=0 softcap:f=0 "
     "qk_matmul_output_mode:i=0 softmax_precision:i=1", WH_FAMILY_ALONG, .traits = 0},
    {.name = NULL},
};
/* clang-format on */
