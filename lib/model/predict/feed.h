/* What a predictor or trainer gives a program: the caller's tensors, or images made into pixels. */
#ifndef WH_MODEL_FEED_H
#define WH_MODEL_FEED_H

#include "data/loader/loader.h"
#include "model/model.h"
#include "runtime/executor.h"
#include "tasks/target.h"

enum { WH_MOST_RESIZERS = 32 };

typedef struct wh_feed {
    whet_tensor tensors[WH_MAX_INPUTS + WH_MAX_TARGETS]; /* a trainer adds the targets */
    size_t count;
    bool is_pixels;   /* the one input is in 0 to 255 units, and the program normalises it */
    bool is_features; /* it stands for what the head reads: see model/features.h */
    bool is_judged;   /* an image's values have been compared with their levels */
    wh_scratch pixels;
    wh_scratch resampling[WH_MOST_RESIZERS];
    wh_scratch download;
    wh_scratch moved_targets;
} wh_feed;

void wh_feed_release(wh_feed *feed);

/* Unless `with_data` is set, only the descriptions are read, and the feed stands for zeros. */
whet_status wh_feed_tensors(wh_feed *feed, const whet_model *model, const whet_tensor *tensors,
                            size_t count, bool with_data);
whet_status wh_feed_images(wh_feed *feed, const whet_model *model, wh_executor *executor,
                           const whet_image *images, size_t count, bool with_data);

/* Completes a caller's image, and gives it host memory that lasts until the next is fetched. */
whet_status wh_feed_fetch(wh_feed *feed, const whet_model *model, wh_executor *executor,
                          whet_image *image, bool with_data);

/* Makes a target that is in the images' own pixels into a copy that is in the input's. */
whet_status wh_feed_move_target(wh_feed *feed, const whet_model *model, wh_executor *executor,
                                const whet_image *images, size_t count, whet_tensor *target);

/* Channels-last pixels that already have the model's size. */
whet_status wh_feed_pixels(wh_feed *feed, const whet_model *model, const void *pixels,
                           whet_dtype dtype, size_t count);

/* A loader's pixels, or its features. */
whet_status wh_feed_loaded(wh_feed *feed, const whet_model *model, const wh_loaded_batch *batch);

/* Adds the feed's inputs, and the model's graph on top of them. Returns as wh_specialise does. */
whet_value **wh_feed_model(whet_graph *graph, const wh_feed *feed, const whet_model *model,
                           const wh_executor *executor, wh_bind_weight bind, void *user);

#endif
