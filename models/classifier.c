/* The head that labels whole images: it pools a backbone's last map, then has a linear layer. */
#include "heads.h"

static whet_value *pooled(whet_graph *graph, const wh_backbone *backbone)
{
    const wh_feature_map *map = wh_map_from_end(backbone, 0);
    if (!map->patches)
        return wh_global_pool(graph, map->value, false);
    return whet_op_reshape(graph, whet_op_slice(graph, map->value, 1, 0, 1), 2,
                           (int64_t[]){0, map->channels});
}

static whet_value *join_mean_of_patches(whet_graph *graph, whet_value *x, whet_value *tokens)
{
    whet_value *mean =
        whet_op_mean(graph, whet_op_slice(graph, tokens, 1, 1, -1), 1, (int[]){1}, false);
    return whet_op_concat(graph, 2, (whet_value *[]){x, mean}, 1);
}

static whet_value *hidden_features(whet_graph *graph, const wh_backbone *backbone)
{
    const wh_classifier_layers *layers = &backbone->classifier;
    whet_value *x =
        wh_global_pool(graph, wh_map_from_end(backbone, 0)->value, layers->hidden_is_conv);
    if (!layers->hidden_is_conv)
        return whet_op_hard_swish(graph,
                                  wh_linear_layer(graph, layers->hidden, x, layers->hidden_width));
    x = wh_conv_layer(graph, layers->hidden, x, (wh_conv){layers->hidden_width, 1, .bias = true});
    return whet_op_reshape(graph, whet_op_hard_swish(graph, x), 2, (int64_t[]){0, -1});
}

whet_value *wh_image_features(whet_graph *graph, const wh_backbone *backbone)
{
    const wh_classifier_layers *layers = &backbone->classifier;
    whet_value *x = layers->hidden ? hidden_features(graph, backbone) : pooled(graph, backbone);
    return layers->norm ? wh_layer_norm_layer(graph, layers->norm, x, layers->epsilon) : x;
}

whet_value *wh_classifier_head(whet_graph *graph, const wh_backbone *backbone, int64_t classes)
{
    const wh_classifier_layers *layers = &backbone->classifier;
    whet_value *x = wh_image_features(graph, backbone);
    if (layers->mean_of_patches)
        x = join_mean_of_patches(graph, x, wh_map_from_end(backbone, 0)->value);
    if (layers->dropout > 0)
        x = whet_op_dropout(graph, x, layers->dropout);
    return wh_linear_layer(graph, layers->logits ? layers->logits : "head", x, classes);
}
