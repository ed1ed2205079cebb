/* What the image decoders share. */
#ifndef WH_DATA_DECODE_H
#define WH_DATA_DECODE_H

#include "core/memory.h"

#include <whet/image.h>

#define WH_MAX_IMAGE_SIDE 65535
#define WH_MAX_IMAGE_PIXELS (1 << 28)

/* A decoder's result. The caller frees `image`, even after a failure. */
typedef struct wh_decoded {
    whet_image *image;
    int orientation; /* EXIF's 1 to 8, or 0 */
} wh_decoded;

/* Allocates a u8 RGB image with its pixels, unless the size is past the limits. */
whet_status wh_image_create(whet_image **out, int64_t width, int64_t height);

static inline uint8_t *wh_image_row(const whet_image *image, int64_t row)
{
    return (uint8_t *)image->data + (size_t)row * image->row_stride;
}

whet_status wh_decode_jpeg(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_png(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_other(wh_decoded *decoded, const uint8_t *bytes, size_t size);

/* Reads a grey or palette PNG's values, as they are stored, into a u16 image. */
whet_status wh_mask_load(whet_image **out, const char *path);
whet_status wh_decode_mask(wh_decoded *decoded, const uint8_t *bytes, size_t size);

static inline uint16_t *wh_mask_row(const whet_image *mask, int64_t row)
{
    return (uint16_t *)mask->data + (size_t)row * (size_t)mask->width;
}

/* The orientation in an EXIF block that starts at its TIFF header, or 0. */
int wh_exif_orientation(const uint8_t *tiff, size_t size);

/* Replaces the image with an upright one. */
whet_status wh_turn_upright(wh_decoded *decoded);

#endif
