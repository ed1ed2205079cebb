/* ResNet (He et al., 2015), with ResNeXt's groups (Xie et al., 2016) and the deep stem and pooled
 * shortcut of He et al., 2018. As in torchvision, a bottleneck strides in its 3x3 convolution. */
#include "families.h"

/* A unit is a convolution and its BatchNorm. A block numbers its own from 0; these are the rest. */
enum { STEM = -2, SHORTCUT = -1 };

typedef struct place {
    whet_graph *graph;
    const wh_plan *plan;
    wh_naming naming;
    const char *prefix;
    int stage;
    int block;
    int dilation;
    bool frozen_norms;
} place;

static wh_name transformers_name(const place *at, int unit, bool norm)
{
    const char *kind = norm ? "normalization" : "convolution";
    wh_name block = wh_make_name("%sencoder.stages.%d.layers.%d", at->prefix, at->stage, at->block);
    if (unit == STEM)
        return wh_make_name("%sembedder.embedder.%s", at->prefix, kind);
    return unit == SHORTCUT ? wh_make_name("%s.shortcut.%s", block.text, kind)
                            : wh_make_name("%s.layer.%d.%s", block.text, unit, kind);
}

static wh_name layer_name(const place *at, int unit, bool norm)
{
    if (at->naming == WH_NAMING_TRANSFORMERS)
        return transformers_name(at, unit, norm);
    const char *kind = norm ? "bn" : "conv";
    wh_name block = wh_make_name("%slayer%d.%d", at->prefix, at->stage + 1, at->block);
    if (unit == STEM)
        return wh_make_name("%s%s1%s", at->prefix, kind, at->plan->deep_stem && !norm ? ".6" : "");
    return unit == SHORTCUT
               ? wh_make_name("%s.downsample.%d", block.text, norm + at->plan->pooled_shortcut)
               : wh_make_name("%s.%s%d", block.text, kind, unit + 1);
}

static whet_value *conv_norm(const place *at, int unit, whet_value *x, wh_conv conv)
{
    x = wh_conv_layer(at->graph, layer_name(at, unit, false).text, x, conv);
    return wh_freezable_norm_layer(at->graph, layer_name(at, unit, true).text, x, at->frozen_norms);
}

static int64_t widened(const place *at, int channels)
{
    return at->plan->width ? (int64_t)(channels * at->plan->width + 0.999) : channels;
}

static whet_value *stem(const place *at, whet_value *x)
{
    int deep = at->plan->deep_stem;
    for (int i = 0; deep && i < 2; i++) {
        x = wh_conv_layer(at->graph, WH_NAME("%sconv1.%d", at->prefix, 3 * i), x,
                          (wh_conv){widened(at, deep), 3, .stride = 2 - i});
        x = whet_op_relu(at->graph, wh_freezable_norm_layer(
                                        at->graph, WH_NAME("%sconv1.%d", at->prefix, 3 * i + 1), x,
                                        at->frozen_norms));
    }
    x = conv_norm(
        at, STEM, x,
        (wh_conv){widened(at, deep ? 2 * deep : 64), deep ? 3 : 7, .stride = deep ? 1 : 2});
    return whet_op_relu(at->graph, x);
}

static whet_value *shortcut(const place *at, whet_value *x, int64_t channels, int stride)
{
    if (at->plan->pooled_shortcut && at->stage > 0) {
        whet_window pool;
        whet_window_init(&pool, sizeof pool, 2, stride, 0);
        pool.ceil_mode = true;
        /* A dilated stage keeps its size with windows that overhang the far edges, as in timm. */
        pool.pad_after[0] = pool.pad_after[1] = stride == 1;
        x = whet_op_average_pool(at->graph, x, &pool);
        stride = 1;
    }
    return conv_norm(at, SHORTCUT, x, (wh_conv){channels, 1, .stride = stride});
}

/* The block's first 3x3 convolution still has the dilation from before it. */
static whet_value *residual_block(const place *at, whet_value *x, int stride, int first_dilation)
{
    whet_graph *graph = at->graph;
    int groups = at->plan->groups ? at->plan->groups : 1;
    int64_t width = widened(at, 64 << at->stage);
    int64_t inner = widened(at, at->plan->inner_width << at->stage) * groups;
    whet_value *y;
    if (inner) {
        y = whet_op_relu(graph, conv_norm(at, 0, x, (wh_conv){inner, .size = 1}));
        y = whet_op_relu(
            graph,
            conv_norm(at, 1, y, (wh_conv){inner, 3, stride, first_dilation, .groups = groups}));
        y = conv_norm(at, 2, y, (wh_conv){4 * width, .size = 1});
    } else {
        y = whet_op_relu(
            graph, conv_norm(at, 0, x, (wh_conv){width, 3, stride, .dilation = first_dilation}));
        y = conv_norm(at, 1, y, (wh_conv){width, 3, .dilation = at->dilation});
    }
    if ((at->stage > 0 && at->block == 0) || whet_value_size(x, 1) != whet_value_size(y, 1))
        x = shortcut(at, x, whet_value_size(y, 1), stride);
    return whet_op_relu(graph, whet_op_add(graph, y, x));
}

void wh_build_resnet(wh_backbone *out, whet_graph *graph, whet_value *image,
                     const wh_backbone_request *request)
{
    place at = {graph,           request->plan, request->variant->naming,
                request->prefix, .dilation = 1, .frozen_norms = request->variant->frozen_norms};
    if (at.naming == WH_NAMING_TRANSFORMERS && request->variant->classes)
        at.prefix = "resnet.";
    whet_value *x = stem(&at, image);
    wh_offer_map(out, "act1", x, 2);
    x = wh_stem_pool(graph, x);
    int total_stride = 4;
    for (at.stage = 0; at.stage < 4; at.stage++) {
        bool dilates = at.stage > 0 && wh_must_dilate(request, total_stride);
        int stride = at.stage > 0 && !dilates ? 2 : 1;
        int before = at.dilation;
        at.dilation *= dilates ? 2 : 1;
        for (at.block = 0; at.block < at.plan->depths[at.stage]; at.block++)
            x = residual_block(&at, x, at.block ? 1 : stride, at.block ? at.dilation : before);
        total_stride *= stride;
        wh_offer_map(out, WH_NAME("layer%d", at.stage + 1), x, total_stride);
    }
    out->classifier.logits = at.naming == WH_NAMING_TIMM ? "fc" : "classifier.1";
}
