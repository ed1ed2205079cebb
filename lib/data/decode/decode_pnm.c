/* Binary PGM and PPM, of 8 or 16 bits. stb_image garbles the latter, and drops their white. */
#include "data/decode/decode.h"

#include <string.h>

typedef struct pnm_header {
    int64_t width;
    int64_t height;
    int64_t white;
    size_t end;
} pnm_header;

static bool is_digit(uint8_t byte)
{
    return byte >= '0' && byte <= '9';
}

/* Passes spaces and comments, and reads the number after them. */
static whet_status read_number(int64_t *number, size_t *at, const uint8_t *bytes, size_t size)
{
    for (bool comment = false; *at < size; ++*at) {
        uint8_t byte = bytes[*at];
        comment = byte == '#' || (comment && byte != '\n' && byte != '\r');
        if (!comment && byte != ' ' && (byte < '\t' || byte > '\r'))
            break;
    }
    if (*at == size || !is_digit(bytes[*at]))
        return WH_FAIL(WHET_BAD_FILE, "the image is damaged: its header lacks a number");
    for (*number = 0; *at < size && is_digit(bytes[*at]); ++*at)
        if ((*number = 10 * *number + (bytes[*at] - '0')) > INT32_MAX)
            return WH_FAIL(WHET_BAD_FILE,
                           "the image is damaged: a number in its header is too large");
    return WHET_OK;
}

static whet_status read_header(pnm_header *header, const uint8_t *bytes, size_t size)
{
    size_t at = 2;
    WH_TRY(read_number(&header->width, &at, bytes, size));
    WH_TRY(read_number(&header->height, &at, bytes, size));
    WH_TRY(read_number(&header->white, &at, bytes, size));
    header->end = at + 1;
    if (header->white < 1 || header->white > UINT16_MAX)
        return WH_FAIL(WHET_BAD_FILE, "the image is damaged: its white is %lld",
                       (long long)header->white);
    return wh_check_image_size(header->width, header->height);
}

whet_status wh_pnm_header(wh_image_header *header, const wh_file_start *start)
{
    pnm_header own;
    WH_TRY(read_header(&own, start->bytes, start->count));
    header->size = (wh_image_size){(int)own.width, (int)own.height, 0};
    header->deep = own.white > UINT8_MAX;
    return WHET_OK;
}

whet_status wh_decode_pnm(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    pnm_header header;
    WH_TRY(read_header(&header, bytes, size));
    WH_TRY(wh_image_create(&decoded->image, header.width, header.height,
                           bytes[1] == '5' ? WHET_PIXEL_GREY : WHET_PIXEL_RGB,
                           header.white > UINT8_MAX ? WHET_U16 : WHET_U8));
    whet_image *image = decoded->image;
    size_t count = wh_image_bytes(image);
    if (header.end + count > size)
        return WH_FAIL(WHET_BAD_FILE, "the image is damaged: the file is cut short");
    bytes += header.end;
    if (image->dtype == WHET_U8) {
        memcpy(wh_image_row(image, 0), bytes, count);
        return WHET_OK;
    }
    uint16_t *samples = (uint16_t *)image->data;
    for (size_t i = 0; i < count / 2; i++)
        samples[i] = (uint16_t)(bytes[2 * i] << 8 | bytes[2 * i + 1]);
    image->white = (float)header.white;
    return WHET_OK;
}
