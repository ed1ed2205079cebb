/* LayerNorm, and the standardising that it shares with the group and instance norms. */
#include "ops/ops.h"

typedef struct standardising {
    unsigned axes;
    float epsilon;
} standardising;

static whet_status infer_standardise(wh_node *node)
{
    node->out[0]->shape = node->in[0]->shape;
    return wh_require_floats(node);
}

static bool lower_standardise(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const standardising *how = node->attributes;
    wh_node *totals = wh_statistics(graph, node->in[0], how->axes);
    if (!totals)
        return true;
    whet_value *deviation =
        WH_MAP(graph, sqrt, WH_MAP(graph, add, totals->out[1], wh_number(graph, how->epsilon)));
    out[0] = WH_MAP(graph, standardise, node->in[0], totals->out[0],
                    WH_MAP(graph, divide, wh_number(graph, 1), deviation));
    return true;
}

/* dx = inverse * (dy - mean(dy) - y * mean(dy * y)), which covers the path through the statistics.
 */
void wh_standardise_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                             whet_value **dx)
{
    whet_value *x = node->in[0];
    whet_value *mean = node->in[1];
    whet_value *inverse = node->in[2];
    double count = (double)wh_shape_count(&x->shape) / (double)wh_shape_count(&mean->shape);
    whet_value *total = wh_sum_to(graph, dy, &mean->shape);
    whet_value *moment =
        wh_sum_to(graph, WH_MAP(graph, centred_product, dy, x, mean), &mean->shape);
    whet_value *share = WH_MAP(graph, multiply, inverse, wh_number(graph, -1 / count));
    whet_value *slope = WH_MAP(graph, multiply, WH_MAP(graph, multiply, share, moment),
                               WH_MAP(graph, multiply, inverse, inverse));
    dx[0] = WH_MAP(graph, norm_backward, dy, x, mean, inverse, slope,
                   WH_MAP(graph, multiply, share, total));
}

static const wh_op standardise = {
    .name = "normalisation",
    .attribute_size = sizeof(standardising),
    .output_count = 1,
    .infer = infer_standardise,
    .lower = lower_standardise,
};

whet_value *wh_standardise(whet_graph *graph, whet_value *x, unsigned axes, float epsilon)
{
    return WH_APPLY(graph, &standardise, (&(standardising){axes, epsilon}), x);
}

static whet_status infer_layer_norm(wh_node *node)
{
    const wh_shape *x = &node->in[0]->shape;
    for (int i = 1; i < node->in_count; i++) {
        const wh_shape *vector = &node->in[i]->shape;
        WH_REQUIRE(x->rank > 0 && vector->rank == 1 &&
                       wh_sizes_agree(vector->dim[0], x->dim[x->rank - 1]),
                   "operand %d has shape %s, which does not fit the last axis of %s", i + 1,
                   wh_show(vector).text, wh_show(x).text);
    }
    return infer_standardise(node);
}

static bool lower_layer_norm(whet_graph *graph, const wh_node *node, whet_value **out)
{
    whet_value *y = wh_standardise(graph, node->in[0], 1U << (node->in[0]->shape.rank - 1),
                                   *(const float *)node->attributes);
    out[0] = WH_MAP(graph, add, WH_MAP(graph, multiply, y, node->in[1]), node->in[2]);
    return true;
}

const wh_op wh_op_layer_norm = {
    .name = "layer_norm",
    .attribute_size = sizeof(float),
    .output_count = 1,
    .infer = infer_layer_norm,
    .lower = lower_layer_norm,
};

whet_value *whet_op_layer_norm(whet_graph *graph, whet_value *x, whet_value *scale,
                               whet_value *bias, float epsilon)
{
    if (!(epsilon > 0))
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT,
                             "layer_norm: epsilon is %g; it must be above 0", epsilon);
    return WH_APPLY(graph, &wh_op_layer_norm, &epsilon, x, scale, bias);
}
