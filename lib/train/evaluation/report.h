/* report.html: one page, with no script and no other file, of a run's curves and its validation. */
#ifndef WH_TRAIN_REPORT_H
#define WH_TRAIN_REPORT_H

#include "train/evaluation/evaluate.h"

#include <stdio.h>

typedef struct wh_run_summary {
    whet_model *model;      /* the one that was saved, or measured */
    const json_t *warnings; /* these two are lines of text */
    const json_t *understood;
    const wh_evaluation *evaluation; /* of the model; empty where there is no validation split */
    whet_device *device;             /* for predictions that the report draws */

    /* Of fine-tuning. The history is NULL for an evaluation alone. */
    const json_t *history; /* an object of metrics for each epoch */
    const json_t *recipe;  /* text for each option */
    int saved_epoch;
    size_t training_images;
    wh_metric criterion; /* that picked the best epoch */
} wh_run_summary;

whet_status wh_save_report(const char *directory, const wh_run_summary *run);

#endif
