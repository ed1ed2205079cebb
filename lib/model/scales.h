/* A regression's scales. In memory and in a checkpoint, the head gives each value in standard
 * deviations from its mean, which trains well and survives 16 bits; each program then scales it in
 * f32. In a saved or exported model the scales are folded into the head's weights, so that any
 * other program gets the user's units too. */
#ifndef WH_MODEL_SCALES_H
#define WH_MODEL_SCALES_H

#include "model/model.h"

/* Whether it predicts numbers with a last layer that scales can be folded into. */
bool wh_can_scale(const whet_model *model);

/* After a change of classes: the first `kept` have the old model's scales, and the rest are new. */
whet_status wh_inherit_scales(whet_model *model, const whet_model *old, size_t kept);

/* Gives a private model one scale for each class; where that has a deviation of 0, the class keeps
 * its own. A class that has learnt goes on giving the same values, and a new one starts at its
 * mean.
 */
whet_status wh_rescale(whet_model *model, const wh_scale *scales);

/* For a private copy that is about to be written, and is of no other use afterwards. */
whet_status wh_fold_scales(whet_model *model);

/* Gives a private model the scales that wh_scales_json wrote, if any, and undoes their folding. */
whet_status wh_read_scales(whet_model *model, const json_t *saved, bool folded);

/* A mean and a deviation for each class; or JSON's null. NULL if memory ran out. */
json_t *wh_scales_json(const whet_model *model);

/* Puts the user's units in place of the head's outputs, in a map from wh_feed_model. */
void wh_scale_outputs(whet_graph *graph, const whet_model *model, whet_value **map);

/* A constant of [1, C]. */
whet_value *wh_deviations(whet_graph *graph, const whet_model *model);

#endif
