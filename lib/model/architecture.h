/* Working out a built-in architecture from its name, or from a file's tensors. */
#ifndef WH_MODEL_ARCHITECTURE_H
#define WH_MODEL_ARCHITECTURE_H

#include "formats/safetensors.h"
#include "models.h"

/* For a name that is no file or directory either. The failure lists the architectures. */
whet_status wh_named_architecture(wh_architecture *architecture, const char *name);

/* Picks the architecture, unless one is named, and the naming that agree best with the tensors.
 * It takes the input's channels from them too, and a segmenter's classes. */
whet_status wh_recognise(const wh_blob_list *tensors, const char *name,
                         wh_architecture *architecture, wh_variant *variant);

/* Whether the tensors are those of a built-in segmenter, and not of a classifier. */
bool wh_holds_segmenter(const wh_blob_list *tensors);

#endif
