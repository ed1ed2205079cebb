/* Matching each object to one query of a set. */
#ifndef WH_TASKS_DETECT_HUNGARIAN_H
#define WH_TASKS_DETECT_HUNGARIAN_H

#include "tasks/detect/matching_costs.h"

/* A query's row holds its object's centre and size, as shares of the input, and its class; or -1.
 */
enum { WH_MATCHED_CLASS = 4, WH_MATCHED_COLUMNS };

/* Takes logits [N, S, Q, K], boxes [N, S, Q, 4] and the target. Gives such rows, as [N, S, Q, 5].
 */
whet_value *wh_match_objects(whet_graph *graph, whet_value *logits, whet_value *boxes,
                             whet_value *objects, const wh_matching *how);

#endif
