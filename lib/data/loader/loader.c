/* The loader. Workers claim one sample at a time, in order, and write it into its place in a ring
 * of batches. */
#include "data/loader/loader.h"

#include "core/os/thread.h"
#include "core/random.h"
#include "data/loader/mosaic.h"
#include "data/loader/sampler.h"
#include "data/transform/colour.h"

#include <stdio.h>
#include <string.h>

enum { RING = WH_LOADER_BATCHES, MAX_WORKERS = 64 };

typedef struct slot {
    uint8_t *pixels;
    char *targets[WH_MAX_TARGETS];
    size_t finished;
    whet_status status;
    size_t failed_at; /* of several bad files the first is reported, whichever thread met it */
    char message[WH_MESSAGE_SIZE];
} slot;

/* One sample's work. */
typedef struct job {
    size_t batch;
    size_t place;
    size_t draw; /* as wh_sampler_draw gives it */
    size_t epoch;
} job;

struct wh_loader {
    wh_loader_plan plan;
    const wh_task *task;
    size_t image_size; /* in bytes, as the targets' sizes are, for one sample */
    size_t target_sizes[WH_MAX_TARGETS];
    size_t end; /* the batch after the last */
    uint8_t *own_pixels;
    int worker_count;
    wh_thread workers[MAX_WORKERS];

    wh_mutex lock; /* over everything below */
    wh_condition room;
    wh_condition filled;
    wh_sampler sampler;
    job next;
    size_t handed;   /* batches that the consumer has been given */
    size_t returned; /* and has finished with */
    bool stopping;
    slot slots[RING];
};

/* A set that is smaller than a batch is one batch, whatever becomes of short ones. */
static size_t full_size(const wh_loader_plan *plan)
{
    return WH_MIN(plan->batch_size, wh_epoch_size(plan));
}

size_t wh_batches_until(const wh_loader_plan *plan, int epochs)
{
    size_t count = wh_epoch_size(plan);
    size_t size = full_size(plan);
    if (plan->last_batch == WHET_LAST_BATCH_ROLL)
        return ((size_t)epochs * count + (epochs == plan->epochs ? size - 1 : 0)) / size;
    return (size_t)epochs *
           ((count + (plan->last_batch == WHET_LAST_BATCH_DROP ? 0 : size - 1)) / size);
}

/* A step on very few images, whose statistics BatchNorm then keeps, can undo an epoch's work.
 * Returns how many images an epoch's last batch takes over from the one before it. */
static size_t moved_to_last(const wh_loader_plan *plan)
{
    size_t size = full_size(plan);
    size_t rest = wh_epoch_size(plan) % size;
    bool is_tiny = rest == 1 || (rest > 0 && 4 * rest < size);
    return plan->last_batch == WHET_LAST_BATCH_AUTO && is_tiny ? (size - rest) / 2 : 0;
}

/* Gives a batch's sizes, and where it starts in the run of all epochs' samples. */
static size_t measure(const wh_loader_plan *plan, size_t index, wh_loaded_batch *batch)
{
    size_t count = wh_epoch_size(plan);
    size_t start = index * full_size(plan);
    size_t limit = (size_t)plan->epochs * count;
    if (plan->last_batch != WHET_LAST_BATCH_ROLL) {
        size_t per_epoch = wh_batches_until(plan, 1);
        start = index / per_epoch * count + index % per_epoch * full_size(plan);
        limit = (index / per_epoch + 1) * count;
        if (index % per_epoch == per_epoch - 1)
            start -= moved_to_last(plan);
        else if (index % per_epoch == per_epoch - 2)
            limit = start + full_size(plan) - moved_to_last(plan);
    }
    batch->whole = WH_MIN(full_size(plan), limit - start);
    batch->first = wh_shard_start(batch->whole, plan->shard, plan->shards);
    batch->count = wh_shard_start(batch->whole, plan->shard + 1, plan->shards) - batch->first;
    return start;
}

static size_t largest_shard(const wh_loader_plan *plan)
{
    return (size_t)wh_divide_up((int64_t)full_size(plan), plan->shards);
}

size_t wh_batch_bytes(const wh_loader_plan *plan)
{
    return wh_align(wh_planned_bytes(plan, largest_shard(plan)));
}

static size_t size_of_batch(const wh_loader *loader, size_t index)
{
    wh_loaded_batch batch;
    measure(&loader->plan, index, &batch);
    return batch.count;
}

/* Returns false when there is no more to do. The lock must be held. */
static bool claim(wh_loader *loader, job *claimed)
{
    for (;;) {
        while (loader->next.batch < loader->end &&
               loader->next.place == size_of_batch(loader, loader->next.batch))
            loader->next = (job){.batch = loader->next.batch + 1};
        if (loader->stopping || loader->next.batch >= loader->end)
            return false;
        if (loader->next.batch < loader->returned + RING)
            break;
        wh_condition_wait(&loader->room, &loader->lock);
    }
    *claimed = loader->next;
    wh_loaded_batch batch;
    size_t position = measure(&loader->plan, claimed->batch, &batch);
    position += batch.first + loader->next.place++;
    claimed->epoch = position / wh_epoch_size(&loader->plan);
    claimed->draw =
        wh_sampler_draw(&loader->sampler, claimed->epoch, position % wh_epoch_size(&loader->plan));
    return true;
}

static wh_shape target_shape(const wh_loader *loader, size_t index, size_t samples)
{
    wh_batch_sizes sizes = wh_planned_sizes(&loader->plan, samples);
    return wh_target_shape(&loader->task->targets[index], &sizes);
}

static wh_targets targets_in(const wh_loader *loader, const slot *from, size_t samples)
{
    wh_targets targets = {.count = wh_target_count(loader->task)};
    for (size_t i = 0; i < targets.count; i++) {
        wh_shape shape = target_shape(loader, i, samples);
        targets.tensors[i] =
            wh_tensor_over(from->targets[i], loader->task->targets[i].dtype, &shape);
    }
    return targets;
}

static whet_status prepare(const wh_loader *loader, const job *work, wh_scratch *scratch)
{
    const slot *into = &loader->slots[work->batch % RING];
    size_t images = loader->plan.data->splits[loader->plan.split].count;
    wh_sample_request request = {.sample = work->draw % images,
                                 .repeat = work->draw / images,
                                 .epoch = work->epoch,
                                 .pixels = into->pixels + work->place * loader->image_size};
    for (size_t i = 0; i < wh_target_count(loader->task); i++)
        request.targets[i] = into->targets[i] + work->place * loader->target_sizes[i];
    const wh_loader_plan *plan = &loader->plan;
    WH_TRY(wh_is_mosaic(plan, &request) ? wh_prepare_mosaic(plan, &request, scratch)
                                        : wh_prepare_sample(plan, &request, scratch));
    wh_sample_seed seed = wh_seed_of(plan, &request);
    if (wh_varies_colours(&plan->augmentation))
        wh_jitter_colours(request.pixels, wh_planned_dtype(plan), &plan->preprocessing,
                          &plan->augmentation, &seed);
    return WHET_OK;
}

static void *run_worker(void *argument)
{
    wh_loader *loader = argument;
    wh_scratch scratch = {0};
    job work;
    wh_mutex_lock(&loader->lock);
    while (claim(loader, &work)) {
        wh_mutex_unlock(&loader->lock);
        whet_status status = prepare(loader, &work, &scratch);
        wh_mutex_lock(&loader->lock);
        slot *into = &loader->slots[work.batch % RING];
        if (status != WHET_OK && (into->status == WHET_OK || work.place < into->failed_at)) {
            into->status = status;
            into->failed_at = work.place;
            snprintf(into->message, sizeof into->message, "%s", whet_last_error());
        }
        if (++into->finished == size_of_batch(loader, work.batch))
            wh_condition_signal(&loader->filled);
    }
    wh_mutex_unlock(&loader->lock);
    free(scratch.data);
    return NULL;
}

static whet_status start(wh_loader *loader)
{
    const wh_loader_plan *plan = &loader->plan;
    WH_TRY(wh_sampler_open(&loader->sampler, plan));
    if (!plan->pixels)
        WH_NEW(loader->own_pixels, RING * wh_batch_bytes(plan));
    for (size_t i = 0; i < RING; i++) {
        loader->slots[i].pixels =
            (plan->pixels ? plan->pixels : loader->own_pixels) + i * wh_batch_bytes(plan);
        for (size_t j = 0; j < wh_target_count(loader->task); j++)
            WH_NEW(loader->slots[i].targets[j], largest_shard(plan) * loader->target_sizes[j]);
    }
    size_t useful = WH_MIN(RING * largest_shard(plan), MAX_WORKERS);
    while (loader->worker_count < WH_MIN(plan->threads, (int)useful) &&
           wh_thread_start(&loader->workers[loader->worker_count], run_worker, loader))
        loader->worker_count++;
    return loader->worker_count > 0
               ? WHET_OK
               : WH_FAIL(WHET_OUT_OF_MEMORY, "cannot start a thread to load images");
}

whet_status wh_loader_open(wh_loader **out, const wh_loader_plan *plan)
{
    *out = NULL;
    wh_loader *loader;
    WH_NEW(loader, 1);
    loader->plan = *plan;
    loader->image_size = wh_planned_bytes(plan, 1);
    loader->task = wh_task_of(plan->data->task);
    for (size_t i = 0; i < wh_target_count(loader->task); i++) {
        wh_shape shape = target_shape(loader, i, 1);
        loader->target_sizes[i] = wh_bytes(loader->task->targets[i].dtype, &shape);
    }
    loader->end = wh_batches_until(plan, plan->epochs);
    loader->next.batch = loader->handed = loader->returned = plan->first_batch;
    wh_mutex_init(&loader->lock);
    wh_condition_init(&loader->room);
    wh_condition_init(&loader->filled);
    whet_status status = start(loader);
    if (status == WHET_OK)
        *out = loader;
    else
        wh_loader_free(loader);
    return status;
}

whet_status wh_loader_next(wh_loader *loader, wh_loaded_batch *batch)
{
    wh_mutex_lock(&loader->lock);
    if (loader->returned < loader->handed) {
        loader->slots[loader->returned++ % RING].finished = 0;
        wh_condition_broadcast(&loader->room);
    }
    const slot *ready = &loader->slots[loader->handed % RING];
    measure(&loader->plan, loader->handed++, batch);
    batch->pixels = ready->pixels;
    batch->features = loader->plan.features ? &loader->plan.features->shape : NULL;
    batch->dtype = wh_planned_dtype(&loader->plan);
    batch->targets = targets_in(loader, ready, batch->count);
    while (ready->finished < batch->count)
        wh_condition_wait(&loader->filled, &loader->lock);
    wh_mutex_unlock(&loader->lock);
    return ready->status == WHET_OK ? WHET_OK : WH_FAIL(ready->status, "%s", ready->message);
}

void wh_loader_free(wh_loader *loader)
{
    if (!loader)
        return;
    wh_mutex_lock(&loader->lock);
    loader->stopping = true;
    wh_condition_broadcast(&loader->room);
    wh_mutex_unlock(&loader->lock);
    for (int i = 0; i < loader->worker_count; i++)
        wh_thread_join(loader->workers[i]);
    for (int i = 0; i < RING; i++)
        for (int j = 0; j < WH_MAX_TARGETS; j++)
            free(loader->slots[i].targets[j]);
    free(loader->own_pixels);
    wh_sampler_release(&loader->sampler);
    wh_condition_destroy(&loader->filled);
    wh_condition_destroy(&loader->room);
    wh_mutex_destroy(&loader->lock);
    free(loader);
}
