/* A feature pyramid (Lin et al., 2017) of three levels, with a dense head of YOLOv8's form on each.
 * A backbone with fewer maps, such as a transformer, gets the others by resampling, as in ViTDet.
 */
#include "dense_head.h"

enum { LEVELS = 3, WIDTH = 96, BINS = 16, FINEST_STRIDE = 8 };

static whet_value *unit(whet_graph *graph, const char *name, whet_value *x, wh_conv conv)
{
    conv.channels = WIDTH;
    x = wh_conv_layer(graph, WH_NAME(WH_PYRAMID_PREFIX "%s.conv", name), x, conv);
    return whet_op_relu(graph, wh_norm_layer(graph, WH_NAME(WH_PYRAMID_PREFIX "%s.bn", name), x));
}

/* To the size of `like`, or without it to twice the size. */
static whet_value *enlarged(whet_graph *graph, whet_value *x, whet_value *like)
{
    whet_resizing how;
    whet_resizing_init(&how, sizeof how);
    how.mode = like ? WHET_RESIZE_NEAREST : WHET_RESIZE_BILINEAR;
    how.like = like;
    if (!like)
        how.scale[0] = how.scale[1] = 2;
    return whet_op_resize(graph, x, &how);
}

/* Fills `levels` from the finest to the coarsest. */
static void build_pyramid(whet_value **levels, whet_graph *graph, const wh_backbone *backbone)
{
    int taken = 1;
    while (taken < LEVELS && taken < backbone->count &&
           wh_map_from_end(backbone, taken)->stride[0] >= FINEST_STRIDE)
        taken++;
    int first = taken < LEVELS && wh_map_from_end(backbone, taken - 1)->stride[0] > FINEST_STRIDE;
    for (int i = first + taken; i-- > first;) {
        whet_value *map = wh_read_map(graph, wh_map_from_end(backbone, first + taken - 1 - i));
        levels[i] = unit(graph, WH_NAME("lateral.%d", i), map, (wh_conv){.size = 1});
        if (i + 1 < first + taken)
            levels[i] = whet_op_add(graph, levels[i], enlarged(graph, levels[i + 1], levels[i]));
    }
    if (first)
        levels[0] = enlarged(graph, levels[1], NULL);
    for (int i = first + taken; i < LEVELS; i++)
        levels[i] =
            unit(graph, WH_NAME("down.%d", i), levels[i - 1], (wh_conv){.size = 3, .stride = 2});
}

static whet_value *branch(whet_graph *graph, const char *name, whet_value *x, int64_t channels)
{
    x = unit(graph, name, x, (wh_conv){.size = 3});
    return wh_conv_layer(graph, WH_NAME(WH_PYRAMID_PREFIX "%s.logits", name), x,
                         (wh_conv){channels, 1, .bias = true, .in_head = true});
}

wh_dense_layers wh_pyramid_head(whet_graph *graph, const wh_backbone *backbone, whet_value *image,
                                int64_t classes)
{
    whet_value *levels[LEVELS] = {0};
    build_pyramid(levels, graph, backbone);
    wh_dense_layers layers = {WH_YOLOV8, image, .count = LEVELS};
    for (int i = 0; i < LEVELS; i++) {
        whet_value *x = unit(graph, WH_NAME("smooth.%d", i), levels[i], (wh_conv){.size = 3});
        layers.levels[i].boxes = branch(graph, WH_NAME("boxes.%d", i), x, (int64_t)4 * BINS);
        layers.levels[i].classes = branch(graph, WH_NAME("classes.%d", i), x, classes);
    }
    return layers;
}
