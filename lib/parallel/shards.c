/* A team's public operations: split-and-load, and reduce. */
#include "core/random.h"
#include "ops/ops.h"
#include "parallel/team.h"

whet_tensor wh_shard_of(const whet_tensor *tensor, int shard, int shards)
{
    wh_shape shape = wh_tensor_shape(tensor);
    size_t start = wh_shard_start((size_t)shape.dim[0], shard, shards);
    whet_tensor part = *tensor;
    part.shape[0] = (int64_t)(wh_shard_start((size_t)shape.dim[0], shard + 1, shards) - start);
    part.data = (const char *)tensor->data +
                start * (size_t)wh_shape_span(&shape, 1, shape.rank) * wh_dtype_size(tensor->dtype);
    return part;
}

static size_t bytes_of(const whet_tensor *tensor)
{
    wh_shape shape = wh_tensor_shape(tensor);
    return wh_bytes(tensor->dtype, &shape);
}

static whet_status load(wh_member *member, const whet_tensor *tensor, void **memory, size_t *size)
{
    size_t needed = bytes_of(tensor);
    if (!*memory || *size < needed) {
        wh_device_release(member->device, *memory, *size);
        WH_TRY(wh_device_allocate(member->device, needed, memory));
        *size = needed;
    }
    if (needed)
        WH_TRY(
            wh_executor_copy(&member->link.executor,
                             tensor->memory == WHET_MEMORY_HOST ? WH_TO_DEVICE : WH_WITHIN_DEVICE,
                             *memory, tensor->data, needed));
    return wh_executor_wait(&member->link.executor);
}

whet_status whet_team_split_and_load(whet_team *team, const whet_tensor *tensor,
                                     whet_tensor *shards)
{
    WH_NOT_NULL(team);
    WH_NOT_NULL(tensor);
    WH_NOT_NULL(shards);
    WH_TRY(wh_tensor_validate(tensor, "the tensor"));
    WH_REQUIRE(tensor->data && tensor->rank > 0 && tensor->memory == WHET_MEMORY_HOST,
               "splitting needs a tensor in host memory, with at least one axis");
    WH_TRY(wh_team_check(team));
    for (int i = 0; i < team->size; i++) {
        wh_member *member = &team->members[i];
        shards[i] = wh_shard_of(tensor, member->peers->calls.rank, member->peers->calls.ranks);
        WH_TRY(load(member, &shards[i], &member->shard, &member->shard_size));
        shards[i].data = member->shard;
        shards[i].memory = WHET_MEMORY_DEVICE;
    }
    return WHET_OK;
}

static whet_status sum(wh_member *member)
{
    wh_link *link = &member->link;
    WH_TRY(wh_peers_agree(member->peers, "the size of a sum", member->count));
    WH_TRY(wh_link_sum(link, &link->executor, member->staging, member->count, true));
    return wh_executor_wait(&link->executor);
}

static whet_status mean(wh_member *member)
{
    WH_TRY(sum(member));
    wh_executor *executor = &member->link.executor;
    uint64_t tag = wh_mix((uintptr_t)member->staging, member->count);
    wh_program *program = wh_executor_find(executor, tag, NULL, 0);
    if (!program) {
        whet_graph *graph = wh_executor_graph(executor);
        whet_value *values =
            wh_state(graph, member->staging, &WH_SHAPE((int64_t)member->count), WHET_LAYOUT_PLAIN);
        WH_MAP(graph, assign, values,
               WH_MAP(graph, divide, values, wh_number(graph, member->peers->calls.ranks)));
        WH_TRY(wh_executor_compile(executor, graph, tag, &program));
    }
    return wh_program_run(program, NULL);
}

static whet_status broadcast(wh_member *member)
{
    WH_TRY(wh_peers_agree(member->peers, "the size of a broadcast", member->count));
    return wh_link_broadcast(&member->link, &member->link.executor, member->staging, member->count);
}

whet_status whet_team_reduce(whet_team *team, whet_reduction reduction, const whet_tensor *tensors)
{
    static const wh_job jobs[] = {sum, mean, broadcast};
    WH_NOT_NULL(team);
    WH_NOT_NULL(tensors);
    WH_REQUIRE((size_t)reduction < WH_COUNT(jobs), "the reduction %d is unknown", (int)reduction);
    WH_TRY(wh_team_check(team));
    for (int i = 0; i < team->size; i++) {
        WH_TRY(wh_tensor_validate(&tensors[i], "a tensor to reduce"));
        wh_shape shapes[] = {wh_tensor_shape(&tensors[0]), wh_tensor_shape(&tensors[i])};
        WH_REQUIRE(tensors[i].data && tensors[i].dtype == WHET_F32 &&
                       wh_shape_equal(&shapes[0], &shapes[1]) &&
                       wh_tensor_layout(&tensors[i]) == wh_tensor_layout(&tensors[0]),
                   "tensor %d must have data, and be f32 with the first one's shape %s and layout",
                   i, wh_show(&shapes[0]).text);
        wh_member *member = &team->members[i];
        member->count = bytes_of(&tensors[i]) / sizeof(float);
        WH_TRY(load(member, &tensors[i], &member->staging, &member->staging_size));
    }
    WH_TRY(wh_team_run(team, jobs[reduction]));
    for (int i = 0; i < team->size; i++) {
        wh_executor *executor = &team->members[i].link.executor;
        WH_TRY(wh_executor_copy(
            executor, tensors[i].memory == WHET_MEMORY_HOST ? WH_TO_HOST : WH_WITHIN_DEVICE,
            (void *)tensors[i].data, team->members[i].staging, bytes_of(&tensors[i])));
        WH_TRY(wh_executor_wait(executor));
    }
    return WHET_OK;
}
