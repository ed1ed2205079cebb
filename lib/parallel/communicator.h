/* Collectives between the threads of one process. */
#ifndef WH_PARALLEL_COMMUNICATOR_H
#define WH_PARALLEL_COMMUNICATOR_H

#include "runtime/peers.h"

#include <pthread.h>

typedef struct wh_communicator wh_communicator;

/* `names` describe the ranks in messages, and must outlive it. */
whet_status wh_communicator_create(wh_communicator **out, int ranks, const char *const *names);
void wh_communicator_free(wh_communicator *communicator);
whet_collectives wh_communicator_calls(wh_communicator *communicator, int rank);

/* A condition whose deadlines are in wh_seconds' time. Waiting is false once one has passed. */
void wh_condition_create(pthread_cond_t *condition);
bool wh_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline);

#endif
