/* Colour jitter. Saturation and hue scale and turn a colour about the grey axis; contrast then
 * scales it about mid-grey, and brightness about black. Together they are one matrix and an offset.
 */
#include "data/transform/colour.h"

#include "data/transform/preprocess.h"

#include <math.h>

/* The most that each changes at a strength of 1: natural logarithms of factors, and radians. */
static const double most_brightness = 0.3;
static const double most_contrast = 0.2;
static const double most_saturation = 0.4;
static const double most_hue = 0.1;

static uint8_t to_byte(float value)
{
    return (uint8_t)WH_MIN(WH_MAX(value, 0), 255);
}

void wh_jitter_colours(uint8_t *pixels, const whet_preprocessing *preprocessing, double strength,
                       const wh_sample_seed *seed)
{
    uint64_t key = wh_sample_stream(seed, WH_STREAM_COLOUR);
    double draws[4];
    for (uint64_t i = 0; i < WH_COUNT(draws); i++)
        draws[i] = strength * (2 * wh_uniform(key, i) - 1);
    double brightness = exp(most_brightness * draws[0]);
    double gain = brightness * exp(most_contrast * draws[1]);
    double saturation = exp(most_saturation * draws[2]);
    double along = saturation * cos(most_hue * draws[3]);
    double across = saturation * sin(most_hue * draws[3]) / sqrt(3);
    /* The half rounds to the nearest byte. */
    float offset = (float)(128 * (brightness - gain) + 0.5);
    float own = (float)(gain * (along + (1 - along) / 3));
    float next = (float)(gain * ((1 - along) / 3 - across));
    float last = (float)(gain * ((1 - along) / 3 + across));

    size_t count = (size_t)preprocessing->width * (size_t)preprocessing->height;
    if (wh_channel_count(preprocessing->channels) == 1) {
        for (size_t i = 0; i < count; i++)
            pixels[i] = to_byte((float)gain * (float)pixels[i] + offset);
        return;
    }
    for (size_t i = 0; i < count; i++, pixels += 3) {
        float colour[] = {pixels[0], pixels[1], pixels[2]};
        for (int channel = 0; channel < 3; channel++)
            pixels[channel] = to_byte(own * colour[channel] + next * colour[(channel + 1) % 3] +
                                      last * colour[(channel + 2) % 3] + offset);
    }
}
