/* Joining the results of an image's tiles into one result at its full size. */
#ifndef WH_MODEL_STITCH_H
#define WH_MODEL_STITCH_H

#include "model/predict/tiles.h"

enum { WH_STITCHED_OUTPUTS = 2 };

/* One image's result. Zero it to start; it keeps its memory from image to image. */
typedef struct wh_stitched {
    int width;
    int height;
    whet_tensor tensors[WH_STITCHED_OUTPUTS];
    wh_scratch memory;
    size_t box_count;
    float score;
} wh_stitched;

/* What a predictor keeps for all its images. Zero it to start. */
typedef struct wh_stitcher {
    whet_graph *names; /* of the stitched outputs */
    wh_scratch band;
    wh_scratch weights;
    WH_LIST(wh_stitched) images;
} wh_stitcher;

void wh_stitcher_release(wh_stitcher *stitcher);

/* Makes room for this many images of a model with this task. */
whet_status wh_stitcher_prepare(wh_stitcher *stitcher, whet_task task, size_t count);

/* Among a predictor's outputs, the one that is stitched. */
whet_value *wh_tile_output(whet_graph *graph, const whet_model *model);

/* Adds that output for a batch of tiles. An image is done with its last batch. */
whet_status wh_stitch(wh_stitcher *stitcher, wh_stitched *image, whet_task task,
                      const wh_tiling *tiling, const whet_tensor *output);

#endif
