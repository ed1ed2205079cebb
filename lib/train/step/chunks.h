/* Runs of the gradient plane, each of which starts its sum over replicas as soon as the backward
 * pass has completed it. */
#ifndef WH_CHUNKS_H
#define WH_CHUNKS_H

#include "train/step/trainer.h"

typedef struct wh_chunks wh_chunks;

/* It lives as long as the graph, where any failure is recorded. */
wh_chunks *wh_chunks_plan(whet_graph *graph, const whet_trainer *trainer);

/* `written` is the result of the write to a weight's gradient, or NULL if there is none. */
void wh_chunks_complete(wh_chunks *chunks, size_t slot, whet_value *written);

/* Starts those that hold a weight which the loss does not depend on. */
void wh_chunks_flush(wh_chunks *chunks);

#endif
