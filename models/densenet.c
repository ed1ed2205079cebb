/* DenseNet-BC (Huang et al., 2016). */
#include "families.h"

static whet_value *norm_relu_conv(whet_graph *graph, const char *layer, const char *number,
                                  whet_value *x, int64_t channels, int size)
{
    x = whet_op_relu(graph, wh_norm_layer(graph, WH_NAME("%s.norm%s", layer, number), x));
    return wh_conv_layer(graph, WH_NAME("%s.conv%s", layer, number), x,
                         (wh_conv){channels, .size = size});
}

static whet_value *dense_layer(whet_graph *graph, const char *layer, whet_value *x, int64_t growth)
{
    whet_value *grown = norm_relu_conv(graph, layer, "1", x, 4 * growth, 1);
    grown = norm_relu_conv(graph, layer, "2", grown, growth, 3);
    return whet_op_concat(graph, 2, (whet_value *[]){x, grown}, 1);
}

static whet_value *transition(whet_graph *graph, const char *layer, whet_value *x)
{
    whet_window pool;
    whet_window_init(&pool, sizeof pool, 2, 2, 0);
    return whet_op_average_pool(
        graph, norm_relu_conv(graph, layer, "", x, whet_value_size(x, 1) / 2, 1), &pool);
}

void wh_build_densenet(wh_backbone *out, whet_graph *graph, whet_value *image,
                       const wh_backbone_request *request)
{
    const wh_plan *plan = request->plan;
    wh_name path = wh_make_name("%sfeatures", request->prefix);
    whet_value *x = wh_conv_layer(graph, WH_NAME("%s.conv0", path.text), image,
                                  (wh_conv){2 * plan->growth, 7, .stride = 2});
    x = whet_op_relu(graph, wh_norm_layer(graph, WH_NAME("%s.norm0", path.text), x));
    wh_offer_map(out, "features.norm0", x, 2);
    x = wh_stem_pool(graph, x);
    for (int block = 1; block <= 4; block++) {
        for (int layer = 1; layer <= plan->depths[block - 1]; layer++)
            x = dense_layer(graph, WH_NAME("%s.denseblock%d.denselayer%d", path.text, block, layer),
                            x, plan->growth);
        if (block < 4) {
            wh_offer_map(out, WH_NAME("features.denseblock%d", block), x, 2 << block);
            x = transition(graph, WH_NAME("%s.transition%d", path.text, block), x);
        }
    }
    x = whet_op_relu(graph, wh_norm_layer(graph, WH_NAME("%s.norm5", path.text), x));
    wh_offer_map(out, "features.norm5", x, 32);
    out->classifier.logits = "classifier";
}
