/* What learning, reading data and reading results need of anomaly detection. */
#ifndef WH_TASKS_ANOMALY_H
#define WH_TASKS_ANOMALY_H

#include "tasks/heat.h"
#include "tasks/task.h"

/* The classes of every anomaly detector and of its data. */
enum { WH_GOOD, WH_ANOMALOUS, WH_VERDICTS };
extern const char *const wh_verdict_names[WH_VERDICTS];

/* One sample of an anomaly detector's result. */
typedef struct wh_predicted_anomaly {
    wh_heat_map heat;
    float score;
} wh_predicted_anomaly;

whet_status wh_find_predicted_anomaly(wh_predicted_anomaly *found, const wh_named_tensors *outputs,
                                      size_t sample);

/* An evaluated image's score. */
double wh_anomaly_score(const wh_tally *tally, size_t sample);

/* Counts the verdicts on a full tally again, under another threshold. */
void wh_change_threshold(wh_tally *tally, double threshold);

#endif
