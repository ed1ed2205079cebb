/* BMP, GIF and TGA through the system's stb_image. It is compiled in here, privately, so that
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

static whet_status read_size(int *width, int *height, const uint8_t *bytes, size_t size)
{
    return stbi_info_from_memory(bytes, (int)size, width, height, &(int){0})
               ? WHET_OK
               : WH_FAIL(WHET_BAD_FILE,
                         "this is not a JPEG, PNG, TIFF, WebP, BMP, GIF, TGA or binary PNM image");
}

whet_status wh_other_header(wh_image_header *header, const wh_file_start *start)
{
    return read_size(&(int){0}, &(int){0}, start->bytes, start->count);
}

whet_status wh_decode_other(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    static const stbi_io_callbacks callbacks = {read_bytes, skip_bytes, at_end};
    int width;
    int height;
    int channels;
    WH_TRY(read_size(&width, &height, bytes, size));
    /* A BMP stored top row first has a negative height. */
    WH_TRY(wh_check_image_size(width, llabs(height)));
    WH_TRY(check_claim(bytes, size, (size_t)width * (size_t)llabs(height)));
    WH_TRY(wh_image_create(&decoded->image, width, llabs(height), WHET_PIXEL_RGB, WHET_U8));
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
