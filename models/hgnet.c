/* HGNetV2, from PaddleClas: each block joins the results of a chain of convolutions. */
#include "set_prediction.h"

#define PREFIX "model.backbone.model."

typedef struct builder {
    whet_graph *graph;
    const wh_hgnet_plan *plan;
    bool frozen_norms;
} builder;

/* A window of 2 is padded after the image only. */
static whet_window window_of(int size, int stride)
{
    whet_window window;
    whet_window_init(&window, sizeof window, size, stride, size / 2);
    window.pad_before[0] = window.pad_before[1] = (size - 1) / 2;
    return window;
}

static whet_value *conv_norm(const builder *net, const char *name, whet_value *x, wh_conv conv)
{
    whet_window window = window_of(conv.size, conv.stride ? conv.stride : 1);
    window.groups = conv.groups ? conv.groups : 1;
    int64_t shape[] = {conv.channels, whet_value_size(x, 1) / window.groups, conv.size, conv.size};
    whet_value *weight = whet_graph_parameter(
        net->graph, WH_NAME(PREFIX "%s.convolution.weight", name), WHET_INIT_HE, 4, shape);
    return wh_freezable_norm_layer(net->graph, WH_NAME(PREFIX "%s.normalization", name),
                                   whet_op_conv(net->graph, x, weight, NULL, &window),
                                   net->frozen_norms);
}

static whet_value *unit(const builder *net, const char *name, whet_value *x, wh_conv conv)
{
    whet_graph *graph = net->graph;
    x = whet_op_relu(graph, conv_norm(net, name, x, conv));
    if (!net->plan->affine)
        return x;
    x = whet_op_multiply(graph, x,
                         whet_graph_parameter(graph, WH_NAME(PREFIX "%s.lab.scale", name),
                                              WHET_INIT_ONES, 1, (int64_t[]){1}));
    return whet_op_add(graph, x,
                       whet_graph_parameter(graph, WH_NAME(PREFIX "%s.lab.bias", name),
                                            WHET_INIT_ZEROS, 1, (int64_t[]){1}));
}

/* The pool's padding is zeros, which may be the largest. */
static whet_value *pool_with_zeros(whet_graph *graph, whet_value *x)
{
    whet_value *zero = wh_numbers_along(graph, &(float){0}, 1, 0, 4);
    for (int axis = 2; axis < 4; axis++) {
        whet_value *edge = whet_op_broadcast(graph, zero, whet_op_slice(graph, x, axis, 0, 1));
        x = whet_op_concat(graph, 2, (whet_value *[]){x, edge}, axis);
    }
    whet_window window;
    whet_window_init(&window, sizeof window, 2, 1, 0);
    return whet_op_max_pool(graph, x, &window);
}

static whet_value *stem(const builder *net, whet_value *x)
{
    const int *widths = net->plan->stem;
    x = unit(net, "embedder.stem1", x, (wh_conv){widths[1], 3, .stride = 2});
    whet_value *parts[2] = {pool_with_zeros(net->graph, x)};
    x = unit(net, "embedder.stem2a", x, (wh_conv){widths[1] / 2, .size = 2});
    parts[1] = unit(net, "embedder.stem2b", x, (wh_conv){widths[1], .size = 2});
    x = unit(net, "embedder.stem3", whet_op_concat(net->graph, 2, parts, 1),
             (wh_conv){widths[1], 3, .stride = 2});
    return unit(net, "embedder.stem4", x, (wh_conv){widths[2], .size = 1});
}

static whet_value *block(const builder *net, const char *name, whet_value *x, int stage)
{
    const wh_hgnet_plan *plan = net->plan;
    wh_conv conv = {plan->middle[stage], plan->kernel[stage],
                    .groups = plan->light[stage] ? plan->middle[stage] : 1};
    whet_value *parts[WH_MAX_SET_LAYERS + 1] = {x};
    for (int i = 0; i < plan->layers[stage]; i++) {
        if (plan->light[stage])
            x = conv_norm(net, WH_NAME("%s.layers.%d.conv1", name, i), x,
                          (wh_conv){conv.channels, .size = 1});
        x = parts[i + 1] = unit(
            net, WH_NAME("%s.layers.%d%s", name, i, plan->light[stage] ? ".conv2" : ""), x, conv);
    }
    x = whet_op_concat(net->graph, plan->layers[stage] + 1, parts, 1);
    x = unit(net, WH_NAME("%s.aggregation.0", name), x, (wh_conv){plan->out[stage] / 2, .size = 1});
    return unit(net, WH_NAME("%s.aggregation.1", name), x, (wh_conv){plan->out[stage], .size = 1});
}

void wh_build_hgnet(wh_backbone *out, whet_graph *graph, whet_value *image, const wh_set_plan *plan)
{
    builder net = {graph, &plan->hgnet, plan->frozen_norms};
    whet_value *x = stem(&net, image);
    for (int stage = 0; stage < WH_HGNET_STAGES; stage++) {
        wh_name name = wh_make_name("encoder.stages.%d", stage);
        int channels = stage ? net.plan->out[stage - 1] : 0;
        if (stage > 0)
            x = conv_norm(&net, WH_NAME("%s.downsample", name.text), x,
                          (wh_conv){channels, 3, 2, .groups = channels});
        for (int i = 0; i < net.plan->blocks[stage]; i++) {
            whet_value *y = block(&net, WH_NAME("%s.blocks.%d", name.text, i), x, stage);
            x = i ? whet_op_add(graph, y, x) : y;
        }
        wh_offer_map(out, name.text, x, 4 << stage);
    }
}
