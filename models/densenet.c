/* DenseNet-BC (Huang et al., 2016). */
#include "layers.h"
#include "models.h"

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

void wh_build_densenet(whet_graph *graph, const wh_plan *plan, const wh_variant *variant)
{
    whet_value *x = wh_image_input(graph, variant->channels);
    x = wh_conv_layer(graph, "features.conv0", x, (wh_conv){2 * plan->growth, 7, .stride = 2});
    x = wh_stem_pool(graph, whet_op_relu(graph, wh_norm_layer(graph, "features.norm0", x)));
    for (int block = 1; block <= 4; block++) {
        for (int layer = 1; layer <= plan->depths[block - 1]; layer++)
            x = dense_layer(graph, WH_NAME("features.denseblock%d.denselayer%d", block, layer), x,
                            plan->growth);
        if (block < 4)
            x = transition(graph, WH_NAME("features.transition%d", block), x);
    }
    x = wh_global_pool(graph, whet_op_relu(graph, wh_norm_layer(graph, "features.norm5", x)),
                       false);
    whet_graph_output(graph, "logits", wh_linear_layer(graph, "classifier", x, variant->classes));
}
