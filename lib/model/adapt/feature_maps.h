/* Finding the feature maps of a graph that does not list them. */
#ifndef WH_MODEL_FEATURE_MAPS_H
#define WH_MODEL_FEATURE_MAPS_H

#include "model/model.h"

/* The `backbone` of wh_model_kind, for a user-built or imported model. A map is named after the
 * node that gives it. Fails if the graph has none. The caller frees the graph, even after a
 * failure. */
whet_status wh_find_backbone(whet_graph **out, wh_backbone *backbone, const whet_model *model,
                             const wh_shape *images);

#endif
