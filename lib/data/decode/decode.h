/* What the image decoders share. */
#ifndef WH_DATA_DECODE_H
#define WH_DATA_DECODE_H

#include "core/dtype.h"
#include "core/memory.h"
#include "core/os/file.h"

#include <whet/image.h>

#define WH_MAX_IMAGE_SIDE 65535
#define WH_MAX_IMAGE_PIXELS (1 << 28)
#define WH_MAX_IMAGE_BYTES ((size_t)1 << 31)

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

/* whet_image_decode_unchanged and whet_image_load_unchanged, with a view that may be NULL. */
whet_status wh_image_decode(whet_image **out, const void *bytes, size_t size, wh_view *view);
whet_status wh_image_load(whet_image **out, const char *path, wh_view *view);

/* An image file's bytes, for the caller to free. */
whet_status wh_read_image_file(char **bytes, size_t *size, const char *path);

whet_status wh_check_image_size(int64_t width, int64_t height);

static inline int wh_channel_count(whet_pixel_format format)
{
    return format == WHET_PIXEL_GREY                                ? 1
           : format == WHET_PIXEL_RGBA || format == WHET_PIXEL_BGRA ? 4
                                                                    : 3;
}

static inline size_t wh_pixel_size(const whet_image *image)
{
    return (size_t)wh_channel_count(image->format) * wh_dtype_size(image->dtype);
}

/* What its pixels take, without any gaps between the rows. */
static inline size_t wh_image_bytes(const whet_image *image)
{
    return (size_t)image->width * (size_t)image->height * wh_pixel_size(image);
}

static inline float wh_usual_white(whet_dtype dtype)
{
    return dtype == WHET_U8 ? 255.0F : dtype == WHET_U16 ? 65535.0F : 1.0F;
}

/* Allocates an image with its packed pixels, unless the size is past the limits. */
whet_status wh_image_create(whet_image **out, int64_t width, int64_t height,
                            whet_pixel_format format, whet_dtype dtype);

/* Replaces a decoded image with its u8 RGB form. */
whet_status wh_narrow_to_rgb(whet_image **image);

/* The stride is negative in a bottom-up frame. */
static inline uint8_t *wh_image_row(const whet_image *image, int64_t row)
{
    return (uint8_t *)image->data + row * (ptrdiff_t)image->row_stride;
}

/* Any format, not turned. The image is grey or RGB, and u8, u16 or f32. */
whet_status wh_decode(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_jpeg(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_png(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_pnm(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_tiff(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_webp(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_other(wh_decoded *decoded, const uint8_t *bytes, size_t size);

/* Reads a mask as it is stored, not turned: grey u8 or u16 values, which may be a palette's
 * indices, or u8 RGB. The caller frees the image, even after a failure. */
whet_status wh_mask_load(wh_decoded *decoded, const char *path);
whet_status wh_decode_mask(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_png_mask(wh_decoded *decoded, const uint8_t *bytes, size_t size);
whet_status wh_decode_tiff_mask(wh_decoded *decoded, const uint8_t *bytes, size_t size);

static inline uint16_t *wh_mask_row(const whet_image *mask, int64_t row)
{
    return (uint16_t *)mask->data + (size_t)row * (size_t)mask->width;
}

/* The orientation in an EXIF block or an XMP packet, or 0. EXIF's goes first. */
int wh_exif_orientation(const uint8_t *tiff, size_t size);
int wh_xmp_orientation(const uint8_t *text, size_t size);

/* The orientation in the bytes of a PNG file, or in the start of one. */
int wh_png_orientation(const uint8_t *bytes, size_t size);

typedef struct wh_image_size {
    int width; /* of the image as it is stored */
    int height;
    int orientation;
} wh_image_size;

/* What a file says before its pixels. */
typedef struct wh_image_header {
    wh_image_size size;  /* 0 by 0 where it takes more of the file to find */
    bool deep;           /* it decodes to u16 or f32 */
    bool may_turn_later; /* a PNG's orientation may follow its pixels */
} wh_image_header;

/* The first bytes of a file, and the file itself, for a header that lies further in. */
typedef struct wh_file_start {
    const uint8_t *bytes;
    size_t count;
    const wh_input *file;
} wh_file_start;

whet_status wh_png_header(wh_image_header *header, const wh_file_start *start);
whet_status wh_pnm_header(wh_image_header *header, const wh_file_start *start);
whet_status wh_tiff_header(wh_image_header *header, const wh_file_start *start);
whet_status wh_other_header(wh_image_header *header, const wh_file_start *start);

/* Reads little of a file, and so finds a format that whet cannot read, but not all damage. */
whet_status wh_read_image_header(wh_image_header *header, const char *path);

/* Decodes no JPEG, PNG, PNM or TIFF, and so does not find all damage either. */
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
