/* A replica's line to the others, from the host: over MPI, the caller's callbacks, or threads. */
#ifndef WH_PEERS_H
#define WH_PEERS_H

#include "core/error.h"

#include <whet/device.h>

#define WH_MAX_RANKS 4096

typedef struct wh_peers {
    whet_collectives calls; /* `ranks` is 1, and there are no calls, for a replica on its own */
    double timeout;
    bool slow_to_end; /* the devices have a line of their own, which takes seconds to stop */
    uint64_t *values; /* each rank's, from the latest meeting */
    /* The first failure, after which every call gives it again. */
    whet_status status;
    char message[WH_MESSAGE_SIZE];
} wh_peers;

/* `calls` may be NULL. The caller frees `values`. */
whet_status wh_peers_open(wh_peers *peers, const whet_collectives *calls, double timeout);

/* Every rank gives a value. It is an error if one has come for another purpose. */
whet_status wh_peers_meet(wh_peers *peers, const char *purpose, uint64_t value);
/* An error, naming `what` and a rank, unless all give the same hash. */
whet_status wh_peers_agree(wh_peers *peers, const char *what, uint64_t hash);
/* Sets the flag if any rank's is set. */
whet_status wh_peers_any(wh_peers *peers, const char *purpose, bool *flag);

/* These follow a meeting, which has made sure that all ranks have the same sizes in mind. */
whet_status wh_peers_gather(wh_peers *peers, const void *own, void *all, size_t size);
whet_status wh_peers_reduce(wh_peers *peers, float *values, size_t count);
whet_status wh_peers_sum_doubles(wh_peers *peers, double *values, size_t count);

/* Passes a status on. If it is a failure, the other ranks are told; if it is a device's time-out,
 * they are asked who is missing. */
whet_status wh_peers_settle(wh_peers *peers, whet_status status);

/* Where ending is slow, the share of the time-out for finding a loss, and the part of that which a
 * device may take before that question is asked. */
#define WH_PATIENCE 0.75
#define WH_DEVICE_PATIENCE 0.3

/* What the MPI module exports. */
typedef struct wh_mpi_module {
    const char *build;
    /* On failure `calls->last_error` says why, and it must still be closed if `user` is set. */
    whet_status (*open)(const void *communicator, double timeout, whet_collectives *calls);
    void (*close)(void *user, double timeout);
} wh_mpi_module;

#endif
