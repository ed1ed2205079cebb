/* The linear layer, and the matrix product that it lowers to. */
#include "ops/ops.h"

static whet_status infer_matmul(wh_node *node)
{
    const wh_matmul *how = node->attributes;
    node->out[0]->shape = WH_SHAPE(node->in[0]->shape.dim[how->transpose_a],
                                   node->in[1]->shape.dim[!how->transpose_b]);
    return WHET_OK;
}

static whet_value *product(whet_graph *graph, whet_value *a, bool transpose_a, whet_value *b,
                           bool transpose_b);

static void matmul_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    const wh_matmul *how = node->attributes;
    whet_value *a = node->in[0];
    whet_value *b = node->in[1];
    dx[0] = how->transpose_a ? product(graph, b, how->transpose_b, dy, true)
                             : product(graph, dy, false, b, !how->transpose_b);
    dx[1] = how->transpose_b ? product(graph, dy, true, a, how->transpose_a)
                             : product(graph, a, !how->transpose_a, dy, false);
}

static const wh_op matmul = {
    .name = "matmul",
    .attribute_size = sizeof(wh_matmul),
    .output_count = 1,
    .infer = infer_matmul,
    .gradient = matmul_gradient,
    .precision = WH_PRECISION_LOW,
    .layout = WH_LAYOUT_PLAIN,
};

static whet_value *product(whet_graph *graph, whet_value *a, bool transpose_a, whet_value *b,
                           bool transpose_b)
{
    wh_matmul how = {transpose_a, transpose_b};
    return WH_APPLY(graph, &matmul, &how, a, b);
}

static whet_status infer_linear(wh_node *node)
{
    const wh_shape *x = &node->in[0]->shape;
    const wh_shape *weight = &node->in[1]->shape;
    WH_REQUIRE(x->rank > 0 && weight->rank == 2 &&
                   wh_sizes_agree(x->dim[x->rank - 1], weight->dim[1]),
               "the input %s does not fit the weight %s, which must be [outputs, inputs]",
               wh_show(x).text, wh_show(weight).text);
    WH_REQUIRE(node->in_count < 3 || wh_shape_equal(&node->in[2]->shape, &WH_SHAPE(weight->dim[0])),
               "the bias %s does not fit the weight %s", wh_show(&node->in[2]->shape).text,
               wh_show(weight).text);
    node->out[0]->shape = *x;
    node->out[0]->shape.dim[x->rank - 1] = weight->dim[0];
    return wh_require_floats(node);
}

static bool lower_linear(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const wh_shape *x = &node->in[0]->shape;
    whet_value *rows = wh_reshape(graph, node->in[0],
                                  WH_SHAPE(wh_shape_span(x, 0, x->rank - 1), x->dim[x->rank - 1]));
    out[0] = wh_reshape(graph, product(graph, rows, false, node->in[1], true), node->out[0]->shape);
    if (node->in_count == 3)
        out[0] = WH_MAP(graph, add, out[0], node->in[2]);
    return true;
}

const wh_op wh_op_linear = {
    .name = "linear", .output_count = 1, .infer = infer_linear, .lower = lower_linear};

whet_value *whet_op_linear(whet_graph *graph, whet_value *x, whet_value *weight, whet_value *bias)
{
    return wh_first_output(
        wh_emit(graph, &wh_op_linear, NULL, bias ? 3 : 2, (whet_value *[]){x, weight, bias}));
}
