/* Working out what head a classifier's weights were saved with. */
#ifndef WH_MODEL_SAVED_HEAD_H
#define WH_MODEL_SAVED_HEAD_H

#include "formats/safetensors.h"
#include "models.h"

typedef struct wh_saved_weights {
    wh_blob_list *tensors; /* the network's */
    wh_blob_list *outside; /* from wh_unwrap */
    bool drops_head;
    bool drops_pooler; /* no head of theirs can read transformers' pooler */
} wh_saved_weights;

/* Sets the variant's classes, to 0 if there is no head, and whether the head is plain. Gives the
 * tensors the names of that variant's weights. A head that is not one linear layer is refused. */
whet_status wh_match_head(const wh_saved_weights *saved, const wh_architecture *architecture,
                          wh_variant *variant);

#endif
