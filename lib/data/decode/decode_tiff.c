/* The first page of a TIFF, through libtiff. Grey, palette and RGB samples are taken as stored, a
 * strip or tile at a time. libtiff converts the other colour spaces itself, to 8 bits. */
#include "data/decode/tiff_samples.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <tiffio.h>

/* A tile may be larger than its image, but not by much more than writers ever make it. */
enum { LARGEST_SPARE_TILE = 1 << 24 };

typedef struct tiff_reader {
    TIFF *tiff;
    const uint8_t *bytes; /* the whole file, or NULL to read from `file` */
    const wh_input *file;
    uint64_t size;
    uint64_t at;
    char complaint[256]; /* libtiff's first */

    uint32_t width;
    uint32_t height;
    wh_tiff_type type;
    uint16_t samples; /* of a pixel */
    uint16_t photometric;
    uint16_t orientation;
    uint16_t compression;
    bool planar;
    whet_dtype dtype;
} tiff_reader;

/* ---- libtiff's callbacks ---- */

static tmsize_t read_bytes(thandle_t user, void *to, tmsize_t wanted)
{
    tiff_reader *reader = user;
    size_t count = WH_MIN((uint64_t)wanted, reader->size - WH_MIN(reader->at, reader->size));
    if (count && reader->bytes)
        memcpy(to, reader->bytes + reader->at, count);
    else if (count && wh_input_read(reader->file, reader->at, to, count) != WHET_OK)
        return -1;
    reader->at += count;
    return (tmsize_t)count;
}

static toff_t seek(thandle_t user, toff_t offset, int from)
{
    tiff_reader *reader = user;
    return reader->at = offset + (from == SEEK_CUR   ? reader->at
                                  : from == SEEK_END ? reader->size
                                                     : 0);
}

static toff_t size_of(thandle_t user)
{
    return ((tiff_reader *)user)->size;
}

static int map(thandle_t user, void **base, toff_t *size)
{
    const tiff_reader *reader = user;
    *base = (void *)reader->bytes;
    *size = reader->size;
    return reader->bytes != NULL;
}

static int close_nothing(thandle_t user)
{
    return 0;
}

/* Both return 1, which keeps libtiff's own handlers from printing. */
static int WH_PRINTF(4, 0)
    on_error(TIFF *tiff, void *user, const char *module, const char *format, va_list values)
{
    tiff_reader *reader = user;
    if (!*reader->complaint)
        vsnprintf(reader->complaint, sizeof reader->complaint, format, values);
    return 1;
}

static int on_warning(TIFF *tiff, void *user, const char *module, const char *format,
                      va_list values)
{
    return 1;
}

static whet_status damaged(const tiff_reader *reader)
{
    return WH_FAIL(WHET_BAD_FILE, "the TIFF is damaged: %s",
                   *reader->complaint ? reader->complaint : "a part of it is missing");
}

/* ---- The header ---- */

static int channels_of(const tiff_reader *reader)
{
    return reader->photometric == PHOTOMETRIC_RGB ? 3 : 1;
}

static bool is_converted(const tiff_reader *reader)
{
    return reader->photometric > PHOTOMETRIC_PALETTE;
}

static whet_status check_support(tiff_reader *reader)
{
    char reason[1024];
    WH_TRY(wh_check_image_size(reader->width, reader->height));
    if (!TIFFIsCODECConfigured(reader->compression))
        return WH_FAIL(WHET_UNSUPPORTED,
                       "this libtiff lacks the TIFF's compression, number %d; save it with LZW or "
                       "Deflate",
                       reader->compression);
    reader->dtype = WHET_U8;
    if (is_converted(reader))
        return TIFFRGBAImageOK(reader->tiff, reason)
                   ? WHET_OK
                   : WH_FAIL(WHET_UNSUPPORTED, "libtiff cannot convert the TIFF's colours: %.200s",
                             reason);
    WH_TRY(wh_tiff_dtype(&reader->dtype, reader->type));
    /* One more is alpha. Others would be bands, of which the first alone is not the image. */
    if (reader->samples < channels_of(reader) || reader->samples > channels_of(reader) + 1)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "the TIFF is %s with %d samples a pixel; save one band as grey, or three "
                       "as RGB",
                       channels_of(reader) == 3 ? "RGB" : "grey", reader->samples);
    if (reader->photometric == PHOTOMETRIC_PALETTE && reader->dtype != WHET_U8)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "the TIFF has a palette of over 8 bits; save it as grey or RGB");
    return WHET_OK;
}

static whet_status read_tags(tiff_reader *reader)
{
    TIFF *tiff = reader->tiff;
    uint16_t planes;
    TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &reader->width);
    TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &reader->height);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_BITSPERSAMPLE, &reader->type.bits);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLEFORMAT, &reader->type.format);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLESPERPIXEL, &reader->samples);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_ORIENTATION, &reader->orientation);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_COMPRESSION, &reader->compression);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_PLANARCONFIG, &planes);
    reader->planar = planes == PLANARCONFIG_SEPARATE;
    if (!TIFFGetField(tiff, TIFFTAG_PHOTOMETRIC, &reader->photometric))
        reader->photometric = reader->samples >= 3 ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK;
    /* An error that opening got over says nothing of a later one. */
    *reader->complaint = '\0';
    return check_support(reader);
}

/* The caller closes `reader->tiff`, if it is set, even after a failure. */
static whet_status open_tiff(tiff_reader *reader)
{
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!options)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for a TIFF decoder");
    TIFFOpenOptionsSetErrorHandlerExtR(options, on_error, reader);
    TIFFOpenOptionsSetWarningHandlerExtR(options, on_warning, NULL);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options, (tmsize_t)WH_MAX_IMAGE_BYTES);
    /* "O" reads the places of strips only as they are needed. */
    reader->tiff = TIFFClientOpenExt("its directory", "rO", reader, read_bytes, read_bytes, seek,
                                     close_nothing, size_of, map, NULL, options);
    TIFFOpenOptionsFree(options);
    return reader->tiff ? read_tags(reader) : damaged(reader);
}

whet_status wh_tiff_header(wh_image_header *header, const wh_file_start *start)
{
    tiff_reader reader = {.file = start->file, .size = start->file->size};
    whet_status status = open_tiff(&reader);
    if (status == WHET_OK) {
        header->size = (wh_image_size){(int)reader.width, (int)reader.height, reader.orientation};
        header->deep = reader.dtype != WHET_U8;
    }
    if (reader.tiff)
        TIFFClose(reader.tiff);
    return status;
}

/* ---- Samples as they are stored ---- */

/* A strip is a tile as wide as the image. */
typedef struct block_grid {
    uint32_t width;
    uint32_t height;
    size_t row_size;
    uint8_t *buffer;
} block_grid;

static whet_status read_block(const tiff_reader *reader, const block_grid *grid,
                              const whet_image *image, wh_box part, uint16_t plane)
{
    TIFF *tiff = reader->tiff;
    uint32_t x = (uint32_t)part.x;
    uint32_t y = (uint32_t)part.y;
    tmsize_t size = (tmsize_t)grid->row_size * part.height;
    if ((TIFFIsTiled(tiff)
             ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, x, y, 0, plane), grid->buffer, size)
             : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, y, plane), grid->buffer, size)) !=
        size)
        return damaged(reader);
    size_t channels = (size_t)channels_of(reader);
    size_t step = reader->planar ? 1 : reader->samples;
    /* Where the file's pixels have just the image's samples, a row is one run. */
    size_t joined = step == channels ? channels : 1;
    for (int row = 0; row < part.height; row++) {
        uint8_t *out = wh_image_row(image, part.y + row) + x * wh_pixel_size(image);
        for (size_t i = 0; i < (reader->planar ? 1 : channels / joined); i++) {
            wh_tiff_run run = {grid->buffer + (size_t)row * grid->row_size, i, step / joined,
                               (size_t)part.width * joined};
            wh_tiff_copy_samples(out + (plane + i) * wh_dtype_size(image->dtype), image->dtype,
                                 channels / joined, &run, reader->type);
        }
    }
    return WHET_OK;
}

static whet_status read_blocks(const tiff_reader *reader, const block_grid *grid,
                               const whet_image *image)
{
    for (int plane = 0; plane < (reader->planar ? channels_of(reader) : 1); plane++) {
        for (int64_t y = 0; y < reader->height; y += grid->height) {
            for (int64_t x = 0; x < reader->width; x += grid->width) {
                wh_box part = {(int)x, (int)y, (int)WH_MIN(grid->width, reader->width - x),
                               (int)WH_MIN(grid->height, reader->height - y)};
                WH_TRY(read_block(reader, grid, image, part, (uint16_t)plane));
            }
        }
    }
    return WHET_OK;
}

static whet_status find_grid(block_grid *grid, const tiff_reader *reader)
{
    TIFF *tiff = reader->tiff;
    *grid = (block_grid){.width = reader->width};
    if (!TIFFIsTiled(tiff)) {
        TIFFGetFieldDefaulted(tiff, TIFFTAG_ROWSPERSTRIP, &grid->height);
        grid->row_size = TIFFScanlineSize64(tiff);
        return grid->height && grid->row_size ? WHET_OK : damaged(reader);
    }
    TIFFGetField(tiff, TIFFTAG_TILEWIDTH, &grid->width);
    TIFFGetField(tiff, TIFFTAG_TILELENGTH, &grid->height);
    grid->row_size = TIFFTileRowSize64(tiff);
    if (!grid->width || !grid->height || !grid->row_size)
        return damaged(reader);
    if ((uint64_t)grid->width * grid->height >
        4 * (uint64_t)reader->width * reader->height + LARGEST_SPARE_TILE)
        return WH_FAIL(WHET_BAD_FILE, "the TIFF is damaged: it is %ux%u, with tiles of %ux%u",
                       reader->width, reader->height, grid->width, grid->height);
    return WHET_OK;
}

static whet_status read_stored(wh_decoded *decoded, const tiff_reader *reader)
{
    block_grid grid;
    WH_TRY(find_grid(&grid, reader));
    WH_TRY(wh_image_create(&decoded->image, reader->width, reader->height,
                           channels_of(reader) == 3 ? WHET_PIXEL_RGB : WHET_PIXEL_GREY,
                           reader->dtype));
    wh_tiff_set_range(decoded->image, reader->type);
    size_t size = grid.row_size * WH_MIN(grid.height, reader->height);
    if (size > WH_MAX_IMAGE_BYTES)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "a strip or tile of the TIFF takes %zu bytes, over the limit of %zu", size,
                       WH_MAX_IMAGE_BYTES);
    /* Zeroed, as some codecs leave out what a damaged file lacks. */
    WH_NEW(grid.buffer, size);
    whet_status status = read_blocks(reader, &grid, decoded->image);
    free(grid.buffer);
    return status;
}

static whet_status read_palette(wh_decoded *decoded, const tiff_reader *reader)
{
    const uint16_t *maps[3];
    if (!TIFFGetField(reader->tiff, TIFFTAG_COLORMAP, &maps[0], &maps[1], &maps[2]))
        return WH_FAIL(WHET_BAD_FILE, "the TIFF is damaged: its palette is missing");
    decoded->palette_size = 1 << reader->type.bits;
    /* The colours should have 16 bits, but some writers give them 8. */
    int shift = 0;
    for (int i = 0; i < decoded->palette_size; i++)
        shift = (maps[0][i] | maps[1][i] | maps[2][i]) > UINT8_MAX ? 8 : shift;
    for (int i = 0; i < decoded->palette_size; i++)
        decoded->palette[i] =
            (uint32_t)(maps[0][i] >> shift << 16 | maps[1][i] >> shift << 8 | maps[2][i] >> shift);
    return WHET_OK;
}

static whet_status read_converted(wh_decoded *decoded, const tiff_reader *reader)
{
    WH_TRY(find_grid(&(block_grid){0}, reader));
    WH_TRY(
        wh_image_create(&decoded->image, reader->width, reader->height, WHET_PIXEL_RGB, WHET_U8));
    size_t count = (size_t)reader->width * reader->height;
    uint32_t *pixels;
    WH_NEW(pixels, count);
    /* Asked for the file's own orientation, it turns nothing. */
    bool done = TIFFReadRGBAImageOriented(reader->tiff, reader->width, reader->height, pixels,
                                          reader->orientation, 1);
    uint8_t *rgb = wh_image_row(decoded->image, 0);
    for (size_t i = 0; done && i < count; i++)
        for (int channel = 0; channel < 3; channel++)
            *rgb++ = (uint8_t)(pixels[i] >> 8 * channel);
    free(pixels);
    return done ? WHET_OK : damaged(reader);
}

/* ---- What the samples mean ---- */

static whet_status apply_palette(wh_decoded *decoded)
{
    whet_image *indices = decoded->image;
    whet_image *colours;
    WH_TRY(wh_image_create(&colours, indices->width, indices->height, WHET_PIXEL_RGB, WHET_U8));
    uint8_t *rgb = wh_image_row(colours, 0);
    for (size_t i = 0, count = wh_image_bytes(indices); i < count; i++)
        for (int shift = 16; shift >= 0; shift -= 8)
            *rgb++ = (uint8_t)(decoded->palette[((const uint8_t *)indices->data)[i]] >> shift);
    whet_image_free(indices);
    decoded->image = colours;
    decoded->palette_size = 0;
    return WHET_OK;
}

static void invert(const whet_image *image)
{
    void *samples = wh_image_row(image, 0);
    float sum = image->black + image->white;
    for (size_t i = 0; i < (size_t)image->width * (size_t)image->height; i++) {
        if (image->dtype == WHET_U8)
            ((uint8_t *)samples)[i] ^= (uint8_t)sum;
        else if (image->dtype == WHET_U16)
            ((uint16_t *)samples)[i] ^= (uint16_t)sum;
        else
            ((float *)samples)[i] = sum - ((float *)samples)[i];
    }
}

static whet_status finish_image(wh_decoded *decoded, const tiff_reader *reader)
{
    whet_image *image = decoded->image;
    if (decoded->palette_size)
        return apply_palette(decoded);
    if (reader->photometric == PHOTOMETRIC_MINISWHITE)
        invert(image);
    if (image->dtype != WHET_U8 || image->white == UINT8_MAX)
        return WHET_OK;
    /* Fewer bits than 8 are spread over a byte, as a PNG's are. */
    uint8_t *samples = wh_image_row(image, 0);
    int white = (int)image->white;
    for (size_t i = 0, count = wh_image_bytes(image); i < count; i++)
        samples[i] = (uint8_t)((samples[i] * UINT8_MAX + white / 2) / white);
    image->white = UINT8_MAX;
    return WHET_OK;
}

/* A mask's values are those that are stored, whichever of them is meant to be white. Scripts also
 * save them as signed integers and as floats. */
static whet_status finish_mask(wh_decoded *decoded, const tiff_reader *reader)
{
    whet_image *given = decoded->image;
    if (given->dtype != WHET_F32 || given->format != WHET_PIXEL_GREY)
        return WHET_OK;
    const float *values = given->data;
    size_t count = (size_t)given->width * (size_t)given->height;
    for (size_t i = 0; i < count; i++)
        if (!(values[i] >= 0 && values[i] <= UINT16_MAX && values[i] == floorf(values[i])))
            return WH_FAIL(WHET_BAD_FILE,
                           "the mask holds %g; its values must be whole numbers from 0 to 65535",
                           values[i]);
    whet_image *mask;
    WH_TRY(wh_image_create(&mask, given->width, given->height, WHET_PIXEL_GREY, WHET_U16));
    for (size_t i = 0; i < count; i++)
        wh_mask_row(mask, 0)[i] = (uint16_t)values[i];
    whet_image_free(given);
    decoded->image = mask;
    return WHET_OK;
}

static whet_status read_pixels(wh_decoded *decoded, tiff_reader *reader)
{
    WH_TRY(open_tiff(reader));
    decoded->orientation = reader->orientation;
    decoded->lossy =
        reader->compression == COMPRESSION_JPEG || reader->compression == COMPRESSION_OJPEG;
    if (reader->photometric == PHOTOMETRIC_PALETTE)
        WH_TRY(read_palette(decoded, reader));
    return is_converted(reader) ? read_converted(decoded, reader) : read_stored(decoded, reader);
}

static whet_status decode(wh_decoded *decoded, const uint8_t *bytes, size_t size,
                          whet_status (*finish)(wh_decoded *decoded, const tiff_reader *reader))
{
    tiff_reader reader = {.bytes = bytes, .size = size};
    whet_status status = read_pixels(decoded, &reader);
    if (reader.tiff)
        TIFFClose(reader.tiff);
    return status == WHET_OK ? finish(decoded, &reader) : status;
}

whet_status wh_decode_tiff(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    return decode(decoded, bytes, size, finish_image);
}

whet_status wh_decode_tiff_mask(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    return decode(decoded, bytes, size, finish_mask);
}
