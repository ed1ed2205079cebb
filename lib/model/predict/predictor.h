/* A predictor, as evaluation, checking and timing use it. */
#ifndef WH_MODEL_PREDICTOR_H
#define WH_MODEL_PREDICTOR_H

#include "model/predict/frames.h"
#include "model/predict/stitch.h"
#include "tasks/task.h"

#include <whet/predictor.h>

struct whet_result {
    const whet_model *model;
    const whet_graph *graph; /* for the outputs' names; NULL when there is no result */
    whet_tensor *tensors;
    whet_preprocessing preprocessing;
    const wh_stitched *stitched; /* for each image that ran as tiles; else NULL */
    size_t stitched_count;
};

static inline wh_named_tensors wh_result_outputs(const whet_result *result)
{
    return (wh_named_tensors){result->graph, result->tensors, result->stitched != NULL};
}

/* One sample of a result. */
typedef struct wh_sample_result {
    wh_named_tensors outputs;
    size_t sample; /* its place in those */
    wh_affine fit; /* from its image to what they describe */
} wh_sample_result;

/* For an image of this size. */
whet_status wh_result_sample(wh_sample_result *found, const whet_result *result, size_t sample,
                             int width, int height);

struct whet_predictor {
    whet_model *shared;
    whet_model *model; /* a private copy, as of the shared one's version */
    whet_memory output_memory;
    bool own_stream;
    bool has_warned; /* of an overflow */
    wh_executor executor;
    wh_feed feed;
    wh_frames frames;
    wh_stitcher stitcher;
    whet_result result;
};

/* The tag of the programs that explain. Those that predict have low numbers. */
enum { WH_EXPLAINING = 16 };

/* Starts a call: ends the last result, and catches up with any change to the shared model. */
whet_status wh_predictor_refresh(whet_predictor *predictor);

/* Runs what is in the predictor's feed. */
whet_status wh_predictor_run_feed(whet_predictor *predictor, const whet_result **result);

#endif
