/* The many types of a TIFF's samples, as whet's three. */
#ifndef WH_DATA_TIFF_SAMPLES_H
#define WH_DATA_TIFF_SAMPLES_H

#include "data/decode/decode.h"

typedef struct wh_tiff_type {
    uint16_t bits;
    uint16_t format; /* libtiff's SAMPLEFORMAT_ */
} wh_tiff_type;

/* Finds the type that holds such samples, or refuses them. */
whet_status wh_tiff_dtype(whet_dtype *dtype, wh_tiff_type type);

/* Gives the image the black and white of such samples. */
void wh_tiff_set_range(whet_image *image, wh_tiff_type type);

/* A run of samples in a row, which libtiff has put in the host's byte order. */
typedef struct wh_tiff_run {
    const uint8_t *row;
    size_t first;
    size_t step;
    size_t count;
} wh_tiff_run;

/* Copies their values to every `stride`th element of `out`. */
void wh_tiff_copy_samples(void *out, whet_dtype dtype, size_t stride, const wh_tiff_run *run,
                          wh_tiff_type type);

#endif
