/* What a model's head reads, in a lowered graph. Under a frozen backbone these features are the
 * same in every epoch, so a program can take them as its input in place of the pixels. */
#ifndef WH_MODEL_FEATURES_H
#define WH_MODEL_FEATURES_H

#include "model/model.h"

/* The head's input, from before any dropout. `map` is from wh_specialise. */
whet_value *wh_find_features(const whet_model *model, whet_value *const *map);

/* Whether no state, such as a trained weight or a random draw, goes into the features; and the
 * graph's inputs reach the logits only through them. */
bool wh_features_are_fixed(whet_graph *graph, const whet_value *features, const whet_value *logits);

/* Makes the features a copy of this input. All that led to them is left to be pruned. */
void wh_replace_features(whet_value *features, whet_value *input);

#endif
