/* What a run tells its user: what it understood, and why its result may not be trusted. Each line
 * goes to the device's log, and is kept for the report. */
#ifndef WH_TRAIN_FINDINGS_H
#define WH_TRAIN_FINDINGS_H

#include "train/evaluation/evaluate.h"

/* Zero it but for the device, and release it even after a failure. */
typedef struct wh_findings {
    whet_device *device;
    json_t *understood;
    json_t *warnings;
} wh_findings;

/* Starts with the data, and how a plan fits its images to the model. */
whet_status wh_find_in_data(wh_findings *findings, wh_loader_plan *plan, bool for_training);
void wh_findings_release(wh_findings *findings);

whet_status wh_tell(wh_findings *findings, const char *format, ...) WH_PRINTF(2, 3);
whet_status wh_distrust(wh_findings *findings, const char *format, ...) WH_PRINTF(2, 3);

/* Whether a loss is NaN, or far above that of guessing among so many classes. */
bool wh_has_exploded(const wh_task *task, double loss, size_t classes);

/* Warns of what a model's metrics show. `remedy` is for a score no better than guessing. */
whet_status wh_judge_metrics(wh_findings *findings, const wh_task *task, const json_t *metrics,
                             const char *remedy);

#endif
