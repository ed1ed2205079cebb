/* Softmax and the losses. They lower to pointwise steps and reductions, all kept in f32. */
#include "ops/ops.h"
#include "ops/sampling/resample.h"

enum { CLASSES = 1U << 1 }; /* the axis, as a mask */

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

const wh_op wh_op_softmax = {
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
    return WH_APPLY(graph, &wh_op_softmax, &(wh_axes){1U << axis}, x);
}

static whet_status check_labels(const wh_shape *logits, const wh_shape *labels)
{
    bool fits = logits->rank >= 2 && labels->rank == logits->rank - 1;
    for (int axis = 0; fits && axis < labels->rank; axis++)
        fits = wh_sizes_agree(labels->dim[axis], logits->dim[axis ? axis + 1 : 0]);
    WH_REQUIRE(fits, "labels %s do not fit logits %s: they need every axis but the classes'",
               wh_show(labels).text, wh_show(logits).text);
    return WHET_OK;
}

static whet_value *times(whet_graph *graph, whet_value *x, double factor)
{
    return WH_MAP(graph, multiply, x, wh_number(graph, factor));
}

static whet_value *is_class(whet_graph *graph, whet_value *labels, int64_t classes)
{
    return WH_MAP(graph, multiply, WH_MAP(graph, less, wh_number(graph, -1), labels),
                  WH_MAP(graph, less, labels, wh_number(graph, (double)classes)));
}

wh_losses wh_softmax_losses(whet_graph *graph, whet_value *logits, whet_value *labels,
                            double smoothing, whet_value *class_weights)
{
    if (logits && labels)
        wh_graph_record(graph, check_labels(&logits->shape, &labels->shape));
    if (!logits || !wh_graph_ok(graph))
        return (wh_losses){NULL, NULL};
    wh_shape shape = logits->shape;
    whet_value *positions = wh_positions(graph, shape.dim[1], 1, shape.rank);
    whet_value *zero = wh_number(graph, 0);
    whet_value *per_class =
        class_weights ? wh_per_channel(graph, class_weights, shape.rank) : wh_number(graph, 1);
    shape.dim[1] = 1;
    labels = wh_reshape(graph, labels, shape);
    whet_value *is_target = WH_MAP(graph, equal, labels, positions);

    /* How much each class's log-probability counts. */
    whet_value *shares = class_weights ? WH_MAP(graph, multiply, is_target, per_class) : is_target;
    whet_value *weights = class_weights ? wh_sum(graph, shares, CLASSES)
                                        : is_class(graph, labels, logits->shape.dim[1]);
    if (smoothing == 0 && graph->lowering->upsampled_loss && wh_is_upsampled(logits)) {
        whet_value *losses =
            WH_MAP(graph, multiply, wh_upsampled_losses(graph, logits, labels), weights);
        return (wh_losses){WH_MAP(graph, select, weights, losses, zero), weights};
    }
    whet_value *total_share = weights;
    if (smoothing > 0) {
        whet_value *even = times(graph, per_class, smoothing / (double)logits->shape.dim[1]);
        whet_value *spread = WH_MAP(graph, multiply, wh_sum(graph, is_target, CLASSES), even);
        shares = WH_MAP(graph, add, times(graph, shares, 1 - smoothing), spread);
        total_share = wh_sum(graph, shares, CLASSES);
    }

    /* Selecting keeps an infinite logit that has no share from making the loss NaN. */
    whet_value *shifted = shift_down(graph, logits, CLASSES);
    whet_value *partition = wh_sum(graph, WH_MAP(graph, exp, shifted), CLASSES);
    whet_value *terms =
        WH_MAP(graph, select, shares, WH_MAP(graph, multiply, shifted, shares), zero);
    whet_value *scaled = WH_MAP(graph, multiply, WH_MAP(graph, log, partition), total_share);
    whet_value *losses = WH_MAP(graph, subtract, scaled, wh_sum(graph, terms, CLASSES));
    return (wh_losses){WH_MAP(graph, select, total_share, losses, zero), weights};
}

wh_losses wh_sigmoid_losses(whet_graph *graph, whet_value *logits, whet_value *targets,
                            double smoothing, whet_value *class_weights)
{
    if (logits && targets && !wh_shape_equal(&logits->shape, &targets->shape))
        wh_graph_record(
            graph, WH_FAIL(WHET_INVALID_ARGUMENT, "the targets have shape %s, and the logits %s",
                           wh_show(&targets->shape).text, wh_show(&logits->shape).text));
    if (!logits || !wh_graph_ok(graph))
        return (wh_losses){NULL, NULL};
    if (smoothing > 0)
        targets = WH_MAP(graph, add, times(graph, targets, 1 - smoothing),
                         wh_number(graph, smoothing / 2));
    whet_value *positive =
        class_weights ? WH_MAP(graph, multiply, targets, class_weights) : targets;
    whet_value *negative = WH_MAP(graph, subtract, wh_number(graph, 1), targets);
    whet_value *missed =
        WH_MAP(graph, multiply, positive, WH_MAP(graph, softplus, WH_MAP(graph, negate, logits)));
    whet_value *imagined = WH_MAP(graph, multiply, negative, WH_MAP(graph, softplus, logits));
    whet_value *losses =
        whet_op_mean(graph, WH_MAP(graph, add, missed, imagined), 1, (int[]){1}, true);
    whet_value *one = wh_reshape(graph, wh_number(graph, 1), WH_SHAPE(1, 1));
    return (wh_losses){losses, wh_broadcast(graph, one, WH_SHAPE(logits->shape.dim[0], 1))};
}

whet_value *wh_mean_loss(whet_graph *graph, wh_losses parts, whet_value **weight)
{
    *weight = wh_sum_to(graph, parts.weights, &(wh_shape){0});
    whet_value *divisor = WH_MAP(graph, select, *weight, *weight, wh_number(graph, 1));
    return WH_MAP(graph, divide, wh_sum_to(graph, parts.losses, &(wh_shape){0}), divisor);
}

static whet_status infer_cross_entropy(wh_node *node)
{
    WH_REQUIRE(wh_is_float(node->in[0]->dtype) && !wh_is_float(node->in[1]->dtype),
               "it takes f32 logits and i32 labels");
    return check_labels(&node->in[0]->shape, &node->in[1]->shape);
}

static bool lower_cross_entropy(whet_graph *graph, const wh_node *node, whet_value **out)
{
    whet_value *weight;
    out[0] =
        wh_mean_loss(graph, wh_softmax_losses(graph, node->in[0], node->in[1], 0, NULL), &weight);
    return true;
}

static const wh_op cross_entropy = {
    .name = "cross_entropy",
    .output_count = 1,
    .infer = infer_cross_entropy,
    .lower = lower_cross_entropy,
    .precision = WH_PRECISION_F32,
};

whet_value *whet_op_cross_entropy(whet_graph *graph, whet_value *logits, whet_value *labels)
{
    return WH_APPLY(graph, &cross_entropy, NULL, logits, labels);
}
