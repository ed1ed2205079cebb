/* Weights that are split over several safetensors files, with an index. */
#ifndef WH_MODEL_SHARDS_H
#define WH_MODEL_SHARDS_H

#include "core/json.h"
#include "formats/safetensors.h"

/* Reads each file that the index names, and notes it among `files`. `directory` is the index's, and
 * is empty or ends with a slash. The caller releases the tensors, even after a failure. */
whet_status wh_read_shards(wh_blob_list *tensors, json_t *index, const char *directory,
                           json_t *files);

#endif
