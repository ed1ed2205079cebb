/* The heads that label pixels: FCN (Long et al., 2014) and DeepLabV3 (Chen et al., 2017), with
 * torchvision's layers and names. */
#include "heads.h"

enum {
    PYRAMID_WIDTH = 256,
    PYRAMID_STEP = 96 /* from one branch's dilation to the next, in the image's pixels */
};

/* A convolution that is number `index` in a sequence, with its BatchNorm next. */
static whet_value *unit(whet_graph *graph, const char *sequence, int index, whet_value *x,
                        wh_conv conv)
{
    conv.in_head = true;
    x = wh_conv_layer(graph, WH_NAME("%s.%d", sequence, index), x, conv);
    return whet_op_relu(graph, wh_norm_layer(graph, WH_NAME("%s.%d", sequence, index + 1), x));
}

static whet_value *resize_like(whet_graph *graph, whet_value *x, whet_value *like)
{
    whet_resizing how;
    whet_resizing_init(&how, sizeof how);
    how.like = like;
    return whet_op_resize(graph, x, &how);
}

static whet_value *classify(whet_graph *graph, const char *head, whet_value *x, whet_value *image,
                            int64_t classes)
{
    x = wh_conv_layer(graph, WH_NAME("%s.4", head), x,
                      (wh_conv){classes, 1, .bias = true, .in_head = true});
    return resize_like(graph, x, image);
}

whet_value *wh_fcn_head(whet_graph *graph, const char *name, const wh_feature_map *map,
                        whet_value *image, int64_t classes)
{
    whet_value *x =
        unit(graph, name, 0, wh_read_map(graph, map), (wh_conv){map->channels / 4, .size = 3});
    return classify(graph, name, whet_op_dropout(graph, x, 0.1F), image, classes);
}

/* Atrous spatial pyramid pooling. Its dilations span the same part of the image at any stride: 12,
 * 24 and 36 at a stride of 8, and half of that at 16. */
static whet_value *pyramid(whet_graph *graph, const char *name, const wh_feature_map *map)
{
    int step = map->stride[0] < PYRAMID_STEP ? PYRAMID_STEP / map->stride[0] : 1;
    whet_value *x = wh_read_map(graph, map);
    whet_value *branches[5];
    for (int i = 0; i < 4; i++)
        branches[i] = unit(graph, WH_NAME("%s.convs.%d", name, i), 0, x,
                           (wh_conv){PYRAMID_WIDTH, i ? 3 : 1, .dilation = step * i});
    whet_value *pooled = unit(graph, WH_NAME("%s.convs.4", name), 1, wh_global_pool(graph, x, true),
                              (wh_conv){PYRAMID_WIDTH, .size = 1});
    branches[4] = resize_like(graph, pooled, x);
    return unit(graph, WH_NAME("%s.project", name), 0, whet_op_concat(graph, 5, branches, 1),
                (wh_conv){PYRAMID_WIDTH, .size = 1});
}

whet_value *wh_deeplab_head(whet_graph *graph, const char *name, const wh_feature_map *map,
                            whet_value *image, int64_t classes)
{
    whet_value *x = whet_op_dropout(graph, pyramid(graph, WH_NAME("%s.0", name), map), 0.5F);
    x = unit(graph, name, 1, x, (wh_conv){PYRAMID_WIDTH, .size = 3});
    return classify(graph, name, x, image, classes);
}
