/* ConvNeXt (Liu et al., 2022). Its norms and linear layers see the channels last. */
#include "families.h"

static const float epsilon = 1e-6F;

typedef struct place {
    whet_graph *graph;
    bool timm;
    const char *prefix;
    int stage;
} place;

static whet_value *channels_last(whet_graph *graph, whet_value *x)
{
    return whet_op_transpose(graph, x, 4, (int[]){0, 2, 3, 1});
}

static whet_value *channels_first(whet_graph *graph, whet_value *x)
{
    return whet_op_transpose(graph, x, 4, (int[]){0, 3, 1, 2});
}

static whet_value *image_norm(whet_graph *graph, const char *name, whet_value *x)
{
    return channels_first(graph,
                          wh_layer_norm_layer(graph, name, channels_last(graph, x), epsilon));
}

static whet_value *block(const place *at, int index, whet_value *x)
{
    static const char *const parts[][5] = {
        {"block.0", "block.2", "block.3", "block.5", "layer_scale"},
        {"conv_dw", "norm", "mlp.fc1", "mlp.fc2", "gamma"}};
    whet_graph *graph = at->graph;
    const char *const *part = parts[at->timm];
    wh_name name = at->timm
                       ? wh_make_name("%sstages.%d.blocks.%d", at->prefix, at->stage, index)
                       : wh_make_name("%sfeatures.%d.%d", at->prefix, 2 * at->stage + 1, index);
    int64_t width = whet_value_size(x, 1);
    whet_value *y = wh_conv_layer(graph, WH_NAME("%s.%s", name.text, part[0]), x,
                                  (wh_conv){width, 7, .groups = (int)width, .bias = true});
    y = wh_layer_norm_layer(graph, WH_NAME("%s.%s", name.text, part[1]), channels_last(graph, y),
                            epsilon);
    y = whet_op_gelu(graph,
                     wh_linear_layer(graph, WH_NAME("%s.%s", name.text, part[2]), y, 4 * width));
    y = wh_linear_layer(graph, WH_NAME("%s.%s", name.text, part[3]), y, width);
    whet_value *scale =
        whet_graph_parameter(graph, WH_NAME("%s.%s", name.text, part[4]), WHET_INIT_ZEROS,
                             at->timm ? 1 : 3, (int64_t[]){width, 1, 1});
    y = whet_op_multiply(graph, y, whet_op_reshape(graph, scale, 1, &width));
    return whet_op_add(graph, x, channels_first(graph, y));
}

void wh_build_convnext(wh_backbone *out, whet_graph *graph, whet_value *image,
                       const wh_backbone_request *request)
{
    const wh_plan *plan = request->plan;
    place at = {graph, request->variant->naming == WH_NAMING_TIMM, request->prefix, 0};
    int64_t width = plan->width ? (int64_t)(plan->features * plan->width + 0.999) : plan->features;
    whet_value *x = image;
    for (at.stage = 0; at.stage < 4; at.stage++) {
        wh_name name = !at.timm   ? wh_make_name("%sfeatures.%d", at.prefix, 2 * at.stage)
                       : at.stage ? wh_make_name("%sstages.%d.downsample", at.prefix, at.stage)
                                  : wh_make_name("%sstem", at.prefix);
        if (at.stage > 0)
            x = image_norm(graph, WH_NAME("%s.0", name.text), x);
        x = wh_conv_layer(
            graph, WH_NAME("%s.%d", name.text, at.stage > 0), x,
            (wh_conv){width << at.stage, at.stage ? 2 : 4, .bias = true, .patches = true});
        if (at.stage == 0)
            x = image_norm(graph, WH_NAME("%s.1", name.text), x);
        for (int i = 0; i < plan->depths[at.stage]; i++)
            x = block(&at, i, x);
        wh_offer_map(out, WH_NAME("stages.%d", at.stage), x, 4 << at.stage);
    }
    out->classifier = (wh_classifier_layers){.norm = at.timm ? "head.norm" : "classifier.0",
                                             .epsilon = epsilon,
                                             .logits = at.timm ? "head.fc" : "classifier.2",
                                             .plain_logits = at.timm ? "head" : "classifier"};
}
