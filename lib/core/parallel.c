/* A loop whose turns run on several threads. */
#include "core/parallel.h"

#include "core/os/thread.h"

#include <stdatomic.h>
#include <stdio.h>

enum { MAX_THREADS = 64 };

typedef struct loop {
    wh_loop_body body;
    void *user;
    atomic_size_t next;
    atomic_size_t end; /* the count, or the lowest index that failed */
    wh_mutex lock;     /* over a failure */
    whet_status status;
    char message[WH_MESSAGE_SIZE];
} loop;

static void *take_turns(void *argument)
{
    loop *job = argument;
    for (size_t i; (i = job->next++) < job->end;) {
        whet_status status = job->body(job->user, i);
        if (status == WHET_OK)
            continue;
        wh_mutex_lock(&job->lock);
        if (i < job->end) {
            job->end = i;
            job->status = status;
            snprintf(job->message, sizeof job->message, "%s", whet_last_error());
        }
        wh_mutex_unlock(&job->lock);
    }
    return NULL;
}

whet_status wh_parallel_for(size_t count, int threads, wh_loop_body body, void *user)
{
    loop job = {.body = body, .user = user, .end = count};
    wh_mutex_init(&job.lock);
    wh_thread helpers[MAX_THREADS];
    int started = 0;
    while (started + 1 < WH_MIN(threads, MAX_THREADS) && (size_t)started + 1 < count &&
           wh_thread_start(&helpers[started], take_turns, &job))
        started++;
    take_turns(&job);
    while (started > 0)
        wh_thread_join(helpers[--started]);
    wh_mutex_destroy(&job.lock);
    return job.status == WHET_OK ? WHET_OK : WH_FAIL(job.status, "%s", job.message);
}
