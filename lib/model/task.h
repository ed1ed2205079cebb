/* Joins a model's graph to its task's row. Each `map` is from wh_specialise. */
#ifndef WH_MODEL_TASK_H
#define WH_MODEL_TASK_H

#include "model/model.h"
#include "tasks/task.h"

/* Adds the task's outputs, the embedding and any novelty. A name that the graph already has is left
 * to it. */
void wh_add_task_outputs(whet_graph *graph, const whet_model *model, whet_value *const *map);

/* The row's `answers`. */
whet_value *wh_task_answers(whet_graph *graph, const whet_model *model, whet_value *const *map);

/* A head's logits with one for each class. A single map gets zeros before it, so that a softmax of
 * the two is its sigmoid. */
whet_value *wh_class_logits(whet_graph *graph, const whet_model *model, whet_value *logits);

/* What the task's loss and counting read: the head's logits first, then a new input of the graph
 * like each of the task's targets. */
wh_task_values wh_add_task_inputs(whet_graph *graph, const whet_model *model,
                                  whet_value *const *map, const whet_tensor *targets);

/* For wh_feed_model: every weight of the model is a constant. */
whet_value *wh_bind_constant(void *model, whet_graph *graph, const whet_value *weight);

#endif
