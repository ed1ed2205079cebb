/* The linear layer and the batched matmul, and the kernel that both lower to. */
#include "ops/ops.h"

static whet_status infer_matmul(wh_node *node)
{
    const wh_matmul *how = node->attributes;
    wh_shape *out = &node->out[0]->shape;
    *out = node->in[0]->shape;
    int rows = out->rank - 2;
    out->dim[rows] = node->in[0]->shape.dim[rows + how->transpose_a];
    out->dim[rows + 1] = node->in[1]->shape.dim[rows + !how->transpose_b];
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
    .code = WH_OP_MATMUL,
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

/* ---- The batched matmul ---- */

static whet_status infer_batched(wh_node *node)
{
    const wh_shape *a = &node->in[0]->shape;
    const wh_shape *b = &node->in[1]->shape;
    wh_shape *out = &node->out[0]->shape;
    bool fits =
        a->rank >= 2 && b->rank >= 2 && wh_sizes_agree(a->dim[a->rank - 1], b->dim[b->rank - 2]);
    *out = a->rank >= b->rank ? *a : *b;
    for (int back = 3; fits && back <= WH_MIN(a->rank, b->rank); back++) {
        int64_t left = a->dim[a->rank - back];
        int64_t right = b->dim[b->rank - back];
        fits = left == 1 || right == 1 || wh_sizes_agree(left, right);
        out->dim[out->rank - back] =
            left == 1 || (left == WHET_UNKNOWN && right != 1) ? right : left;
    }
    WH_REQUIRE(fits, "matrices %s and %s do not multiply", wh_show(a).text, wh_show(b).text);
    out->dim[out->rank - 2] = a->dim[a->rank - 2];
    out->dim[out->rank - 1] = b->dim[b->rank - 1];
    return wh_require_floats(node);
}

/* As [batch, rows, columns], with a matrix for each of the result's. */
static whet_value *stacked(whet_graph *graph, whet_value *x, const wh_shape *result)
{
    wh_shape own = *result;
    wh_shape full = *result;
    for (int back = 1; back <= own.rank; back++) {
        own.dim[own.rank - back] = back <= x->shape.rank ? whet_value_size(x, -back) : 1;
        if (back <= 2)
            full.dim[own.rank - back] = own.dim[own.rank - back];
    }
    if (!wh_shape_equal(&own, &full))
        x = wh_broadcast(graph, wh_reshape(graph, x, own), full);
    return wh_reshape(graph, x,
                      WH_SHAPE(wh_shape_span(&full, 0, full.rank - 2), full.dim[full.rank - 2],
                               full.dim[full.rank - 1]));
}

static bool lower_batched(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const wh_shape *result = &node->out[0]->shape;
    whet_value *a = node->in[0];
    whet_value *b = node->in[1];
    if (b->shape.rank == 2) {
        a = wh_reshape(graph, a,
                       WH_SHAPE(wh_shape_count(&a->shape) / b->shape.dim[0], b->shape.dim[0]));
    } else {
        a = stacked(graph, a, result);
        b = stacked(graph, b, result);
    }
    out[0] = wh_reshape(graph, product(graph, a, false, b, false), *result);
    return true;
}

const wh_op wh_op_matmul = {
    .name = "product", .output_count = 1, .infer = infer_batched, .lower = lower_batched};

whet_value *whet_op_matmul(whet_graph *graph, whet_value *a, whet_value *b)
{
    return WH_APPLY(graph, &wh_op_matmul, NULL, a, b);
}
