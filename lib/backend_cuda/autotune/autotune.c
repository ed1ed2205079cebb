/* Picks the fastest kernel of a launch, and keeps its algorithm in memory and in the disk cache. */
#include "backend_cuda/autotune/autotune.h"

#include "backend_cuda/autotune/timer.h"
#include "backend_cuda/jit/compiler.h"
#include "core/random.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct cache_key {
    char text[200];
} cache_key;

bool wh_is_worth_timing(const wh_gpu *gpu, const wh_prepare_request *request)
{
    return !gpu->host->deterministic && !request->tuning.untuned &&
           wh_conv_work(wh_producer(request->group)) >= WH_LEAST_TIMED_WORK;
}

/* All that the fastest algorithm depends on. */
static cache_key make_key(const wh_gpu *gpu, const wh_group *group)
{
    uint64_t hash = wh_hash(wh_compiler_hash(), group->nodes[0]->attributes,
                            group->nodes[0]->op->attribute_size);
    for (int i = 0; i < group->node_count; i++)
        hash = wh_hash_text(hash, group->nodes[i]->op->name);
    for (int i = 0; i < group->in_count + group->out_count; i++) {
        const whet_value *operand = wh_group_operand(group, i);
        hash = wh_hash(wh_mix(hash, operand->dtype), operand->shape.dim,
                       (size_t)operand->shape.rank * sizeof(int64_t));
    }
    cache_key key;
    snprintf(key.text, sizeof key.text, "autotune %016" PRIx64 " sm_%d %s", hash, gpu->capability,
             gpu->name);
    return key;
}

/* The hash of the winner's name, or 0. A later result replaces an earlier one. */
static uint64_t recall(const wh_gpu *gpu, const cache_key *key)
{
    uint64_t problem = wh_hash_text(0, key->text);
    for (size_t i = gpu->winners.count; i-- > 0;)
        if (gpu->winners.items[i].problem == problem)
            return gpu->winners.items[i].algorithm;
    size_t size = 0;
    uint64_t *cached = gpu->host->cache_load(gpu->host->device, key->text, &size);
    uint64_t algorithm = cached && size == sizeof *cached ? *cached : 0;
    free(cached);
    return algorithm;
}

int wh_recall_winner(const wh_gpu *gpu, const wh_group *group, const char *const *names, int count)
{
    cache_key key = make_key(gpu, group);
    uint64_t winner = recall(gpu, &key);
    for (int i = 0; i < count; i++)
        if (wh_hash_text(0, names[i]) == winner)
            return i;
    return -1;
}

whet_status wh_autotune(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel *const *kernels,
                        int count, int *winner)
{
    const wh_host *host = gpu->host;
    const wh_group *group = request->group;
    float milliseconds[WH_MAX_CANDIDATES];
    whet_status status = wh_time_kernels(gpu, request, kernels, count, milliseconds, winner);
    if (status != WHET_OK && status != WHET_OUT_OF_MEMORY)
        return status;
    *winner = 0;
    if (status == WHET_OUT_OF_MEMORY)
        return WHET_OK;
    for (int i = 0; i < count; i++) {
        *winner = milliseconds[i] < milliseconds[*winner] ? i : *winner;
        host->log(host->device, WHET_LOG_DEBUG, "timed %s %s and %d more: %.4f ms with %s",
                  group->nodes[0]->name, group->nodes[0]->op->name, group->node_count - 1,
                  milliseconds[i], kernels[i]->algorithm);
    }
    cache_key key = make_key(gpu, group);
    wh_winner result = {wh_hash_text(0, key.text), wh_hash_text(0, kernels[*winner]->algorithm)};
    host->cache_store(host->device, key.text, &result.algorithm, sizeof result.algorithm);
    return WH_PUSH(gpu->winners, result) ? WHET_OK : WHET_OUT_OF_MEMORY;
}
