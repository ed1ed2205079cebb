/* The loader: threads that decode and augment images a few batches ahead. What it gives depends on
 * the plan alone, not on the number of threads or on the cache. */
#ifndef WH_DATA_LOADER_H
#define WH_DATA_LOADER_H

#include "data/loader/plan.h"
#include "data/transform/preprocess.h"

typedef struct wh_loader wh_loader;

/* One that is in use, and those that are being made. */
enum { WH_LOADER_BATCHES = 3 };

/* How many batches the first `epochs` epochs have. */
size_t wh_batches_until(const wh_loader_plan *plan, int epochs);

/* The most that a batch's pixels take. */
size_t wh_batch_bytes(const wh_loader_plan *plan);

typedef struct wh_loaded_batch {
    size_t whole;             /* samples in all shards */
    size_t first;             /* this shard's place among them */
    size_t count;             /* may be 0 */
    const uint8_t *pixels;    /* channels-last, in 0 to 255 units */
    whet_dtype dtype;         /* theirs: u8 or f32 */
    const wh_shape *features; /* one image's, where those stand in for the pixels; else NULL */
    wh_targets targets;       /* -1 marks a class that is ignored */
} wh_loaded_batch;

/* What the plan points to must outlive the loader. */
whet_status wh_loader_open(wh_loader **out, const wh_loader_plan *plan);
void wh_loader_free(wh_loader *loader);

/* Waits for the next batch, which lasts until the next call. */
whet_status wh_loader_next(wh_loader *loader, wh_loaded_batch *batch);

#endif
