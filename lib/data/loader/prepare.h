/* Turns one sample into its pixels and targets in a batch. The loader's threads call it. */
#ifndef WH_DATA_PREPARE_H
#define WH_DATA_PREPARE_H

#include "data/loader/plan.h"

typedef struct wh_sample_request {
    size_t sample; /* its index in the plan's split */
    size_t epoch;
    uint8_t *pixels; /* where the results go */
    void *targets[WH_MAX_TARGETS];
    size_t repeat; /* from 0, for a sample that is drawn several times in its epoch */
} wh_sample_request;

static inline wh_sample_seed wh_seed_of(const wh_loader_plan *plan,
                                        const wh_sample_request *request)
{
    size_t count = plan->data->splits[plan->split].count;
    return (wh_sample_seed){plan->seed, request->epoch, request->sample + request->repeat * count};
}

whet_status wh_prepare_sample(const wh_loader_plan *plan, const wh_sample_request *request,
                              wh_scratch *scratch);

/* Writes only pixels, at the tile's size, and gives the map that moved them. */
whet_status wh_prepare_tile(const wh_loader_plan *plan, const wh_sample_request *request,
                            const wh_tile *tile, wh_affine *map, wh_scratch *scratch);

whet_status wh_write_targets(const wh_loader_plan *plan, const wh_sample_request *request,
                             const wh_annotation *annotation, const wh_affine *map);

#endif
