/* Sums over replicas. No backend runs these: the executor's link does. */
#ifndef WH_COLLECTIVE_H
#define WH_COLLECTIVE_H

#include "graph/graph.h"

/* The f32 sum of every replica's x. A replica that has nothing to add gives NULL. */
whet_value *wh_all_reduce(whet_graph *graph, whet_value *x, wh_shape shape);

/* Starts summing inputs[0], which is state, in place, once the other inputs have been written. The
 * next wh_all_reduce to run waits for it. */
void wh_start_all_reduce(whet_graph *graph, int count, whet_value *const *inputs);

/* Up to three values that broadcast to [1, width], as the rows of one. */
whet_value *wh_stack(whet_graph *graph, int count, whet_value *const *rows, int64_t width);

#endif
