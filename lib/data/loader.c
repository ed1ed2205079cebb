/* The loader. Workers claim one sample at a time, in order, and write it into its place in a ring
 * of batches. */
#include "data/loader.h"

#include "core/random.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>

enum { RING = 3, MAX_WORKERS = 32 };
enum { DRAW_ORDER, DRAW_CROP, DRAW_FLIP };

typedef struct slot {
    uint8_t *pixels;
    int32_t *labels;
    size_t finished;
    whet_status status;
    size_t failed_at; /* of several bad files the first is reported, whichever thread met it */
    char message[WH_MESSAGE_SIZE];
} slot;

/* One sample's work. Batches are counted through all epochs. */
typedef struct task {
    size_t batch;
    size_t place;
    size_t sample;
} task;

struct wh_loader {
    wh_loader_plan plan;
    size_t image_size;
    size_t batches_per_epoch;
    int worker_count;
    pthread_t workers[MAX_WORKERS];

    pthread_mutex_t lock; /* over everything below */
    pthread_cond_t room;
    pthread_cond_t filled;
    size_t *order; /* of the epoch that is being claimed */
    task next;
    size_t handed;   /* batches that the consumer has been given */
    size_t returned; /* and has finished with */
    bool stopping;
    slot slots[RING];
};

static size_t size_of_batch(const wh_loader *loader, size_t batch)
{
    size_t start = batch % loader->batches_per_epoch * loader->plan.batch_size;
    return WH_MIN(loader->plan.batch_size, loader->plan.samples->count - start);
}

static uint64_t epoch_key(const wh_loader *loader, size_t batch, int purpose)
{
    return wh_mix(wh_mix(loader->plan.seed, (uint64_t)purpose), batch / loader->batches_per_epoch);
}

/* Returns false when there is no more to do. The lock must be held. */
static bool claim(wh_loader *loader, task *claimed)
{
    while (!loader->stopping && loader->next.batch >= loader->returned + RING)
        pthread_cond_wait(&loader->room, &loader->lock);
    if (loader->stopping ||
        loader->next.batch >= loader->batches_per_epoch * (size_t)loader->plan.epochs)
        return false;
    *claimed = loader->next;
    size_t position =
        claimed->batch % loader->batches_per_epoch * loader->plan.batch_size + claimed->place;
    if (loader->plan.shuffle && position == 0)
        wh_shuffle(epoch_key(loader, claimed->batch, DRAW_ORDER), loader->order,
                   loader->plan.samples->count);
    claimed->sample = loader->plan.shuffle ? loader->order[position] : position;
    if (++loader->next.place == size_of_batch(loader, claimed->batch))
        loader->next = (task){.batch = claimed->batch + 1};
    return true;
}

static whet_status load_sample(const wh_loader *loader, const task *work, wh_scratch *scratch)
{
    const wh_loader_plan *plan = &loader->plan;
    const wh_sample *sample = &plan->samples->items[work->sample];
    const slot *target = &loader->slots[work->batch % RING];
    target->labels[work->place] = plan->labels[sample->label];
    whet_image *image;
    WH_TRY(whet_image_load(&image, sample->path));
    uint64_t crop_key = wh_mix(epoch_key(loader, work->batch, DRAW_CROP), work->sample);
    wh_placement placement = plan->random_crop
                                 ? wh_random_crop(&plan->preprocessing, image->width, image->height,
                                                  plan->crop_area, crop_key)
                                 : wh_fit(&plan->preprocessing, image->width, image->height);
    placement.flip = plan->random_flip &&
                     wh_uniform(epoch_key(loader, work->batch, DRAW_FLIP), work->sample) < 0.5;
    whet_status status = wh_image_complete(image);
    if (status == WHET_OK)
        status = wh_resample(target->pixels + work->place * loader->image_size, WHET_U8, image,
                             &placement, &plan->preprocessing, scratch);
    whet_image_free(image);
    return status;
}

static void *run_worker(void *argument)
{
    wh_loader *loader = argument;
    wh_scratch scratch = {0};
    task work;
    pthread_mutex_lock(&loader->lock);
    while (claim(loader, &work)) {
        pthread_mutex_unlock(&loader->lock);
        whet_status status = load_sample(loader, &work, &scratch);
        pthread_mutex_lock(&loader->lock);
        slot *target = &loader->slots[work.batch % RING];
        if (status != WHET_OK && (target->status == WHET_OK || work.place < target->failed_at)) {
            target->status = status;
            target->failed_at = work.place;
            snprintf(target->message, sizeof target->message, "%s", whet_last_error());
        }
        if (++target->finished == size_of_batch(loader, work.batch))
            pthread_cond_signal(&loader->filled);
    }
    pthread_mutex_unlock(&loader->lock);
    free(scratch.data);
    return NULL;
}

static whet_status start(wh_loader *loader)
{
    const wh_loader_plan *plan = &loader->plan;
    WH_NEW(loader->order, plan->samples->count);
    for (int i = 0; i < RING; i++) {
        WH_NEW(loader->slots[i].pixels, size_of_batch(loader, 0) * loader->image_size);
        WH_NEW(loader->slots[i].labels, size_of_batch(loader, 0));
    }
    /* Workers inherit a full mask, so that the host's signals go to the host's own threads. */
    sigset_t all;
    sigset_t hosts;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &hosts);
    while (loader->worker_count < WH_MIN(plan->threads, MAX_WORKERS) &&
           pthread_create(&loader->workers[loader->worker_count], NULL, run_worker, loader) == 0)
        loader->worker_count++;
    pthread_sigmask(SIG_SETMASK, &hosts, NULL);
    return loader->worker_count > 0
               ? WHET_OK
               : WH_FAIL(WHET_OUT_OF_MEMORY, "cannot start a thread to load images");
}

whet_status wh_loader_open(wh_loader **out, const wh_loader_plan *plan)
{
    *out = NULL;
    wh_loader *loader;
    WH_NEW(loader, 1);
    wh_shape image = wh_pixels_shape(&plan->preprocessing, 1);
    loader->plan = *plan;
    loader->image_size = wh_bytes(WHET_U8, &image);
    loader->batches_per_epoch = (plan->samples->count + plan->batch_size - 1) / plan->batch_size;
    pthread_mutex_init(&loader->lock, NULL);
    pthread_cond_init(&loader->room, NULL);
    pthread_cond_init(&loader->filled, NULL);
    whet_status status = start(loader);
    if (status == WHET_OK)
        *out = loader;
    else
        wh_loader_free(loader);
    return status;
}

whet_status wh_loader_next(wh_loader *loader, wh_loaded_batch *batch)
{
    pthread_mutex_lock(&loader->lock);
    if (loader->returned < loader->handed) {
        loader->slots[loader->returned++ % RING].finished = 0;
        pthread_cond_broadcast(&loader->room);
    }
    const slot *ready = &loader->slots[loader->handed % RING];
    *batch =
        (wh_loaded_batch){size_of_batch(loader, loader->handed++), ready->pixels, ready->labels};
    while (ready->finished < batch->count)
        pthread_cond_wait(&loader->filled, &loader->lock);
    pthread_mutex_unlock(&loader->lock);
    return ready->status == WHET_OK ? WHET_OK : WH_FAIL(ready->status, "%s", ready->message);
}

void wh_loader_free(wh_loader *loader)
{
    if (!loader)
        return;
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_broadcast(&loader->room);
    pthread_mutex_unlock(&loader->lock);
    for (int i = 0; i < loader->worker_count; i++)
        pthread_join(loader->workers[i], NULL);
    for (int i = 0; i < RING; i++) {
        free(loader->slots[i].pixels);
        free(loader->slots[i].labels);
    }
    free(loader->order);
    pthread_cond_destroy(&loader->filled);
    pthread_cond_destroy(&loader->room);
    pthread_mutex_destroy(&loader->lock);
    free(loader);
}
