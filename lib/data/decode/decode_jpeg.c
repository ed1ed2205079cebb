/* JPEG through libjpeg, whose errors come back by longjmp rather than ending the process. */
#include "data/decode/decode.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

/* These two need stdio.h before them, and this order. */
/* clang-format off */
#include <jpeglib.h>
#include <jerror.h>
/* clang-format on */

/* Each scan of a progressive file costs a pass over the image, however few bytes it has. */
enum { MAX_SCANS = 500 };

/* Huffman coding spends at least a bit on each block of 8x8. A larger image than its file can hold
 * would be filled with grey, which is harmless only while it is small. */
enum { PIXELS_PER_BYTE = 512, HARMLESS_PIXELS = 1 << 24 };

/* Chroma is interpolated, so pixels this near to the side of a crop differ from the whole image's.
 */
enum { MARGIN = 8 };

typedef struct jpeg_reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    wh_image_size *measured; /* if it is set, only the header is read */
} jpeg_reader;

static void give_up(j_common_ptr jpeg)
{
    char text[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, text);
    wh_set_error("the JPEG is damaged: %s", text);
    longjmp(((jpeg_reader *)jpeg)->escape, 1);
}

/* Cameras' files often draw harmless warnings. A file that ends early would get invented pixels,
 * and so would a large image whose data stops at a marker. */
static void on_warning(j_common_ptr jpeg, int level)
{
    const struct jpeg_decompress_struct *header = &((jpeg_reader *)jpeg)->jpeg;
    bool large = (size_t)header->image_width * header->image_height > HARMLESS_PIXELS;
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || (large && code == JWRN_HIT_MARKER)))
        give_up(jpeg);
}

static void limit_scans(j_common_ptr jpeg)
{
    jpeg_reader *reader = (jpeg_reader *)jpeg;
    if (reader->jpeg.input_scan_number > MAX_SCANS) {
        wh_set_error("the JPEG has over %d scans", MAX_SCANS);
        longjmp(reader->escape, 1);
    }
}

/* JPEG files hold CMYK inverted, as Photoshop first wrote it. */
static void convert_cmyk(uint8_t *rgb, const uint8_t *cmyk, int width)
{
    for (int x = 0; x < width; x++, cmyk += 4)
        for (int channel = 0; channel < 3; channel++)
            *rgb++ = (uint8_t)((cmyk[channel] * cmyk[3] + 127) / 255);
}

static int find_orientation(const struct jpeg_decompress_struct *jpeg)
{
    static const char xmp_mark[] = "http://ns.adobe.com/xap/1.0/";
    int exif = 0;
    int xmp = 0;
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker && !exif; marker = marker->next) {
        if (marker->data_length > 6 && memcmp(marker->data, "Exif\0", 6) == 0)
            exif = wh_exif_orientation(marker->data, marker->data_length);
        else if (marker->data_length > sizeof xmp_mark &&
                 memcmp(marker->data, xmp_mark, sizeof xmp_mark) == 0)
            xmp = wh_xmp_orientation(marker->data, marker->data_length);
    }
    return exif ? exif : xmp;
}

static void choose_scale(struct jpeg_decompress_struct *jpeg, wh_view *view, int orientation)
{
    view->width =
        (int)(orientation >= WH_FIRST_QUARTER_TURN ? jpeg->image_height : jpeg->image_width);
    view->height =
        (int)(orientation >= WH_FIRST_QUARTER_TURN ? jpeg->image_width : jpeg->image_height);
    view->reducible = true;
    view->choose(view);
    jpeg->scale_num = 1;
    jpeg->scale_denom = 1U << view->halvings;
}

/* Narrows the output to about the box, and skips to its first row. */
static wh_box crop(struct jpeg_decompress_struct *jpeg, wh_box box)
{
    JDIMENSION left = (JDIMENSION)WH_MAX(box.x - MARGIN, 0);
    JDIMENSION width = WH_MIN((JDIMENSION)(box.x + box.width + MARGIN), jpeg->output_width) - left;
    jpeg_crop_scanline(jpeg, &left, &width);
    jpeg_skip_scanlines(jpeg, (JDIMENSION)box.y);
    return (wh_box){(int)left, box.y, (int)width, box.height};
}

static void read_rows(struct jpeg_decompress_struct *jpeg, const whet_image *image)
{
    JSAMPARRAY inks = NULL;
    if (jpeg->out_color_space == JCS_CMYK)
        inks = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 4 * jpeg->output_width, 1);
    for (int y = 0; y < image->height; y++) {
        JSAMPROW row = wh_image_row(image, y);
        jpeg_read_scanlines(jpeg, inks ? inks : &row, 1);
        if (inks)
            convert_cmyk(row, inks[0], image->width);
    }
}

static whet_status read_pixels(struct jpeg_decompress_struct *jpeg, wh_decoded *decoded,
                               const uint8_t *bytes, size_t size)
{
    if ((size_t)jpeg->image_width * jpeg->image_height >
        WH_MAX(size * PIXELS_PER_BYTE, HARMLESS_PIXELS))
        return WH_FAIL(WHET_BAD_FILE, "the JPEG is damaged: %zu bytes cannot hold %ux%u pixels",
                       size, jpeg->image_width, jpeg->image_height);
    int orientation = decoded->orientation = find_orientation(jpeg);
    decoded->lossy = true;
    wh_view *view = decoded->view;
    if (view)
        choose_scale(jpeg, view, orientation);
    bool grey = jpeg->out_color_space == JCS_GRAYSCALE;
    if (!grey && jpeg->out_color_space != JCS_CMYK)
        jpeg->out_color_space = JCS_RGB;
    jpeg_start_decompress(jpeg);
    int width = (int)jpeg->output_width;
    int height = (int)jpeg->output_height;
    wh_box box = {0, 0, width, height};
    /* A file that may be cut short is read to its end, so that no crop hides the damage. */
    bool is_complete = memcmp(bytes + size - 2, "\xff\xd9", 2) == 0;
    if (view && is_complete && !jpeg_has_multiple_scans(jpeg))
        box = crop(jpeg, wh_box_as_stored(view->box, orientation, width, height));
    if (view)
        view->box = wh_box_upright(box, orientation, width, height);
    WH_TRY(wh_image_create(&decoded->image, box.width, box.height,
                           grey ? WHET_PIXEL_GREY : WHET_PIXEL_RGB, WHET_U8));
    read_rows(jpeg, decoded->image);
    return WHET_OK;
}

static whet_status read_size(struct jpeg_decompress_struct *jpeg, wh_image_size *size)
{
    *size =
        (wh_image_size){(int)jpeg->image_width, (int)jpeg->image_height, find_orientation(jpeg)};
    return WHET_OK;
}

static whet_status read_guarded(jpeg_reader *reader, wh_decoded *decoded, const uint8_t *bytes,
                                size_t size)
{
    if (setjmp(reader->escape))
        return reader->errors.msg_code == JERR_OUT_OF_MEMORY ? WHET_OUT_OF_MEMORY : WHET_BAD_FILE;
    jpeg_create_decompress(&reader->jpeg);
    reader->jpeg.progress = &reader->progress;
    jpeg_mem_src(&reader->jpeg, bytes, size);
    jpeg_save_markers(&reader->jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&reader->jpeg, TRUE);
    WH_TRY(wh_check_image_size(reader->jpeg.image_width, reader->jpeg.image_height));
    return reader->measured ? read_size(&reader->jpeg, reader->measured)
                            : read_pixels(&reader->jpeg, decoded, bytes, size);
}

static whet_status read_jpeg(wh_decoded *decoded, wh_image_size *measured, const uint8_t *bytes,
                             size_t size)
{
    jpeg_reader reader = {.progress.progress_monitor = limit_scans, .measured = measured};
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = give_up;
    reader.errors.emit_message = on_warning;
    whet_status status = read_guarded(&reader, decoded, bytes, size);
    jpeg_destroy_decompress(&reader.jpeg);
    return status;
}

whet_status wh_decode_jpeg(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    return read_jpeg(decoded, NULL, bytes, size);
}

whet_status wh_measure_jpeg(wh_image_size *size, const uint8_t *bytes, size_t count)
{
    return read_jpeg(&(wh_decoded){0}, size, bytes, count);
}
