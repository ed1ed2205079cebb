/* What each task adds to a model's graph: its outputs for prediction, and its loss for training. */
#ifndef WH_MODEL_TASK_H
#define WH_MODEL_TASK_H

#include "model/model.h"
#include "ops/ops.h"

/* `map` is from wh_specialise. A name that the graph already has is left to the graph. */
void wh_add_task_outputs(whet_graph *graph, const whet_model *model, whet_value *const *map);

typedef struct wh_loss_recipe {
    int64_t ignore_label;
    double smoothing;
    const float *class_weights; /* one per class, or NULL */
} wh_loss_recipe;

/* Labels with -1 in place of the one that is ignored. */
whet_value *wh_counted_labels(whet_graph *graph, whet_value *targets, int64_t ignore_label);

wh_losses wh_task_losses(whet_graph *graph, const whet_model *model, whet_value *logits,
                         whet_value *targets, const wh_loss_recipe *recipe);

/* For wh_feed_model: every weight of the model is a constant. */
whet_value *wh_bind_constant(void *model, whet_graph *graph, const whet_value *weight);

/* Checks targets' description, and their values too where they are in host memory. */
whet_status wh_check_targets(const whet_model *model, const whet_tensor *targets,
                             int64_t ignore_label);

#endif
