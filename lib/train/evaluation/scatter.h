/* The report's plots of predicted against true values. */
#ifndef WH_TRAIN_SCATTER_H
#define WH_TRAIN_SCATTER_H

#include "tasks/task.h"

#include <stdio.h>

/* For a task whose report has `point`. */
void wh_write_scatter_plots(FILE *page, const wh_task_report *shown, const wh_tally *tally);

#endif
