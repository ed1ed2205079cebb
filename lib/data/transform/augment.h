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
    double colour_jitter; /* how much saturation and hue vary */
    bool flip_vertical;
    bool quarter_turns;
    double rotation;   /* the most, either way, in radians */
    double shift;      /* the most, as a share of each side of the output */
    double brightness; /* these two are the natural logarithms of the largest factors */
    double contrast;
    bool random_tile; /* a part of the image at its own scale, in place of a crop or a zoom */
} wh_augmentation;

enum { WH_MOSAIC_TILES = 4 };

static inline bool wh_varies_colours(const wh_augmentation *augmentation)
{
    return augmentation->colour_jitter > 0 || augmentation->brightness > 0 ||
           augmentation->contrast > 0;
}

static inline bool wh_augments(const wh_augmentation *augmentation)
{
    return augmentation->random_tile || augmentation->random_crop || augmentation->random_flip ||
           augmentation->random_zoom || augmentation->mosaic > 0 || augmentation->flip_vertical ||
           augmentation->quarter_turns || augmentation->rotation > 0 || augmentation->shift > 0 ||
           wh_varies_colours(augmentation);
}

/* Each kind of choice has its own random stream, so switching one off changes no other. A resumed
 * run depends on these numbers: add new ones at the end. */
typedef enum wh_stream {
    WH_STREAM_ORDER,
    WH_STREAM_CROP,
    WH_STREAM_FLIP,
    WH_STREAM_ZOOM,
    WH_STREAM_MOSAIC,
    WH_STREAM_COLOUR,
    WH_STREAM_TURN,
    WH_STREAM_FOCUS
} wh_stream;

static inline uint64_t wh_stream_key(uint64_t seed, wh_stream stream, size_t epoch)
{
    return wh_mix(wh_mix(seed, (uint64_t)stream), epoch);
}

/* All that a sample's random choices depend on. Threads and replicas are not among it. */
typedef struct wh_sample_seed {
    uint64_t seed;
    size_t epoch;
    size_t sample; /* its index in the split; past the split's end for a repeat within the epoch */
} wh_sample_seed;

static inline uint64_t wh_sample_stream(const wh_sample_seed *seed, wh_stream stream)
{
    return wh_mix(wh_stream_key(seed->seed, stream, seed->epoch), seed->sample);
}

/* Draws the map from an image of this size to the model's input. */
wh_affine wh_augment(const wh_augmentation *augmentation, const wh_sample_seed *seed,
                     const whet_preprocessing *preprocessing, int width, int height);

/* The same for a random tile, which has the `focus` anywhere in it. */
wh_affine wh_augment_around(const wh_augmentation *augmentation, const wh_sample_seed *seed,
                            const whet_preprocessing *preprocessing, wh_point focus,
                            const wh_point *size);

/* For a caller that places the window itself. The first draws the quarter turns: after an odd
 * number, the window must be drawn on an image with its width and height exchanged. The second adds
 * them to such a map, with the vertical flip, the rotation and the shift, from the same key. Its
 * `width` and `height` are those that the window was drawn for. */
int wh_draw_quarters(const wh_augmentation *augmentation, uint64_t key);
wh_affine wh_add_turns(wh_affine map, const wh_augmentation *augmentation, uint64_t key, int width,
                       int height);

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
