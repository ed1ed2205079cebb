/* What the resizers share: the weights along one axis. */
#ifndef WH_DATA_FILTER_H
#define WH_DATA_FILTER_H

#include "data/transform/levels.h"

enum { WH_WEIGHT_BITS = 22 };

/* For each output along an axis, the source pixels that it draws on and their weights. */
typedef struct wh_axis_filter {
    int outputs;
    int width; /* room per output in `weights` */
    int *first;
    int *count; /* 0 outside the scaled image */
    int32_t *weights;
    int begin; /* the source pixels that any output uses */
    int end;
} wh_axis_filter;

/* Takes `size` bytes from a block. With no block yet, it only measures. */
static inline void *wh_take(char *block, size_t *used, size_t size)
{
    size_t start = *used;
    *used += wh_align(size);
    return block ? block + start : NULL;
}

void wh_filter_lay_out(wh_axis_filter *axis, const wh_axis_map *map, int outputs,
                       whet_filter filter, char *block, size_t *used);
void wh_filter_fill(wh_axis_filter *axis, const wh_axis_map *map, whet_filter filter);

/* One pixel of a model's input. */
typedef union wh_pixel {
    uint8_t bytes[3];
    float values[3];
} wh_pixel;

wh_pixel wh_padding_pixel(const whet_preprocessing *preprocessing, whet_dtype dtype);

static inline bool wh_is_blue_first(whet_pixel_format format)
{
    return format == WHET_PIXEL_BGR || format == WHET_PIXEL_BGRA;
}

/* wh_resample, for colour bytes in and out. */
whet_status wh_resample_bytes(uint8_t *out, const whet_image *image, const wh_affine *map,
                              const whet_preprocessing *preprocessing, wh_scratch *scratch);

/* wh_resample, for a grey image. */
whet_status wh_resample_grey(void *out, whet_dtype dtype, const whet_image *image,
                             const wh_affine *map, const whet_preprocessing *preprocessing,
                             wh_scratch *scratch);

#endif
