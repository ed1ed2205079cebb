/* Sums over a link: through the host, within one device, or by the backend. */
#include "parallel/link.h"

#include "ops/ops.h"

#include <stdio.h>

static whet_status sum_on_host(wh_link *link, float *values, size_t count)
{
    if (!link->pinned)
        return wh_peers_reduce(link->peers, values, count);
    WH_TRY(wh_executor_copy(&link->executor, WH_TO_HOST, link->pinned, values,
                            count * sizeof *values));
    WH_TRY(wh_peers_reduce(link->peers, link->pinned, count));
    return wh_executor_copy(&link->executor, WH_TO_DEVICE, values, link->pinned,
                            count * sizeof *values);
}

/* Adds up one slice of every replica's window, and writes it back to all. */
static whet_graph *slice_graph(wh_link *link, size_t start, size_t count)
{
    whet_graph *graph = wh_executor_graph(&link->executor);
    int ranks = link->peers->calls.ranks;
    whet_value **slices =
        graph ? wh_graph_allocate(graph, (size_t)ranks, sizeof(whet_value *)) : NULL;
    whet_value *sum = NULL;
    for (int rank = 0; slices && rank < ranks; rank++) {
        slices[rank] = wh_state(graph, link->windows[rank] + start, &WH_SHAPE((int64_t)count),
                                WHET_LAYOUT_PLAIN);
        sum = rank ? WH_MAP(graph, add, sum, slices[rank]) : slices[rank];
    }
    for (int rank = 0; slices && rank < ranks; rank++)
        WH_MAP(graph, assign, slices[rank], sum);
    return graph;
}

/* Sizes are rounded up to a power of two, so that few programs serve all. */
static whet_status sum_in_windows(wh_link *link, float *values, size_t count)
{
    const whet_collectives *calls = &link->peers->calls;
    wh_executor *executor = &link->executor;
    size_t blocks = 256;
    while (blocks * WH_ALIGNMENT < count)
        blocks *= 2;
    size_t start = wh_shard_start(blocks, calls->rank, calls->ranks) * WH_ALIGNMENT;
    size_t end = wh_shard_start(blocks, calls->rank + 1, calls->ranks) * WH_ALIGNMENT;
    wh_program *program = wh_executor_find(executor, blocks, NULL, 0);
    if (!program)
        WH_TRY(
            wh_executor_compile(executor, slice_graph(link, start, end - start), blocks, &program));
    WH_TRY(
        wh_executor_copy(executor, WH_WITHIN_DEVICE, link->window, values, count * sizeof *values));
    WH_TRY(wh_executor_wait(executor));
    WH_TRY(wh_peers_meet(link->peers, "a sum", count));
    WH_TRY(wh_program_run(program, NULL));
    WH_TRY(wh_executor_wait(executor));
    WH_TRY(wh_peers_meet(link->peers, "the end of a sum", count));
    return wh_executor_copy(executor, WH_WITHIN_DEVICE, values, link->window,
                            count * sizeof *values);
}

static whet_status sum_now(wh_link *link, wh_pending_sum sum)
{
    for (size_t done = 0; done < sum.count; done += WH_PIECE_FLOATS)
        WH_TRY((link->path == WH_PATH_SHARED ? sum_in_windows : sum_on_host)(
            link, sum.values + done, WH_MIN(sum.count - done, (size_t)WH_PIECE_FLOATS)));
    return wh_executor_wait(&link->executor);
}

void *wh_link_carry(void *argument)
{
    wh_link *link = argument;
    wh_mutex_lock(&link->lock);
    while (!link->stopping) {
        if (link->ended == link->started) {
            wh_condition_wait(&link->changed, &link->lock);
            continue;
        }
        wh_pending_sum sum = link->backlog[link->ended % WH_LINK_BACKLOG];
        if (link->status == WHET_OK) {
            wh_mutex_unlock(&link->lock);
            whet_status status = sum_now(link, sum);
            wh_mutex_lock(&link->lock);
            link->status = status;
            if (status != WHET_OK)
                snprintf(link->message, sizeof link->message, "%s", whet_last_error());
        }
        link->ended++;
        wh_condition_broadcast(&link->changed);
    }
    wh_mutex_unlock(&link->lock);
    return NULL;
}

/* Waits until at most `allowed` sums are left, then adds one if it has any values. The carrier's
 * own waits have deadlines, so this needs none. */
static whet_status hand_over(wh_link *link, size_t allowed, wh_pending_sum sum)
{
    if (!link->has_carrier)
        return WHET_OK;
    wh_mutex_lock(&link->lock);
    while (link->started - link->ended > allowed)
        wh_condition_wait(&link->changed, &link->lock);
    if (sum.count) {
        link->backlog[link->started++ % WH_LINK_BACKLOG] = sum;
        wh_condition_broadcast(&link->changed);
    }
    whet_status status =
        link->status == WHET_OK ? WHET_OK : WH_FAIL(link->status, "%s", link->message);
    wh_mutex_unlock(&link->lock);
    return status;
}

whet_status wh_link_drain(wh_link *link)
{
    return hand_over(link, 0, (wh_pending_sum){0});
}

static whet_status sum_entered(wh_link *link, void *queue, wh_pending_sum sum, bool wait)
{
    const wh_backend *backend = link->executor.device->backend;
    if (link->muted || link->peers->calls.ranks == 1)
        return WHET_OK;
    if (link->path == WH_PATH_DIRECT) {
        WH_TRY(backend->sums->start(link->communicator, queue, sum.values, sum.count));
        return wait ? backend->sums->finish(link->communicator, queue) : WHET_OK;
    }
    WH_TRY(backend->wait(queue));
    if (link->has_carrier && !wait)
        return hand_over(link, WH_LINK_BACKLOG - 1, sum);
    WH_TRY(wh_link_drain(link));
    return sum_now(link, sum);
}

whet_status wh_link_sum(wh_link *link, wh_executor *executor, float *values, size_t count,
                        bool wait)
{
    wh_pending_sum sum = {.count = count};
    sum.values = values;
    intptr_t saved = wh_device_enter(executor->device);
    return wh_device_leave(executor->device, saved, sum_entered(link, executor->queue, sum, wait));
}

whet_status wh_link_broadcast(wh_link *link, wh_executor *executor, float *values, size_t count)
{
    if (link->peers->calls.rank > 0)
        WH_TRY(wh_executor_fill(executor, values, 0, count * sizeof *values));
    return wh_link_sum(link, executor, values, count, true);
}

typedef struct collective_kernel {
    wh_kernel base;
    wh_link *link;
    const wh_group *group;
} collective_kernel;

static whet_status run_collective(wh_kernel *base, const wh_launch_context *context)
{
    const collective_kernel *kernel = (collective_kernel *)base;
    const wh_backend *backend = kernel->link->executor.device->backend;
    const wh_group *group = kernel->group;
    wh_pending_sum sum = {context->addresses[group->in_count],
                          (size_t)wh_shape_count(&group->out[0]->shape)};
    if (group->in_count == 0)
        WH_TRY(backend->fill(context->queue, sum.values, 0, sum.count * sizeof(float)));
    else if (context->addresses[0] != sum.values)
        WH_TRY(backend->copy(context->queue, WH_WITHIN_DEVICE, sum.values, context->addresses[0],
                             sum.count * sizeof(float)));
    return sum_entered(kernel->link, context->queue, sum, !group->nodes[0]->op->writes_state);
}

static whet_status prepare_collective(void *link, const wh_prepare_request *request,
                                      wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(collective_kernel), run_collective));
    collective_kernel *kernel = (collective_kernel *)*out;
    kernel->link = link;
    kernel->group = request->group;
    kernel->base.host_action = true;
    kernel->base.in_place = 1;
    return WHET_OK;
}

void wh_link_attach(wh_link *link, wh_executor *executor)
{
    executor->link = link;
    executor->prepare_collective = prepare_collective;
    executor->lowering.rank = link->peers->calls.rank;
    executor->lowering.ranks = link->peers->calls.ranks;
}
