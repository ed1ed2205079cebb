/* Applying levels, and finding images that fill a sliver of their range, or lie outside it. */
#include "data/transform/levels.h"

#include <math.h>
#include <stdio.h>

enum { MOST_ROWS = 256, BLOCK = 1024 };

wh_levels wh_levels_for(const whet_image *image, const whet_preprocessing *preprocessing)
{
    const double *levels = preprocessing->levels;
    return wh_has_levels(preprocessing) && (image->dtype != WHET_U8 || levels[1] <= 255)
               ? (wh_levels){(float)levels[0], (float)levels[1], true}
               : (wh_levels){image->black, image->white, false};
}

WH_VECTORISED void wh_apply_levels(float *samples, int64_t count, wh_levels levels)
{
    float gain = 255 / (levels.white - levels.black);
    for (int64_t i = 0; i < count; i++) {
        float level = (samples[i] - levels.black) * gain;
        /* In this order, NaN becomes 0. */
        float raised = level > 0 ? level : 0;
        float clipped = raised < 255 ? raised : 255;
        samples[i] = levels.clips ? clipped : level;
    }
}

static void add_samples(wh_value_range *range, const float *samples, int64_t count)
{
    float least = fminf(range->levels.black, range->levels.white);
    float most = fmaxf(range->levels.black, range->levels.white);
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(samples[i])) {
            range->not_finite++;
            continue;
        }
        range->lowest = WH_MIN(range->lowest, samples[i]);
        range->highest = WH_MAX(range->highest, samples[i]);
        range->outside += samples[i] < least || samples[i] > most;
    }
    range->count += (size_t)count;
}

void wh_add_to_range(wh_value_range *range, const whet_image *image,
                     const whet_preprocessing *preprocessing)
{
    wh_levels levels = wh_levels_for(image, preprocessing);
    if (wh_is_plain_bytes(image, levels))
        return;
    if (range->count == 0)
        *range = (wh_value_range){image->dtype, levels, .lowest = INFINITY, .highest = -INFINITY};
    if (image->dtype != range->dtype || levels.black != range->levels.black ||
        levels.white != range->levels.white)
        return;
    int64_t step = wh_channel_count(image->format);
    float block[BLOCK];
    for (int y = 0; y < image->height; y += image->height / MOST_ROWS + 1) {
        for (int64_t x = 0; x < image->width; x += BLOCK) {
            int64_t count = WH_MIN(image->width - x, BLOCK);
            for (int64_t channel = 0; channel < WH_MIN(step, 3); channel++) {
                wh_load_floats(block, wh_image_row(image, y), image->dtype, x * step + channel,
                               step, count);
                add_samples(range, block, count);
            }
        }
    }
}

/* A camera's bits, where the values fill a good part of those; otherwise the values' own range,
 * rounded outwards. */
static void suggest(double *levels, const wh_value_range *range)
{
    double spread = (double)range->highest - range->lowest;
    double white = exp2(2 * ceil(log2(fmax(range->highest, 255) + 1) / 2)) - 1;
    bool has_bits = range->dtype == WHET_U16 && spread > white / 4;
    double unit = pow(10, floor(log10(spread / 5)));
    levels[0] = has_bits ? 0 : unit * floor(range->lowest / unit);
    levels[1] = has_bits ? white : unit * ceil(range->highest / unit);
}

bool wh_doubt_range(char *warning, const wh_value_range *range)
{
    const wh_levels *levels = &range->levels;
    if (range->count == 0 || !(range->highest > range->lowest))
        return false;
    double span = fabs((double)levels->white - levels->black);
    double spread = (double)range->highest - range->lowest;
    /* 14 bits in 16 are a quarter. A range that somebody has chosen gets more trust. */
    bool is_chosen = levels->clips || (range->dtype == WHET_U16 && levels->white < UINT16_MAX);
    bool is_outside =
        levels->clips ? 10 * range->outside > 9 * range->count
                      : range->outside && (spread > 2 * span || 2 * range->outside > range->count);
    const char *fault = is_outside                             ? "which lie outside"
                        : spread < span / (is_chosen ? 16 : 4) ? "only a sliver of"
                        : range->not_finite && !levels->clips  ? "and NaN or infinity, in"
                                                               : NULL;
    if (!fault)
        return false;
    double better[2];
    suggest(better, range);
    snprintf(warning, WH_MESSAGE_SIZE,
             "the images hold values from %g to %g, %s their range of %g to %g; give the values of "
             "black and white, as in --levels %.8g,%.8g (in C, the preprocessing's levels)",
             range->lowest, range->highest, fault, levels->black, levels->white, better[0],
             better[1]);
    return true;
}
