/* Antialiased resizing: across, then down, with the filter widened by the reduction. The pretrained
 * models were trained with Pillow, so 8-bit images get its very bytes: weights have 22 binary
 * places, sums are exact, and each direction rounds. Only the part that the output shows is
 * computed. */
#include "data/transform/filter.h"

#include <math.h>
#include <string.h>

typedef float pixel __attribute__((vector_size(4 * sizeof(float))));

typedef double wide_pixel __attribute__((vector_size(4 * sizeof(double))));

typedef struct resizer {
    wh_axis_filter across;
    wh_axis_filter down;
    float *samples; /* one source row, as stored */
    pixel *source;  /* the same, in the output's channel order */
    pixel *ring;    /* the latest down.width rows, already resized across */
    wide_pixel *sums;
    pixel *line;
    float *packed;
} resizer;

static size_t lay_out(resizer *work, const wh_affine *map, const whet_preprocessing *preprocessing,
                      char *block)
{
    size_t used = 0;
    size_t line = (size_t)preprocessing->width * sizeof(pixel);
    wh_filter_lay_out(&work->across, &map->x, preprocessing->width, preprocessing->filter, block,
                      &used);
    wh_filter_lay_out(&work->down, &map->y, preprocessing->height, preprocessing->filter, block,
                      &used);
    work->samples = wh_take(block, &used, (size_t)map->x.length * sizeof(pixel));
    work->source = wh_take(block, &used, (size_t)map->x.length * sizeof(pixel));
    work->ring = wh_take(block, &used, (size_t)work->down.width * line);
    work->sums = wh_take(block, &used, 2 * line);
    work->line = wh_take(block, &used, line);
    work->packed = wh_take(block, &used, line);
    return used;
}

WH_VECTORISED static void round_to_bytes(pixel *pixels, int count)
{
    float *values = (float *)pixels;
    for (int i = 0; i < 4 * count; i++) {
        float clamped = values[i] < 0 ? 0 : values[i] > 255 ? 255 : values[i];
        values[i] = floorf(clamped + 0.5F);
    }
}

static void read_row(const resizer *work, const whet_image *image, int row,
                     whet_pixel_format wanted, wh_levels levels)
{
    int64_t channels = wh_channel_count(image->format);
    int count = work->across.end - work->across.begin;
    wh_load_floats(work->samples, wh_image_row(image, row), image->dtype,
                   work->across.begin * channels, 1, count * channels);
    wh_apply_levels(work->samples, count * channels, levels);
    int first = wh_is_blue_first(image->format) != wh_is_blue_first(wanted) ? 2 : 0;
    const float *sample = work->samples;
    for (int x = 0; x < count; x++, sample += channels)
        work->source[x] = (pixel){sample[first], sample[1], sample[2 - first], 0};
    if (wanted != WHET_PIXEL_GREY)
        return;
    /* ITU-R 601's luma. */
    for (int x = 0; x < count; x++)
        work->source[x][0] =
            0.299F * work->source[x][0] + 0.587F * work->source[x][1] + 0.114F * work->source[x][2];
    if (wh_is_plain_bytes(image, levels))
        round_to_bytes(work->source, count);
}

static pixel *ring_row(const resizer *work, int row)
{
    return work->ring + (ptrdiff_t)(row % work->down.width) * work->across.outputs;
}

/* With `whole`, a half rounds up before narrowing could turn a near miss into one. */
static inline pixel narrow(const wide_pixel *sum, bool whole)
{
    typedef int32_t integers __attribute__((vector_size(4 * sizeof(int32_t))));
    if (!whole)
        return __builtin_convertvector(*sum, pixel);
    integers rounded = __builtin_convertvector(*sum + 0.5, integers);
    rounded &= rounded > 0;
    return __builtin_convertvector((rounded | (rounded > 255)) & 255, pixel);
}

WH_VECTORISED static void resize_across(const resizer *work, pixel *out, bool whole)
{
    const wh_axis_filter *axis = &work->across;
    for (int x = 0; x < axis->outputs; x++) {
        const pixel *source = work->source + (axis->first[x] - axis->begin);
        wide_pixel sum = {0};
        for (int tap = 0; tap < axis->count[x]; tap++)
            sum += __builtin_convertvector(source[tap], wide_pixel) *
                   (axis->weights[x * axis->width + tap] / (double)(1 << WH_WEIGHT_BITS));
        out[x] = narrow(&sum, whole);
    }
}

WH_VECTORISED static void resize_down(const resizer *work, int y, bool whole)
{
    int count = work->across.outputs;
    memset(work->sums, 0, (size_t)count * sizeof *work->sums);
    for (int tap = 0; tap < work->down.count[y]; tap++) {
        const pixel *row = ring_row(work, work->down.first[y] + tap);
        double weight =
            work->down.weights[y * work->down.width + tap] / (double)(1 << WH_WEIGHT_BITS);
        for (int x = 0; x < count; x++)
            work->sums[x] += __builtin_convertvector(row[x], wide_pixel) * weight;
    }
    for (int x = 0; x < count; x++)
        work->line[x] = narrow(&work->sums[x], whole);
}

static void write_line(const resizer *work, void *out, whet_dtype dtype, int y, bool flip,
                       const whet_preprocessing *preprocessing)
{
    int width = preprocessing->width;
    int64_t channels = wh_channel_count(preprocessing->channels);
    pixel padding = {0};
    for (int channel = 0; channel < 3; channel++)
        padding[channel] = (float)wh_padding_colour(preprocessing, channel);
    for (int x = 0; x < width; x++)
        if (work->down.count[y] == 0 || work->across.count[x] == 0)
            work->line[x] = padding;
    if (dtype == WHET_U8)
        round_to_bytes(work->line, width);
    /* Each copy runs over into the next pixel's place, which the next copy then takes. */
    for (int x = 0; x < width; x++)
        memcpy(work->packed + x * channels, &work->line[flip ? width - 1 - x : x], sizeof(pixel));
    wh_store_floats(out, dtype, y * channels * width, 1, work->packed, width * channels);
}

/* Bytes in a batch of floats are resized as bytes, into the output's last quarter, and widened. */
static whet_status resample_and_widen(float *out, const whet_image *image, const wh_affine *map,
                                      const whet_preprocessing *preprocessing, wh_scratch *scratch)
{
    size_t count = 3 * (size_t)preprocessing->width * (size_t)preprocessing->height;
    uint8_t *bytes = (uint8_t *)(out + count) - count;
    WH_TRY(wh_resample_bytes(bytes, image, map, preprocessing, scratch));
    for (size_t i = 0; i < count; i++)
        out[i] = bytes[i];
    return WHET_OK;
}

whet_status wh_resample(void *out, whet_dtype dtype, const whet_image *image, const wh_affine *map,
                        const whet_preprocessing *preprocessing, wh_scratch *scratch)
{
    if (image->format == WHET_PIXEL_GREY)
        return wh_resample_grey(out, dtype, image, map, preprocessing, scratch);
    wh_levels levels = wh_levels_for(image, preprocessing);
    bool whole = wh_is_plain_bytes(image, levels);
    if (whole && preprocessing->channels != WHET_PIXEL_GREY)
        return dtype == WHET_U8 ? wh_resample_bytes(out, image, map, preprocessing, scratch)
                                : resample_and_widen(out, image, map, preprocessing, scratch);
    resizer work;
    WH_TRY(wh_scratch_reserve(scratch, lay_out(&work, map, preprocessing, NULL)));
    lay_out(&work, map, preprocessing, scratch->data);
    wh_filter_fill(&work.across, &map->x, preprocessing->filter);
    wh_filter_fill(&work.down, &map->y, preprocessing->filter);
    int next_row = work.down.begin;
    for (int y = 0; y < preprocessing->height; y++) {
        for (; next_row < work.down.first[y] + work.down.count[y]; next_row++) {
            read_row(&work, image, next_row, preprocessing->channels, levels);
            resize_across(&work, ring_row(&work, next_row), whole);
        }
        resize_down(&work, y, whole);
        write_line(&work, out, dtype, y, map->flip, preprocessing);
    }
    return WHET_OK;
}
