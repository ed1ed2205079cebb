/* Images in memory and in files, and how a model wants them prepared. */
#ifndef WHET_IMAGE_H
#define WHET_IMAGE_H

#include <whet/tensor.h>

WHET_BEGIN

typedef enum whet_pixel_format {
    WHET_PIXEL_RGB = 0,
    WHET_PIXEL_BGR = 1,
    WHET_PIXEL_RGBA = 2, /* alpha is ignored */
    WHET_PIXEL_BGRA = 3,
    WHET_PIXEL_GREY = 4
} whet_pixel_format;

/* Interleaved pixels. It owns nothing. Zero it, then set the fields that apply. */
typedef struct whet_image {
    const void *data; /* the top row */
    int width;
    int height;
    /* Bytes from one row to the one below; 0 for tightly packed rows. In a bottom-up frame the top
     * row is the last in memory, and this is negative: -(size_t)bytes. */
    size_t row_stride;
    whet_pixel_format format;
    whet_dtype dtype; /* WHET_U8, WHET_U16 or WHET_F32 */
    whet_memory memory;
    /* The sample values of black and white, such as 0 and 4095 for a 12-bit camera.
     * When both are 0, white is 255 for u8, 65535 for u16 and 1 for f32. */
    float black;
    float white;
} whet_image;

/* Decodes a JPEG, PNG, TIFF, WebP, BMP, GIF, TGA or PNM file, told apart by content, and turns it
 * upright by its EXIF orientation. The result is u8 RGB. */
WHET_API whet_status whet_image_load(whet_image **out, const char *path);

/* The same, from a file's bytes. */
WHET_API whet_status whet_image_decode(whet_image **out, const void *bytes, size_t size);

/* The same two, but grey stays grey, and samples of over 8 bits keep their values, as u16 or f32.
 * Use these for a camera's files. `black` and `white` are set to the range of the file's type. */
WHET_API whet_status whet_image_load_unchanged(whet_image **out, const char *path);
WHET_API whet_status whet_image_decode_unchanged(whet_image **out, const void *bytes, size_t size);

/* Frees an image from the four functions above, and no other. */
WHET_API void whet_image_free(whet_image *image);

/* The colour, as 0xRRGGBB, that masks show a class in: Pascal VOC's palette. */
WHET_API uint32_t whet_class_colour(size_t index);

/* Finding a box that is not ordinary counts neither for nor against a detector. */
typedef enum whet_box_kind {
    WHET_BOX_ORDINARY = 0,
    WHET_BOX_DIFFICULT = 1, /* one object that is hard to see, as in Pascal VOC */
    WHET_BOX_CROWD = 2      /* many objects that are not labelled one by one, as in COCO */
} whet_box_kind;

/* A labelled object. */
typedef struct whet_box {
    float box[4]; /* x0, y0, x1, y1, in pixels from the image's top left corner */
    int32_t label;
    whet_box_kind kind;
} whet_box;

typedef enum whet_fit {
    WHET_FIT_CROP = 0,      /* scale to cover the size divided by crop_fraction; keep the centre */
    WHET_FIT_STRETCH = 1,   /* scale each side on its own */
    WHET_FIT_LETTERBOX = 2, /* scale to fit inside, and fill the rest with padding */
    WHET_FIT_STRETCH_CROP = 3, /* stretch to the size divided by crop_fraction; keep the centre */
    /* Do not scale: cut the image into overlapping tiles of the size, and join their results. For
     * segmentation, detection and anomalies. */
    WHET_FIT_TILE = 4
} whet_fit;

typedef enum whet_filter { WHET_FILTER_BILINEAR = 0, WHET_FILTER_BICUBIC = 1 } whet_filter;

/* How an image becomes a model's input: fit, order the channels, subtract mean, divide by std. */
typedef struct whet_preprocessing {
    size_t struct_size;
    int width;
    int height;
    whet_fit fit;
    whet_filter filter;
    double crop_fraction;       /* above 0, at most 1 */
    whet_pixel_format channels; /* RGB, BGR or GREY */
    double mean[3];             /* in 0 to 255 units, in the order of `channels` */
    double std[3];
    double padding; /* the grey around a letterbox, up to 255. With 0, it is the mean colour */
    /* The sample values that become 0 and 255, such as 0 and 4095 for 12 bits in 16-bit files.
     * Values beyond are clipped, and NaN is black. These replace an image's own black and white,
     * unless it has 8 bits and the second is over 255. Both 0 (the default): no levels. */
    double levels[2];
} whet_preprocessing;

/* ImageNet's convention: 224x224, the central 0.875, bilinear, RGB, its mean and deviation. */
WHET_API void whet_preprocessing_init(whet_preprocessing *preprocessing, size_t size);

WHET_END

#endif
