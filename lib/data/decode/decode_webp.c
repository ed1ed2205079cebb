/* WebP through libwebp. An animation gives its first frame. */
#include "data/decode/decode.h"

#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

enum { LOSSLESS = 2 };

static int orientation_in(const WebPDemuxer *file, const char *name,
                          int (*find)(const uint8_t *bytes, size_t size))
{
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(file, name, 1, &found))
        return 0;
    int orientation = find(found.chunk.bytes, found.chunk.size);
    WebPDemuxReleaseChunkIterator(&found);
    return orientation;
}

static whet_status read_frame(wh_decoded *decoded, const WebPDemuxer *file,
                              const WebPIterator *frame)
{
    WH_TRY(wh_image_create(&decoded->image, WebPDemuxGetI(file, WEBP_FF_CANVAS_WIDTH),
                           WebPDemuxGetI(file, WEBP_FF_CANVAS_HEIGHT), WHET_PIXEL_RGB, WHET_U8));
    const whet_image *image = decoded->image;
    size_t size = (size_t)image->height * image->row_stride;
    size_t start = (size_t)frame->y_offset * image->row_stride + 3 * (size_t)frame->x_offset;
    if (frame->width != image->width || frame->height != image->height)
        memset(wh_image_row(image, 0), 0, size);
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return WH_FAIL(WHET_UNSUPPORTED, "this libwebp is not the one that whet was built for");
    config.output.colorspace = MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA =
        (WebPRGBABuffer){wh_image_row(image, 0) + start, (int)image->row_stride, size - start};
    VP8StatusCode result = WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
    if (result == VP8_STATUS_OUT_OF_MEMORY)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for a WebP decoder");
    decoded->lossy = config.input.format != LOSSLESS;
    return result == VP8_STATUS_OK ? WHET_OK : WH_FAIL(WHET_BAD_FILE, "the WebP is damaged");
}

whet_status wh_decode_webp(wh_decoded *decoded, const uint8_t *bytes, size_t size)
{
    WebPDemuxer *file = WebPDemux(&(WebPData){bytes, size});
    WebPIterator frame;
    if (!file || !WebPDemuxGetFrame(file, 1, &frame)) {
        WebPDemuxDelete(file);
        return WH_FAIL(WHET_BAD_FILE, "the WebP is damaged, or cut short");
    }
    decoded->orientation = orientation_in(file, "EXIF", wh_exif_orientation);
    if (!decoded->orientation)
        decoded->orientation = orientation_in(file, "XMP ", wh_xmp_orientation);
    whet_status status = read_frame(decoded, file, &frame);
    WebPDemuxReleaseIterator(&frame);
    WebPDemuxDelete(file);
    return status;
}
