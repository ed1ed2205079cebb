/* The report's part on an anomaly detector's scores. */
#ifndef WH_TRAIN_HISTOGRAM_H
#define WH_TRAIN_HISTOGRAM_H

#include <jansson.h>
#include <stdio.h>

/* Writes nothing for metrics that have no histogram. */
void wh_write_histogram(FILE *page, const json_t *metrics);

#endif
