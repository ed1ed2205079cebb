/* Working out a built-in architecture from its name, or from a file's tensors. */
#ifndef WH_MODEL_ARCHITECTURE_H
#define WH_MODEL_ARCHITECTURE_H

#include "formats/safetensors.h"
#include "models.h"

/* For a name that is no file or directory either. The failure lists the architectures. */
whet_status wh_named_architecture(wh_architecture *architecture, const char *name);

/* Picks the architecture, unless one is named, and the naming that agree best with the tensors.
 * It takes the input's channels from them too, and a decoder's classes. */
whet_status wh_recognise(const wh_blob_list *tensors, const char *name,
                         wh_architecture *architecture, wh_variant *variant);

/* The built-in decoder whose tensors are among these, under the prefix; or none. */
wh_decoder wh_decoder_in(const wh_blob_list *tensors, const char *prefix);

#endif
