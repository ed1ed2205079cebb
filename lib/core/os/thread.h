/* Starting a thread of whet's own. */
#ifndef WH_THREAD_H
#define WH_THREAD_H

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* The thread inherits a full mask, so that the host's signals go to the host's own threads. */
static inline bool wh_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t hosts;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &hosts);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &hosts, NULL);
    return started;
}

#endif
