/* Reductions over any set of axes: sum, mean, maximum, and BatchNorm's statistics. */
#include "ops/ops.h"

static wh_shape reduced_shape(const wh_shape *in, unsigned axes, bool keep_axes)
{
    wh_shape out = {0};
    for (int axis = 0; axis < in->rank; axis++) {
        if (!(axes >> axis & 1))
            out.dim[out.rank++] = in->dim[axis];
        else if (keep_axes)
            out.dim[out.rank++] = 1;
    }
    return out;
}

/* ---- The kernels' forms ---- */

static whet_status infer_kept(wh_node *node)
{
    const wh_axes *axes = node->attributes;
    for (int i = 0; i < node->op->output_count; i++)
        node->out[i]->shape = reduced_shape(&node->in[0]->shape, axes->mask, true);
    return WHET_OK;
}

static void sum_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = wh_broadcast(graph, dy, node->in[0]->shape);
}

/* Ties share the gradient equally. */
static void max_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    const wh_axes *axes = node->attributes;
    whet_value *chosen = WH_MAP(graph, equal, node->in[0], node->out[0]);
    whet_value *share = WH_MAP(graph, divide, dy, wh_sum(graph, chosen, axes->mask));
    dx[0] = WH_MAP(graph, multiply, chosen, share);
}

#define KERNEL_FORM(label, outputs, kind, rule) \
    { \
        .name = (label), .attribute_size = sizeof(wh_axes), .output_count = (outputs), \
        .infer = infer_kept, .gradient = (rule), .precision = WH_PRECISION_F32, \
        .reduction = (kind), \
    }

static const wh_op reduce_sum = KERNEL_FORM("reduce_sum", 1, WH_REDUCE_SUM, sum_gradient);
static const wh_op reduce_max = KERNEL_FORM("reduce_max", 1, WH_REDUCE_MAX, max_gradient);
/* No gradient of its own: normalise_batch's rule covers the path through the statistics. */
static const wh_op statistics = KERNEL_FORM("statistics", 2, WH_REDUCE_STATISTICS, NULL);

whet_value *wh_sum(whet_graph *graph, whet_value *x, unsigned axes)
{
    return WH_APPLY(graph, &reduce_sum, &(wh_axes){axes}, x);
}

whet_value *wh_max(whet_graph *graph, whet_value *x, unsigned axes)
{
    return WH_APPLY(graph, &reduce_max, &(wh_axes){axes}, x);
}

wh_node *wh_statistics(whet_graph *graph, whet_value *x, unsigned axes)
{
    return WH_EMIT(graph, &statistics, &(wh_axes){axes}, x);
}

whet_value *wh_sum_to(whet_graph *graph, whet_value *x, const wh_shape *shape)
{
    if (!x)
        return NULL;
    int added = x->shape.rank - shape->rank;
    unsigned axes = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->shape.dim[axis] > 1 && (axis < added || shape->dim[axis - added] == 1))
            axes |= 1U << axis;
    return wh_reshape(graph, axes ? wh_sum(graph, x, axes) : x, *shape);
}

static whet_status infer_histogram(wh_node *node)
{
    node->out[0]->shape = WH_SHAPE(*(const int64_t *)node->attributes);
    return WHET_OK;
}

static const wh_op histogram = {
    .name = "histogram",
    .code = WH_OP_HISTOGRAM,
    .attribute_size = sizeof(int64_t),
    .output_count = 1,
    .infer = infer_histogram,
    .precision = WH_PRECISION_F32,
};

whet_value *wh_histogram(whet_graph *graph, whet_value *x, int64_t bins)
{
    return WH_APPLY(graph, &histogram, &bins, wh_convert(graph, x, WHET_F32, WHET_LAYOUT_AUTO));
}

/* ---- The public forms, which may drop their axes ---- */

static whet_status infer_public(wh_node *node)
{
    const wh_reducing *how = node->attributes;
    node->out[0]->shape = reduced_shape(&node->in[0]->shape, how->axes, how->keep_axes);
    return wh_require_floats(node);
}

static bool lower_sum(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const wh_reducing *how = node->attributes;
    out[0] = wh_reshape(graph, wh_sum(graph, node->in[0], how->axes), node->out[0]->shape);
    return true;
}

static bool lower_mean(whet_graph *graph, const wh_node *node, whet_value **out)
{
    double share =
        (double)wh_shape_count(&node->out[0]->shape) / (double)wh_shape_count(&node->in[0]->shape);
    lower_sum(graph, node, out);
    out[0] = WH_MAP(graph, multiply, out[0], wh_number(graph, share));
    return true;
}

static bool lower_max(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const wh_reducing *how = node->attributes;
    out[0] = wh_reshape(graph, wh_max(graph, node->in[0], how->axes), node->out[0]->shape);
    return true;
}

#define PUBLIC_FORM(label, rule) \
    { \
        .name = (label), .attribute_size = sizeof(wh_reducing), .output_count = 1, \
        .infer = infer_public, .lower = (rule), \
    }

const wh_op wh_op_sum = PUBLIC_FORM("sum", lower_sum);
const wh_op wh_op_mean = PUBLIC_FORM("mean", lower_mean);
const wh_op wh_op_max = PUBLIC_FORM("max", lower_max);

bool wh_resolve_axis(whet_graph *graph, const char *op, const whet_value *x, int *axis)
{
    if (!x)
        wh_graph_record(graph, WH_FAIL(WHET_INVALID_ARGUMENT, "operand 1 of %s is NULL", op));
    else if (*axis < -x->shape.rank || *axis >= x->shape.rank)
        wh_graph_record(graph, WH_FAIL(WHET_INVALID_ARGUMENT, "%s: shape %s has no axis %d", op,
                                       wh_show(&x->shape).text, *axis));
    else if (*axis < 0)
        *axis += x->shape.rank;
    return wh_graph_ok(graph);
}

static whet_value *reduce(whet_graph *graph, const wh_op *op, whet_value *x, int count,
                          const int *axes, bool keep_axes)
{
    if (count < 0 || (count > 0 && !axes))
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT, "%s: the list of %d axes is missing",
                             op->name, count);
    if (count > WHET_MAX_RANK)
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT, "%s: %d axes are more than a tensor has",
                             op->name, count);
    wh_reducing how = {x && count == 0 ? wh_all_axes(x) : 0, keep_axes};
    for (int i = 0; i < count; i++) {
        int axis = axes[i];
        if (!wh_resolve_axis(graph, op->name, x, &axis))
            return NULL;
        how.axes |= 1U << axis;
    }
    return WH_APPLY(graph, op, &how, x);
}

whet_value *whet_op_sum(whet_graph *graph, whet_value *x, int count, const int *axes,
                        bool keep_axes)
{
    return reduce(graph, &wh_op_sum, x, count, axes, keep_axes);
}

whet_value *whet_op_mean(whet_graph *graph, whet_value *x, int count, const int *axes,
                         bool keep_axes)
{
    return reduce(graph, &wh_op_mean, x, count, axes, keep_axes);
}

whet_value *whet_op_max(whet_graph *graph, whet_value *x, int count, const int *axes,
                        bool keep_axes)
{
    return reduce(graph, &wh_op_max, x, count, axes, keep_axes);
}
