/* Opens a link: the replicas choose a path, send a known pattern over it, and fall back together.
 */
#include "core/os/thread.h"
#include "core/random.h"
#include "parallel/link.h"

#include <stdio.h>
#include <stdlib.h>

enum { PATTERN_FLOATS = 70001, REASON_SIZE = 256 };

static const char *const path_names[] = {"host memory", "direct copies", "NCCL"};

static size_t count_like_own(const wh_peers *peers)
{
    size_t count = 0;
    for (int rank = 0; rank < peers->calls.ranks; rank++)
        count += peers->values[rank] == peers->values[peers->calls.rank];
    return count;
}

/* Gives every replica the status and reason of the first that failed, in `verdict`. */
static whet_status compare_notes(wh_link *link, whet_status *verdict)
{
    wh_peers *peers = link->peers;
    char own[REASON_SIZE];
    char *all;
    snprintf(own, sizeof own, "%s", whet_last_error());
    WH_TRY(wh_peers_meet(peers, "testing a path", *verdict));
    int failed = 0;
    while (failed < peers->calls.ranks && peers->values[failed] == WHET_OK)
        failed++;
    if (failed == peers->calls.ranks)
        return WHET_OK;
    *verdict = (whet_status)peers->values[failed];
    WH_NEW(all, (size_t)peers->calls.ranks * REASON_SIZE);
    whet_status status = wh_peers_gather(peers, own, all, REASON_SIZE);
    if (status == WHET_OK)
        wh_set_error("on replica %d, %.*s", failed, REASON_SIZE,
                     all + (size_t)failed * REASON_SIZE);
    free(all);
    return status;
}

static whet_status join_backends(wh_link *link, whet_status *verdict)
{
    wh_peers *peers = link->peers;
    const wh_direct_sums *sums = link->executor.device->backend->sums;
    char id[WH_MEETING_ID_SIZE] = "";
    char *ids;
    *verdict = sums->make_id(id);
    WH_TRY(compare_notes(link, verdict));
    if (*verdict != WHET_OK)
        return WHET_OK;
    peers->slow_to_end = true;
    WH_NEW(ids, (size_t)peers->calls.ranks * sizeof id);
    whet_status status = wh_peers_gather(peers, id, ids, sizeof id);
    if (status == WHET_OK)
        *verdict =
            sums->join(ids, peers->calls.rank, peers->calls.ranks,
                       peers->timeout * WH_DEVICE_PATIENCE, &peers->status, &link->communicator);
    free(ids);
    return status;
}

static whet_status connect(wh_link *link, whet_status *verdict)
{
    whet_device *device = link->executor.device;
    size_t size = WH_PIECE_FLOATS * sizeof(float);
    if (link->path == WH_PATH_DIRECT)
        return join_backends(link, verdict);
    if (link->path == WH_PATH_HOST)
        return device->info.host_memory
                   ? WHET_OK
                   : device->backend->allocate_pinned(size, (void **)&link->pinned);
    WH_NEW(link->windows, (size_t)link->peers->calls.ranks);
    WH_TRY(wh_device_allocate(device, size, &link->window));
    WH_TRY(wh_executor_fill(&link->executor, link->window, 0, size));
    return wh_peers_gather(link->peers, &link->window, link->windows, sizeof link->window);
}

static whet_status send_pattern(wh_link *link, wh_executor *executor, float *host, void *memory)
{
    float ranks = (float)link->peers->calls.ranks;
    size_t size = PATTERN_FLOATS * sizeof *host;
    for (int i = 0; i < PATTERN_FLOATS; i++)
        host[i] = (float)(i % 251 + link->peers->calls.rank);
    WH_TRY(wh_executor_copy(executor, WH_TO_DEVICE, memory, host, size));
    WH_TRY(wh_link_sum(link, executor, memory, PATTERN_FLOATS, true));
    WH_TRY(wh_executor_copy(executor, WH_TO_HOST, host, memory, size));
    for (int i = 0; i < PATTERN_FLOATS; i++)
        if (host[i] != ranks * (float)(i % 251) + ranks * (ranks - 1) / 2)
            return WH_FAIL(WHET_IO_ERROR, "a test pattern came through wrong at element %d", i);
    return WHET_OK;
}

/* It has a queue of its own, since one that has met a failed communicator stays failed. A
 * neighbour in this process may still read its memory after a failure, so that is kept. */
static whet_status test(wh_link *link)
{
    whet_device *device = link->executor.device;
    wh_executor executor = {0};
    float *host;
    WH_NEW(host, PATTERN_FLOATS);
    whet_status status = wh_executor_open(&executor, device, false, NULL);
    if (status == WHET_OK && !link->pattern)
        status = wh_device_allocate(device, PATTERN_FLOATS * sizeof *host, &link->pattern);
    if (status == WHET_OK)
        status = send_pattern(link, &executor, host, link->pattern);
    char reason[WH_MESSAGE_SIZE];
    snprintf(reason, sizeof reason, "%s", whet_last_error());
    wh_executor_close(&executor);
    free(host);
    return status == WHET_OK ? status : WH_FAIL(status, "%s", reason);
}

/* `verdict` is whether the path works. The result is whether the replicas could talk about it. */
static whet_status try_path(wh_link *link, wh_path path, whet_status *verdict)
{
    whet_device *device = link->executor.device;
    link->path = path;
    *verdict = WHET_OK;
    intptr_t saved = wh_device_enter(device);
    WH_TRY(wh_device_leave(device, saved, connect(link, verdict)));
    WH_TRY(compare_notes(link, verdict));
    if (*verdict != WHET_OK)
        return WHET_OK;
    *verdict = test(link);
    return compare_notes(link, verdict);
}

static whet_status try_devices(wh_link *link, bool one_process, whet_status *verdict)
{
    whet_device *device = link->executor.device;
    wh_peers *peers = link->peers;
    bool on_host = device->info.host_memory;
    WH_TRY(wh_peers_any(peers, "the kinds of device", &on_host));
    WH_TRY(wh_peers_meet(peers, "the names of devices",
                         device->info.host_memory ? 0 : wh_hash_text(0, device->name)));
    size_t alike = count_like_own(peers);
    bool all_alike = alike == (size_t)peers->calls.ranks;
    bool repeats = one_process && alike > 1;
    WH_TRY(wh_peers_any(peers, "repeated devices", &repeats));
    if (one_process && all_alike && (!on_host || device->options.reduce == WHET_REDUCE_PATH_DEVICE))
        return try_path(link, WH_PATH_SHARED, verdict);
    if (on_host && all_alike)
        return try_path(link, WH_PATH_HOST, verdict);
    if (!on_host && !repeats)
        return try_path(link, WH_PATH_DIRECT, verdict);
    *verdict =
        WH_FAIL(WHET_UNSUPPORTED, "the replicas must all share one GPU, or each have their own");
    return WHET_OK;
}

static whet_status choose_path(wh_link *link, bool one_process)
{
    whet_device *device = link->executor.device;
    whet_reduce_path asked = device->options.reduce;
    whet_status verdict = WHET_UNSUPPORTED;
    WH_TRY(wh_peers_agree(link->peers, "the path for reducing", asked));
    if (asked != WHET_REDUCE_PATH_HOST) {
        WH_TRY(try_devices(link, one_process, &verdict));
        if (verdict == WHET_OK)
            return WHET_OK;
        if (asked == WHET_REDUCE_PATH_DEVICE)
            return WH_FAIL(verdict, "cannot reduce on the devices: %s; use --reduce host or auto",
                           whet_last_error());
        if (link->peers->calls.rank == 0)
            wh_log(device, link->path == WH_PATH_HOST ? WHET_LOG_INFO : WHET_LOG_WARNING,
                   "not reducing on the devices: %s", whet_last_error());
    }
    WH_TRY(try_path(link, WH_PATH_HOST, &verdict));
    return wh_in_context(verdict, "cannot reduce on the host");
}

whet_status wh_link_open(wh_link *link, whet_device *device, wh_peers *peers, bool one_process)
{
    link->peers = peers;
    link->any_fp16 = wh_device_precision(device, true) == WHET_PRECISION_FP16;
    WH_TRY(wh_executor_open(&link->executor, device, false, NULL));
    if (peers->calls.ranks == 1)
        return WHET_OK;
    WH_TRY(wh_peers_any(peers, "precisions", &link->any_fp16));
    link->any_plain = device->info.layout == WHET_LAYOUT_PLAIN;
    WH_TRY(wh_peers_any(peers, "layouts", &link->any_plain));
    WH_TRY(wh_peers_meet(peers, "comparing devices", wh_hash_text(0, device->info.description)));
    link->unlike = count_like_own(peers) < (size_t)peers->calls.ranks;
    WH_TRY(choose_path(link, one_process));
    if (peers->calls.rank == 0)
        wh_log(device, WHET_LOG_INFO, "%d replicas reduce through %s", peers->calls.ranks,
               path_names[link->path]);
    if (link->path == WH_PATH_DIRECT || !peers->calls.any_thread)
        return WHET_OK;
    wh_mutex_init(&link->lock);
    wh_condition_init(&link->changed);
    link->has_carrier = wh_thread_start(&link->carrier, wh_link_carry, link);
    return link->has_carrier
               ? WHET_OK
               : WH_FAIL(WHET_OUT_OF_MEMORY, "cannot start a thread to carry gradients");
}

void wh_link_close(wh_link *link)
{
    whet_device *device = link->executor.device;
    if (!device)
        return;
    if (link->has_carrier) {
        wh_mutex_lock(&link->lock);
        link->stopping = true;
        wh_condition_broadcast(&link->changed);
        wh_mutex_unlock(&link->lock);
        wh_thread_join(link->carrier);
        wh_condition_destroy(&link->changed);
        wh_mutex_destroy(&link->lock);
    }
    intptr_t saved = wh_device_enter(device);
    if (link->communicator)
        device->backend->sums->leave(link->communicator);
    if (link->pinned)
        device->backend->release_pinned(link->pinned);
    wh_device_leave(device, saved, WHET_OK);
    wh_device_release(device, link->window, WH_PIECE_FLOATS * sizeof(float));
    wh_device_release(device, link->pattern, PATTERN_FLOATS * sizeof(float));
    free(link->windows);
    wh_executor_close(&link->executor);
}
