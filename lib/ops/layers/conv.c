/* Two-dimensional convolution, its two gradients, and the padding that some backends need first. */
#include "ops/ops.h"

#define IMAGE_OP(label, infer_rule) \
    .name = (label), .attribute_size = sizeof(wh_window), .output_count = 1, \
    .infer = (infer_rule), .layout = WH_LAYOUT_IMAGE

static whet_status infer_conv(wh_node *node)
{
    const wh_window *window = node->attributes;
    const wh_shape *x = &node->in[0]->shape;
    const wh_shape *weight = &node->in[1]->shape;
    WH_REQUIRE(weight->rank == 4 && wh_shape_count(weight) > 0,
               "the weight has shape %s, and must be [outputs, inputs / groups, height, width]",
               wh_show(weight).text);
    WH_TRY(wh_infer_window(node, weight->dim[0], &weight->dim[2]));
    WH_REQUIRE(weight->dim[0] % window->groups == 0 &&
                   wh_sizes_agree(x->dim[1], weight->dim[1] * window->groups),
               "the input %s does not fit the weight %s in %d group(s)", wh_show(x).text,
               wh_show(weight).text, window->groups);
    WH_REQUIRE(node->in_count < 3 || wh_shape_equal(&node->in[2]->shape, &WH_SHAPE(weight->dim[0])),
               "the bias %s does not fit the weight %s", wh_show(&node->in[2]->shape).text,
               wh_show(weight).text);
    return WHET_OK;
}

/* Operands: dy, weight. */
static whet_status infer_input_gradient(wh_node *node)
{
    const wh_window *window = node->attributes;
    node->out[0]->shape =
        WH_SHAPE(node->in[0]->shape.dim[0], node->in[1]->shape.dim[1] * window->groups,
                 window->input[0], window->input[1]);
    return WHET_OK;
}

/* Operands: dy, x. */
static whet_status infer_weight_gradient(wh_node *node)
{
    const wh_window *window = node->attributes;
    node->out[0]->shape =
        WH_SHAPE(node->in[0]->shape.dim[1], node->in[1]->shape.dim[1] / window->groups,
                 window->size[0], window->size[1]);
    return WHET_OK;
}

static const wh_op weight_gradient = {IMAGE_OP("conv_weight_gradient", infer_weight_gradient),
                                      .code = WH_OP_CONV_WEIGHT_GRADIENT,
                                      .precision = WH_PRECISION_LOW, .side_work = true};

static void transposed_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                                whet_value **dx)
{
    dx[0] = WH_APPLY(graph, &wh_op_conv_forward, node->attributes, dy, node->in[1]);
    dx[1] = WH_APPLY(graph, &weight_gradient, node->attributes, node->in[0], dy);
}

/* On sm_90, cuDNN 9.14's input gradient can fault where it has both a stride and a dilation. The
 * same result comes from a stride of 1, with zeros between the pixels of dy. */
static bool lower_input_gradient(whet_graph *graph, const wh_node *node, whet_value **out)
{
    wh_window window = *(const wh_window *)node->attributes;
    if (graph->lowering->strided_dilation || window.stride[0] * window.stride[1] == 1 ||
        window.dilation[0] * window.dilation[1] == 1)
        return false;
    int sizes[2];
    for (int axis = 0; axis < 2; axis++)
        sizes[axis] = window.input[axis] + window.before[axis] + window.after[axis] -
                      ((int)node->in[1]->shape.dim[2 + axis] - 1) * window.dilation[axis];
    whet_value *spread = wh_insert_zeros(graph, node->in[0], window.stride, sizes);
    window.stride[0] = window.stride[1] = 1;
    out[0] = WH_APPLY(graph, node->op, &window, spread, node->in[1]);
    return true;
}

static const wh_op input_gradient = {
    IMAGE_OP("conv_input_gradient", infer_input_gradient), .code = WH_OP_CONV_INPUT_GRADIENT,
    .gradient = transposed_gradient, .lower = lower_input_gradient, .precision = WH_PRECISION_LOW};

whet_value *wh_conv_transpose(whet_graph *graph, whet_value *x, whet_value *weight,
                              const wh_window *window)
{
    return WH_APPLY(graph, &input_gradient, window, x, weight);
}

static void conv_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_APPLY(graph, &input_gradient, node->attributes, dy, node->in[1]);
    dx[1] = WH_APPLY(graph, &weight_gradient, node->attributes, dy, node->in[0]);
}

const wh_op wh_op_conv_forward = {IMAGE_OP("conv_forward", infer_conv), .code = WH_OP_CONV_FORWARD,
                                  .gradient = conv_gradient, .precision = WH_PRECISION_LOW};

/* Pads with zeros; a negative amount crops. */
static whet_status infer_pad(wh_node *node)
{
    const wh_window *window = node->attributes;
    node->out[0]->shape = node->in[0]->shape;
    for (int axis = 0; axis < 2; axis++)
        node->out[0]->shape.dim[2 + axis] += window->before[axis] + window->after[axis];
    return WHET_OK;
}

static void pad_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    const wh_window *added = node->attributes;
    wh_window removed = {.before = {-added->before[0], -added->before[1]},
                         .after = {-added->after[0], -added->after[1]}};
    dx[0] = WH_APPLY(graph, node->op, &removed, dy);
}

static const wh_op pad = {IMAGE_OP("pad", infer_pad), .code = WH_OP_PAD, .gradient = pad_gradient};

/* Moves whatever one side has more than the other out of the window and into the input. */
static whet_value *even_out_padding(whet_graph *graph, whet_value *x, wh_window *window)
{
    wh_window extra = {0};
    bool uneven = false;
    for (int axis = 0; axis < 2; axis++) {
        int common = WH_MIN(window->before[axis], window->after[axis]);
        uneven |= window->before[axis] != window->after[axis];
        extra.before[axis] = window->before[axis] - common;
        extra.after[axis] = window->after[axis] - common;
        window->before[axis] = common;
        window->after[axis] = common;
    }
    return uneven ? WH_APPLY(graph, &pad, &extra, x) : x;
}

static bool lower_conv(whet_graph *graph, const wh_node *node, whet_value **out)
{
    wh_window window = *(const wh_window *)node->attributes;
    whet_value *x = node->in[0];
    if (!graph->lowering->asymmetric_padding)
        x = even_out_padding(graph, x, &window);
    for (int axis = 0; axis < 2; axis++) {
        window.size[axis] = (int)whet_value_size(node->in[1], 2 + axis);
        window.input[axis] = (int)whet_value_size(x, 2 + axis);
    }
    out[0] = WH_APPLY(graph, &wh_op_conv_forward, &window, x, node->in[1]);
    if (node->in_count == 3)
        out[0] = WH_MAP(graph, add, out[0], wh_per_channel(graph, node->in[2], 4));
    return true;
}

const wh_op wh_op_conv = {IMAGE_OP("conv", infer_conv), .lower = lower_conv};

whet_value *whet_op_conv(whet_graph *graph, whet_value *x, whet_value *weight, whet_value *bias,
                         const whet_window *window)
{
    wh_window checked;
    if (!wh_read_window(graph, window, &checked))
        return NULL;
    if (checked.ceil_mode)
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT, "conv: ceil_mode is for pooling only");
    return wh_first_output(
        wh_emit(graph, &wh_op_conv, &checked, bias ? 3 : 2, (whet_value *[]){x, weight, bias}));
}
