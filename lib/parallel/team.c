/* A team's threads. One that stalls is left behind, with all that it might still touch, and frees
 * that itself if it ever wakes. */
#include "parallel/team.h"

#include "core/os/clock.h"
#include "core/os/thread.h"

#include <stdio.h>
#include <stdlib.h>

static void free_everything(whet_team *team)
{
    for (int i = 0; i < team->size; i++)
        wh_link_drain(&team->members[i].link);
    for (int i = 0; i < team->size; i++)
        if (team->members[i].replica)
            team->free_replica(team->members[i].replica);
    for (int i = 0; i < team->size; i++) {
        wh_member *member = &team->members[i];
        wh_link_close(&member->link);
        wh_device_release(member->device, member->shard, member->shard_size);
        wh_device_release(member->device, member->staging, member->staging_size);
        whet_device_free(member->device);
        free(member->own_peers.values);
    }
    wh_communicator_free(team->communicator);
    wh_condition_destroy(&team->changed);
    wh_mutex_destroy(&team->lock);
    free(team->members);
    free(team->names);
    free(team);
}

/* The lock must be held, and is let go. */
static void stop_using(whet_team *team)
{
    bool last = --team->users == 0;
    wh_mutex_unlock(&team->lock);
    if (last)
        free_everything(team);
}

/* Returns with the team's lock held. */
static void do_job(wh_member *member, wh_job job)
{
    whet_status status = job(member);
    char message[WH_MESSAGE_SIZE];
    if (status != WHET_OK) {
        /* The carrier has the line to itself until it is idle. */
        snprintf(message, sizeof message, "%s", whet_last_error());
        if (member->link.has_carrier && member->peers == &member->own_peers &&
            status != WHET_TIMED_OUT)
            member->peers->calls.give_up(member->peers->calls.user, message);
        wh_link_drain(&member->link);
        status = wh_peers_settle(member->peers, WH_FAIL(status, "%s", message));
        snprintf(member->message, sizeof member->message, "%s", whet_last_error());
    }
    wh_mutex_lock(&member->team->lock);
    member->status = status;
    member->busy = member->borrowing = false;
    wh_condition_broadcast(&member->team->changed);
}

static void *serve(void *argument)
{
    wh_member *member = argument;
    whet_team *team = member->team;
    wh_mutex_lock(&team->lock);
    while (!team->stopping) {
        if (!member->busy) {
            wh_condition_wait(&team->changed, &team->lock);
            continue;
        }
        wh_job job = team->job;
        wh_mutex_unlock(&team->lock);
        do_job(member, job);
    }
    stop_using(team);
    return NULL;
}

whet_status wh_member_borrow(wh_member *member)
{
    wh_mutex_lock(&member->team->lock);
    whet_status status = wh_team_check(member->team);
    member->borrowing = status == WHET_OK;
    wh_mutex_unlock(&member->team->lock);
    return status;
}

void wh_member_return(wh_member *member)
{
    wh_mutex_lock(&member->team->lock);
    member->borrowing = false;
    wh_condition_broadcast(&member->team->changed);
    wh_mutex_unlock(&member->team->lock);
}

whet_status wh_team_check(const whet_team *team)
{
    WH_TRY(wh_refuse_if_forked());
    return team->status == WHET_OK ? WHET_OK : WH_FAIL(team->status, "%s", team->message);
}

/* A replica's own failure says more than another's report of it. */
static void find_cause(whet_team *team)
{
    for (int i = 0; i < team->size; i++) {
        const wh_member *member = &team->members[i];
        bool secondhand = member->status == WHET_PEER_FAILED || member->status == WHET_TIMED_OUT;
        if (member->busy || member->status == WHET_OK || (team->status != WHET_OK && secondhand))
            continue;
        team->status = member->status;
        if (secondhand || team->size == 1)
            wh_set_error("%s", member->message);
        else
            wh_set_error("replica %d (%s) failed: %s", i, team->names[i], member->message);
        snprintf(team->message, sizeof team->message, "%s", whet_last_error());
        if (!secondhand)
            return;
    }
    for (int i = 0; i < team->size && team->status == WHET_OK; i++) {
        if (team->members[i].busy) {
            team->status = WHET_TIMED_OUT;
            snprintf(team->message, sizeof team->message,
                     "replica %d (%s) did not finish within %.3g s", i, team->names[i],
                     team->members[0].peers->timeout);
        }
    }
}

whet_status wh_team_run(whet_team *team, wh_job job)
{
    WH_TRY(wh_team_check(team));
    wh_mutex_lock(&team->lock);
    team->job = job;
    for (int i = 0; i < team->size; i++)
        team->members[i].busy = true;
    wh_condition_broadcast(&team->changed);
    wh_mutex_unlock(&team->lock);

    do_job(&team->members[0], job);
    /* After a time-out, the wait has already been had. */
    double deadline =
        wh_seconds() +
        (team->members[0].status == WHET_TIMED_OUT ? 0 : team->members[0].peers->timeout);
    for (int i = 1; i < team->size; i++)
        while (team->members[i].busy &&
               wh_condition_wait_until(&team->changed, &team->lock, deadline))
            continue;
    find_cause(team);
    for (int i = 1; i < team->size; i++)
        while (team->members[i].borrowing)
            wh_condition_wait(&team->changed, &team->lock);
    wh_mutex_unlock(&team->lock);
    return wh_team_check(team);
}

static whet_status open_link(wh_member *member)
{
    return wh_link_open(&member->link, member->device, member->peers, member->team->size > 1);
}

static whet_status gather_members(whet_team *team, whet_device *device)
{
    int size = 1 + (int)device->others.count;
    WH_NEW(team->members, (size_t)size);
    WH_NEW(team->names, (size_t)size);
    team->size = size;
    for (int i = 0; i < size; i++) {
        wh_member *member = &team->members[i];
        member->team = team;
        member->device = wh_device_retain(i ? device->others.items[i - 1] : device);
        member->peers = size > 1 ? &member->own_peers : &device->peers;
        team->names[i] = member->device->name;
    }
    if (size > 1)
        WH_TRY(wh_communicator_create(&team->communicator, size, team->names));
    for (int i = 0; size > 1 && i < size; i++) {
        whet_collectives calls = wh_communicator_calls(team->communicator, i);
        WH_TRY(wh_peers_open(&team->members[i].own_peers, &calls, device->peers.timeout));
    }
    for (int i = 1; i < size; i++) {
        wh_member *member = &team->members[i];
        member->has_thread = wh_thread_start(&member->thread, serve, member);
        if (!member->has_thread)
            return WH_FAIL(WHET_OUT_OF_MEMORY, "cannot start a thread for replica %d", i);
        team->users++;
    }
    return wh_team_run(team, open_link);
}

whet_status whet_team_create(whet_team **out, whet_device *device)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(device);
    WH_TRY(wh_refuse_if_forked());
    whet_team *team;
    WH_NEW(team, 1);
    team->users = 1;
    wh_mutex_init(&team->lock);
    wh_condition_init(&team->changed);
    whet_status status = gather_members(team, device);
    if (status == WHET_OK) {
        *out = team;
        return status;
    }
    char reason[WH_MESSAGE_SIZE];
    snprintf(reason, sizeof reason, "%s", whet_last_error());
    whet_team_free(team);
    return WH_FAIL(status, "%s", reason);
}

void whet_team_free(whet_team *team)
{
    /* Those that merely saw the failure end at once. */
    static const double grace = 0.5;
    if (!team || wh_is_forked())
        return;
    wh_mutex_lock(&team->lock);
    team->stopping = true;
    wh_condition_broadcast(&team->changed);
    double deadline = wh_seconds() + grace;
    for (int i = 1; i < team->size && team->members[i].has_thread; i++) {
        while (team->members[i].busy &&
               wh_condition_wait_until(&team->changed, &team->lock, deadline))
            continue;
        bool stalled = team->members[i].busy;
        wh_mutex_unlock(&team->lock);
        if (stalled)
            wh_thread_detach(team->members[i].thread);
        else
            wh_thread_join(team->members[i].thread);
        wh_mutex_lock(&team->lock);
    }
    stop_using(team);
}

size_t whet_team_size(const whet_team *team)
{
    return team ? (size_t)team->size : 0;
}
