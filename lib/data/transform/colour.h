/* Colour jitter: a random linear map of a sample's finished pixels. */
#ifndef WH_DATA_COLOUR_H
#define WH_DATA_COLOUR_H

#include "data/transform/augment.h"

/* Changes u8 or f32 pixels of the preprocessing's size in place. */
void wh_jitter_colours(void *pixels, whet_dtype dtype, const whet_preprocessing *preprocessing,
                       const wh_augmentation *augmentation, const wh_sample_seed *seed);

#endif
