/* Collectives between the threads of one process. */
#ifndef WH_PARALLEL_COMMUNICATOR_H
#define WH_PARALLEL_COMMUNICATOR_H

#include "runtime/peers.h"

typedef struct wh_communicator wh_communicator;

/* `names` describe the ranks in messages, and must outlive it. */
whet_status wh_communicator_create(wh_communicator **out, int ranks, const char *const *names);
void wh_communicator_free(wh_communicator *communicator);
whet_collectives wh_communicator_calls(wh_communicator *communicator, int rank);

#endif
