/* The mask of an anomalous image's defects. Tools draw them as 1, as 255, in colour or with soft
 * edges, so a defect is whatever is over half as bright as the brightest pixel. */
#include "data/dataset.h"

static float brightness(const whet_image *image, int row, int column)
{
    int64_t channels = wh_channel_count(image->format);
    float values[4];
    wh_load_floats(values, (const char *)image->data + row * (ptrdiff_t)image->row_stride,
                   image->dtype, column * channels, 1, channels);
    return channels < 3 ? values[0] : fmaxf(fmaxf(values[0], values[1]), values[2]);
}

whet_status wh_take_defects(wh_example *example, const whet_image *drawn)
{
    int width = example->image->width;
    int height = example->image->height;
    if (drawn->width != width || drawn->height != height)
        return WH_FAIL(WHET_BAD_FILE, "the mask is %dx%d, and its image %dx%d", drawn->width,
                       drawn->height, width, height);
    WH_TRY(wh_image_create(&example->mask, width, height, WHET_PIXEL_GREY, WHET_U16));
    float brightest = 0;
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++)
            brightest = fmaxf(brightest, brightness(drawn, y, x));
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++)
            wh_mask_row(example->mask, y)[x] = brightness(drawn, y, x) > brightest / 2;
    return WHET_OK;
}
