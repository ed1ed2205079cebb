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

#endif
