/* Threads that share the pieces of short jobs, on cores that other programs may be using too. */
#ifndef WH_CORE_THREAD_POOL_H
#define WH_CORE_THREAD_POOL_H

#include "core/error.h"

#include <stdatomic.h>

/* Set `threads`, which counts the caller, and zero the rest. Threads start with the first job that
 * needs them. Callers that overlap in time each get a set of their own. */
typedef struct wh_thread_pool {
    int threads;
    struct wh_workers *_Atomic sets;
} wh_thread_pool;

/* Ends the threads. No job may be running. */
void wh_thread_pool_release(wh_thread_pool *pool);

typedef void (*wh_piece)(void *user, int index);

/* Calls `run` for each index below `count`, and returns when all calls have. It cannot fail: the
 * caller does whatever no other thread takes. So no piece may wait for another. */
void wh_run_pieces(wh_thread_pool *pool, int count, wh_piece run, void *user);

#endif
