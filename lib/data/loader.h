/* The loader: threads that decode and augment images a few batches ahead. What it gives depends on
 * the plan alone, not on the number of threads. */
#ifndef WH_DATA_LOADER_H
#define WH_DATA_LOADER_H

#include "data/dataset.h"
#include "data/preprocess.h"

typedef struct wh_loader wh_loader;

typedef struct wh_loader_plan {
    const wh_sample_list *samples;
    const int32_t *labels; /* the model's index for each of the data set's */
    whet_preprocessing preprocessing;
    size_t batch_size;
    int epochs;
    int threads;
    bool shuffle;
    bool random_crop;
    double crop_area;
    bool random_flip;
    uint64_t seed;
} wh_loader_plan;

typedef struct wh_loaded_batch {
    size_t count;          /* the last of an epoch may be short */
    const uint8_t *pixels; /* channels-last */
    const int32_t *labels;
} wh_loaded_batch;

/* What the plan points to must outlive the loader. */
whet_status wh_loader_open(wh_loader **out, const wh_loader_plan *plan);
void wh_loader_free(wh_loader *loader);

/* Waits for the next batch, which lasts until the next call. */
whet_status wh_loader_next(wh_loader *loader, wh_loaded_batch *batch);

#endif
