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

static whet_status read_pixels(png_structp png, png_infop info, wh_decoded *decoded)
{
    png_read_info(png, info);
    WH_TRY(wh_image_create(&decoded->image, png_get_image_width(png, info),
                           png_get_image_height(png, info)));
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    read_rows(png, info, decoded->image);
    return WHET_OK;
}

/* Turns rows of `size` bytes a pixel into u16 values, in place. */
static void pack_values(whet_image *mask, size_t size)
{
    size_t width = (size_t)mask->width;
    for (int row = 0; row < mask->height; row++) {
        uint8_t *stored = wh_image_row(mask, row);
        /* Single bytes move out of the way of the values that will take their place. */
        if (size == 1)
            stored = memmove(stored + 2 * width, stored, width);
        for (size_t i = 0; i < width; i++, stored += size)
            wh_mask_row(mask, row)[i] =
                (uint16_t)(size == 2 ? stored[0] << 8 | stored[1] : stored[0]);
    }
    *mask = (whet_image){mask->data, mask->width,     mask->height,
                         2 * width,  WHET_PIXEL_GREY, .dtype = WHET_U16};
}

static whet_status read_values(png_structp png, png_infop info, wh_decoded *decoded)
{
    png_read_info(png, info);
    WH_TRY(wh_image_create(&decoded->image, png_get_image_width(png, info),
                           png_get_image_height(png, info)));
    bool colour = png_get_channels(png, info) >= 3;
    bool deep = png_get_bit_depth(png, info) == 16;
    if (colour && deep)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "the mask has 16-bit colours; save it as grey, or with 8 bits a channel");
    png_colorp palette = NULL;
    if (png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE)
        png_get_PLTE(png, info, &palette, &decoded->palette_size);
    for (int i = 0; palette && i < decoded->palette_size; i++)
        decoded->palette[i] =
            (uint32_t)(palette[i].red << 16 | palette[i].green << 8 | palette[i].blue);
    png_set_packing(png);
    png_set_strip_alpha(png);
    read_rows(png, info, decoded->image);
    if (!colour)
        pack_values(decoded->image, 1 + deep);
    return WHET_OK;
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
