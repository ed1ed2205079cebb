/* Augmentation: the affine map that a sample's pixels and targets go through in one epoch. */
#ifndef WH_DATA_AUGMENT_H
#define WH_DATA_AUGMENT_H

#include "core/affine.h"
#include "core/random.h"

#include <whet/image.h>

/* Zeroed, it is none: each image is fitted as it is for prediction. */
typedef struct wh_augmentation {
    bool random_crop;
    double crop_area; /* the least share of the image that a crop keeps */
    bool random_flip;
} wh_augmentation;

static inline bool wh_augments(const wh_augmentation *augmentation)
{
    return augmentation->random_crop || augmentation->random_flip;
}

/* Each kind of choice has its own random stream, so switching one off changes no other. A resumed
 * run depends on these numbers: add new ones at the end. */
typedef enum wh_stream { WH_STREAM_ORDER, WH_STREAM_CROP, WH_STREAM_FLIP } wh_stream;

static inline uint64_t wh_stream_key(uint64_t seed, wh_stream stream, size_t epoch)
{
    return wh_mix(wh_mix(seed, (uint64_t)stream), epoch);
}

/* All that a sample's random choices depend on. Threads and replicas are not among it. */
typedef struct wh_sample_seed {
    uint64_t seed;
    size_t epoch;
    size_t sample; /* its index in the split */
} wh_sample_seed;

/* Draws the map from an image of this size to the model's input. */
wh_affine wh_augment(const wh_augmentation *augmentation, const wh_sample_seed *seed,
                     const whet_preprocessing *preprocessing, int width, int height);

#endif
