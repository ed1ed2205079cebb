/* The loader: threads that decode and augment images a few batches ahead. What it gives depends on
 * the plan alone, not on the number of threads or on the cache. */
#ifndef WH_DATA_LOADER_H
#define WH_DATA_LOADER_H

#include "data/cache.h"
#include "data/preprocess.h"
#include <whet/finetune.h>

typedef struct wh_loader wh_loader;

/* One that is in use, and those that are being made. */
enum { WH_LOADER_BATCHES = 3 };

typedef struct wh_loader_plan {
    const whet_dataset *data;
    whet_split split;
    const int32_t *labels; /* the model's index for each of the data set's classes */
    size_t class_count;    /* the model's */
    whet_preprocessing preprocessing;
    size_t batch_size;
    whet_last_batch last_batch;
    int epochs;
    size_t first_batch; /* batches are counted through all epochs */
    int shard;          /* which part of each batch to load, */
    int shards;         /* and of how many */
    int threads;
    bool shuffle;
    bool random_crop;
    bool random_flip;
    double crop_area;
    uint64_t seed;
    whet_decoding decoding;
    wh_image_cache *cache; /* may be NULL; for one plan a split */
    uint8_t *pixels; /* room for WH_LOADER_BATCHES of wh_batch_bytes; NULL: the loader's own */
} wh_loader_plan;

/* How many batches the first `epochs` epochs have. */
size_t wh_batches_until(const wh_loader_plan *plan, int epochs);

/* The most that a batch's pixels take. */
size_t wh_batch_bytes(const wh_loader_plan *plan);

typedef struct wh_loaded_batch {
    size_t whole;          /* samples in all shards */
    size_t first;          /* this shard's place among them */
    size_t count;          /* may be 0 */
    const uint8_t *pixels; /* channels-last */
    wh_targets targets;    /* -1 marks a class that is ignored */
} wh_loaded_batch;

/* What the plan points to must outlive the loader. */
whet_status wh_loader_open(wh_loader **out, const wh_loader_plan *plan);
void wh_loader_free(wh_loader *loader);

/* Waits for the next batch, which lasts until the next call. */
whet_status wh_loader_next(wh_loader *loader, wh_loaded_batch *batch);

/* ---- In prepare.c, for the loader's threads ---- */

typedef struct wh_sample_order {
    size_t sample;
    uint64_t crop_key;
    bool flip;
    uint8_t *pixels; /* where the results go */
    void *targets[WH_MAX_TARGETS];
} wh_sample_order;

whet_status wh_prepare_sample(const wh_loader_plan *plan, const wh_sample_order *order,
                              wh_scratch *scratch);

#endif
