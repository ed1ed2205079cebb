/* ResNet (He et al., 2015). As in torchvision, a bottleneck strides in its 3x3 convolution. */
#include "layers.h"
#include "models.h"

/* Where a convolution and its BatchNorm stand. All but the two special units count from 0. */
enum { STEM = -2, SHORTCUT = -1 };

typedef struct place {
    whet_graph *graph;
    wh_naming naming;
    int stage;
    int block;
} place;

static wh_name layer_name(const place *at, int unit, bool norm)
{
    if (at->naming == WH_NAMING_TRANSFORMERS) {
        const char *kind = norm ? "normalization" : "convolution";
        wh_name block = wh_make_name("resnet.encoder.stages.%d.layers.%d", at->stage, at->block);
        if (unit == STEM)
            return wh_make_name("resnet.embedder.embedder.%s", kind);
        return unit == SHORTCUT ? wh_make_name("%s.shortcut.%s", block.text, kind)
                                : wh_make_name("%s.layer.%d.%s", block.text, unit, kind);
    }
    const char *kind = norm ? "bn" : "conv";
    wh_name block = wh_make_name("layer%d.%d", at->stage + 1, at->block);
    if (unit == STEM)
        return wh_make_name("%s1", kind);
    return unit == SHORTCUT ? wh_make_name("%s.downsample.%d", block.text, norm)
                            : wh_make_name("%s.%s%d", block.text, kind, unit + 1);
}

static whet_value *conv_norm(const place *at, int unit, whet_value *x, int64_t channels, int size,
                             int stride)
{
    x = wh_conv_layer(at->graph, layer_name(at, unit, false).text, x, channels, size, stride);
    return wh_norm_layer(at->graph, layer_name(at, unit, true).text, x);
}

static whet_value *residual_block(const place *at, bool bottleneck, whet_value *x, int64_t width,
                                  int stride)
{
    whet_graph *graph = at->graph;
    whet_value *y;
    if (bottleneck) {
        y = whet_op_relu(graph, conv_norm(at, 0, x, width, 1, 1));
        y = whet_op_relu(graph, conv_norm(at, 1, y, width, 3, stride));
        y = conv_norm(at, 2, y, 4 * width, 1, 1);
    } else {
        y = whet_op_relu(graph, conv_norm(at, 0, x, width, 3, stride));
        y = conv_norm(at, 1, y, width, 3, 1);
    }
    if (stride != 1 || whet_value_size(x, 1) != whet_value_size(y, 1))
        x = conv_norm(at, SHORTCUT, x, whet_value_size(y, 1), 1, stride);
    return whet_op_relu(graph, whet_op_add(graph, y, x));
}

void wh_build_resnet(whet_graph *graph, const void *plan, const wh_variant *variant)
{
    const wh_resnet_plan *resnet = plan;
    place at = {graph, variant->naming, 0, 0};
    whet_window pool;
    whet_window_init(&pool, sizeof pool, 3, 2, 1);

    int64_t image[] = {WHET_UNKNOWN, variant->channels, WHET_UNKNOWN, WHET_UNKNOWN};
    whet_value *x = whet_graph_input(graph, "image", WHET_F32, 4, image);
    x = whet_op_relu(graph, conv_norm(&at, STEM, x, 64, 7, 2));
    x = whet_op_max_pool(graph, x, &pool);
    for (at.stage = 0; at.stage < 4; at.stage++)
        for (at.block = 0; at.block < resnet->depths[at.stage]; at.block++)
            x = residual_block(&at, resnet->bottleneck, x, 64 << at.stage,
                               at.stage > 0 && at.block == 0 ? 2 : 1);
    x = whet_op_mean(graph, x, 2, (int[]){2, 3}, false);
    x = wh_linear_layer(graph, variant->naming == WH_NAMING_TIMM ? "fc" : "classifier.1", x,
                        variant->classes);
    whet_graph_output(graph, "logits", x);
}
