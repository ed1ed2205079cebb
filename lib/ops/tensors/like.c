/* Operators that take sizes from another value, which a source graph need not know yet. */
#include "ops/ops.h"

static whet_status infer_positions(wh_node *node)
{
    int along = *(const int *)node->attributes;
    wh_shape *out = &node->out[0]->shape;
    *out = node->in[0]->shape;
    for (int axis = 0; axis < out->rank; axis++)
        if (axis != along)
            out->dim[axis] = 1;
    return WHET_OK;
}

static bool lower_positions(whet_graph *graph, const wh_node *node, whet_value **out)
{
    int axis = *(const int *)node->attributes;
    const wh_shape *like = &node->in[0]->shape;
    out[0] = wh_convert(graph, wh_positions(graph, like->dim[axis], axis, like->rank), WHET_F32,
                        WHET_LAYOUT_AUTO);
    return true;
}

const wh_op wh_op_positions = {
    .name = "positions",
    .attribute_size = sizeof(int),
    .output_count = 1,
    .infer = infer_positions,
    .lower = lower_positions,
};

whet_value *whet_op_positions(whet_graph *graph, whet_value *like, int axis)
{
    return wh_resolve_axis(graph, "positions", like, &axis)
               ? WH_APPLY(graph, &wh_op_positions, &axis, like)
               : NULL;
}

static whet_status infer_reshape_like(wh_node *node)
{
    const wh_shape *x = &node->in[0]->shape;
    const wh_shape *like = &node->in[1]->shape;
    WH_REQUIRE(wh_shape_count(x) < 0 || wh_shape_count(like) < 0 ||
                   wh_shape_count(x) == wh_shape_count(like),
               "cannot reshape %s to %s: the element counts differ", wh_show(x).text,
               wh_show(like).text);
    node->out[0]->shape = *like;
    node->out[0]->dtype = node->in[0]->dtype;
    return WHET_OK;
}

static bool lower_reshape_like(whet_graph *graph, const wh_node *node, whet_value **out)
{
    out[0] = wh_reshape(graph, node->in[0], node->out[0]->shape);
    return true;
}

const wh_op wh_op_reshape_like = {
    .name = "reshape_like",
    .output_count = 1,
    .infer = infer_reshape_like,
    .lower = lower_reshape_like,
};

whet_value *whet_op_reshape_like(whet_graph *graph, whet_value *x, whet_value *like)
{
    return WH_APPLY(graph, &wh_op_reshape_like, NULL, x, like);
}
