/* Counts a tensor's values, and chooses where to clip them. */
#include "train/quantize/range.h"

#include "core/tensor.h"

#include <math.h>
#include <string.h>

enum { SHIFT = 32 - WH_RANGE_BITS, NEGATIVE = WH_RANGE_BINS / 2 };

void wh_count_values(wh_range_counts *counts, const float *values, size_t count)
{
    float least = counts->least;
    float greatest = counts->greatest;
    for (size_t i = 0; i < count; i++) {
        counts->bins[wh_float_bits(values[i]) >> SHIFT]++;
        least = WH_MIN(least, values[i]);
        greatest = WH_MAX(greatest, values[i]);
    }
    counts->least = least;
    counts->greatest = greatest;
}

static float middle_of(uint32_t bin)
{
    uint32_t bits = bin << SHIFT | 1U << (SHIFT - 1);
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

/* Zero is always on the grid. Any other value is off by a share of a step, or by what is clipped.
 */
static double error_of(const wh_range_counts *counts, const double *range)
{
    double step = (range[1] - range[0]) / 255;
    double error = 0;
    for (uint32_t bin = 1; bin < WH_RANGE_BINS; bin++) {
        if (!counts->bins[bin] || bin == NEGATIVE)
            continue;
        double x = WH_MIN(WH_MAX(middle_of(bin), counts->least), counts->greatest);
        double clipped = WH_MAX(WH_MAX(range[0] - x, x - range[1]), 0);
        error += (double)counts->bins[bin] * (WH_MIN(step * step / 12, x * x) + clipped * clipped);
    }
    return error;
}

void wh_choose_range(float *low, float *high, const wh_range_counts *counts)
{
    enum { ROUNDS = 2, TRIES = 40 };
    const double shrinking = 0.93;
    const double widest[] = {counts->least, counts->greatest};
    double best[] = {widest[0], widest[1]};
    double least = error_of(counts, best);
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        int end = !(turn % 2);
        double range[] = {best[0], best[1]};
        for (int i = 0; i < TRIES && widest[end] != 0; i++) {
            range[end] = widest[end] * pow(shrinking, i);
            double error = error_of(counts, range);
            if (error < least) {
                least = error;
                best[end] = range[end];
            }
        }
    }
    *low = (float)best[0];
    *high = (float)best[1];
}
