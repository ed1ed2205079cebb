/* Checks images and preprocessing, and decides which part of an image a model sees. */
#include "data/transform/preprocess.h"

#include <math.h>

enum { MAX_INPUT_SIDE = 16384, LEAST_TILE = 32 };

void whet_preprocessing_init(whet_preprocessing *preprocessing, size_t size)
{
    whet_preprocessing imagenet = {.width = 224,
                                   .height = 224,
                                   .crop_fraction = 0.875,
                                   .mean = {123.675, 116.28, 103.53},
                                   .std = {58.395, 57.12, 57.375}};
    wh_sized_write(preprocessing, size, &imagenet, sizeof imagenet);
}

/* Numbers that were saved as text may have lost their last digits. */
static bool differ(const double *a, const double *b, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (fabs(a[i] - b[i]) > 1e-9 * fabs(a[i]))
            return true;
    return false;
}

static const char *const setting_names[] = {
    "size", "fit", "filter",  "crop fraction",   "order of channels",
    "mean", "std", "padding", "choice of levels"};

unsigned wh_compare_preprocessing(const whet_preprocessing *a, const whet_preprocessing *b)
{
    const bool differs[WH_COUNT(setting_names)] = {
        a->width != b->width || a->height != b->height,
        a->fit != b->fit,
        a->filter != b->filter,
        differ(&a->crop_fraction, &b->crop_fraction, 1),
        a->channels != b->channels,
        differ(a->mean, b->mean, wh_channel_count(a->channels)),
        differ(a->std, b->std, wh_channel_count(a->channels)),
        differ(&a->padding, &b->padding, 1),
        differ(a->levels, b->levels, 2)};
    unsigned settings = 0;
    for (size_t i = 0; i < WH_COUNT(differs); i++)
        settings |= (unsigned)differs[i] << i;
    return settings;
}

const char *wh_setting_name(unsigned settings)
{
    return setting_names[__builtin_ctz(settings)];
}

whet_status wh_preprocessing_validate(const whet_preprocessing *preprocessing)
{
    const whet_preprocessing *p = preprocessing;
    WH_REQUIRE(WH_MIN(p->width, p->height) >= 1 && WH_MAX(p->width, p->height) <= MAX_INPUT_SIDE,
               "the input size is %dx%d; each side must be from 1 to %d", p->width, p->height,
               MAX_INPUT_SIDE);
    WH_REQUIRE((unsigned)p->fit <= WHET_FIT_TILE && (unsigned)p->filter <= WHET_FILTER_BICUBIC,
               "the preprocessing has an unknown fit or filter");
    WH_REQUIRE(!wh_is_tiled(p) || WH_MIN(p->width, p->height) >= LEAST_TILE,
               "the tiles are %dx%d; each side must be at least %d", p->width, p->height,
               LEAST_TILE);
    WH_REQUIRE(p->crop_fraction >= 0.01 && p->crop_fraction <= 1,
               "the crop fraction is %g; it must be from 0.01 to 1", p->crop_fraction);
    WH_REQUIRE(p->channels == WHET_PIXEL_RGB || p->channels == WHET_PIXEL_BGR ||
                   p->channels == WHET_PIXEL_GREY,
               "a model's channels must be RGB, BGR or grey");
    WH_REQUIRE(p->padding >= 0 && p->padding <= 255, "the padding is %g; it must be from 0 to 255",
               p->padding);
    WH_REQUIRE(!wh_has_levels(p) || (fabs(p->levels[0]) <= 1e30 && fabs(p->levels[1]) <= 1e30 &&
                                     (float)p->levels[1] - (float)p->levels[0] >= 1e-30F),
               "the levels are %g and %g; the first must be the lower, and both within 1e30 of 0",
               p->levels[0], p->levels[1]);
    for (int i = 0; i < 3; i++)
        WH_REQUIRE(isfinite(p->mean[i]) && isfinite(p->std[i]) && p->std[i] > 0,
                   "channel %d has mean %g and deviation %g; both must be finite, and the "
                   "deviation above 0",
                   i, p->mean[i], p->std[i]);
    return WHET_OK;
}

whet_status wh_image_complete(whet_image *image)
{
    WH_REQUIRE(WH_MIN(image->width, image->height) >= 1 &&
                   WH_MAX(image->width, image->height) <= WH_MAX_IMAGE_SIDE,
               "it is %dx%d; each side must be from 1 to %d", image->width, image->height,
               WH_MAX_IMAGE_SIDE);
    WH_REQUIRE((unsigned)image->format <= WHET_PIXEL_GREY &&
                   (unsigned)image->memory <= WHET_MEMORY_DEVICE,
               "its format or memory is unknown: zero the struct before filling it");
    WH_REQUIRE(image->dtype == WHET_U8 || image->dtype == WHET_U16 || image->dtype == WHET_F32,
               "its dtype must be WHET_U8, WHET_U16 or WHET_F32");
    size_t sample = wh_dtype_size(image->dtype);
    size_t packed = (size_t)image->width * wh_pixel_size(image);
    if (image->row_stride == 0)
        image->row_stride = packed;
    size_t distance = WH_MIN(image->row_stride, -image->row_stride);
    WH_REQUIRE(
        distance >= packed && distance <= UINT32_MAX && distance % sample == 0,
        "its row stride is %td bytes; a row of %d %s pixels needs a multiple of %zu from %zu",
        (ptrdiff_t)image->row_stride, image->width, wh_dtype_name(image->dtype), sample, packed);
    if (image->black == 0 && image->white == 0)
        image->white = wh_usual_white(image->dtype);
    WH_REQUIRE(isfinite(image->black) && isfinite(image->white) && image->black != image->white,
               "its range is %g to %g; black and white must be finite and differ", image->black,
               image->white);
    return WHET_OK;
}

/* rint sends a half to the even side, as torchvision's centre crop does. */
static wh_axis_map centred(int length, double scaled, int wanted)
{
    int64_t whole = WH_MAX((int64_t)scaled, 1);
    return (wh_axis_map){0, length, whole, (int64_t)rint((double)(whole - wanted) / 2), wanted};
}

wh_affine wh_fit(const whet_preprocessing *preprocessing, int width, int height)
{
    if (wh_is_tiled(preprocessing))
        return (wh_affine){.x = wh_tile_axis(0, width, preprocessing->width),
                           .y = wh_tile_axis(0, height, preprocessing->height)};
    double fraction = wh_crops(preprocessing) ? preprocessing->crop_fraction : 1;
    double across = floor(preprocessing->width / fraction);
    double down = floor(preprocessing->height / fraction);
    if (preprocessing->fit == WHET_FIT_CROP || preprocessing->fit == WHET_FIT_LETTERBOX) {
        bool wider = width * down > height * across;
        if (wider == (preprocessing->fit == WHET_FIT_CROP))
            across = down * width / height;
        else
            down = across * height / width;
    }
    return (wh_affine){.x = centred(width, across, preprocessing->width),
                       .y = centred(height, down, preprocessing->height)};
}
