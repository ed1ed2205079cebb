/* A replica's line to the others: meetings, agreement, and what a failure tells them. */
#include "runtime/peers.h"

#include "core/memory.h"
#include "core/random.h"

#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 2, DOUBLES_AT_ONCE = 4096 };

void whet_collectives_init(whet_collectives *collectives, size_t size)
{
    wh_sized_write(collectives, size, &(whet_collectives){.ranks = 1}, sizeof *collectives);
}

whet_status wh_peers_open(wh_peers *peers, const whet_collectives *calls, double timeout)
{
    WH_READ_OPTIONS(whet_collectives, known, calls);
    WH_REQUIRE(known.rank >= 0 && known.rank < known.ranks && known.ranks <= WH_MAX_RANKS,
               "rank %d of %d is impossible, or over the limit of %d", known.rank, known.ranks,
               WH_MAX_RANKS);
    WH_REQUIRE(known.ranks == 1 || (known.all_gather && known.all_reduce),
               "the collectives need all_gather and all_reduce");
    *peers = (wh_peers){.calls = known, .timeout = timeout};
    WH_NEW(peers->values, WORDS * (size_t)known.ranks);
    return WHET_OK;
}

static whet_status standing(const wh_peers *peers)
{
    return peers->status == WHET_OK ? WHET_OK : WH_FAIL(peers->status, "%s", peers->message);
}

static whet_status record(wh_peers *peers, whet_status status, const char *message)
{
    peers->status = status;
    snprintf(peers->message, sizeof peers->message, "%s", message);
    return standing(peers);
}

static whet_status outcome(wh_peers *peers, whet_status status)
{
    if (status == WHET_OK)
        return status;
    const char *reason =
        peers->calls.last_error ? peers->calls.last_error(peers->calls.user) : NULL;
    return record(peers, status, reason ? reason : "a collective callback failed");
}

static whet_status gather(wh_peers *peers, const void *own, void *all, size_t size, double timeout)
{
    if (peers->calls.ranks == 1) {
        memcpy(all, own, size);
        return WHET_OK;
    }
    WH_TRY(standing(peers));
    return outcome(peers, peers->calls.all_gather(peers->calls.user, own, all, size, timeout));
}

static double patience(const wh_peers *peers)
{
    return peers->timeout * (peers->slow_to_end ? WH_PATIENCE : 1);
}

whet_status wh_peers_gather(wh_peers *peers, const void *own, void *all, size_t size)
{
    return gather(peers, own, all, size, patience(peers));
}

whet_status wh_peers_reduce(wh_peers *peers, float *values, size_t count)
{
    if (peers->calls.ranks == 1)
        return WHET_OK;
    WH_TRY(standing(peers));
    return outcome(peers,
                   peers->calls.all_reduce(peers->calls.user, values, count, patience(peers)));
}

whet_status wh_peers_meet(wh_peers *peers, const char *purpose, uint64_t value)
{
    uint64_t own[WORDS] = {wh_hash_text(0, purpose), value};
    WH_TRY(wh_peers_gather(peers, own, peers->values, sizeof own));
    for (size_t rank = 0; rank < (size_t)peers->calls.ranks; rank++) {
        if (peers->values[WORDS * rank] != own[0]) {
            wh_set_error("replica %zu is out of step: replica %d expected it for %s", rank,
                         peers->calls.rank, purpose);
            return record(peers, WHET_PEER_FAILED, whet_last_error());
        }
        peers->values[rank] = peers->values[WORDS * rank + 1];
    }
    return WHET_OK;
}

whet_status wh_peers_agree(wh_peers *peers, const char *what, uint64_t hash)
{
    WH_TRY(wh_peers_meet(peers, what, hash));
    for (int rank = 1; rank < peers->calls.ranks; rank++)
        WH_REQUIRE(peers->values[rank] == peers->values[0],
                   "replicas 0 and %d disagree on %s; start all with the same", rank, what);
    return WHET_OK;
}

whet_status wh_peers_any(wh_peers *peers, const char *purpose, bool *flag)
{
    WH_TRY(wh_peers_meet(peers, purpose, *flag));
    for (int rank = 0; rank < peers->calls.ranks; rank++)
        *flag |= peers->values[rank] != 0;
    return WHET_OK;
}

whet_status wh_peers_sum_doubles(wh_peers *peers, double *values, size_t count)
{
    if (peers->calls.ranks == 1)
        return WHET_OK;
    double *all;
    WH_TRY(wh_peers_agree(peers, "the size of the metrics", count));
    WH_NEW(all, (size_t)peers->calls.ranks * DOUBLES_AT_ONCE);
    whet_status status = WHET_OK;
    for (size_t done = 0; status == WHET_OK && done < count; done += DOUBLES_AT_ONCE) {
        size_t part = WH_MIN(count - done, (size_t)DOUBLES_AT_ONCE);
        status = wh_peers_gather(peers, values + done, all, part * sizeof *all);
        for (size_t i = 0; i < part * (size_t)peers->calls.ranks; i++)
            values[done + i % part] = all[i] + (i < part ? 0 : values[done + i % part]);
    }
    free(all);
    return status;
}

whet_status wh_peers_settle(wh_peers *peers, whet_status status)
{
    if (status == WHET_OK || peers->calls.ranks == 1 || peers->status != WHET_OK)
        return status;
    char reason[WH_MESSAGE_SIZE];
    snprintf(reason, sizeof reason, "%s", whet_last_error());
    uint64_t nothing[WORDS] = {0};
    double left = peers->timeout * (WH_PATIENCE - WH_DEVICE_PATIENCE);
    if (status == WHET_TIMED_OUT &&
        gather(peers, nothing, peers->values, sizeof nothing, left) != WHET_OK)
        return WH_FAIL(peers->status, "%s (%s)", peers->message, reason);
    if (peers->calls.give_up)
        peers->calls.give_up(peers->calls.user, reason);
    return record(peers, status, reason);
}
