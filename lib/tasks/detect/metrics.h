/* A detector's tally, and the metrics that follow from it. These are entries of wh_task. */
#ifndef WH_TASKS_DETECT_METRICS_H
#define WH_TASKS_DETECT_METRICS_H

#include "tasks/task.h"

whet_status wh_size_detection_tally(wh_tally *tally);

/* Records a batch's candidates, [N, K, 6], which then reach wh_tally_detections row by row. */
void wh_count_candidates(const wh_counter *counter, whet_value *candidates, bool overlap);
whet_status wh_tally_detections(const wh_tally *tally, size_t sample, const float *row);
whet_status wh_tally_detected_image(const wh_tally *tally, size_t sample,
                                    const wh_compared_image *image);

void wh_add_detection_metrics(json_t **metrics, const wh_tally *tally);

/* A sample's missed objects and false detections, at the threshold that the metrics chose. */
double wh_detection_errors(const wh_tally *tally, size_t sample);

#endif
