/* A loader's plan: which samples it gives, in what batches, and how they are augmented. */
#ifndef WH_DATA_PLAN_H
#define WH_DATA_PLAN_H

#include "data/loader/cache.h"
#include "data/transform/augment.h"
#include "data/transform/preprocess.h"

#include <whet/finetune.h>

/* What a frozen backbone gives for each image, which a loader may hand out in place of its pixels.
 */
typedef struct wh_kept_features {
    wh_shape shape; /* for one image */
    float *rows[WH_SPLITS];
} wh_kept_features;

typedef struct wh_loader_plan {
    const whet_dataset *data;
    whet_split split;
    const int32_t *labels; /* the model's index for each of the data set's classes */
    size_t class_count;    /* the model's */
    size_t most_objects;   /* in one of the split's images */
    whet_preprocessing preprocessing;
    size_t repeats; /* how often an epoch has each image, as it does for tiles; 0 counts as 1 */
    size_t batch_size;
    whet_last_batch last_batch;
    int epochs;
    size_t first_batch; /* batches are counted through all epochs */
    int shard;          /* which part of each batch to load, */
    int shards;         /* and of how many */
    int threads;
    bool deep; /* some images have over 8 bits, so the batches are f32 */
    bool shuffle;
    bool balanced; /* with `shuffle`: each class gets an equal share of an epoch */
    wh_augmentation augmentation;
    uint64_t seed;
    whet_decoding decoding;
    wh_image_cache *cache;            /* may be NULL; only one plan for each split may use it */
    const wh_kept_features *features; /* may be NULL */
    uint8_t *pixels; /* room for WH_LOADER_BATCHES of wh_batch_bytes; NULL: the loader's own */
} wh_loader_plan;

/* The samples in an epoch. */
static inline size_t wh_epoch_size(const wh_loader_plan *plan)
{
    return plan->data->splits[plan->split].count * WH_MAX(plan->repeats, 1);
}

/* Whether a plan is too short for tuned kernels to win back the time that tuning takes. The limit
 * is about 400,000 images of 224x224: under a minute of ResNet-50 on an H100, of which tuning would
 * save a quarter. */
static inline bool wh_is_short(const wh_loader_plan *plan)
{
    double pixels = (double)plan->preprocessing.width * plan->preprocessing.height;
    return pixels * (double)wh_epoch_size(plan) * plan->epochs < 2e10 * plan->shards;
}

static inline whet_dtype wh_planned_dtype(const wh_loader_plan *plan)
{
    return plan->deep ? WHET_F32 : WHET_U8;
}

/* The bytes of this many samples' pixels, or features. */
static inline size_t wh_planned_bytes(const wh_loader_plan *plan, size_t samples)
{
    if (plan->features)
        return samples * wh_bytes(WHET_F32, &plan->features->shape);
    wh_shape shape = wh_pixels_shape(&plan->preprocessing, samples);
    return wh_bytes(wh_planned_dtype(plan), &shape);
}

static inline wh_batch_sizes wh_planned_sizes(const wh_loader_plan *plan, size_t samples)
{
    size_t objects = plan->most_objects * (plan->augmentation.mosaic > 0 ? WH_MOSAIC_TILES : 1);
    return (wh_batch_sizes){.samples = (int64_t)samples,
                            .classes = (int64_t)plan->class_count,
                            .height = plan->preprocessing.height,
                            .width = plan->preprocessing.width,
                            .objects = (int64_t)WH_MAX(objects, 1)};
}

#endif
