/* DETR and D-FINE as models. Their graphs follow from a config, which they keep. */
#ifndef WH_MODEL_SET_PREDICTOR_KIND_H
#define WH_MODEL_SET_PREDICTOR_KIND_H

#include "model/kinds/set_predictor/plan.h"
#include "model/model.h"

/* Makes a model without tensors. The file's, which it gives the names that the graph has, show the
 * number of classes. */
whet_status wh_begin_set_predictor(whet_model **out, json_t *config, wh_blob_list *tensors);

whet_status wh_untrained_set_predictor(whet_model **out, json_t *config, uint64_t seed);

void wh_usual_set_preprocessing(whet_preprocessing *preprocessing, const wh_set_family *family);

#endif
