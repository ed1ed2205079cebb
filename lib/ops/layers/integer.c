/* Convolutions and matmuls of bytes. Only a compiler's pass makes them, so they have no gradient.
 */
#include "ops/layers/integer.h"

#include "ops/ops.h"

static whet_status infer_conv(wh_node *node)
{
    return wh_op_conv_forward.infer(node);
}

static whet_status infer_matmul(wh_node *node)
{
    node->out[0]->shape = WH_SHAPE(node->in[0]->shape.dim[0], node->in[1]->shape.dim[0]);
    return WHET_OK;
}

#define INTEGER_OP(label, rule) \
    .name = (label), .attribute_size = sizeof(wh_integer_product), .output_count = 1, \
    .infer = (rule), .precision = WH_PRECISION_KEEP, .integer = true

static const wh_op conv = {INTEGER_OP("integer_conv", infer_conv), .code = WH_OP_CONV_FORWARD,
                           .layout = WH_LAYOUT_IMAGE};
static const wh_op matmul = {INTEGER_OP("integer_matmul", infer_matmul), .code = WH_OP_MATMUL,
                             .layout = WH_LAYOUT_PLAIN};

whet_value *wh_integer_product_like(whet_graph *graph, const wh_node *node, whet_value *x, int zero,
                                    whet_value *weight)
{
    wh_integer_product how = {.window.groups = 0, .zero = zero};
    if (node->op->code == WH_OP_MATMUL) {
        how.matmul.transpose_b = true;
        return WH_APPLY(graph, &matmul, &how, x, weight);
    }
    how.window = *(const wh_window *)node->attributes;
    return WH_APPLY(graph, &conv, &how, x, weight);
}
