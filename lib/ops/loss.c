/* Softmax and the losses. They lower to pointwise steps and reductions, all kept in f32. */
#include "ops/ops.h"

/* x less its maximum, so that exp cannot overflow. The shift cancels, so it takes no gradient. */
static whet_value *shift_down(whet_graph *graph, whet_value *x, unsigned axes)
{
    return WH_MAP(graph, subtract, x, WH_MAP(graph, detach, wh_max(graph, x, axes)));
}

static whet_status infer_softmax(wh_node *node)
{
    node->out[0]->shape = node->in[0]->shape;
    return wh_require_floats(node);
}

static bool lower_softmax(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const wh_axes *axes = node->attributes;
    whet_value *powers = WH_MAP(graph, exp, shift_down(graph, node->in[0], axes->mask));
    out[0] = WH_MAP(graph, divide, powers, wh_sum(graph, powers, axes->mask));
    return true;
}

static const wh_op softmax = {
    .name = "softmax",
    .attribute_size = sizeof(wh_axes),
    .output_count = 1,
    .infer = infer_softmax,
    .lower = lower_softmax,
    .precision = WH_PRECISION_F32,
};

whet_value *whet_op_softmax(whet_graph *graph, whet_value *x, int axis)
{
    if (!wh_resolve_axis(graph, "softmax", x, &axis))
        return NULL;
    return WH_APPLY(graph, &softmax, &(wh_axes){1U << axis}, x);
}

static whet_status infer_cross_entropy(wh_node *node)
{
    const wh_shape *logits = &node->in[0]->shape;
    const wh_shape *labels = &node->in[1]->shape;
    bool fits = logits->rank >= 2 && labels->rank == logits->rank - 1;
    for (int axis = 0; fits && axis < labels->rank; axis++)
        fits = wh_sizes_agree(labels->dim[axis], logits->dim[axis ? axis + 1 : 0]);
    WH_REQUIRE(fits, "labels %s do not fit logits %s: they need every axis but the classes'",
               wh_show(labels).text, wh_show(logits).text);
    return WHET_OK;
}

static whet_value *total(whet_graph *graph, whet_value *x)
{
    return wh_sum_to(graph, x, &(wh_shape){0});
}

static bool lower_cross_entropy(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const unsigned classes = 1U << 1;
    wh_shape shape = node->in[0]->shape;
    whet_value *positions = wh_positions(graph, shape.dim[1], 1, shape.rank);
    shape.dim[1] = 1;
    whet_value *is_target = WH_MAP(graph, equal, wh_reshape(graph, node->in[1], shape), positions);
    whet_value *counts = wh_sum(graph, is_target, classes);

    whet_value *zero = wh_number(graph, 0);
    whet_value *shifted = shift_down(graph, node->in[0], classes);
    whet_value *partition = wh_sum(graph, WH_MAP(graph, exp, shifted), classes);
    whet_value *target = wh_sum(graph, WH_MAP(graph, select, is_target, shifted, zero), classes);
    whet_value *losses = WH_MAP(graph, subtract, WH_MAP(graph, log, partition), target);
    whet_value *sum = total(graph, WH_MAP(graph, select, counts, losses, zero));

    out[1] = total(graph, counts);
    out[0] = WH_MAP(graph, divide, sum, WH_MAP(graph, maximum, out[1], wh_number(graph, 1)));
    return true;
}

const wh_op wh_op_cross_entropy = {
    .name = "cross_entropy",
    .output_count = 2,
    .infer = infer_cross_entropy,
    .lower = lower_cross_entropy,
    .precision = WH_PRECISION_F32,
};

whet_value *whet_op_cross_entropy(whet_graph *graph, whet_value *logits, whet_value *labels)
{
    if (logits && labels && (!wh_is_float(logits->dtype) || wh_is_float(labels->dtype)))
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT,
                             "cross_entropy takes f32 logits and i32 labels");
    return WH_APPLY(graph, &wh_op_cross_entropy, NULL, logits, labels);
}

whet_value *wh_binary_cross_entropy(whet_graph *graph, whet_value *logits, whet_value *targets)
{
    if (logits && targets && !wh_shape_equal(&logits->shape, &targets->shape))
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT,
                             "the targets have shape %s, and the logits %s",
                             wh_show(&targets->shape).text, wh_show(&logits->shape).text);
    whet_value *agreement = WH_MAP(graph, multiply, logits, targets);
    whet_value *losses = WH_MAP(graph, subtract, WH_MAP(graph, softplus, logits), agreement);
    return whet_op_mean(graph, losses, 0, NULL, false);
}
