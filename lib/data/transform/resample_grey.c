/* The resize of grey images of any depth, in one channel. Going across, each output is a dot
 * product of whole vectors, with zeros after its weights. Plain bytes are summed as integers, which
 * gives Pillow's bytes, and all else as floats. */
#include "data/transform/filter.h"

#include <math.h>
#include <string.h>

enum { LANES = 8 };

typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t words __attribute__((vector_size(LANES * sizeof(int32_t))));

/* Each buffer but `line` holds integers where the samples are plain bytes, and otherwise floats. */
typedef struct resizer {
    wh_axis_filter across;
    wh_axis_filter down;
    wh_levels levels;
    bool whole;      /* the samples are plain bytes, and each direction rounds */
    int tap_vectors; /* for each output */
    void *weights;
    void *source;   /* one row, in 0 to 255 units, and then zeros */
    void *partials; /* a vector for each output, still to be added up */
    void *ring;     /* the latest down.width rows, already resized across */
    void *sums;
    float *line;
} resizer;

static size_t lay_out(resizer *work, const wh_affine *map, const whet_preprocessing *preprocessing,
                      char *block)
{
    size_t used = 0;
    size_t width = (size_t)preprocessing->width;
    wh_filter_lay_out(&work->across, &map->x, preprocessing->width, preprocessing->filter, block,
                      &used);
    wh_filter_lay_out(&work->down, &map->y, preprocessing->height, preprocessing->filter, block,
                      &used);
    work->tap_vectors = (work->across.width + LANES - 1) / LANES;
    size_t taps = (size_t)work->tap_vectors * sizeof(floats);
    work->weights = wh_take(block, &used, width * taps);
    work->source = wh_take(block, &used, (size_t)map->x.length * sizeof(float) + taps);
    work->partials = wh_take(block, &used, width * sizeof(floats));
    work->ring = wh_take(block, &used, (size_t)work->down.width * width * sizeof(float));
    work->sums = wh_take(block, &used, width * sizeof(float));
    work->line = wh_take(block, &used, width * sizeof(float));
    return used;
}

static float fraction_of(int32_t weight)
{
    return (float)weight / (1 << WH_WEIGHT_BITS);
}

static void pad_weights(const resizer *work)
{
    const wh_axis_filter *axis = &work->across;
    ptrdiff_t taps = (ptrdiff_t)work->tap_vectors * LANES;
    for (ptrdiff_t x = 0; x < axis->outputs; x++) {
        for (ptrdiff_t tap = 0; tap < taps; tap++) {
            int32_t weight = tap < axis->count[x] ? axis->weights[x * axis->width + tap] : 0;
            if (work->whole)
                ((int32_t *)work->weights)[x * taps + tap] = weight;
            else
                ((float *)work->weights)[x * taps + tap] = fraction_of(weight);
        }
        /* An output in the padding sums zeros, from anywhere. */
        axis->first[x] = axis->count[x] ? axis->first[x] - axis->begin : 0;
    }
    memset((float *)work->source + WH_MAX(axis->end - axis->begin, 0), 0,
           (size_t)taps * sizeof(float));
}

WH_VECTORISED static void read_row(const resizer *work, const whet_image *image, int row)
{
    const uint8_t *bytes = wh_image_row(image, row);
    int begin = work->across.begin;
    int count = work->across.end - begin;
    if (work->whole) {
        int32_t *restrict source = work->source;
        for (int x = 0; x < count; x++)
            source[x] = bytes[begin + x];
        return;
    }
    wh_load_floats(work->source, bytes, image->dtype, begin, 1, count);
    wh_apply_levels(work->source, count, work->levels);
}

static inline int32_t round_to_byte(int32_t sum)
{
    int32_t rounded = (sum + (1 << (WH_WEIGHT_BITS - 1))) >> WH_WEIGHT_BITS;
    return WH_MIN(WH_MAX(rounded, 0), 255);
}

#define AS_IT_IS(number) (number)

/* Both directions, for one type of sum. */
#define DEFINE_RESIZING(type, vector, weight_of, finish) \
    WH_VECTORISED static void vector##_across(const resizer *work, int row) \
    { \
        ptrdiff_t outputs = work->across.outputs; \
        int count = work->tap_vectors; \
        const vector *weights = work->weights; \
        for (ptrdiff_t x = 0; x < outputs; x++) { \
            const type *source = (const type *)work->source + work->across.first[x]; \
            vector sum = {0}; \
            for (ptrdiff_t i = 0; i < count; i++) { \
                vector samples; \
                memcpy(&samples, source + i * LANES, sizeof samples); \
                sum += samples * *weights++; \
            } \
            ((vector *)work->partials)[x] = sum; \
        } \
        __typeof__(type) *restrict out = (type *)work->ring + row % work->down.width * outputs; \
        for (ptrdiff_t x = 0; x < outputs; x++) { \
            const type *p = (const type *)work->partials + x * LANES; \
            out[x] = finish(((p[0] + p[1]) + (p[2] + p[3])) + ((p[4] + p[5]) + (p[6] + p[7]))); \
        } \
    } \
\
    WH_VECTORISED static void vector##_down(const resizer *work, int y) \
    { \
        const wh_axis_filter *axis = &work->down; \
        ptrdiff_t outputs = work->across.outputs; \
        __typeof__(type) *restrict sums = memset(work->sums, 0, (size_t)outputs * sizeof(type)); \
        for (int tap = 0; tap < axis->count[y]; tap++) { \
            const type *row = (type *)work->ring + (axis->first[y] + tap) % axis->width * outputs; \
            type weight = weight_of(axis->weights[(ptrdiff_t)y * axis->width + tap]); \
            for (ptrdiff_t x = 0; x < outputs; x++) \
                sums[x] += row[x] * weight; \
        } \
        for (ptrdiff_t x = 0; x < outputs; x++) \
            work->line[x] = (float)finish(sums[x]); \
    }

DEFINE_RESIZING(int32_t, words, AS_IT_IS, round_to_byte)
DEFINE_RESIZING(float, floats, fraction_of, AS_IT_IS)

static inline uint8_t to_byte(float value)
{
    float raised = value > 0 ? value : 0;
    return (uint8_t)((raised < 255 ? raised : 255) + 0.5F);
}

/* Gives each of the output's channels the line. */
WH_VECTORISED static void spread(void *restrict out, whet_dtype dtype, const float *line,
                                 ptrdiff_t width, int channels)
{
    uint8_t *bytes = out;
    float *values = out;
    for (ptrdiff_t x = 0; dtype == WHET_U8 && channels == 1 && x < width; x++)
        bytes[x] = to_byte(line[x]);
    for (ptrdiff_t x = 0; dtype == WHET_U8 && channels == 3 && x < width; x++)
        bytes[3 * x] = bytes[3 * x + 1] = bytes[3 * x + 2] = to_byte(line[x]);
    for (ptrdiff_t x = 0; dtype == WHET_F32 && channels == 1 && x < width; x++)
        values[x] = line[x];
    for (ptrdiff_t x = 0; dtype == WHET_F32 && channels == 3 && x < width; x++)
        values[3 * x] = values[3 * x + 1] = values[3 * x + 2] = line[x];
}

static void write_line(const resizer *work, char *out, whet_dtype dtype, int y, bool flip,
                       const whet_preprocessing *preprocessing)
{
    int channels = wh_channel_count(preprocessing->channels);
    ptrdiff_t last = preprocessing->width - 1;
    for (ptrdiff_t x = 0; flip && x < last - x; x++) {
        float left = work->line[x];
        work->line[x] = work->line[last - x];
        work->line[last - x] = left;
    }
    spread(out, dtype, work->line, last + 1, channels);
    const int *inside = work->across.count;
    if (work->down.count[y] && inside[0] && inside[last])
        return;
    size_t size = (size_t)channels * wh_dtype_size(dtype);
    wh_pixel padding = wh_padding_pixel(preprocessing, dtype);
    for (ptrdiff_t x = 0; x <= last; x++)
        if (work->down.count[y] == 0 || inside[x] == 0)
            memcpy(out + (size_t)(flip ? last - x : x) * size, &padding, size);
}

whet_status wh_resample_grey(void *out, whet_dtype dtype, const whet_image *image,
                             const wh_affine *map, const whet_preprocessing *preprocessing,
                             wh_scratch *scratch)
{
    resizer work = {.levels = wh_levels_for(image, preprocessing)};
    work.whole = wh_is_plain_bytes(image, work.levels);
    WH_TRY(wh_scratch_reserve(scratch, lay_out(&work, map, preprocessing, NULL)));
    lay_out(&work, map, preprocessing, scratch->data);
    wh_filter_fill(&work.across, &map->x, preprocessing->filter);
    wh_filter_fill(&work.down, &map->y, preprocessing->filter);
    pad_weights(&work);
    size_t row_size = (size_t)preprocessing->width *
                      (size_t)wh_channel_count(preprocessing->channels) * wh_dtype_size(dtype);
    int next_row = work.down.begin;
    for (int y = 0; y < preprocessing->height; y++) {
        for (; next_row < work.down.first[y] + work.down.count[y]; next_row++) {
            read_row(&work, image, next_row);
            (work.whole ? words_across : floats_across)(&work, next_row);
        }
        (work.whole ? words_down : floats_down)(&work, y);
        write_line(&work, (char *)out + (size_t)y * row_size, dtype, y, map->flip, preprocessing);
    }
    return WHET_OK;
}
