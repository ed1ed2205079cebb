/* A coreset: a few rows of unit length that stand for many, chosen so that none of the many is far
 * from all of the few. */
#ifndef WH_TRAIN_CORESET_H
#define WH_TRAIN_CORESET_H

#include "runtime/executor.h"

/* Zero it to start, and release it even after a failure. */
typedef struct wh_coreset {
    wh_executor executor;
    size_t wanted;
    size_t width;
    size_t capacity;
    size_t count;
    float *rows; /* [capacity, width]: those chosen so far, and those that have come since */
    size_t seen;
} wh_coreset;

whet_status wh_coreset_open(wh_coreset *set, whet_device *device, size_t wanted, size_t width);
void wh_coreset_release(wh_coreset *set);

/* Any number of rows may be added, in bounded memory. */
whet_status wh_coreset_add(wh_coreset *set, const float *rows, size_t count);

/* Leaves exactly `wanted` at the start of `rows`, with repeats if there were fewer. */
whet_status wh_coreset_finish(wh_coreset *set);

#endif
