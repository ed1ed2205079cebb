/* The table of image formats, which are told apart by content. */
#include "data/decode/decode.h"

#include <string.h>

/* A JPEG's EXIF block comes first or second, and its first directory opens it. */
enum { USUAL_HEADER = 16384 };

typedef whet_status (*decoder)(wh_decoded *decoded, const uint8_t *bytes, size_t size);

typedef struct format {
    const char *name;
    size_t offset;
    const char *mark;
    size_t length;
    decoder decode;      /* NULL for a format that is only named */
    decoder decode_mask; /* NULL where a mask is read as an image is */
    whet_status (*read_header)(wh_image_header *header, const wh_file_start *start);
} format;

static whet_status find_orientation(wh_image_header *header, const wh_file_start *start)
{
    const uint8_t *exif = memmem(start->bytes, start->count, "Exif\0", 6);
    header->size.orientation =
        exif ? wh_exif_orientation(exif, start->count - (size_t)(exif - start->bytes))
             : wh_xmp_orientation(start->bytes, start->count);
    return WHET_OK;
}

#define MARK(at, text) .offset = (at), .mark = (text), .length = sizeof(text) - 1

static const format formats[] = {
    {"JPEG", MARK(0, "\xff\xd8\xff"), wh_decode_jpeg, NULL, find_orientation},
    {"PNG", MARK(0, "\x89PNG"), wh_decode_png, wh_decode_png_mask, wh_png_header},
    {"TIFF", MARK(0, "II*\0"), wh_decode_tiff, wh_decode_tiff_mask, wh_tiff_header},
    {"TIFF", MARK(0, "MM\0*"), wh_decode_tiff, wh_decode_tiff_mask, wh_tiff_header},
    {"BigTIFF", MARK(0, "II+\0"), wh_decode_tiff, wh_decode_tiff_mask, wh_tiff_header},
    {"BigTIFF", MARK(0, "MM\0+"), wh_decode_tiff, wh_decode_tiff_mask, wh_tiff_header},
    {"PGM", MARK(0, "P5"), wh_decode_pnm, NULL, wh_pnm_header},
    {"PPM", MARK(0, "P6"), wh_decode_pnm, NULL, wh_pnm_header},
    {"WebP", MARK(8, "WEBPVP8"), wh_decode_webp, NULL, find_orientation},
    {"HEIC or AVIF", MARK(4, "ftyp")},
    {"JPEG XL", MARK(0, "\xff\x0a")},
    {"JPEG XL", MARK(4, "JXL ")},
    {"JPEG 2000", MARK(4, "jP  ")},
    {"Photoshop", MARK(0, "8BPS")},
    {"OpenEXR", MARK(0, "v/1\1")},
    /* A TGA has no mark, so this row takes all that is left. */
    {"BMP, GIF or TGA", MARK(0, ""), wh_decode_other, NULL, wh_other_header}};

static whet_status find_format(const format **found, const uint8_t *bytes, size_t size)
{
    if (size == 0)
        return WH_FAIL(WHET_BAD_FILE, "the file is empty");
    const format *row = formats;
    while (size < row->offset + row->length ||
           memcmp(bytes + row->offset, row->mark, row->length) != 0)
        row++;
    *found = row;
    return row->decode
               ? WHET_OK
               : WH_FAIL(WHET_UNSUPPORTED,
                         "%s images are not supported; convert to JPEG, PNG or TIFF", row->name);
}

whet_status wh_decode(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    const format *row;
    WH_TRY(find_format(&row, bytes, size));
    return row->decode(decoded, bytes, size);
}

whet_status wh_decode_mask(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    const format *row;
    WH_TRY(find_format(&row, bytes, size));
    WH_TRY((row->decode_mask ? row->decode_mask : row->decode)(decoded, bytes, size));
    if (decoded->image->format != WHET_PIXEL_GREY && decoded->image->dtype != WHET_U8)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "the mask has colours of over 8 bits; save it as grey, or with 8 bits a "
                       "channel");
    return WHET_OK;
}

/* Parsing a JPEG's header costs far more than reading it, so that is done only `with_size`. */
static whet_status read_header(wh_image_header *header, const wh_input *file, bool with_size)
{
    uint8_t bytes[USUAL_HEADER];
    wh_file_start start = {bytes, .file = file};
    const format *row;
    WH_TRY(wh_input_read_up_to(file, 0, bytes, sizeof bytes, &start.count));
    WH_TRY(wh_in_context(find_format(&row, bytes, start.count), file->path));
    if (with_size && row->decode == wh_decode_jpeg &&
        wh_measure_jpeg(&header->size, bytes, start.count) == WHET_OK)
        return WHET_OK;
    return wh_in_context(row->read_header(header, &start), file->path);
}

static whet_status open_header(wh_image_header *header, const char *path, bool with_size)
{
    wh_input file;
    *header = (wh_image_header){0};
    whet_status status = wh_input_open(&file, path, SIZE_MAX);
    if (status == WHET_OK)
        status = read_header(header, &file, with_size);
    wh_input_close(&file);
    return status;
}

whet_status wh_read_image_header(wh_image_header *header, const char *path)
{
    return open_header(header, path, false);
}

static whet_status measure_bytes(wh_image_size *size, const uint8_t *bytes, size_t count)
{
    const format *row;
    WH_TRY(find_format(&row, bytes, count));
    if (row->decode == wh_decode_jpeg)
        return wh_measure_jpeg(size, bytes, count);
    if (row->decode == wh_decode_png) {
        size->orientation = wh_png_orientation(bytes, count);
        return WHET_OK;
    }
    wh_decoded decoded = {0};
    whet_status status = row->decode(&decoded, bytes, count);
    if (status == WHET_OK)
        *size = (wh_image_size){decoded.image->width, decoded.image->height, decoded.orientation};
    whet_image_free(decoded.image);
    return status;
}

whet_status wh_measure_image(wh_image_size *size, const char *path)
{
    wh_image_header header;
    WH_TRY(open_header(&header, path, true));
    *size = header.size;
    if (size->width && !header.may_turn_later)
        return WHET_OK;
    char *bytes;
    size_t count;
    WH_TRY(wh_read_image_file(&bytes, &count, path));
    whet_status status = wh_in_context(measure_bytes(size, (const uint8_t *)bytes, count), path);
    free(bytes);
    return status;
}
