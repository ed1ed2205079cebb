/* The memory of decoded images, and narrowing one to 8-bit RGB. */
#include "data/decode/decode.h"

whet_status wh_check_image_size(int64_t width, int64_t height)
{
    if (width < 1 || height < 1 || width > WH_MAX_IMAGE_SIDE || height > WH_MAX_IMAGE_SIDE ||
        width * height > WH_MAX_IMAGE_PIXELS)
        return WH_FAIL(width < 1 || height < 1 ? WHET_BAD_FILE : WHET_UNSUPPORTED,
                       "the image is %lldx%lld; the limits are %d a side and %d pixels",
                       (long long)width, (long long)height, WH_MAX_IMAGE_SIDE, WH_MAX_IMAGE_PIXELS);
    return WHET_OK;
}

whet_status wh_image_create(whet_image **out, int64_t width, int64_t height,
                            whet_pixel_format format, whet_dtype dtype)
{
    WH_TRY(wh_check_image_size(width, height));
    whet_image image = {.width = (int)width,
                        .height = (int)height,
                        .format = format,
                        .dtype = dtype,
                        .white = wh_usual_white(dtype)};
    if (wh_image_bytes(&image) > WH_MAX_IMAGE_BYTES)
        return WH_FAIL(WHET_UNSUPPORTED, "the image's pixels take %zu bytes, over the limit of %zu",
                       wh_image_bytes(&image), WH_MAX_IMAGE_BYTES);
    size_t header = wh_align(sizeof image);
    *out = wh_allocate_aligned(header + wh_image_bytes(&image));
    if (!*out)
        return WHET_OUT_OF_MEMORY;
    image.data = (char *)*out + header;
    image.row_stride = (size_t)width * wh_pixel_size(&image);
    **out = image;
    return WHET_OK;
}

void whet_image_free(whet_image *image)
{
    free(image);
}

static void narrow_samples(uint8_t *rgb, const whet_image *image)
{
    enum { BLOCK = 1024 };
    int64_t count = (int64_t)image->width * image->height * wh_channel_count(image->format);
    int copies = 3 / wh_channel_count(image->format);
    double gain = 255 / ((double)image->white - image->black);
    float block[BLOCK];
    for (int64_t start = 0; start < count; start += BLOCK) {
        int64_t length = WH_MIN(count - start, BLOCK);
        wh_load_floats(block, image->data, image->dtype, start, 1, length);
        for (int64_t i = 0; i < length; i++) {
            double level = (block[i] - image->black) * gain + 0.5;
            for (int copy = 0; copy < copies; copy++)
                *rgb++ = level > 0 ? (uint8_t)WH_MIN(level, 255) : 0;
        }
    }
}

whet_status wh_narrow_to_rgb(whet_image **image)
{
    whet_image *source = *image;
    if (source->format != WHET_PIXEL_RGB || source->dtype != WHET_U8) {
        whet_image *rgb;
        WH_TRY(wh_image_create(&rgb, source->width, source->height, WHET_PIXEL_RGB, WHET_U8));
        narrow_samples(wh_image_row(rgb, 0), source);
        whet_image_free(source);
        *image = rgb;
    }
    /* Callers reuse such a descriptor for pixels of another type, so it states no range. */
    (*image)->white = 0;
    return WHET_OK;
}
