/* What evaluation counts, the nodes that count it on the device, and the figures that follow. */
#ifndef WH_METRICS_H
#define WH_METRICS_H

#include "data/loader.h"
#include "model/model.h"

enum { WH_MAX_TOP_K = 10, WH_MAX_CONFUSED_CLASSES = 1024 };

/* The parts of a tally. Those before WH_SAMPLE_LOSSES add up on the device. */
typedef enum wh_tally_part {
    WH_LOSS_SUM,
    WH_WEIGHT,
    WH_RANKS,  /* how often the true class came first, second... */
    WH_ACTUAL, /* these three by class */
    WH_PREDICTED,
    WH_CORRECT,
    WH_CONFUSION, /* by true class, then predicted */
    WH_SAMPLE_LOSSES,
    WH_SAMPLE_SCORES, /* by sample: the predicted class, or with several labels each class's logit
                       */
    WH_TALLY_PARTS
} wh_tally_part;

/* One array, so that the tallies of a data set's shards add up to that of the whole. */
typedef struct wh_tally {
    whet_task task;
    size_t classes;
    size_t samples;
    size_t sizes[WH_TALLY_PARTS];
    size_t starts[WH_TALLY_PARTS + 1];
    double *values;
} wh_tally;

/* The caller frees `values`. */
whet_status wh_tally_create(wh_tally *tally, const whet_model *model, size_t samples);

static inline double *wh_tally_of(const wh_tally *tally, wh_tally_part part)
{
    return tally->values + tally->starts[part];
}

/* Adds a batch to `counts`, f32 device memory laid out as the tally is. The graph's outputs become
 * the batch's part of WH_SAMPLE_LOSSES and WH_SAMPLE_SCORES. */
void wh_add_counting(whet_graph *graph, const wh_tally *tally, float *counts,
                     const whet_model *model, whet_value *logits, whet_value *targets);

/* The report that whet_evaluate describes. NULL if memory ran out. */
json_t *wh_metrics_json(const wh_tally *tally, const whet_model *model, const wh_loader_plan *plan);

/* The key of a task's main figure in that report. */
const char *wh_score_name(whet_task task);

#endif
