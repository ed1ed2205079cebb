/* From an image of any size and format to a model's pixels. Normalising is left to the device. */
#ifndef WH_DATA_PREPROCESS_H
#define WH_DATA_PREPROCESS_H

#include "core/affine.h"
#include "core/memory.h"
#include "core/tensor.h"
#include "data/decode/decode.h"

#include <whet/image.h>

whet_status wh_preprocessing_validate(const whet_preprocessing *preprocessing);

enum { WH_SETTING_SIZE = 1 }; /* the first of the bits below */

/* The settings in which they differ, a bit for each, and the name of the first in such a set. */
unsigned wh_compare_preprocessing(const whet_preprocessing *a, const whet_preprocessing *b);
const char *wh_setting_name(unsigned settings);

/* Checks all but `data`, and fills in the row stride and the range where they are left at 0. */
whet_status wh_image_complete(whet_image *image);

static inline wh_shape wh_pixels_shape(const whet_preprocessing *preprocessing, size_t images)
{
    return WH_SHAPE((int64_t)images, wh_channel_count(preprocessing->channels),
                    preprocessing->height, preprocessing->width);
}

static inline bool wh_has_levels(const whet_preprocessing *preprocessing)
{
    return preprocessing->levels[0] != 0 || preprocessing->levels[1] != 0;
}

static inline bool wh_crops(const whet_preprocessing *preprocessing)
{
    return preprocessing->fit == WHET_FIT_CROP || preprocessing->fit == WHET_FIT_STRETCH_CROP;
}

static inline bool wh_is_tiled(const whet_preprocessing *preprocessing)
{
    return preprocessing->fit == WHET_FIT_TILE;
}

static inline double wh_padding_colour(const whet_preprocessing *preprocessing, int channel)
{
    return preprocessing->padding > 0 ? preprocessing->padding : preprocessing->mean[channel];
}

/* The map that prediction uses for an image of this size. With tiles, it is the first one's. */
wh_affine wh_fit(const whet_preprocessing *preprocessing, int width, int height);

/* A tile's axis, from `start` of an image's `length`. What lies past the image is padding. */
static inline wh_axis_map wh_tile_axis(int start, int length, int size)
{
    int shown = WH_MIN(size, length - start);
    return (wh_axis_map){start, shown, shown, 0, size};
}

/* Writes channels-last u8 or f32 pixels, in 0 to 255 units, from a completed host image and under
 * the preprocessing's levels. It reads only the part of the image that the map shows. A map
 * that may be turned needs wh_warp_image. */
whet_status wh_resample(void *out, whet_dtype dtype, const whet_image *image, const wh_affine *map,
                        const whet_preprocessing *preprocessing, wh_scratch *scratch);

#endif
