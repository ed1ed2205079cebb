/* Chains. One runs as a single kernel of whet's, or else as its two parts in turn; where cuDNN
 * might be faster, each way is timed. A producer on its own is a chain whose region only stores.
 */
#include "backend_cuda/conv/conv.h"

#include "backend_cuda/conv/tma.h"
#include "backend_cuda/vendor/cudnn.h"
#include "core/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PLACES = 2 * WH_MAX_REGISTERS + WH_CONV_TENSORS, IN_WORKSPACE = -1, MAX_WAYS = 5 };

/* Multiply-adds below which one launch always beats two or three. */
static const double worth_timing = 5e7;
/* Below this the thin kernel, whose blocks take up to 256 each, leaves most of a GPU idle. */
static const double many_pixels = 8192;

typedef struct chain_kernel {
    wh_kernel base;
    wh_kernel *first; /* NULL when the region's kernel does both */
    wh_kernel *second;
    /* The consumer's operands, then the producer's, as places among the launch's. */
    int places[MAX_PLACES];
    int consumer_operands;
    size_t between; /* bytes of workspace that hold the producer's result */

    wh_group alone; /* these stand for the consumer of a producer that has none */
    wh_region region;
    wh_operand load;
} chain_kernel;

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const chain_kernel *kernel = (chain_kernel *)base;
    void *addresses[MAX_PLACES];
    for (int i = 0; i < kernel->consumer_operands + WH_CONV_TENSORS; i++)
        addresses[i] = kernel->places[i] == IN_WORKSPACE ? context->workspace
                                                         : context->addresses[kernel->places[i]];
    wh_launch_context part = {context->queue, context->lane, addresses + kernel->consumer_operands,
                              (char *)context->workspace + kernel->between};
    if (kernel->first)
        WH_TRY(kernel->first->run(kernel->first, &part));
    part.addresses = addresses;
    return kernel->second->run(kernel->second, &part);
}

static void release(wh_kernel *base)
{
    chain_kernel *kernel = (chain_kernel *)base;
    if (kernel->first)
        kernel->first->release(kernel->first);
    if (kernel->second)
        kernel->second->release(kernel->second);
    free(kernel);
}

/* A value that both parts read is the consumer's last. */
static int place_of(const wh_group *group, const whet_value *value)
{
    int place = group->in_count + group->out_count - 1;
    while (place >= 0 && wh_group_operand(group, place) != value)
        place--;
    return place;
}

static const wh_group *only_store(chain_kernel *kernel, const wh_group *producer)
{
    const whet_value *y = producer->out[0];
    int64_t channels = y->shape.dim[1];
    kernel->load = (wh_operand){.dtype = y->dtype, .strides = {channels, 1}};
    kernel->region = (wh_region){2,
                                 {wh_shape_count(&y->shape) / channels, channels},
                                 .load_count = 1,
                                 .loads = &kernel->load,
                                 .stores = &kernel->load};
    kernel->alone = (wh_group){.in = producer->out, .in_count = 1, .region = &kernel->region};
    return &kernel->alone;
}

static whet_status prepare_apart(wh_gpu *gpu, const wh_prepare_request *request,
                                 chain_kernel *kernel, bool keep)
{
    const wh_group *group = request->group;
    const whet_value *y = group->producer->out[0];
    wh_prepare_request part = *request;
    part.group = group->producer;
    WH_TRY(wh_gpu_prepare(gpu, &part, &kernel->first));

    kernel->between = keep ? 0 : wh_align(wh_bytes(y->dtype, &y->shape));
    kernel->base.variant = "apart";
    part.group = group->consumer;
    return wh_gpu_prepare(gpu, &part, &kernel->second);
}

/* With no maker, the parts run apart. */
static whet_status prepare_way(wh_gpu *gpu, const wh_prepare_request *request, wh_maker maker,
                               wh_kernel **out)
{
    const wh_group *group = request->group;
    const wh_group *producer = wh_producer(group);
    if (maker == WH_MAKER_NONE && producer == group) {
        WH_TRY(wh_gpu_prepare(gpu, request, out));
        (*out)->variant = "cuDNN";
        return WHET_OK;
    }
    WH_TRY(wh_kernel_create(out, sizeof(chain_kernel), run));
    chain_kernel *kernel = (chain_kernel *)*out;
    kernel->base.release = release;
    const wh_group *consumer = group->consumer ? group->consumer : only_store(kernel, producer);
    kernel->consumer_operands = consumer->in_count + consumer->out_count;
    for (int i = 0; i < kernel->consumer_operands; i++)
        kernel->places[i] = place_of(group, wh_group_operand(consumer, i));
    for (int i = 0; i < WH_CONV_TENSORS; i++)
        kernel->places[kernel->consumer_operands + i] =
            i < producer->in_count ? i : place_of(group, producer->out[producer->out_count - 1]);
    bool keep = group->out[0] == producer->out[0];

    if (maker != WH_MAKER_NONE) {
        wh_source source;
        wh_region_form form = wh_choose_chain_form(gpu, producer, consumer, maker, &source);
        static const char *const others[] = {"thin", "bulk", "tall"};
        kernel->base.variant = maker >= WH_MAKER_THIN ? others[maker - WH_MAKER_THIN] : "together";
        WH_TRY(wh_prepare_region_as(gpu, consumer, form, &source, keep, &kernel->second));
    } else {
        WH_TRY(prepare_apart(gpu, request, kernel, keep));
    }
    kernel->base.workspace_size =
        kernel->between +
        WH_MAX(kernel->second->workspace_size, kernel->first ? kernel->first->workspace_size : 0);
    /* Apart, the producer would overwrite an input before the region had read it. */
    for (int i = 0; i < consumer->in_count && !(keep && kernel->first); i++)
        if (kernel->second->in_place >> i & 1 && kernel->places[i] >= producer->in_count &&
            kernel->places[i] < WH_MIN(group->in_count, 64))
            kernel->base.in_place |= (uint64_t)1 << kernel->places[i];
    return WHET_OK;
}

static void make_key(char *key, size_t size, const wh_gpu *gpu, const wh_group *group)
{
    uint64_t hash =
        wh_hash(wh_region_compiler_hash(), group->nodes[0]->attributes, sizeof(wh_window));
    for (int i = 0; i < group->node_count; i++)
        hash = wh_hash_text(hash, group->nodes[i]->op->name);
    for (int i = 0; i < group->in_count + group->out_count; i++) {
        const whet_value *operand = wh_group_operand(group, i);
        hash = wh_hash(wh_mix(hash, operand->dtype), operand->shape.dim,
                       (size_t)operand->shape.rank * sizeof(int64_t));
    }
    snprintf(key, size, "chain %016" PRIx64 " cuDNN %zu sm_%d %s", hash, cudnnGetVersion(),
             gpu->capability, gpu->name);
}

typedef struct field {
    wh_maker makers[MAX_WAYS];
    wh_kernel *kernels[MAX_WAYS];
    int count;
} field;

/* The winner's place in the field, or -1 if it has not been timed. */
static int recall(const wh_gpu *gpu, const char *key, const field *ways)
{
    for (size_t i = 0; i < gpu->verdicts.count; i++)
        if (gpu->verdicts.items[i] >> 3 == wh_hash_text(0, key) >> 3)
            return (int)(gpu->verdicts.items[i] & 7);
    size_t size = 0;
    unsigned char *cached = gpu->host->cache_load(gpu->host->device, key, &size);
    int winner = cached && size == 1 && *cached < ways->count ? *cached : -1;
    free(cached);
    return winner;
}

static whet_status time_ways(wh_gpu *gpu, const wh_prepare_request *request, const char *key,
                             field *ways, int *winner)
{
    float milliseconds[MAX_WAYS];
    for (int i = 0; i < ways->count; i++)
        WH_TRY(prepare_way(gpu, request, ways->makers[i], &ways->kernels[i]));
    /* Without room to time in, a way that needs less memory stands. */
    *winner = ways->count - 1;
    if (gpu->rehearsing)
        return WHET_OK;
    whet_status status = wh_race(gpu, request, ways->kernels, ways->count, milliseconds);
    if (status != WHET_OK)
        return status == WHET_OUT_OF_MEMORY ? WHET_OK : status;
    const wh_group *group = request->group;
    for (int i = 0; i < ways->count; i++) {
        *winner = milliseconds[i] < milliseconds[*winner] ? i : *winner;
        gpu->host->log(gpu->host->device, WHET_LOG_DEBUG, "timed %s %s and %d more: %.4f ms %s",
                       group->nodes[0]->name, group->nodes[0]->op->name, group->node_count - 1,
                       milliseconds[i], ways->kernels[i]->variant);
    }
    gpu->host->cache_store(gpu->host->device, key, &(unsigned char){(unsigned char)*winner}, 1);
    return WH_PUSH(gpu->verdicts, wh_hash_text(0, key) >> 3 << 3 | (uint64_t)*winner)
               ? WHET_OK
               : WHET_OUT_OF_MEMORY;
}

/* Untimed, cuDNN is left with the deep products that are too small for the bulk kernel. */
static wh_maker guess(const wh_gpu *gpu, const wh_group *producer, double pixels, double weights)
{
    if (wh_can_make(gpu, producer, WH_MAKER_BULK_TALL) && weights > 1 << 18)
        return WH_MAKER_BULK_TALL;
    if (wh_can_make(gpu, producer, WH_MAKER_BULK))
        return WH_MAKER_BULK;
    if (pixels >= many_pixels && wh_can_make(gpu, producer, WH_MAKER_THIN))
        return WH_MAKER_THIN;
    return wh_can_make(gpu, producer, WH_MAKER_GEMM) &&
                   (pixels * weights < worth_timing || weights <= 1 << 18)
               ? WH_MAKER_GEMM
               : WH_MAKER_NONE;
}

static whet_status prepare_product(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    const wh_group *producer = wh_producer(request->group);
    const wh_shape *y = &wh_group_operand(producer, wh_find_conv_roles(producer).y)->shape;
    double pixels = (double)wh_shape_count(y) / (double)y->dim[1];
    double weights = (double)wh_shape_count(&producer->in[1]->shape);
    field ways = {{WH_MAKER_NONE}, .count = 1};
    for (wh_maker maker = WH_MAKER_GEMM; maker <= WH_MAKER_BULK_TALL; maker++)
        if (wh_can_make(gpu, producer, maker))
            ways.makers[ways.count++] = maker;
    if (request->thrifty || ways.count == 1)
        return prepare_way(gpu, request, WH_MAKER_NONE, out);
    if (pixels * weights < worth_timing || gpu->host->deterministic)
        return prepare_way(gpu, request, guess(gpu, producer, pixels, weights), out);
    char key[200];
    make_key(key, sizeof key, gpu, request->group);
    int winner = recall(gpu, key, &ways);
    if (winner >= 0)
        return prepare_way(gpu, request, ways.makers[winner], out);
    whet_status status = time_ways(gpu, request, key, &ways, &winner);
    for (int i = 0; i < ways.count; i++)
        if (i == winner)
            *out = ways.kernels[i];
        else if (ways.kernels[i])
            ways.kernels[i]->release(ways.kernels[i]);
    return status;
}

whet_status wh_gpu_prepare_any(void *device, const wh_prepare_request *request, wh_kernel **out)
{
    const wh_group *group = request->group;
    const wh_group *producer = wh_producer(group);
    if (group->region)
        return wh_gpu_prepare(device, request, out);
    if (wh_is_stem(producer))
        return wh_prepare_stem(device, request, out);
    wh_maker maker = wh_find_maker(producer);
    if (maker == WH_MAKER_GEMM)
        return prepare_product(device, request, out);
    if (maker != WH_MAKER_NONE)
        return prepare_way(device, request, maker, out);
    if (strcmp(group->nodes[0]->op->name, "conv_weight_gradient") != 0 ||
        !wh_is_half_image_work(group))
        return wh_gpu_prepare(device, request, out);
    if (wh_is_depthwise(group))
        return wh_prepare_depthwise_gradient(device, request, out);
    return !request->thrifty && wh_has_stem_gradient(device, group)
               ? wh_prepare_stem_gradient(device, request, out)
               : wh_gpu_prepare(device, request, out);
}
