/* The usual resize, of colour bytes, in integers. A pixel is a 32-bit word, and a vector holds
 * eight that share a weight: one from each of eight rows when going across, and eight neighbours
 * when going down. */
#include "data/transform/filter.h"

#include <string.h>

enum { LANES = 8 };

typedef int32_t words __attribute__((vector_size(LANES * sizeof(int32_t))));

typedef struct resizer {
    wh_axis_filter across;
    wh_axis_filter down;
    int vectors;    /* in a row of output */
    int ring_rows;  /* a multiple of LANES */
    words *columns; /* eight source rows, a column to a vector */
    words *ring;    /* the latest rows, already resized across */
    const words **taps;
    words *line;
} resizer;

static size_t lay_out(resizer *work, const wh_affine *map, const whet_preprocessing *preprocessing,
                      char *block)
{
    size_t used = 0;
    wh_filter_lay_out(&work->across, &map->x, preprocessing->width, preprocessing->filter, block,
                      &used);
    wh_filter_lay_out(&work->down, &map->y, preprocessing->height, preprocessing->filter, block,
                      &used);
    work->vectors = (preprocessing->width + LANES - 1) / LANES;
    work->ring_rows = (work->down.width / LANES + 2) * LANES;
    size_t line = (size_t)work->vectors * sizeof(words);
    work->columns = wh_take(block, &used, (size_t)map->x.length * sizeof(words));
    work->ring = wh_take(block, &used, (size_t)work->ring_rows * line);
    work->taps = wh_take(block, &used, (size_t)work->down.width * sizeof *work->taps);
    work->line = wh_take(block, &used, line);
    return used;
}

typedef struct sums {
    words first, second, third;
} sums;

static inline void add_tap(sums *total, const words *pixels, int32_t weight)
{
    total->first += (*pixels & 255) * weight;
    total->second += (*pixels >> 8 & 255) * weight;
    total->third += (*pixels >> 16 & 255) * weight;
}

static inline void round_to_byte(words *sum)
{
    *sum = (*sum + (1 << (WH_WEIGHT_BITS - 1))) >> WH_WEIGHT_BITS;
    *sum &= ~(*sum >> 31);
    *sum = (*sum | (255 - *sum) >> 31) & 255;
}

static inline void pack(words *pixels, sums *total, bool swap)
{
    round_to_byte(&total->first);
    round_to_byte(&total->second);
    round_to_byte(&total->third);
    *pixels =
        total->first << (swap ? 16 : 0) | total->second << 8 | total->third << (swap ? 0 : 16);
}

static words *ring_row(const resizer *work, int row)
{
    return work->ring + (ptrdiff_t)((row - work->down.begin) % work->ring_rows) * work->vectors;
}

static void read_rows(const resizer *work, const whet_image *image, int first_row)
{
    ptrdiff_t step = wh_channel_count(image->format);
    int last = work->across.end - work->across.begin - 1;
    int32_t *columns = (int32_t *)work->columns;
    for (int lane = 0; lane < LANES && last >= 0; lane++) {
        int row = WH_MIN(first_row + lane, work->down.end - 1);
        const uint8_t *pixel = wh_image_row(image, row) + work->across.begin * step;
#pragma GCC unroll 4
        for (ptrdiff_t x = 0; x < last; x++, pixel += step)
            memcpy(&columns[x * LANES + lane], pixel, sizeof *columns);
        /* A whole word here could reach past the image's end. */
        columns[last * LANES + lane] = pixel[0] | pixel[1] << 8 | pixel[2] << 16;
    }
}

WH_VECTORISED static void resize_across(const resizer *work, int first_row, bool flip)
{
    const wh_axis_filter axis = work->across;
    int32_t *rows = (int32_t *)ring_row(work, first_row);
    ptrdiff_t stride = (ptrdiff_t)work->vectors * LANES;
    for (int x = 0; x < axis.outputs; x++) {
        const int32_t *weights = axis.weights + (ptrdiff_t)x * axis.width;
        sums total = {{0}, {0}, {0}};
        for (int tap = 0; tap < axis.count[x]; tap++)
            add_tap(&total, &work->columns[axis.first[x] - axis.begin + tap], weights[tap]);
        words pixels;
        pack(&pixels, &total, false);
        for (int lane = 0; lane < LANES; lane++)
            rows[lane * stride + (flip ? axis.outputs - 1 - x : x)] = pixels[lane];
    }
}

WH_VECTORISED static void resize_down(const resizer *work, int y, bool swap)
{
    int count = work->down.count[y];
    const int32_t *weights = work->down.weights + (ptrdiff_t)y * work->down.width;
    for (int tap = 0; tap < count; tap++)
        work->taps[tap] = ring_row(work, work->down.first[y] + tap);
    for (int i = 0; i < work->vectors; i++) {
        sums total = {{0}, {0}, {0}};
        for (int tap = 0; tap < count; tap++)
            add_tap(&total, &work->taps[tap][i], weights[tap]);
        pack(&work->line[i], &total, swap);
    }
}

static void write_line(const resizer *work, uint8_t *out, int y, bool flip, int32_t outside)
{
    const int *inside = work->across.count;
    int32_t *line = (int32_t *)work->line;
    ptrdiff_t last = work->across.outputs - 1;
    if (work->down.count[y] == 0 || inside[0] == 0 || inside[last] == 0)
        for (ptrdiff_t x = 0; x <= last; x++)
            if (work->down.count[y] == 0 || inside[x] == 0)
                line[flip ? last - x : x] = outside;
    /* Each copy runs over into the next pixel's place, which the next copy then takes. */
    for (ptrdiff_t x = 0; x < last; x++)
        memcpy(out + 3 * x, &line[x], sizeof *line);
    memcpy(out + 3 * last, &line[last], 3);
}

whet_status wh_resample_bytes(uint8_t *out, const whet_image *image, const wh_affine *map,
                              const whet_preprocessing *preprocessing, wh_scratch *scratch)
{
    resizer work;
    WH_TRY(wh_scratch_reserve(scratch, lay_out(&work, map, preprocessing, NULL)));
    lay_out(&work, map, preprocessing, scratch->data);
    wh_filter_fill(&work.across, &map->x, preprocessing->filter);
    wh_filter_fill(&work.down, &map->y, preprocessing->filter);
    /* The lanes past a row's end are summed too. */
    for (int row = 1; row <= work.ring_rows; row++)
        work.ring[(ptrdiff_t)row * work.vectors - 1] = (words){0};
    wh_pixel padding = wh_padding_pixel(preprocessing, WHET_U8);
    int32_t outside = padding.bytes[0] | padding.bytes[1] << 8 | padding.bytes[2] << 16;
    bool swap = wh_is_blue_first(image->format) != wh_is_blue_first(preprocessing->channels);
    int next_row = work.down.begin;
    for (int y = 0; y < preprocessing->height; y++) {
        for (; next_row < work.down.first[y] + work.down.count[y]; next_row += LANES) {
            read_rows(&work, image, next_row);
            resize_across(&work, next_row, map->flip);
        }
        resize_down(&work, y, swap);
        write_line(&work, out + (ptrdiff_t)3 * y * preprocessing->width, y, map->flip, outside);
    }
    return WHET_OK;
}
