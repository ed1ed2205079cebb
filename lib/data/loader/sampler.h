/* Which samples an epoch has, and in what order. That depends only on the data, the seed and the
 * epoch. */
#ifndef WH_DATA_SAMPLER_H
#define WH_DATA_SAMPLER_H

#include "data/loader/plan.h"

/* Zero it to start, and release it even after a failure. */
typedef struct wh_sampler {
    const wh_loader_plan *plan;
    size_t epoch; /* that `order` is for */
    size_t *order;
    /* For balanced sampling. */
    uint32_t *group_of; /* by sample */
    struct wh_sample_group *groups;
    size_t group_count;
    size_t *shuffled;
} wh_sampler;

whet_status wh_sampler_open(wh_sampler *sampler, const wh_loader_plan *plan);
void wh_sampler_release(wh_sampler *sampler);

/* The sample at a place in an epoch, plus the split's count for each other time that it is drawn
 * before this one. So no two of an epoch's draws are alike. */
size_t wh_sampler_draw(wh_sampler *sampler, size_t epoch, size_t place);

#endif
