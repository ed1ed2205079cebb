/* The weights of an antialiased resize, which are Pillow's. */
#include "data/transform/filter.h"

#include <math.h>

static double filter_weight(whet_filter filter, double distance)
{
    double x = fabs(distance);
    if (filter == WHET_FILTER_BILINEAR)
        return x < 1 ? 1 - x : 0;
    /* Keys' cubic with a = -0.5. */
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

static double widening(const wh_axis_map *map)
{
    return fmax(1, map->length / (double)map->scaled);
}

static double reach(const wh_axis_map *map, whet_filter filter)
{
    return (filter == WHET_FILTER_BICUBIC ? 2 : 1) * widening(map);
}

void wh_filter_fill(wh_axis_filter *axis, const wh_axis_map *map, whet_filter filter)
{
    double radius = reach(map, filter);
    double narrowing = 1 / widening(map);
    axis->begin = map->start + map->length;
    axis->end = map->start;
    for (int i = 0; i < axis->outputs; i++) {
        int64_t position = i + map->shift;
        double centre = ((double)position + 0.5) * (map->length / (double)map->scaled);
        axis->count[i] = 0;
        axis->first[i] = 0;
        if (position < 0 || position >= map->scaled)
            continue;
        int first = WH_MAX((int)floor(centre - radius + 0.5), 0);
        int count = WH_MIN((int)floor(centre + radius + 0.5), map->length) - first;
        int32_t *weights = axis->weights + (ptrdiff_t)i * axis->width;
        double sum = 0;
        for (int tap = 0; tap < count; tap++)
            sum += filter_weight(filter, (first + tap - centre + 0.5) * narrowing);
        for (int tap = 0; tap < count; tap++) {
            double weight = filter_weight(filter, (first + tap - centre + 0.5) * narrowing) / sum;
            weights[tap] = (int32_t)(weight * (1 << WH_WEIGHT_BITS) + (weight < 0 ? -0.5 : 0.5));
        }
        axis->first[i] = map->start + first;
        axis->count[i] = count;
        axis->begin = WH_MIN(axis->begin, axis->first[i]);
        axis->end = WH_MAX(axis->end, axis->first[i] + count);
    }
}

void wh_filter_lay_out(wh_axis_filter *axis, const wh_axis_map *map, int outputs,
                       whet_filter filter, char *block, size_t *used)
{
    axis->outputs = outputs;
    axis->width = 2 * (int)ceil(reach(map, filter)) + 2;
    axis->first = wh_take(block, used, (size_t)outputs * sizeof(int));
    axis->count = wh_take(block, used, (size_t)outputs * sizeof(int));
    axis->weights = wh_take(block, used, (size_t)outputs * (size_t)axis->width * sizeof(int32_t));
}

wh_pixel wh_padding_pixel(const whet_preprocessing *preprocessing, whet_dtype dtype)
{
    wh_pixel pixel;
    for (int channel = 0; channel < 3; channel++) {
        double colour = wh_padding_colour(preprocessing, channel);
        if (dtype == WHET_U8)
            pixel.bytes[channel] = (uint8_t)lround(fmin(fmax(colour, 0), 255));
        else
            pixel.values[channel] = (float)colour;
    }
    return pixel;
}
