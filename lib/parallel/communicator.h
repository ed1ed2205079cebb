/* Collectives between the threads of one process. */
#ifndef WH_CIRCLE_H
#define WH_CIRCLE_H

#include "runtime/peers.h"

#include <pthread.h>

typedef struct wh_circle wh_circle;

/* `names` describe the ranks in messages, and must outlive it. */
whet_status wh_circle_create(wh_circle **out, int ranks, const char *const *names);
void wh_circle_free(wh_circle *circle);
whet_collectives wh_circle_calls(wh_circle *circle, int rank);

/* A condition whose deadlines are in wh_seconds' time. Waiting is false once one has passed. */
void wh_condition_create(pthread_cond_t *condition);
bool wh_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline);

#endif
