/* BMP, GIF, TGA and PNM through the system's stb_image. It is compiled in here, privately, so that
 * its assertions cannot abort and a host's own copy cannot clash with it. */
#include "data/decode/decode.h"

#define STBI_NO_STDIO
#ifndef __clang_analyzer__ /* which is to check whet, not stb */
#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#endif
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_ONLY_TGA
#define STBI_ONLY_PNM
#define STBI_NO_LINEAR
#define STBI_ASSERT(condition) ((void)0)
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb_image.h>
#include <string.h>

/* stb_image pads a short file with zeros, so reading past the end is noticed here. */
typedef struct byte_source {
    const uint8_t *bytes;
    size_t size;
    size_t at;
    bool overran;
} byte_source;

static int read_bytes(void *user, char *to, int wanted)
{
    byte_source *source = user;
    size_t count = WH_MIN((size_t)wanted, source->size - source->at);
    memcpy(to, source->bytes + source->at, count);
    source->at += count;
    /* A request larger than its own small buffer is for pixels that it needs in full. */
    source->overran |= count == 0 || (count < (size_t)wanted && wanted > 128);
    return (int)count;
}

static void skip_bytes(void *user, int count)
{
    byte_source *source = user;
    source->at = WH_MIN(source->size, source->at + (size_t)WH_MAX(count, 0));
}

static int at_end(void *user)
{
    const byte_source *source = user;
    return source->at == source->size;
}

/* A GIF's canvas may be any amount larger than its frames, and stb_image fills 12 bytes a pixel. */
enum { MAX_GIF_PIXELS = 1 << 23 };

/* stb_image would fill all that a header claims before the file's end is noticed. */
static whet_status check_claim(const uint8_t *bytes, size_t size, size_t pixels)
{
    enum { BMP_HEADER_SIZE = 14, BMP_DEPTH = 28, TGA_KIND = 2, TGA_RUNS = 8 };
    if (bytes[0] == 'G' && pixels > MAX_GIF_PIXELS)
        return WH_FAIL(WHET_UNSUPPORTED, "the GIF has %zu pixels, over the limit of %d", pixels,
                       MAX_GIF_PIXELS);
    size_t per_byte = 1;
    if (bytes[0] == 'G')
        per_byte = 4096;
    else if (bytes[0] == 'B' && bytes[1] == 'M')
        per_byte =
            size > BMP_DEPTH && bytes[BMP_HEADER_SIZE] >= 40 && bytes[BMP_DEPTH] >= 8 ? 1 : 8;
    else if (size > TGA_KIND && bytes[1] <= 1 && (bytes[TGA_KIND] & TGA_RUNS))
        per_byte = 64;
    return pixels <= size * per_byte
               ? WHET_OK
               : WH_FAIL(WHET_BAD_FILE, "the image is damaged: the file is cut short");
}

/* stb_image lets the three numbers of a PNM header overflow, and so takes a wrong size for right.
 */
static whet_status check_pnm_numbers(const uint8_t *bytes, size_t size)
{
    if (size < 2 || bytes[0] != 'P' || (bytes[1] != '5' && bytes[1] != '6'))
        return WHET_OK;
    bool comment = false;
    int64_t value = -1;
    for (size_t at = 2, numbers = 0; at < size && numbers < 3; at++) {
        uint8_t byte = bytes[at];
        comment = byte == '#' || (comment && byte != '\n' && byte != '\r');
        if (comment || byte < '0' || byte > '9') {
            numbers += value >= 0;
            value = -1;
        } else if ((value = 10 * WH_MAX(value, 0) + (byte - '0')) > INT32_MAX) {
            return WH_FAIL(WHET_BAD_FILE,
                           "the image is damaged: a number in its header is too large");
        }
    }
    return WHET_OK;
}

whet_status wh_decode_other(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    static const stbi_io_callbacks callbacks = {read_bytes, skip_bytes, at_end};
    int width;
    int height;
    int channels;
    WH_TRY(check_pnm_numbers(bytes, size));
    if (!stbi_info_from_memory(bytes, (int)size, &width, &height, &channels))
        return WH_FAIL(WHET_BAD_FILE, "this is not a JPEG, PNG, WebP, BMP, GIF, TGA or PNM image");
    /* Debian 12's stb_image garbles these. */
    if (stbi_is_16_bit_from_memory(bytes, (int)size))
        return WH_FAIL(WHET_UNSUPPORTED, "16-bit PNM images are not supported; convert to PNG");
    /* A BMP stored top row first has a negative height. */
    WH_TRY(wh_check_image_size(width, llabs(height)));
    WH_TRY(check_claim(bytes, size, (size_t)width * (size_t)llabs(height)));
    WH_TRY(wh_image_create(&decoded->image, width, llabs(height)));
    byte_source source = {bytes, size, 0, false};
    uint8_t *pixels = stbi_load_from_callbacks(&callbacks, &source, &width, &height, &channels, 3);
    bool whole = pixels && !source.overran && width == decoded->image->width &&
                 height == decoded->image->height;
    const char *reason = pixels ? "the file is cut short" : stbi_failure_reason();
    if (whole)
        memcpy(wh_image_row(decoded->image, 0), pixels,
               (size_t)height * decoded->image->row_stride);
    stbi_image_free(pixels);
    if (!pixels && strcmp(reason, "outofmem") == 0)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for the image");
    return whole ? WHET_OK : WH_FAIL(WHET_BAD_FILE, "the image is damaged: %s", reason);
}
