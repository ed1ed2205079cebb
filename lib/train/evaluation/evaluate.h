/* Measuring a model on one split of a data set. */
#ifndef WH_EVALUATE_H
#define WH_EVALUATE_H

#include "data/loader/loader.h"
#include "model/model.h"
#include "train/evaluation/progress.h"

/* A loader's plan for one unshuffled pass over a split. The caller frees `plan->labels`. */
whet_status wh_plan_split(wh_loader_plan *plan, const whet_model *model, const whet_dataset *data,
                          whet_split split, const whet_device *device, int batch_size);

/* Zero it to start, and release it even after a failure. */
typedef struct wh_evaluation {
    wh_loader_plan plan;
    whet_model *model; /* a private copy, which holds the tally's class names */
    wh_tally tally;
    json_t *metrics; /* as whet_evaluate describes them */
} wh_evaluation;

/* The batch size, the decoding, the depth, the cache and any features are taken from the plan
 * `like`. */
whet_status wh_evaluate(wh_evaluation *result, const whet_model *model, const whet_dataset *data,
                        whet_split split, whet_device *device, const wh_loader_plan *like,
                        wh_reporter *reporter);
void wh_evaluation_release(wh_evaluation *result);

#endif
