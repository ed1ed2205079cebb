/* A team: this process's replicas, each with its link, and all but the first with a thread. */
#ifndef WH_TEAM_H
#define WH_TEAM_H

#include "parallel/communicator.h"
#include "parallel/link.h"

#include <whet/team.h>

typedef struct wh_member {
    whet_team *team;
    whet_device *device;
    wh_peers *peers;
    wh_peers own_peers; /* those of a device list */
    wh_link link;
    void *replica; /* the owner's */

    /* For the public operations. */
    void *shard;
    size_t shard_size;
    void *staging;
    size_t staging_size;
    size_t count;

    wh_thread thread;
    bool has_thread;
    /* Under the team's lock. */
    bool busy;
    bool borrowing; /* it may read the caller's memory, so the caller must wait for it */
    whet_status status;
    char message[WH_MESSAGE_SIZE];
} wh_member;

/* What a job needs is in its member, since a thread that stalls outlives the call. */
typedef whet_status (*wh_job)(wh_member *member);

struct whet_team {
    int size;
    wh_member *members;
    const char **names;
    wh_communicator *communicator;
    void (*free_replica)(void *replica);

    wh_mutex lock;
    wh_condition changed;
    wh_job job;
    bool stopping;
    int users;          /* the owner and the threads. The last one frees everything */
    whet_status status; /* the first failure */
    char message[WH_MESSAGE_SIZE];
};

/* Runs a job on every member, the first on this thread. */
whet_status wh_team_run(whet_team *team, wh_job job);

/* A job may read the caller's memory only between these, during which it waits for no peer.
 * Borrowing fails if the caller has already given up. */
whet_status wh_member_borrow(wh_member *member);
void wh_member_return(wh_member *member);

/* An error if the team has failed. Otherwise its threads are idle, and its replicas may be used. */
whet_status wh_team_check(const whet_team *team);

/* One part of a tensor's first axis, over the same memory. */
whet_tensor wh_shard_of(const whet_tensor *tensor, int shard, int shards);

#endif
