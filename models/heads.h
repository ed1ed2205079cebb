/* The heads. Each stands on a backbone's feature maps, and knows nothing of its family. */
#ifndef WH_MODELS_HEADS_H
#define WH_MODELS_HEADS_H

#include "backbone.h"

/* The stride that the segmenters were published with. They also run on coarser maps. */
#define WH_SEGMENTER_STRIDE 8

/* [N, C]: a transformer's class token, or else the last map's mean over all positions; then any
 * norm or hidden layer of the family's head. */
whet_value *wh_image_features(whet_graph *graph, const wh_backbone *backbone);

/* Logits as [N, classes]. */
whet_value *wh_classifier_head(whet_graph *graph, const wh_backbone *backbone, int64_t classes);

/* Each gives logits as [N, classes, H, W], at the size of `image`. The names of its weights start
 * with `name`. */
whet_value *wh_fcn_head(whet_graph *graph, const char *name, const wh_feature_map *map,
                        whet_value *image, int64_t classes);
whet_value *wh_deeplab_head(whet_graph *graph, const char *name, const wh_feature_map *map,
                            whet_value *image, int64_t classes);

/* The same for the light decoder, whose weights' names start with this. */
#define WH_UNET_PREFIX "unet."
whet_value *wh_unet_head(whet_graph *graph, const wh_backbone *backbone, whet_value *image,
                         int64_t classes);

/* An anomaly detector's one weight: [WH_MEMORY_ROWS, C], the features of good patches. */
#define WH_MEMORY_BANK "memory.bank"
#define WH_MEMORY_ROWS 4096

/* The output from which the bank is filled. */
#define WH_OWN_PATCHES WH_OWN_PREFIX "patches"

typedef struct wh_patch_outputs {
    whet_value *heat_map; /* [N, 1, H, W], at the size of the image */
    whet_value *score;    /* [N]: the largest distance of a patch */
    whet_value *patches;  /* [N, P, C], each with a length of 1 */
} wh_patch_outputs;

wh_patch_outputs wh_patchcore_head(whet_graph *graph, const wh_backbone *backbone,
                                   whet_value *image);

#endif
