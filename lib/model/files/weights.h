/* Making a built-in or user-built model from a file's tensors and its config. */
#ifndef WH_MODEL_WEIGHTS_H
#define WH_MODEL_WEIGHTS_H

#include "model/files/config.h"

/* Takes the tensors that it uses out of the list. `json` is what the config was read from, or NULL.
 */
whet_status wh_model_from_weights(whet_model **out, wh_blob_list *tensors, const wh_config *config,
                                  json_t *json, const whet_model_options *options);

#endif
