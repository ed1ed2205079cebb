/* Times each launch of a step alone, and sets it against what the device could do at best. */
#ifndef WH_PROFILE_H
#define WH_PROFILE_H

#include "runtime/executor.h"

#include <jansson.h>

typedef struct wh_profile {
    double bytes_per_s; /* the ceilings, as measured: a large copy, and a large matrix product */
    double operations_per_s;
    double floor_s; /* the sum of the launches' floors */
    json_t *kernels;
    json_t *events; /* the same launches, end to end, in the Trace Event format */
    double elapsed_s;
} wh_profile;

/* Measures the ceilings, and has the executor's launches timed from now on. The caller releases
 * the JSON. Launches are repeated, so what the executor computes is of no use afterwards. */
whet_status wh_profile_start(wh_profile *profile, wh_executor *executor);

#endif
