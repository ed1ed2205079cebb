/* The largest elements along an axis, and their positions. */
#include "ops/ops.h"

static whet_status infer_top_k(wh_node *node)
{
    const wh_top_k *top = node->attributes;
    wh_shape shape = node->in[0]->shape;
    WH_REQUIRE(shape.dim[top->axis] == WHET_UNKNOWN || top->k <= shape.dim[top->axis],
               "k is %d, more than axis %d of %s holds", top->k, top->axis, wh_show(&shape).text);
    if (shape.dim[top->axis] > WH_LARGEST_EXACT_INTEGER)
        return WH_FAIL(WHET_UNSUPPORTED, "axis %d of %s is over the limit of 2^24 positions",
                       top->axis, wh_show(&shape).text);
    shape.dim[top->axis] = top->k;
    node->out[0]->shape = shape;
    node->out[1]->shape = shape;
    node->out[1]->dtype = WHET_I32;
    return wh_require_floats(node);
}

static void top_k_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    wh_scatter_operands operands = {node->in[0]->shape, NULL, node->out[1], dy};
    dx[0] = wh_scatter_along(graph, &operands, ((const wh_top_k *)node->attributes)->axis,
                             WH_SCATTER_ADD);
}

const wh_op wh_op_top_k = {
    .name = "top_k",
    .code = WH_OP_TOP_K,
    .attribute_size = sizeof(wh_top_k),
    .output_count = 2,
    .infer = infer_top_k,
    .gradient = top_k_gradient,
    .precision = WH_PRECISION_F32,
    .layout = WH_LAYOUT_PLAIN,
};

whet_value *whet_op_top_k(whet_graph *graph, whet_value *x, int axis, int64_t k,
                          whet_value **indices)
{
    wh_node *node = NULL;
    if (k < 1 || k > WH_MAX_ELEMENTS)
        wh_graph_record(graph, WH_FAIL(WHET_INVALID_ARGUMENT,
                                       "top_k: k is %lld; it must be from 1 to the axis's size",
                                       (long long)k));
    else if (wh_resolve_axis(graph, "top_k", x, &axis))
        node = WH_EMIT(graph, &wh_op_top_k, (&(wh_top_k){axis, (int)k}), x);
    if (indices)
        *indices = node ? node->out[1] : NULL;
    return wh_first_output(node);
}

static whet_status infer_argmax(wh_node *node)
{
    int dropped = *(const int *)node->attributes;
    wh_shape *out = &node->out[0]->shape;
    for (int axis = 0; axis < node->in[0]->shape.rank; axis++)
        if (axis != dropped)
            out->dim[out->rank++] = node->in[0]->shape.dim[axis];
    node->out[0]->dtype = WHET_I32;
    return wh_require_floats(node);
}

static bool lower_argmax(whet_graph *graph, const wh_node *node, whet_value **out)
{
    whet_value *indices;
    whet_op_top_k(graph, node->in[0], *(const int *)node->attributes, 1, &indices);
    out[0] = wh_reshape(graph, indices, node->out[0]->shape);
    return true;
}

const wh_op wh_op_argmax = {
    .name = "argmax",
    .attribute_size = sizeof(int),
    .output_count = 1,
    .infer = infer_argmax,
    .lower = lower_argmax,
};

whet_value *whet_op_argmax(whet_graph *graph, whet_value *x, int axis)
{
    return wh_resolve_axis(graph, "argmax", x, &axis) ? WH_APPLY(graph, &wh_op_argmax, &axis, x)
                                                      : NULL;
}
