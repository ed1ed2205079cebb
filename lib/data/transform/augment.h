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
    bool random_zoom;     /* the fitted image is scaled and shifted, and keeps its aspect */
    double mosaic;        /* the share of samples that are one */
    double colour_jitter; /* its strength */
} wh_augmentation;

enum { WH_MOSAIC_TILES = 4 };

static inline bool wh_augments(const wh_augmentation *augmentation)
{
    return augmentation->random_crop || augmentation->random_flip || augmentation->random_zoom ||
           augmentation->mosaic > 0 || augmentation->colour_jitter > 0;
}

/* Each kind of choice has its own random stream, so switching one off changes no other. A resumed
 * run depends on these numbers: add new ones at the end. */
typedef enum wh_stream {
    WH_STREAM_ORDER,
    WH_STREAM_CROP,
    WH_STREAM_FLIP,
    WH_STREAM_ZOOM,
    WH_STREAM_MOSAIC,
    WH_STREAM_COLOUR
} wh_stream;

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

static inline uint64_t wh_sample_stream(const wh_sample_seed *seed, wh_stream stream)
{
    return wh_mix(wh_stream_key(seed->seed, stream, seed->epoch), seed->sample);
}

/* Draws the map from an image of this size to the model's input. */
wh_affine wh_augment(const wh_augmentation *augmentation, const wh_sample_seed *seed,
                     const whet_preprocessing *preprocessing, int width, int height);

/* A part of the input that an image is to fill, and the key of its draws. */
typedef struct wh_tile {
    int width;
    int height;
    uint64_t key;
} wh_tile;

/* Draws the map to a tile. The image is at about the scale that it would have in the whole input.
 */
wh_affine wh_augment_tile(const wh_augmentation *augmentation, const wh_tile *tile,
                          const whet_preprocessing *preprocessing, int width, int height);

#endif
