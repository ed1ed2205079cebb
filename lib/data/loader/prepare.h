/* Turns one sample into its pixels and targets in a batch. The loader's threads call it. */
#ifndef WH_DATA_PREPARE_H
#define WH_DATA_PREPARE_H

#include "data/loader/plan.h"

typedef struct wh_sample_request {
    size_t sample; /* its index in the plan's split */
    size_t epoch;
    uint8_t *pixels; /* where the results go */
    void *targets[WH_MAX_TARGETS];
} wh_sample_request;

whet_status wh_prepare_sample(const wh_loader_plan *plan, const wh_sample_request *request,
                              wh_scratch *scratch);

/* Writes only pixels, at the tile's size, and gives the map that moved them. */
whet_status wh_prepare_tile(const wh_loader_plan *plan, const wh_sample_request *request,
                            const wh_tile *tile, wh_affine *map, wh_scratch *scratch);

void wh_write_targets(const wh_loader_plan *plan, const wh_sample_request *request,
                      const wh_annotation *annotation, const wh_affine *map);

#endif
