/* A light decoder of U-Net's form (Ronneberger et al., 2015). It enlarges the coarsest map step by
 * step to a stride of 2, and joins a finer map at each step. Where the backbone has none, as in a
 * transformer, a few convolutions on the image give it. */
#include "heads.h"

enum {
    MAX_LEVELS = WH_MAX_FEATURE_MAPS + 5,
    NARROWEST = 32,
    WIDEST = 128,
    WIDTH_PER_STRIDE = 8,
    GAIN = 8
};

typedef struct level {
    whet_value *value;
    int64_t width; /* of the decoder here */
} level;

static whet_value *unit(whet_graph *graph, const char *name, whet_value *x, wh_conv conv)
{
    x = wh_conv_layer(graph, WH_NAME(WH_UNET_PREFIX "%s.conv", name), x, conv);
    return whet_op_relu(graph, wh_norm_layer(graph, WH_NAME(WH_UNET_PREFIX "%s.bn", name), x));
}

static whet_value *resize_like(whet_graph *graph, whet_value *x, whet_value *like)
{
    whet_resizing how;
    whet_resizing_init(&how, sizeof how);
    how.like = like;
    return whet_op_resize(graph, x, &how);
}

static int64_t width_at(int stride)
{
    int64_t width = NARROWEST;
    while (width < WIDEST && width < (int64_t)WIDTH_PER_STRIDE * stride)
        width *= 2;
    return width;
}

/* Fills `levels` from the finest to the coarsest, and returns how many there are. */
static int gather_levels(level *levels, whet_graph *graph, const wh_backbone *backbone,
                         whet_value *image)
{
    int first = 0;
    while (first + 1 < backbone->count && backbone->maps[first].stride[0] < 2)
        first++;
    int count = 0;
    whet_value *x = image;
    for (int stride = 2; stride <= 32 && 3 * stride <= 2 * backbone->maps[first].stride[0];
         stride *= 2, count++) {
        x = unit(graph, WH_NAME("detail.%d", count), x,
                 (wh_conv){width_at(stride), 3, .stride = 2});
        levels[count] = (level){x, width_at(stride)};
    }
    for (int i = first; i < backbone->count; i++, count++) {
        const wh_feature_map *map = &backbone->maps[i];
        wh_conv narrow = {width_at(map->stride[0]), .size = 1};
        x = unit(graph, WH_NAME("lateral.%d", count), wh_read_map(graph, map), narrow);
        levels[count] = (level){x, narrow.channels};
    }
    return count;
}

whet_value *wh_unet_head(whet_graph *graph, const wh_backbone *backbone, whet_value *image,
                         int64_t classes)
{
    level levels[MAX_LEVELS] = {0};
    int count = gather_levels(levels, graph, backbone, image);
    whet_value *x = NULL;
    for (int i = count; i-- > 0;) {
        whet_value *finer = levels[i].value;
        if (i + 1 < count)
            finer = whet_op_add(graph, finer, resize_like(graph, x, finer));
        /* It narrows for the next level before it is enlarged, where that costs a quarter. */
        x = unit(graph, WH_NAME("merge.%d", i), finer,
                 (wh_conv){levels[i > 0 ? i - 1 : 0].width, .size = 3});
    }
    /* A logit moves by the rate times its number of inputs. The gain makes up for there being few,
     * so that a short run can reach confident answers. */
    x = wh_conv_layer(graph, WH_UNET_PREFIX "logits", wh_times(graph, x, GAIN),
                      (wh_conv){classes, 1, .bias = true, .in_head = true});
    return resize_like(graph, x, image);
}
