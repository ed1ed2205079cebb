/* PNG through libpng. Samples are taken as stored, with no gamma or background, as Pillow does. */
#include "data/decode/decode.h"

#include <png.h>
#include <string.h>

typedef struct png_source {
    const uint8_t *bytes;
    size_t left;
} png_source;

static void give_up(png_structp png, png_const_charp text)
{
    wh_set_error("the PNG is damaged: %s", text);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, png_const_charp text)
{
}

static void read_bytes(png_structp png, png_bytep to, size_t size)
{
    png_source *source = png_get_io_ptr(png);
    if (size > source->left)
        png_error(png, "the file is cut short");
    memcpy(to, source->bytes, size);
    source->bytes += size;
    source->left -= size;
}

static void read_rows(png_structp png, png_infop info, const whet_image *image)
{
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < passes; pass++)
        for (int row = 0; row < image->height; row++)
            png_read_row(png, wh_image_row(image, row), NULL);
}

static whet_status read_image(png_structp png, png_infop info, wh_decoded *decoded, bool colour)
{
    WH_TRY(wh_image_create(&decoded->image, png_get_image_width(png, info),
                           png_get_image_height(png, info),
                           colour ? WHET_PIXEL_RGB : WHET_PIXEL_GREY,
                           png_get_bit_depth(png, info) == 16 ? WHET_U16 : WHET_U8));
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
        png_set_swap(png);
    png_set_strip_alpha(png);
    read_rows(png, info, decoded->image);
    return WHET_OK;
}

static whet_status read_pixels(png_structp png, png_infop info, wh_decoded *decoded)
{
    png_read_info(png, info);
    png_set_expand(png);
    return read_image(png, info, decoded, png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR);
}

static whet_status read_values(png_structp png, png_infop info, wh_decoded *decoded)
{
    png_read_info(png, info);
    png_colorp palette = NULL;
    if (png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE)
        png_get_PLTE(png, info, &palette, &decoded->palette_size);
    for (int i = 0; palette && i < decoded->palette_size; i++)
        decoded->palette[i] =
            (uint32_t)(palette[i].red << 16 | palette[i].green << 8 | palette[i].blue);
    png_set_packing(png);
    return read_image(png, info, decoded, png_get_channels(png, info) >= 3);
}

typedef whet_status (*png_reader)(png_structp png, png_infop info, wh_decoded *decoded);

static whet_status read_guarded(png_structp png, png_infop info, png_reader reader,
                                wh_decoded *decoded)
{
    if (setjmp(png_jmpbuf(png)))
        return WHET_BAD_FILE;
    return reader(png, info, decoded);
}

static whet_status decode(png_reader reader, wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    png_source source = {bytes, size};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, give_up, ignore_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &source, read_bytes);
    whet_status status =
        info ? read_guarded(png, info, reader, decoded)
             : WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for a PNG decoder");
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}

/* libpng would show only the chunks before the pixels. */
int wh_png_orientation(const uint8_t *bytes, size_t size)
{
    enum { SIGNATURE = 8, FRAME = 12 };
    static const char xmp_mark[] = "iTXtXML:com.adobe.xmp";
    int exif = 0;
    int xmp = 0;
    for (size_t at = SIGNATURE, length; !exif && at + FRAME <= size; at += FRAME + length) {
        length = WH_MIN(png_get_uint_32(bytes + at), size - at - FRAME);
        if (memcmp(bytes + at + 4, "eXIf", 4) == 0)
            exif = wh_exif_orientation(bytes + at + 8, length);
        else if (length > sizeof xmp_mark && memcmp(bytes + at + 4, xmp_mark, sizeof xmp_mark) == 0)
            xmp = wh_xmp_orientation(bytes + at + 8, length);
    }
    return exif ? exif : xmp;
}

whet_status wh_png_header(wh_image_header *header, const wh_file_start *start)
{
    enum { WIDTH = 16, HEIGHT = 20, DEPTH = 24 };
    if (start->count <= DEPTH || png_sig_cmp(start->bytes, 0, 8) != 0)
        return WH_FAIL(WHET_BAD_FILE, "the PNG is damaged: it has no header");
    png_uint_32 width = png_get_uint_32(start->bytes + WIDTH);
    png_uint_32 height = png_get_uint_32(start->bytes + HEIGHT);
    WH_TRY(wh_check_image_size(width, height));
    header->size =
        (wh_image_size){(int)width, (int)height, wh_png_orientation(start->bytes, start->count)};
    header->deep = start->bytes[DEPTH] == 16;
    header->may_turn_later = true;
    return WHET_OK;
}

whet_status wh_decode_png(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    decoded->orientation = wh_png_orientation(bytes, size);
    return decode(read_pixels, decoded, bytes, size);
}

whet_status wh_decode_png_mask(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    decoded->orientation = wh_png_orientation(bytes, size);
    return decode(read_values, decoded, bytes, size);
}
