/* What a network offers to a head: named feature maps, each with its stride and channels. */
#ifndef WH_MODELS_BACKBONE_H
#define WH_MODELS_BACKBONE_H

#include "layers.h"

#define WH_MAX_FEATURE_MAPS 8

typedef struct wh_feature_map {
    wh_name name;
    int stride[2]; /* the image's pixels to one of the map's: down, then across */
    int64_t channels;
    /* [N, C, H, W], or a transformer's tokens, [N, T, C]. wh_read_map gives both as the former. */
    whet_value *value;
    whet_value *patches;      /* NULL, but for tokens: a [N, C, H, W] with the size of their grid */
    int extra_tokens;         /* come first, and stand for no patch: a class token, say */
    whet_value *early_tokens; /* as they were a third of the way through the blocks; or NULL */
} wh_feature_map;

/* The layers between the last map and the logits in a family's published classifier, under the
 * names that its weights have. A layer whose name is NULL is left out. */
typedef struct wh_classifier_layers {
    bool mean_of_patches; /* is joined to a transformer's class token, as in DINOv2 */
    const char *norm;     /* a LayerNorm */
    float epsilon;
    const char *hidden; /* a linear layer and a hard swish, as in MobileNetV3 */
    int64_t hidden_width;
    bool hidden_is_conv; /* its weights are those of a 1x1 convolution */
    float dropout;
    const char *logits; /* never left out: NULL names it "head" */
    /* Its name in a head that is that layer alone. NULL if the head has no norm or hidden layer. */
    const char *plain_logits;
} wh_classifier_layers;

typedef struct wh_backbone {
    wh_feature_map maps[WH_MAX_FEATURE_MAPS]; /* from the finest to the coarsest */
    int count;
    wh_classifier_layers classifier;
} wh_backbone;

/* Appends a map, as the coarsest so far. A full backbone loses its finest. */
void wh_add_map(wh_backbone *backbone, const wh_feature_map *map);

/* The same for a [N, C, H, W] with one stride along both axes. */
void wh_offer_map(wh_backbone *backbone, const char *name, whet_value *x, int stride);

/* Counts from the coarsest map, which is 0. NULL if there are too few. */
const wh_feature_map *wh_map_from_end(const wh_backbone *backbone, int place);

/* The map as [N, C, H, W]. For tokens this adds the nodes that lay them out as their grid. */
whet_value *wh_read_map(whet_graph *graph, const wh_feature_map *map);

#endif
