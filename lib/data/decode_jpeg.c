/* JPEG through libjpeg, whose errors come back by longjmp rather than ending the process. */
#include "data/decode.h"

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

typedef struct jpeg_reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
} jpeg_reader;

static void give_up(j_common_ptr jpeg)
{
    char text[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, text);
    wh_set_error("the JPEG is damaged: %s", text);
    longjmp(((jpeg_reader *)jpeg)->escape, 1);
}

/* Cameras' files often draw harmless warnings. A file that ends early would get invented pixels. */
static void on_warning(j_common_ptr jpeg, int level)
{
    if (level < 0 && jpeg->err->msg_code == JWRN_JPEG_EOF)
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

static whet_status read_pixels(struct jpeg_decompress_struct *jpeg, wh_decoded *decoded)
{
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker && !decoded->orientation;
         marker = marker->next)
        if (marker->data_length > 6 && memcmp(marker->data, "Exif\0", 6) == 0)
            decoded->orientation = wh_exif_orientation(marker->data + 6, marker->data_length - 6);
    WH_TRY(wh_image_create(&decoded->image, jpeg->image_width, jpeg->image_height));
    bool cmyk = jpeg->out_color_space == JCS_CMYK;
    if (!cmyk)
        jpeg->out_color_space = JCS_RGB;
    jpeg_start_decompress(jpeg);
    JSAMPARRAY inks =
        cmyk ? jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 4 * jpeg->output_width, 1)
             : NULL;
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = wh_image_row(decoded->image, jpeg->output_scanline);
        jpeg_read_scanlines(jpeg, inks ? inks : &row, 1);
        if (inks)
            convert_cmyk(row, inks[0], decoded->image->width);
    }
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
    return read_pixels(&reader->jpeg, decoded);
}

whet_status wh_decode_jpeg(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    jpeg_reader reader = {.progress.progress_monitor = limit_scans};
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = give_up;
    reader.errors.emit_message = on_warning;
    whet_status status = read_guarded(&reader, decoded, bytes, size);
    jpeg_destroy_decompress(&reader.jpeg);
    return status;
}
