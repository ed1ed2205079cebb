/* Opens image files: tells the format by content, and hands over to its decoder. */
#include "data/decode/decode.h"

#include "core/os/file.h"

#include <string.h>

enum { MAX_FILE_SIZE = 1 << 30 };

whet_status wh_check_image_size(int64_t width, int64_t height)
{
    if (width < 1 || height < 1 || width > WH_MAX_IMAGE_SIDE || height > WH_MAX_IMAGE_SIDE ||
        width * height > WH_MAX_IMAGE_PIXELS)
        return WH_FAIL(width < 1 || height < 1 ? WHET_BAD_FILE : WHET_UNSUPPORTED,
                       "the image is %lldx%lld; the limits are %d a side and %d pixels",
                       (long long)width, (long long)height, WH_MAX_IMAGE_SIDE, WH_MAX_IMAGE_PIXELS);
    return WHET_OK;
}

whet_status wh_image_create(whet_image **out, int64_t width, int64_t height)
{
    WH_TRY(wh_check_image_size(width, height));
    size_t header = wh_align(sizeof **out);
    *out = wh_allocate_aligned(header + (size_t)(3 * width * height));
    if (!*out)
        return WHET_OUT_OF_MEMORY;
    **out = (whet_image){.data = (char *)*out + header,
                         .width = (int)width,
                         .height = (int)height,
                         .row_stride = (size_t)(3 * width),
                         .format = WHET_PIXEL_RGB,
                         .dtype = WHET_U8};
    return WHET_OK;
}

void whet_image_free(whet_image *image)
{
    free(image);
}

static bool has_mark(const uint8_t *bytes, size_t size, size_t offset, const char *mark,
                     size_t length)
{
    return size >= offset + length && memcmp(bytes + offset, mark, length) == 0;
}

whet_status wh_decode(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    static const struct {
        size_t offset;
        char mark[5];
        const char *name;
    } unsupported[] = {{4, "ftyp", "HEIC or AVIF"}, {0, "II*\0", "TIFF"},
                       {0, "MM\0*", "TIFF"},        {4, "JXL ", "JPEG XL"},
                       {4, "jP  ", "JPEG 2000"},    {0, "8BPS", "Photoshop"}};
    if (size == 0)
        return WH_FAIL(WHET_BAD_FILE, "the file is empty");
    if (has_mark(bytes, size, 0, "\xff\xd8\xff", 3))
        return wh_decode_jpeg(decoded, bytes, size);
    if (has_mark(bytes, size, 0, "\x89PNG", 4))
        return wh_decode_png(decoded, bytes, size);
    if (has_mark(bytes, size, 0, "RIFF", 4) && has_mark(bytes, size, 8, "WEBP", 4))
        return wh_decode_webp(decoded, bytes, size);
    if (has_mark(bytes, size, 0, "\xff\x0a", 2))
        return WH_FAIL(WHET_UNSUPPORTED,
                       "JPEG XL images are not supported; convert to JPEG or PNG");
    for (size_t i = 0; i < WH_COUNT(unsupported); i++)
        if (has_mark(bytes, size, unsupported[i].offset, unsupported[i].mark, 4))
            return WH_FAIL(WHET_UNSUPPORTED, "%s images are not supported; convert to JPEG or PNG",
                           unsupported[i].name);
    return wh_decode_other(decoded, bytes, size);
}

whet_status wh_image_decode(whet_image **out, const void *bytes, size_t size, wh_view *view)
{
    WH_REQUIRE(size <= MAX_FILE_SIZE, "an image file of %zu bytes is over the limit of %d", size,
               MAX_FILE_SIZE);
    wh_decoded decoded = {.view = view};
    whet_status status = wh_decode(&decoded, bytes, size);
    if (status == WHET_OK)
        status = wh_turn_upright(&decoded);
    if (status == WHET_OK)
        *out = decoded.image;
    else
        whet_image_free(decoded.image);
    return status;
}

/* A start that is decoded alone looks damaged, but shows a format or a size that is unsupported. */
static whet_status check_start(const void *start, size_t size)
{
    wh_decoded decoded = {0};
    whet_status status = wh_decode(&decoded, start, WH_FILE_START / 16);
    whet_image_free(decoded.image);
    return status == WHET_UNSUPPORTED ? status : WHET_OK;
}

whet_status wh_read_image_file(char **bytes, size_t *size, const char *path)
{
    return wh_file_read_checked(path, MAX_FILE_SIZE, check_start, bytes, size);
}

whet_status wh_image_load(whet_image **out, const char *path, wh_view *view)
{
    char *bytes;
    size_t size;
    WH_TRY(wh_read_image_file(&bytes, &size, path));
    whet_status status = wh_in_context(wh_image_decode(out, bytes, size, view), path);
    free(bytes);
    return status;
}

whet_status whet_image_decode(whet_image **out, const void *bytes, size_t size)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(bytes);
    return wh_image_decode(out, bytes, size, NULL);
}

whet_status whet_image_load(whet_image **out, const char *path)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(path);
    return wh_image_load(out, path, NULL);
}

whet_status wh_decode_mask(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    return has_mark(bytes, size, 0, "\x89PNG", 4) ? wh_decode_png_mask(decoded, bytes, size)
                                                  : wh_decode(decoded, bytes, size);
}

whet_status wh_mask_load(wh_decoded *decoded, const char *path)
{
    char *bytes;
    size_t size;
    WH_TRY(wh_read_image_file(&bytes, &size, path));
    whet_status status = wh_in_context(wh_decode_mask(decoded, (uint8_t *)bytes, size), path);
    free(bytes);
    return status;
}

whet_status wh_peek_orientation(int *orientation, const char *path)
{
    /* A JPEG's EXIF block comes first or second, and its first directory opens it. */
    uint8_t start[16384];
    size_t size;
    whet_status status = wh_file_read_start(path, start, sizeof start, &size);
    const uint8_t *exif = memmem(start, size, "Exif\0", 6);
    *orientation = has_mark(start, size, 0, "\x89PNG", 4) ? wh_png_orientation(start, size)
                   : exif ? wh_exif_orientation(exif, size - (size_t)(exif - start))
                          : wh_xmp_orientation(start, size);
    return status;
}
