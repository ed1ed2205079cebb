/* EXIF orientation: finding the tag, and undoing it. */
#include "data/decode/decode.h"

#include <string.h>

enum { ORIENTATION_TAG = 0x112, ENTRY_SIZE = 12, TYPE_LONG = 4 };

/* An integer in the block's byte order, or 0 past its end. */
static size_t number_at(const uint8_t *tiff, size_t size, size_t offset, size_t length)
{
    size_t number = 0;
    for (size_t i = 0; i < length && offset + length <= size; i++)
        number = number << 8 | tiff[offset + (tiff[0] == 'M' ? i : length - 1 - i)];
    return number;
}

int wh_exif_orientation(const uint8_t *tiff, size_t size)
{
    if (size >= 6 && memcmp(tiff, "Exif\0", 6) == 0) {
        tiff += 6;
        size -= 6;
    }
    size_t directory = number_at(tiff, size, 4, 4);
    size_t entries = number_at(tiff, size, directory, 2);
    for (size_t i = 0, entry = directory + 2; i < entries && entry < size;
         i++, entry += ENTRY_SIZE) {
        if (number_at(tiff, size, entry, 2) != ORIENTATION_TAG)
            continue;
        size_t length = number_at(tiff, size, entry + 2, 2) == TYPE_LONG ? 4 : 2;
        size_t orientation = number_at(tiff, size, entry + 8, length);
        return orientation <= 8 ? (int)orientation : 0;
    }
    return 0;
}

int wh_xmp_orientation(const uint8_t *text, size_t size)
{
    static const char *const forms[] = {"tiff:Orientation=\"", "tiff:Orientation>"};
    for (size_t i = 0; i < WH_COUNT(forms) && size > 0; i++) {
        const uint8_t *found = memmem(text, size - 1, forms[i], strlen(forms[i]));
        int digit = found ? found[strlen(forms[i])] - '0' : 0;
        if (digit >= 1 && digit <= 8)
            return digit;
    }
    return 0;
}

/* These two are of the stored image's axes. */
static bool reverses_columns(int orientation)
{
    return orientation == 2 || orientation == 3 || orientation >= 7;
}

static bool reverses_rows(int orientation)
{
    return orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
}

static wh_box transpose(wh_box box, int orientation)
{
    return orientation >= WH_FIRST_QUARTER_TURN ? (wh_box){box.y, box.x, box.height, box.width}
                                                : box;
}

static wh_box reverse(wh_box box, int orientation, int width, int height)
{
    if (reverses_columns(orientation))
        box.x = width - box.x - box.width;
    if (reverses_rows(orientation))
        box.y = height - box.y - box.height;
    return box;
}

wh_box wh_box_as_stored(wh_box upright, int orientation, int width, int height)
{
    return reverse(transpose(upright, orientation), orientation, width, height);
}

wh_box wh_box_upright(wh_box stored, int orientation, int width, int height)
{
    return transpose(reverse(stored, orientation, width, height), orientation);
}

void wh_turn_corners_upright(float *corners, const wh_image_size *stored)
{
    float moved[4];
    for (int i = 0; i < 4; i++) {
        bool reversed = (i % 2 ? reverses_rows : reverses_columns)(stored->orientation);
        float side = (float)(i % 2 ? stored->height : stored->width);
        moved[i ^ (stored->orientation >= WH_FIRST_QUARTER_TURN)] =
            reversed ? side - corners[i ^ 2] : corners[i];
    }
    memcpy(corners, moved, sizeof moved);
}

whet_status wh_turn_upright(wh_decoded *decoded)
{
    int orientation = decoded->orientation;
    if (orientation <= 1)
        return WHET_OK;
    const whet_image *stored = decoded->image;
    wh_box whole = transpose((wh_box){0, 0, stored->width, stored->height}, orientation);
    whet_image *upright;
    WH_TRY(wh_image_create(&upright, whole.width, whole.height, stored->format, stored->dtype));
    upright->black = stored->black;
    upright->white = stored->white;
    ptrdiff_t size = (ptrdiff_t)wh_pixel_size(stored);
    ptrdiff_t step = orientation >= WH_FIRST_QUARTER_TURN
                         ? (reverses_rows(orientation) ? -1 : 1) * (ptrdiff_t)stored->row_stride
                         : (reverses_columns(orientation) ? -size : size);
    for (int y = 0; y < whole.height; y++) {
        wh_box first =
            wh_box_as_stored((wh_box){0, y, 1, 1}, orientation, stored->width, stored->height);
        const uint8_t *from = wh_image_row(stored, first.y) + size * first.x;
        uint8_t *to = wh_image_row(upright, y);
        for (ptrdiff_t x = 0; x < whole.width; x++)
            memcpy(to + size * x, from + x * step, (size_t)size);
    }
    whet_image_free(decoded->image);
    decoded->image = upright;
    return WHET_OK;
}
