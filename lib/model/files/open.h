/* Reading a file of weights, which may be a checkpoint. */
#ifndef WH_MODEL_OPEN_H
#define WH_MODEL_OPEN_H

#include "core/json.h"
#include "formats/safetensors.h"

/* A checkpoint is a model's tensors, more whose names start with this, and a JSON note that holds
 * the model's config. */
#define WH_STATE_PREFIX "whet/"

/* Reads a whole safetensors file. `note` is NULL unless it is a checkpoint. The caller releases
 * both, even after a failure. */
whet_status wh_read_weights(const char *path, wh_blob_list *tensors, json_t **note);

#endif
