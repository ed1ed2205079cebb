/* FCN (Long et al., 2014) and DeepLabV3 (Chen et al., 2017) on a dilated ResNet, as in torchvision.
 */
#include "layers.h"
#include "models.h"

enum { PYRAMID_WIDTH = 256 };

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

static whet_value *fcn_features(whet_graph *graph, const char *head, whet_value *x)
{
    return whet_op_dropout(
        graph, unit(graph, head, 0, x, (wh_conv){whet_value_size(x, 1) / 4, .size = 3}), 0.1F);
}

static whet_value *deeplab_features(whet_graph *graph, whet_value *x)
{
    whet_value *branches[5];
    for (int i = 0; i < 4; i++)
        branches[i] = unit(graph, WH_NAME("classifier.0.convs.%d", i), 0, x,
                           (wh_conv){PYRAMID_WIDTH, i ? 3 : 1, .dilation = 12 * i});
    whet_value *pooled = unit(graph, "classifier.0.convs.4", 1, wh_global_pool(graph, x, true),
                              (wh_conv){PYRAMID_WIDTH, .size = 1});
    branches[4] = resize_like(graph, pooled, x);
    x = unit(graph, "classifier.0.project", 0, whet_op_concat(graph, 5, branches, 1),
             (wh_conv){PYRAMID_WIDTH, .size = 1});
    return unit(graph, "classifier", 1, whet_op_dropout(graph, x, 0.5F),
                (wh_conv){PYRAMID_WIDTH, .size = 3});
}

void wh_build_segmenter(whet_graph *graph, const wh_architecture *architecture,
                        const wh_variant *variant)
{
    whet_value *stages[4];
    whet_value *image = wh_image_input(graph, variant->channels);
    wh_dilated_resnet(graph, &architecture->plan, image, stages);
    whet_value *x = architecture->segmenter == WH_FCN ? fcn_features(graph, "classifier", stages[3])
                                                      : deeplab_features(graph, stages[3]);
    whet_graph_output(graph, "logits", classify(graph, "classifier", x, image, variant->classes));
    if (variant->auxiliary) {
        x = fcn_features(graph, "aux_classifier", stages[2]);
        whet_graph_output(graph, "aux_logits",
                          classify(graph, "aux_classifier", x, image, variant->classes));
    }
}
