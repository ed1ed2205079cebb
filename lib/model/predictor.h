/* A predictor, as evaluation, checking and timing use it. */
#ifndef WH_MODEL_PREDICTOR_H
#define WH_MODEL_PREDICTOR_H

#include "model/feed.h"
#include "tasks/task.h"

#include <whet/predictor.h>

struct whet_result {
    const whet_model *model;
    const whet_graph *graph; /* for the outputs' names; NULL when there is no result */
    whet_tensor *tensors;
    whet_preprocessing preprocessing;
};

static inline wh_named_tensors wh_result_outputs(const whet_result *result)
{
    return (wh_named_tensors){result->graph, result->tensors};
}

struct whet_predictor {
    whet_model *shared;
    whet_model *model; /* a private copy, as of the shared one's version */
    whet_memory output_memory;
    bool own_stream;
    bool has_warned; /* of an overflow */
    wh_executor executor;
    wh_feed feed;
    whet_result result;
};

/* WHET_DIVERGED, with the causes that results which are not finite can have. */
whet_status wh_not_finite(const char *symptom);

/* Runs what is in the predictor's feed. */
whet_status wh_predictor_run_feed(whet_predictor *predictor, const whet_result **result);

#endif
