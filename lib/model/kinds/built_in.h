/* Models of the built-in architectures, and other heads on their backbones. */
#ifndef WH_MODEL_BUILT_IN_H
#define WH_MODEL_BUILT_IN_H

#include "model/model.h"

/* A model with no tensors and no classes yet. */
whet_status wh_model_build(whet_model **out, const wh_architecture *architecture,
                           const wh_variant *variant);

/* A model with random weights, and the classes of the data set that it is usually trained on. */
whet_status wh_model_untrained(whet_model **out, const wh_architecture *architecture,
                               uint64_t seed);

/* A model with a new decoder, on the backbone of a built-in one. */
whet_status wh_attach_decoder(whet_model **out, const whet_model *model, wh_decoder decoder,
                              uint64_t seed);

/* BatchNorm's count of batches, which whet does not use and its libraries expect to load. */
bool wh_is_step_counter(const char *name);

#endif
