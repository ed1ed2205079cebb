/* Colour jitter. Saturation and hue scale and turn a colour about the grey axis; contrast then
 * scales it about a grey, and brightness about black. Together they are one matrix and an offset.
 */
#include "data/transform/colour.h"

#include "data/transform/preprocess.h"

#include <math.h>

/* The most that each changes at a strength of 1: a factor's natural logarithm, and radians. */
static const double most_saturation = 0.4;
static const double most_hue = 0.1;

/* A channel becomes `own` of itself, `next` and `last` of the two after it, and the offset. */
typedef struct colour_map {
    float gain; /* of grey */
    float own;
    float next;
    float last;
    float offset;
} colour_map;

static inline float sample_at(const void *pixels, whet_dtype dtype, size_t index)
{
    return dtype == WHET_U8 ? (float)((const uint8_t *)pixels)[index]
                            : ((const float *)pixels)[index];
}

static inline void set_sample(void *pixels, whet_dtype dtype, size_t index, float value)
{
    value = WH_MIN(WH_MAX(value, 0), 255);
    if (dtype == WHET_U8)
        ((uint8_t *)pixels)[index] = (uint8_t)value;
    else
        ((float *)pixels)[index] = value;
}

static inline void map_colours(void *pixels, whet_dtype dtype, size_t count, int channels,
                               colour_map map)
{
    for (size_t i = 0; channels == 1 && i < count; i++)
        set_sample(pixels, dtype, i, map.gain * sample_at(pixels, dtype, i) + map.offset);
    for (size_t i = 0; channels == 3 && i < 3 * count; i += 3) {
        float colour[] = {sample_at(pixels, dtype, i), sample_at(pixels, dtype, i + 1),
                          sample_at(pixels, dtype, i + 2)};
        for (size_t channel = 0; channel < 3; channel++)
            set_sample(pixels, dtype, i + channel,
                       map.own * colour[channel] + map.next * colour[(channel + 1) % 3] +
                           map.last * colour[(channel + 2) % 3] + map.offset);
    }
}

static double mean_of(const void *pixels, whet_dtype dtype, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += sample_at(pixels, dtype, i);
    return sum / (double)count;
}

void wh_jitter_colours(void *pixels, whet_dtype dtype, const whet_preprocessing *preprocessing,
                       const wh_augmentation *augmentation, const wh_sample_seed *seed)
{
    uint64_t key = wh_sample_stream(seed, WH_STREAM_COLOUR);
    double draws[4];
    for (uint64_t i = 0; i < WH_COUNT(draws); i++)
        draws[i] = 2 * wh_uniform(key, i) - 1;
    double strength = augmentation->colour_jitter;
    double brightness = exp(augmentation->brightness * draws[0]);
    double gain = brightness * exp(augmentation->contrast * draws[1]);
    double saturation = exp(most_saturation * (strength * draws[2]));
    double along = saturation * cos(most_hue * (strength * draws[3]));
    double across = saturation * sin(most_hue * (strength * draws[3])) / sqrt(3);
    size_t count = (size_t)preprocessing->width * (size_t)preprocessing->height;
    int channels = wh_channel_count(preprocessing->channels);
    /* Photos are varied about mid-grey. That would push a dark frame below black. */
    double grey = strength > 0 ? 128 : mean_of(pixels, dtype, count * (size_t)channels);
    /* The half rounds to the nearest byte. */
    colour_map map = {.gain = (float)gain,
                      .own = (float)(gain * (along + (1 - along) / 3)),
                      .next = (float)(gain * ((1 - along) / 3 - across)),
                      .last = (float)(gain * ((1 - along) / 3 + across)),
                      .offset = (float)(grey * (brightness - gain) + (dtype == WHET_U8 ? 0.5 : 0))};
    if (dtype == WHET_U8)
        map_colours(pixels, WHET_U8, count, channels, map);
    else
        map_colours(pixels, WHET_F32, count, channels, map);
}
