/* What the image decoders share. */
#ifndef WH_DATA_DECODE_H
#define WH_DATA_DECODE_H

#include "core/memory.h"

#include <whet/image.h>

#define WH_MAX_IMAGE_SIDE 65535
#define WH_MAX_IMAGE_PIXELS (1 << 28)

typedef struct wh_box {
    int x;
    int y;
    int width;
    int height;
} wh_box;

/* Lets a decoder that can, which is JPEG's, give less than the whole image. It sets the upright
 * size and `reducible`, and calls `choose`, which sets the rest. The image that comes back is
 * `box`, which the decoder may have widened; its pixels are those of the whole at that reduction.
 */
typedef struct wh_view {
    void (*choose)(struct wh_view *view);
    int width;
    int height;
    bool reducible;
    int halvings; /* of both sides, rounding up: at most WH_MAX_HALVINGS */
    wh_box box;   /* in the pixels that are then left */
} wh_view;

#define WH_MAX_HALVINGS 3

static inline wh_box wh_whole_view(const wh_view *view)
{
    return (wh_box){0, 0, ((view->width - 1) >> view->halvings) + 1,
                    ((view->height - 1) >> view->halvings) + 1};
}

/* The cheapest way to decode a JPEG that still reads all its bytes, and so finds any damage. */
static inline void wh_choose_smallest(wh_view *view)
{
    view->halvings = WH_MAX_HALVINGS;
    view->box = wh_whole_view(view);
}

/* A decoder's result. The caller frees `image`, even after a failure. */
typedef struct wh_decoded {
    whet_image *image;
    int orientation; /* EXIF's 1 to 8, or 0 */
    wh_view *view;   /* may be NULL */
    bool lossy;
    /* Of a mask that holds a palette's indices: each one's 0xRRGGBB. */
    int palette_size;
    uint32_t palette[256];
} wh_decoded;

/* whet_image_decode and whet_image_load, with a view that may be NULL. */
whet_status wh_image_decode(whet_image **out, const void *bytes, size_t size, wh_view *view);
whet_status wh_image_load(whet_image **out, const char *path, wh_view *view);

/* An image file's bytes, for the caller to free. */
whet_status wh_read_image_file(char **bytes, size_t *size, const char *path);

whet_status wh_check_image_size(int64_t width, int64_t height);

/* Allocates a u8 RGB image with its pixels, unless the size is past the limits. */
whet_status wh_image_create(whet_image **out, int64_t width, int64_t height);

static inline uint8_t *wh_image_row(const whet_image *image, int64_t row)
{
    return (uint8_t *)image->data + (size_t)row * image->row_stride;
}

/* Any format, as it is stored. */
whet_status wh_decode(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_jpeg(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_png(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_webp(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_other(wh_decoded *decoded, const uint8_t *bytes, size_t size);

/* Reads a mask as it is stored, not turned. A grey or palette PNG gives its values, in a packed u16
 * image; any other file gives RGB. The caller frees the image, even after a failure. */
whet_status wh_mask_load(wh_decoded *decoded, const char *path);
whet_status wh_decode_mask(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_png_mask(wh_decoded *decoded, const uint8_t *bytes, size_t size);

static inline uint16_t *wh_mask_row(const whet_image *mask, int64_t row)
{
    return (uint16_t *)mask->data + (size_t)row * (size_t)mask->width;
}

/* The orientation in an EXIF block or an XMP packet, or 0. EXIF's goes first. */
int wh_exif_orientation(const uint8_t *tiff, size_t size);
int wh_xmp_orientation(const uint8_t *text, size_t size);

/* The orientation in the bytes of a PNG file, or in the start of one. */
int wh_png_orientation(const uint8_t *bytes, size_t size);
/* The orientation that the start of an image file shows, or 0. */
whet_status wh_peek_orientation(int *orientation, const char *path);

typedef struct wh_image_size {
    int width; /* of the image as it is stored */
    int height;
    int orientation;
} wh_image_size;

/* Decodes no JPEG or PNG, and so does not find all damage. */
whet_status wh_measure_image(wh_image_size *size, const char *path);
/* The bytes may end after the header. */
whet_status wh_measure_jpeg(wh_image_size *size, const uint8_t *bytes, size_t count);

/* From this orientation on, an image lies on its side. */
enum { WH_FIRST_QUARTER_TURN = 5 };

/* Where a box of the upright image lies in the stored one, of `width` by `height`; and back. */
wh_box wh_box_as_stored(wh_box upright, int orientation, int width, int height);
wh_box wh_box_upright(wh_box stored, int orientation, int width, int height);
/* The latter for x0, y0, x1, y1, in place. */
void wh_turn_corners_upright(float *corners, const wh_image_size *stored);

/* Replaces the image with an upright one. */
whet_status wh_turn_upright(wh_decoded *decoded);

#endif
