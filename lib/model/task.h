/* What each task adds to a model's graph: its outputs for prediction, and its loss for training. */
#ifndef WH_MODEL_TASK_H
#define WH_MODEL_TASK_H

#include "model/model.h"

/* `map` is from wh_specialise. A name that the graph already has is left to the graph. */
void wh_add_task_outputs(whet_graph *graph, const whet_model *model, whet_value *const *map);

/* Returns the mean loss, and sets `weight` to how many samples or pixels it is the mean of. */
whet_value *wh_add_task_loss(whet_graph *graph, whet_task task, whet_value *logits,
                             whet_value *targets, int64_t ignore_label, whet_value **weight);

/* Checks targets' description, and their values too where they are in host memory. */
whet_status wh_check_targets(const whet_model *model, const whet_tensor *targets,
                             int64_t ignore_label);

#endif
