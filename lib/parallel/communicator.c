/* Collectives between threads, on a barrier with a deadline. Each thread adds up one slice of all
 * the buffers, in order of rank, so every one gets the same bits. */
#include "parallel/communicator.h"

#include "core/dtype.h"
#include "core/memory.h"
#include "core/os/clock.h"
#include "core/os/thread.h"
#include "core/shape.h"

#include <stdio.h>
#include <stdlib.h>

enum { BLOCK = 2048 };

typedef struct seat {
    wh_communicator *communicator;
    int rank;
    uint64_t arrivals;
    float *values;
    wh_scratch gathered; /* a copy, so that no thread reads the stack of one that has given up */
} seat;

struct wh_communicator {
    int ranks;
    const char *const *names;
    seat *seats;
    wh_mutex lock;
    wh_condition changed;
    whet_status status; /* once it is set, neither it nor the message changes */
    char message[WH_MESSAGE_SIZE];
};

/* The first rank that has not come this far, or -1. */
static int straggler(const wh_communicator *communicator, uint64_t arrivals)
{
    for (int rank = 0; rank < communicator->ranks; rank++)
        if (communicator->seats[rank].arrivals < arrivals)
            return rank;
    return -1;
}

static whet_status barrier(seat *own, double timeout)
{
    wh_communicator *communicator = own->communicator;
    double deadline = wh_seconds() + timeout;
    wh_mutex_lock(&communicator->lock);
    if (straggler(communicator, ++own->arrivals) < 0)
        wh_condition_broadcast(&communicator->changed);
    for (bool in_time = true;
         communicator->status == WHET_OK && straggler(communicator, own->arrivals) >= 0;) {
        int late = straggler(communicator, own->arrivals);
        if (in_time) {
            in_time =
                wh_condition_wait_until(&communicator->changed, &communicator->lock, deadline);
            continue;
        }
        communicator->status = WHET_TIMED_OUT;
        snprintf(communicator->message, sizeof communicator->message,
                 "replica %d (%s) did not answer within %.3g s", late, communicator->names[late],
                 timeout);
        wh_condition_broadcast(&communicator->changed);
    }
    whet_status status = communicator->status;
    wh_mutex_unlock(&communicator->lock);
    return status;
}

static void give_up(void *user, const char *reason)
{
    const seat *own = user;
    wh_communicator *communicator = own->communicator;
    wh_mutex_lock(&communicator->lock);
    if (communicator->status == WHET_OK) {
        communicator->status = WHET_PEER_FAILED;
        snprintf(communicator->message, sizeof communicator->message, "replica %d (%s) failed: %s",
                 own->rank, communicator->names[own->rank], reason);
    }
    wh_condition_broadcast(&communicator->changed);
    wh_mutex_unlock(&communicator->lock);
}

static whet_status all_gather(void *user, const void *mine, void *all, size_t size, double timeout)
{
    seat *own = user;
    if (wh_scratch_reserve(&own->gathered, size) == WHET_OK)
        memcpy(own->gathered.data, mine, size);
    else
        give_up(own, whet_last_error());
    WH_TRY(barrier(own, timeout));
    for (int rank = 0; rank < own->communicator->ranks; rank++) {
        const wh_scratch *given = &own->communicator->seats[rank].gathered;
        memcpy((char *)all + (size_t)rank * size, given->data, WH_MIN(size, given->size));
    }
    return barrier(own, timeout);
}

WH_VECTORISED static void sum_block(const wh_communicator *communicator, size_t start, size_t count)
{
    float *sum = communicator->seats[0].values + start;
    for (int rank = 1; rank < communicator->ranks; rank++)
        for (size_t i = 0; i < count; i++)
            sum[i] += communicator->seats[rank].values[start + i];
    for (int rank = 1; rank < communicator->ranks; rank++)
        memcpy(communicator->seats[rank].values + start, sum, count * sizeof *sum);
}

static whet_status all_reduce(void *user, float *values, size_t count, double timeout)
{
    seat *own = user;
    own->values = values;
    WH_TRY(barrier(own, timeout));
    size_t end = wh_shard_start(count, own->rank + 1, own->communicator->ranks);
    for (size_t at = wh_shard_start(count, own->rank, own->communicator->ranks); at < end;
         at += BLOCK)
        sum_block(own->communicator, at, WH_MIN(end - at, (size_t)BLOCK));
    return barrier(own, timeout);
}

static const char *last_error(void *user)
{
    return ((const seat *)user)->communicator->message;
}

whet_collectives wh_communicator_calls(wh_communicator *communicator, int rank)
{
    return (whet_collectives){sizeof(whet_collectives),
                              rank,
                              communicator->ranks,
                              &communicator->seats[rank],
                              all_gather,
                              all_reduce,
                              last_error,
                              give_up,
                              true};
}

whet_status wh_communicator_create(wh_communicator **out, int ranks, const char *const *names)
{
    WH_NEW(*out, 1);
    wh_communicator *communicator = *out;
    wh_mutex_init(&communicator->lock);
    wh_condition_init(&communicator->changed);
    WH_NEW(communicator->seats, (size_t)ranks);
    communicator->ranks = ranks;
    communicator->names = names;
    for (int rank = 0; rank < ranks; rank++)
        communicator->seats[rank] = (seat){communicator, .rank = rank};
    return WHET_OK;
}

void wh_communicator_free(wh_communicator *communicator)
{
    if (!communicator)
        return;
    for (int rank = 0; rank < communicator->ranks; rank++)
        free(communicator->seats[rank].gathered.data);
    wh_condition_destroy(&communicator->changed);
    wh_mutex_destroy(&communicator->lock);
    free(communicator->seats);
    free(communicator);
}
