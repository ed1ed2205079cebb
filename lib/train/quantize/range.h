/* The range that a tensor's 256 levels should span. Its values are counted in one pass, by their
 * leading bits, so that no range need be known first. */
#ifndef WH_TRAIN_RANGE_H
#define WH_TRAIN_RANGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A sign, an exponent and five more bits: a bin is at most 3% wide. */
enum { WH_RANGE_BITS = 14, WH_RANGE_BINS = 1 << WH_RANGE_BITS };

/* Zero it to start. */
typedef struct wh_range_counts {
    float least;
    float greatest;
    uint64_t bins[WH_RANGE_BINS];
} wh_range_counts;

void wh_count_values(wh_range_counts *counts, const float *values, size_t count);

/* The range, around 0, with the least squared error from rounding and clipping together. */
void wh_choose_range(float *low, float *high, const wh_range_counts *counts);

#endif
