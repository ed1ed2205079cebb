/* The cross-entropy of logits that a segmenter has upsampled to its image's size. Only their height
 * is enlarged in memory. One kernel interpolates along the width as it computes the loss, and
 * another as it computes the gradient. See attributes.h. */
#include "ops/ops.h"
#include "ops/sampling/resample.h"

static whet_status infer_gradient(wh_node *node)
{
    node->out[0]->shape = node->in[0]->shape;
    return WHET_OK;
}

static const wh_op upsampled_loss_gradient = {
    .name = "upsampled_loss_gradient",
    .code = WH_OP_UPSAMPLED_LOSS_GRADIENT,
    .output_count = 1,
    .infer = infer_gradient,
    .precision = WH_PRECISION_F32,
    .layout = WH_LAYOUT_IMAGE,
};

static whet_status infer_loss(wh_node *node)
{
    node->out[0]->shape = node->out[1]->shape = node->in[2]->shape;
    return WHET_OK;
}

static void loss_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    whet_value *const *in = node->in;
    wh_table back = wh_transposed_table(graph, in[1], in[0]->shape.dim[3]);
    whet_value *table = wh_table_constant(graph, &back, in[2]->shape.dim[3]);
    dy = wh_convert(graph, dy, WHET_F32, WHET_LAYOUT_AUTO);
    dx[0] = WH_APPLY(graph, &upsampled_loss_gradient, NULL, in[0], in[1], in[2], node->out[1], dy,
                     table);
}

static const wh_op upsampled_loss = {
    .name = "upsampled_loss",
    .code = WH_OP_UPSAMPLED_LOSS,
    .output_count = 2,
    .infer = infer_loss,
    .gradient = loss_gradient,
    .precision = WH_PRECISION_F32,
    .layout = WH_LAYOUT_IMAGE,
};

whet_value *wh_upsampled_losses(whet_graph *graph, whet_value *logits, whet_value *labels)
{
    whet_value *const *in = logits->producer->in;
    wh_table down = wh_table_in(in[1]);
    whet_value *tall = wh_resample_image(graph, in[0], &down, NULL);
    labels = wh_convert(graph, labels, WHET_F32, WHET_LAYOUT_AUTO);
    return WH_APPLY(graph, &upsampled_loss, NULL, tall, in[2], labels);
}
