/* Measuring a classifier on one split of a data set. */
#ifndef WH_TRAIN_EVALUATE_H
#define WH_TRAIN_EVALUATE_H

#include "data/loader.h"
#include "model/predictor.h"

#include <whet/finetune.h>

typedef struct wh_tally {
    size_t count;
    size_t top1;
    size_t top5;
    double loss_sum;
} wh_tally;

/* Where progress goes, and what to say with it. */
typedef struct wh_reporter {
    whet_progress_callback callback;
    void *user;
    whet_progress progress;
} wh_reporter;

/* WHET_CANCELLED if the callback says so. */
whet_status wh_report(const wh_reporter *reporter);

/* A loader's plan for one unshuffled pass over a split. The caller frees `plan->labels`. */
whet_status wh_plan_split(wh_loader_plan *plan, const whet_model *model, const whet_dataset *data,
                          whet_split split, const whet_device *device, int batch_size);

/* `per_class`, unless NULL, has a zeroed tally for each of the model's classes. */
whet_status wh_evaluate(whet_model *model, const whet_dataset *data, whet_split split,
                        whet_device *device, int batch_size, wh_reporter *reporter, wh_tally *total,
                        wh_tally *per_class);

#endif
