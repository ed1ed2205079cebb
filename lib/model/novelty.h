/* Novelty: the cosine distance from an image's embedding to the nearest of a few prototypes of the
 * training images'. A model keeps it as it is saved: {"threshold": X, "prototypes": [TEXT...]}.
 * Each text is a direction, as a signed byte for each feature, in hexadecimal. */
#ifndef WH_MODEL_NOVELTY_H
#define WH_MODEL_NOVELTY_H

#include "model/model.h"

enum { WH_MOST_PROTOTYPES = 1024 };

/* Whether the task gives a whole image its classes. */
static inline bool wh_classifies(whet_task task)
{
    return wh_task_of(task)->head == WH_IMAGE_HEAD && !wh_predicts_numbers(task);
}

/* The list for "prototypes", or NULL if memory ran out. The rows are rounded to what it holds, and
 * left with a length of 1. */
json_t *wh_prototypes_json(float *rows, size_t count, size_t width);

/* Scales a row to a length of 1, unless it is all zeros. */
void wh_normalise_row(float *row, size_t width);

/* Checks a config's object, which may be NULL, and gives the model a copy. */
whet_status wh_read_novelty(whet_model *model, const json_t *novelty);

/* For a model whose embedding, or whose classes, are no longer those that it was measured on. */
void wh_forget_novelty(whet_model *model);

/* Adds "novelty" and "unknown", if the model has prototypes of this [N, features]. */
void wh_add_novelty_outputs(whet_graph *graph, const whet_model *model, whet_value *embedding);

#endif
