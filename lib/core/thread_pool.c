/* Each thread has a share of a job, so that its data stays in its cache from one job to the next.
 * But a share belongs to whoever claims it first. A thread that has lost its core therefore holds
 * up only a share that it has begun, and a caller that waits for one soon offers its own core. */
#include "core/thread_pool.h"

#include "core/memory.h"
#include "core/os/clock.h"
#include "core/os/thread.h"

#include <string.h>

enum { LINE = 64, SPINS_PER_CLOCK = 64 };

/* Seconds of waiting before a thread lets others on its core run, and before it sleeps. Waking it
 * takes some tens of microseconds. */
static const double yield_after = 20e-6;
static const double caller_sleeps_after = 200e-6;
static const double worker_sleeps_after = 1e-3;

typedef struct member {
    _Alignas(LINE) atomic_bool is_open; /* its share waits to be claimed */
    struct wh_workers *set;
    wh_thread thread;
} member;

/* Member 0 is the caller. */
typedef struct wh_workers {
    struct wh_workers *next;
    int size;
    int started; /* fewer than `size` if the system refused a thread */
    atomic_bool is_taken;
    wh_mutex lock;
    wh_condition opened;
    wh_condition finished;

    /* The job. Only a thread that holds a share may read it. */
    _Alignas(LINE) wh_piece run;
    void *user;
    int count;
    atomic_int shares;
    atomic_bool ends;

    _Alignas(LINE) atomic_int unfinished;
    atomic_int sleepers;
    atomic_bool caller_sleeps;
    member members[];
} wh_workers;

static void wake(wh_workers *set, wh_condition *condition)
{
    wh_mutex_lock(&set->lock);
    wh_mutex_unlock(&set->lock);
    wh_condition_broadcast(condition);
}

static void claim(wh_workers *set, int share)
{
    atomic_bool *is_open = &set->members[share].is_open;
    if (!*is_open || !atomic_exchange(is_open, false))
        return;
    for (int i = share; i < set->count; i += set->size)
        set->run(set->user, i);
    if (--set->unfinished == 0 && set->caller_sleeps)
        wake(set, &set->finished);
}

static void claim_all(wh_workers *set, int own)
{
    int shares = set->shares;
    for (int i = 0; i < shares; i++)
        claim(set, (own + i) % shares);
}

/* False if the time ran out first. */
static bool spin_until(bool (*is_ready)(const member *), const member *own, double patience)
{
    double start = 0;
    for (;;) {
        for (int i = 0; i < SPINS_PER_CLOCK; i++) {
            if (is_ready(own))
                return true;
            wh_thread_pause();
        }
        double now = wh_seconds();
        start = start > 0 ? start : now;
        if (now - start > patience)
            return false;
        if (now - start > yield_after)
            wh_thread_yield();
    }
}

static bool has_work(const member *own)
{
    return own->is_open || own->set->ends;
}

static bool is_finished(const member *own)
{
    return own->set->unfinished == 0;
}

static void *work(void *argument)
{
    const member *own = argument;
    wh_workers *set = own->set;
    while (!set->ends) {
        if (spin_until(has_work, own, worker_sleeps_after)) {
            claim_all(set, (int)(own - set->members));
            continue;
        }
        /* Once woken it spins again, even if its share has gone: more jobs are likely to follow. */
        wh_mutex_lock(&set->lock);
        set->sleepers++;
        if (!has_work(own))
            wh_condition_wait(&set->opened, &set->lock);
        set->sleepers--;
        wh_mutex_unlock(&set->lock);
    }
    return NULL;
}

static wh_workers *add_set(wh_thread_pool *pool)
{
    size_t size = sizeof(wh_workers) + (size_t)pool->threads * sizeof(member);
    wh_workers *set = aligned_alloc(LINE, size);
    if (!set)
        return NULL;
    memset(set, 0, size);
    set->size = pool->threads;
    set->is_taken = true;
    wh_mutex_init(&set->lock);
    wh_condition_init(&set->opened);
    wh_condition_init(&set->finished);
    for (int i = 0; i < set->size; i++)
        set->members[i].set = set;
    for (set->started = 1; set->started < set->size; set->started++)
        if (!wh_thread_start(&set->members[set->started].thread, work, &set->members[set->started]))
            break;
    set->next = pool->sets;
    while (!atomic_compare_exchange_weak(&pool->sets, &set->next, set))
        continue;
    return set;
}

static wh_workers *take_set(wh_thread_pool *pool)
{
    for (wh_workers *set = pool->sets; set; set = set->next)
        if (!set->is_taken && !atomic_exchange(&set->is_taken, true))
            return set;
    return add_set(pool);
}

static void await_shares(wh_workers *set)
{
    if (spin_until(is_finished, set->members, caller_sleeps_after))
        return;
    wh_mutex_lock(&set->lock);
    set->caller_sleeps = true;
    while (set->unfinished > 0)
        wh_condition_wait(&set->finished, &set->lock);
    set->caller_sleeps = false;
    wh_mutex_unlock(&set->lock);
}

void wh_run_pieces(wh_thread_pool *pool, int count, wh_piece run, void *user)
{
    int shares = WH_MIN(count, pool->threads);
    wh_workers *set = shares > 1 ? take_set(pool) : NULL;
    if (!set) {
        for (int i = 0; i < count; i++)
            run(user, i);
        return;
    }
    set->run = run;
    set->user = user;
    set->count = count;
    atomic_store_explicit(&set->shares, shares, memory_order_relaxed);
    atomic_store_explicit(&set->unfinished, shares - 1, memory_order_relaxed);
    for (int i = 1; i < shares; i++)
        atomic_store_explicit(&set->members[i].is_open, true, memory_order_release);
    /* A worker that falls asleep just now may miss this job, which is then done without it. */
    if (set->sleepers > 0)
        wake(set, &set->opened);
    for (int i = 0; i < count; i += set->size)
        run(user, i);
    claim_all(set, 1);
    await_shares(set);
    atomic_store_explicit(&set->is_taken, false, memory_order_release);
}

void wh_thread_pool_release(wh_thread_pool *pool)
{
    for (wh_workers *set = pool->sets, *next; set; set = next) {
        next = set->next;
        set->ends = true;
        wake(set, &set->opened);
        for (int i = 1; i < set->started; i++)
            wh_thread_join(set->members[i].thread);
        wh_condition_destroy(&set->opened);
        wh_condition_destroy(&set->finished);
        wh_mutex_destroy(&set->lock);
        free(set);
    }
    pool->sets = NULL;
}
