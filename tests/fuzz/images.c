/* Fuzzes the code around the image decoders: telling formats apart, orientation, crops, masks, and
 * stb_image, which is compiled into the library. */
#include "fuzz.h"

#include "data/decode/decode.h"

#include <png.h>
#include <tiffio.h>
#include <webp/encode.h>

/* It needs stdio.h before it. */
#include <jpeglib.h>

enum { WIDTH = 35, HEIGHT = 18 };

static uint8_t pixels[HEIGHT][4 * WIDTH];

static void add_jpeg_seed(J_COLOR_SPACE space, int channels, bool progressive)
{
    static const uint8_t exif[] = "Exif\0\0MM\0*\0\0\0\10\0\1\1\22\0\3\0\0\0\1\0\6\0\0\0\0\0";
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    unsigned char *bytes = NULL;
    unsigned long size = 0;
    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &size);
    jpeg.image_width = WIDTH;
    jpeg.image_height = HEIGHT;
    jpeg.input_components = channels;
    jpeg.in_color_space = space;
    jpeg_set_defaults(&jpeg);
    if (progressive)
        jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif, sizeof exif);
    for (int y = 0; y < HEIGHT; y++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){pixels[y]}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    add_seed(bytes, size);
    free(bytes);
}

static void add_png_seed(png_uint_32 format)
{
    png_image image = {.version = PNG_IMAGE_VERSION, .width = 5, .height = 3, .format = format};
    if (png_image_write_to_file(&image, "seed.png", 0, pixels, 0, NULL))
        add_seed_file("seed.png");
}

static void add_tiff_seed(int bits, int channels, int photometric, int compression, bool tiled)
{
    enum { SIDE = 16, MOST_BYTES = 4 * 4 * SIDE * SIDE };
    static uint8_t samples[MOST_BYTES];
    static uint16_t palette[256];
    TIFF *tiff = TIFFOpen("seed.tif", tiled ? "wb8" : "w");
    if (!tiff)
        return;
    TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, SIDE - 3);
    TIFFSetField(tiff, TIFFTAG_IMAGELENGTH, 3);
    TIFFSetField(tiff, TIFFTAG_BITSPERSAMPLE, bits);
    TIFFSetField(tiff, TIFFTAG_SAMPLEFORMAT, bits == 32 ? SAMPLEFORMAT_IEEEFP : SAMPLEFORMAT_UINT);
    TIFFSetField(tiff, TIFFTAG_SAMPLESPERPIXEL, channels);
    TIFFSetField(tiff, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, photometric);
    TIFFSetField(tiff, TIFFTAG_COMPRESSION, compression);
    TIFFSetField(tiff, TIFFTAG_ORIENTATION, ORIENTATION_RIGHTTOP);
    if (photometric == PHOTOMETRIC_PALETTE)
        TIFFSetField(tiff, TIFFTAG_COLORMAP, palette, palette, palette);
    memcpy(samples, pixels, sizeof pixels);
    if (tiled) {
        TIFFSetField(tiff, TIFFTAG_TILEWIDTH, SIDE);
        TIFFSetField(tiff, TIFFTAG_TILELENGTH, SIDE);
        TIFFWriteEncodedTile(tiff, 0, samples, TIFFTileSize(tiff));
    } else {
        TIFFWriteEncodedStrip(tiff, 0, samples, TIFFStripSize(tiff));
    }
    TIFFClose(tiff);
    add_seed_file("seed.tif");
}

static void start_image(void)
{
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i / sizeof *pixels][i % sizeof *pixels] = (uint8_t)(i * i / 7);
    add_jpeg_seed(JCS_RGB, 3, false);
    add_jpeg_seed(JCS_GRAYSCALE, 1, true);
    add_jpeg_seed(JCS_CMYK, 4, false);
    add_png_seed(PNG_FORMAT_GRAY);
    add_png_seed(PNG_FORMAT_RGBA);
    add_png_seed(PNG_FORMAT_LINEAR_Y);
    add_tiff_seed(16, 1, PHOTOMETRIC_MINISBLACK, COMPRESSION_LZW, false);
    add_tiff_seed(12, 1, PHOTOMETRIC_MINISWHITE, COMPRESSION_NONE, true);
    add_tiff_seed(32, 3, PHOTOMETRIC_RGB, COMPRESSION_NONE, false);
    add_tiff_seed(4, 1, PHOTOMETRIC_PALETTE, COMPRESSION_PACKBITS, true);
    add_tiff_seed(8, 4, PHOTOMETRIC_SEPARATED, COMPRESSION_NONE, false);
    uint8_t *webp;
    size_t size = WebPEncodeRGBA(*pixels, 5, 3, sizeof *pixels, 50, &webp);
    add_seed(webp, size);
    WebPFree(webp);
    TEXT_SEED("P6 2 1 255\nabcdef");
    TEXT_SEED("P5 2 1 4095\nabcd");
    TEXT_SEED("GIF89a\1\0\1\0\x80\0\0abcdef,\0\0\0\0\1\0\1\0\0\2\2\x44\1\0;");
    TEXT_SEED("BM\x1e\0\0\0\0\0\0\0\x1a\0\0\0\x0c\0\0\0\1\0\1\0\1\0\x18\0abc\0");
    TEXT_SEED("\0\0\x0a\0\0\0\0\0\0\0\0\0\2\0\2\0\x18\0\x83xyz");
}

static size_t choice;

/* The lower right part, at a reduction that follows from the input. */
static void choose_corner(wh_view *view)
{
    view->halvings = (int)(choice % (WH_MAX_HALVINGS + 1));
    wh_box whole = wh_whole_view(view);
    view->box = (wh_box){whole.width / 2, whole.height / 2, whole.width - whole.width / 2,
                         whole.height - whole.height / 2};
}

static void touch_ends(const whet_image *image)
{
    touch(wh_image_row(image, 0), image->row_stride);
    touch(wh_image_row(image, image->height - 1), image->row_stride);
}

static void run_image(const uint8_t *bytes, size_t size)
{
    whet_image *image = NULL;
    wh_view view = {.choose = choose_corner};
    choice = size / 2;
    if (worked(wh_image_decode(&image, bytes, size, size % 2 ? &view : NULL))) {
        touch_ends(image);
        wh_box given = view.box;
        choose_corner(&view);
        if (view.reducible && (given.x > view.box.x || given.y > view.box.y ||
                               given.x + image->width < view.box.x + view.box.width ||
                               given.y + image->height < view.box.y + view.box.height))
            give_up("a cropped image must hold the box that was asked for");
    }
    whet_image_free(image);
    wh_decoded mask = {0};
    if (worked(wh_decode_mask(&mask, bytes, size)))
        touch_ends(mask.image);
    whet_image_free(mask.image);
}

const fuzz_target fuzz_image = {"image", start_image, run_image};
