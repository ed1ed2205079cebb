/* Resampling through any affine map, turned ones included. */
#ifndef WH_DATA_TURN_H
#define WH_DATA_TURN_H

#include "data/transform/preprocess.h"

/* As wh_resample. The output has the map's size, whatever the preprocessing's is. */
whet_status wh_warp_image(void *out, whet_dtype dtype, const whet_image *image,
                          const wh_affine *map, const whet_preprocessing *preprocessing,
                          wh_scratch *scratch);

#endif
