/* report.html: one page, with no script and no other file, of a run's curves and its validation. */
#ifndef WH_TRAIN_REPORT_H
#define WH_TRAIN_REPORT_H

#include "train/evaluation/evaluate.h"

#include <stdio.h>

typedef struct wh_run_summary {
    whet_model *model; /* the one that was saved */
    int saved_epoch;
    size_t training_images;
    const json_t *history;           /* an object of metrics for each epoch */
    const wh_evaluation *evaluation; /* of the model; empty where there is no validation split */
    whet_device *device;             /* for predictions that the report draws */
} wh_run_summary;

whet_status wh_write_report(FILE *page, const wh_run_summary *run);

#endif
