/* An image file's size and orientation, from as few of its bytes as will do. */
#include "core/os/file.h"
#include "data/decode/decode.h"

#include <png.h>
#include <string.h>

enum { USUAL_JPEG_HEADER = 16384, PNG_WIDTH = 16, PNG_HEIGHT = 20 };

static bool is_jpeg(const uint8_t *bytes, size_t count)
{
    return count >= 3 && memcmp(bytes, "\xff\xd8\xff", 3) == 0;
}

static whet_status measure_bytes(wh_image_size *size, const uint8_t *bytes, size_t count)
{
    if (is_jpeg(bytes, count))
        return wh_measure_jpeg(size, bytes, count);
    if (count >= PNG_HEIGHT + 4 && png_sig_cmp(bytes, 0, 8) == 0) {
        png_uint_32 width = png_get_uint_32(bytes + PNG_WIDTH);
        png_uint_32 height = png_get_uint_32(bytes + PNG_HEIGHT);
        WH_TRY(wh_check_image_size(width, height));
        *size = (wh_image_size){(int)width, (int)height, wh_png_orientation(bytes, count)};
        return WHET_OK;
    }
    wh_decoded decoded = {0};
    whet_status status = wh_decode(&decoded, bytes, count);
    if (status == WHET_OK)
        *size = (wh_image_size){decoded.image->width, decoded.image->height, decoded.orientation};
    whet_image_free(decoded.image);
    return status;
}

whet_status wh_measure_image(wh_image_size *size, const char *path)
{
    uint8_t start[USUAL_JPEG_HEADER];
    size_t count;
    whet_status status = wh_file_read_start(path, start, sizeof start, &count);
    if (status != WHET_OK ||
        (is_jpeg(start, count) && wh_measure_jpeg(size, start, count) == WHET_OK))
        return status;
    char *bytes;
    WH_TRY(wh_read_image_file(&bytes, &count, path));
    status = wh_in_context(measure_bytes(size, (const uint8_t *)bytes, count), path);
    free(bytes);
    return status;
}
