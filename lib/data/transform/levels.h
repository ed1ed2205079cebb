/* Levels: which sample values are black and white, and whether images suit them. */
#ifndef WH_DATA_LEVELS_H
#define WH_DATA_LEVELS_H

#include "data/transform/preprocess.h"

typedef struct wh_levels {
    float black;
    float white;
    bool clips; /* they are the model's, not the image's own */
} wh_levels;

/* Those that apply to a completed image. */
wh_levels wh_levels_for(const whet_image *image, const whet_preprocessing *preprocessing);

/* Whether the samples are already in 0 to 255 units, and whole. */
static inline bool wh_is_plain_bytes(const whet_image *image, wh_levels levels)
{
    return image->dtype == WHET_U8 && levels.black == 0 && levels.white == 255;
}

/* Turns samples into 0 to 255 units, in place. */
void wh_apply_levels(float *samples, int64_t count, wh_levels levels);

/* The values that some images of one type hold. Zero it to start. */
typedef struct wh_value_range {
    whet_dtype dtype;
    wh_levels levels;
    size_t count;
    size_t outside; /* the levels */
    size_t not_finite;
    float lowest;
    float highest;
} wh_value_range;

/* Looks at some rows of a completed host image. It passes over plain bytes, and an image of another
 * type or range than the first. */
void wh_add_to_range(wh_value_range *range, const whet_image *image,
                     const whet_preprocessing *preprocessing);

/* Whether the values suit their levels so badly that a model would see little. If so, it writes a
 * warning, of at most WH_MESSAGE_SIZE bytes. */
bool wh_doubt_range(char *warning, const wh_value_range *range);

#endif
