/* EXIF orientation: finding the tag, and undoing it. */
#include "data/decode.h"

#include <string.h>

enum { ORIENTATION_TAG = 0x112, ENTRY_SIZE = 12 };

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
    size_t directory = number_at(tiff, size, 4, 4);
    size_t entries = number_at(tiff, size, directory, 2);
    for (size_t i = 0; i < entries; i++) {
        size_t entry = directory + 2 + i * ENTRY_SIZE;
        size_t orientation = number_at(tiff, size, entry + 8, 2);
        if (number_at(tiff, size, entry, 2) == ORIENTATION_TAG)
            return orientation <= 8 ? (int)orientation : 0;
    }
    return 0;
}

whet_status wh_turn_upright(wh_decoded *decoded)
{
    int orientation = decoded->orientation;
    if (orientation <= 1)
        return WHET_OK;
    const whet_image *stored = decoded->image;
    bool transposed = orientation >= 5;
    bool columns_reversed = orientation == 2 || orientation == 3 || orientation >= 7;
    bool rows_reversed =
        orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    whet_image *upright;
    WH_TRY(wh_image_create(&upright, transposed ? stored->height : stored->width,
                           transposed ? stored->width : stored->height));
    for (int y = 0; y < upright->height; y++) {
        for (int x = 0; x < upright->width; x++) {
            int64_t column = transposed ? y : x;
            int64_t row = transposed ? x : y;
            column = columns_reversed ? stored->width - 1 - column : column;
            row = rows_reversed ? stored->height - 1 - row : row;
            memcpy(wh_image_row(upright, y) + (ptrdiff_t)3 * x,
                   wh_image_row(stored, row) + 3 * column, 3);
        }
    }
    whet_image_free(decoded->image);
    decoded->image = upright;
    return WHET_OK;
}
