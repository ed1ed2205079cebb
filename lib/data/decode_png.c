/* PNG through libpng. Samples are taken as stored, with no gamma or background, as Pillow does. */
#include "data/decode.h"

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

static whet_status read_pixels(png_structp png, png_infop info, wh_decoded *decoded)
{
    png_read_info(png, info);
    WH_TRY(wh_image_create(&decoded->image, png_get_image_width(png, info),
                           png_get_image_height(png, info)));
    png_bytep exif;
    png_uint_32 exif_size;
    if (png_get_eXIf_1(png, info, &exif_size, &exif))
        decoded->orientation = wh_exif_orientation(exif, exif_size);
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < passes; pass++)
        for (int row = 0; row < decoded->image->height; row++)
            png_read_row(png, wh_image_row(decoded->image, row), NULL);
    return WHET_OK;
}

static whet_status read_guarded(png_structp png, png_infop info, wh_decoded *decoded)
{
    if (setjmp(png_jmpbuf(png)))
        return WHET_BAD_FILE;
    return read_pixels(png, info, decoded);
}

whet_status wh_decode_png(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    png_source source = {bytes, size};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, give_up, ignore_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &source, read_bytes);
    whet_status status =
        info ? read_guarded(png, info, decoded)
             : WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for a PNG decoder");
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
