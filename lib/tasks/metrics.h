/* The metrics that can pick a run's best epoch. */
#ifndef WH_TASKS_METRICS_H
#define WH_TASKS_METRICS_H

#include "tasks/task.h"

/* As an epoch's record has it. An evaluation calls it "loss". */
#define WH_VALIDATION_LOSS "val_loss"

typedef struct wh_criterion {
    wh_metric metric;
    bool lower_is_better;
} wh_criterion;

/* Finds one by its key. NULL or empty text stands for the task's own score. */
whet_status wh_find_criterion(wh_criterion *found, const wh_task *task, const char *name);

/* Any number is better than NaN. */
bool wh_is_better(const wh_criterion *criterion, double score, double other);

#endif
