/* A link: how one replica sums its device's memory with the others'. Sums end in the order in
 * which they were started, which must be the same on every replica. */
#ifndef WH_LINK_H
#define WH_LINK_H

#include "core/os/thread.h"
#include "runtime/executor.h"

enum { WH_PIECE_FLOATS = 1 << 22, WH_LINK_BACKLOG = 64 };

typedef enum wh_path {
    WH_PATH_HOST,
    WH_PATH_SHARED, /* the replicas are on one device, and read one another's memory */
    WH_PATH_DIRECT  /* the backend's own sums */
} wh_path;

typedef struct wh_pending_sum {
    float *values;
    size_t count;
} wh_pending_sum;

typedef struct wh_link {
    wh_peers *peers;
    wh_executor executor; /* for the copies and sums of the host and shared paths */
    wh_path path;
    bool any_fp16;  /* some replica trains in it, so all scale their loss */
    bool any_plain; /* some replica keeps its weights in plain layout, so all do */
    bool unlike;    /* the replicas' devices may round differently */
    bool muted;     /* sums leave their values as they are */
    void *communicator;
    void *pattern; /* what the path was tested with */
    float *pinned;
    void *window;    /* the shared path's piece of device memory */
    float **windows; /* every replica's */

    /* A thread carries the sums that the host takes part in, while the backward pass goes on. */
    bool has_carrier;
    wh_thread carrier;
    wh_mutex lock;
    wh_condition changed;
    wh_pending_sum backlog[WH_LINK_BACKLOG];
    size_t started;
    size_t ended;
    bool stopping;
    whet_status status;
    char message[WH_MESSAGE_SIZE];
} wh_link;

/* In path.c. Every replica calls it: they choose a path, and test it. The link must be zeroed, and
 * must be closed even if this fails, after any executor that has used it. */
whet_status wh_link_open(wh_link *link, whet_device *device, wh_peers *peers, bool one_process);
void wh_link_close(wh_link *link);

/* Sums device memory in place, after the executor's work so far. Only with `wait` is its later
 * work sure to see the result, and those of the sums before. */
whet_status wh_link_sum(wh_link *link, wh_executor *executor, float *values, size_t count,
                        bool wait);
/* Gives every replica the first one's values. */
whet_status wh_link_broadcast(wh_link *link, wh_executor *executor, float *values, size_t count);

/* Waits until the carrier is idle, and gives its first failure. */
whet_status wh_link_drain(wh_link *link);

/* Has the link run an executor's collective nodes. */
void wh_link_attach(wh_link *link, wh_executor *executor);

void *wh_link_carry(void *link);

#endif
