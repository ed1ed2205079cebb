/* Threads, mutexes, condition variables and signals. All inline, since the modules use them too. */
#ifndef WH_CORE_OS_THREAD_H
#define WH_CORE_OS_THREAD_H

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <time.h>

typedef pthread_t wh_thread;
typedef pthread_mutex_t wh_mutex;
typedef pthread_cond_t wh_condition;
typedef pthread_once_t wh_once;

/* For static variables. */
#define WH_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#define WH_ONCE_INIT PTHREAD_ONCE_INIT

/* The thread inherits a full mask, so that the host's signals go to the host's own threads. */
static inline bool wh_thread_start(wh_thread *thread, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t hosts;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &hosts);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &hosts, NULL);
    return started;
}

static inline void wh_thread_join(wh_thread thread)
{
    pthread_join(thread, NULL);
}

static inline void wh_thread_detach(wh_thread thread)
{
    pthread_detach(thread);
}

static inline void wh_thread_yield(void)
{
    sched_yield();
}

/* For each turn of a loop that waits. */
static inline void wh_thread_pause(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline void wh_call_once(wh_once *once, void (*run)(void))
{
    pthread_once(once, run);
}

/* Calls `run`, and then restores the handlers of the signals that ask a process to end. */
static inline void wh_call_keeping_handlers(void (*run)(void))
{
    const int signals[] = {SIGINT, SIGTERM, SIGXFSZ};
    struct sigaction hosts[sizeof signals / sizeof *signals];
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        sigaction(signals[i], NULL, &hosts[i]);
    run();
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        sigaction(signals[i], &hosts[i], NULL);
}

static inline void wh_mutex_init(wh_mutex *mutex)
{
    pthread_mutex_init(mutex, NULL);
}

static inline void wh_mutex_init_recursive(wh_mutex *mutex)
{
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(mutex, &recursive);
    pthread_mutexattr_destroy(&recursive);
}

static inline void wh_mutex_destroy(wh_mutex *mutex)
{
    pthread_mutex_destroy(mutex);
}

static inline void wh_mutex_lock(wh_mutex *mutex)
{
    pthread_mutex_lock(mutex);
}

static inline void wh_mutex_unlock(wh_mutex *mutex)
{
    pthread_mutex_unlock(mutex);
}

static inline void wh_condition_init(wh_condition *condition)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

static inline void wh_condition_destroy(wh_condition *condition)
{
    pthread_cond_destroy(condition);
}

static inline void wh_condition_signal(wh_condition *condition)
{
    pthread_cond_signal(condition);
}

static inline void wh_condition_broadcast(wh_condition *condition)
{
    pthread_cond_broadcast(condition);
}

static inline void wh_condition_wait(wh_condition *condition, wh_mutex *mutex)
{
    pthread_cond_wait(condition, mutex);
}

/* False once the deadline, which is in wh_seconds' time, has passed. */
static inline bool wh_condition_wait_until(wh_condition *condition, wh_mutex *mutex,
                                           double deadline)
{
    time_t whole = (time_t)deadline;
    struct timespec end = {whole, (long)((deadline - (double)whole) * 1e9)};
    return pthread_cond_timedwait(condition, mutex, &end) == 0;
}

#endif
