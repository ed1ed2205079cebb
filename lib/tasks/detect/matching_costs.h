/* What it costs to match each object to each query. */
#ifndef WH_TASKS_DETECT_MATCHING_COSTS_H
#define WH_TASKS_DETECT_MATCHING_COSTS_H

#include "ops/ops.h"

typedef struct wh_matching {
    int softmax; /* the cost of a class is DETR's, and otherwise the focal loss */
    int width;   /* of the input */
    int height;
} wh_matching;

/* Takes logits [N, S, Q, K], boxes [N, S, Q, 4] and the target [N, M, 5 or 6]. Gives [N, S, M, Q],
 * which means nothing for a row of the target that is not used. */
whet_value *wh_matching_costs(whet_graph *graph, whet_value *logits, whet_value *boxes,
                              whet_value *objects, const wh_matching *how);

#endif
