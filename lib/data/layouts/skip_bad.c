/* Leaves out the images that cannot be read. They are found while opening, so that a run is the one
 * that it would be without those files: the same split, batches and counts, on every rank. */
#include "data/layouts/skip_bad.h"

#include "core/os/process.h"
#include "core/os/thread.h"
#include "runtime/device.h"

#include <stdatomic.h>
#include <stdio.h>

enum { MAX_THREADS = 64 };

typedef struct inspection {
    const whet_dataset *dataset;
    const wh_sample_list *samples;
    char **reasons; /* by sample; NULL for a good one */
    atomic_size_t next;
    _Atomic(whet_status) failure; /* one that is no file's fault */
    char message[WH_MESSAGE_SIZE];
} inspection;

bool wh_may_skip(const whet_dataset *dataset, whet_status status)
{
    return dataset->skip_bad &&
           (status == WHET_BAD_FILE || status == WHET_IO_ERROR || status == WHET_UNSUPPORTED);
}

/* The cheapest way to decode a JPEG that still reads all its bytes, and so finds any damage. */
static void choose_smallest(wh_view *view)
{
    view->halvings = WH_MAX_HALVINGS;
    view->box = wh_whole_view(view);
}

static void *inspect(void *argument)
{
    inspection *job = argument;
    for (size_t i; job->failure == WHET_OK && (i = job->next++) < job->samples->count;) {
        wh_example example = {.view = &(wh_view){.choose = choose_smallest}};
        whet_status status = job->dataset->read(job->dataset, &job->samples->items[i], &example);
        if (wh_may_skip(job->dataset, status)) {
            job->reasons[i] = wh_format("%s", whet_last_error());
            status = job->reasons[i] ? WHET_OK : WHET_OUT_OF_MEMORY;
        }
        if (status != WHET_OK && atomic_exchange(&job->failure, status) == WHET_OK)
            snprintf(job->message, sizeof job->message, "%s", whet_last_error());
        wh_example_release(&example);
    }
    return NULL;
}

static whet_status drop_from(whet_dataset *dataset, wh_sample_list *samples, int threads)
{
    inspection job = {.dataset = dataset, .samples = samples};
    WH_NEW(job.reasons, samples->count);
    wh_thread helpers[MAX_THREADS];
    int started = 0;
    while (started + 1 < WH_MIN(threads, MAX_THREADS) && (size_t)started + 1 < samples->count &&
           wh_thread_start(&helpers[started], inspect, &job))
        started++;
    inspect(&job);
    while (started > 0)
        wh_thread_join(helpers[--started]);
    whet_status status = job.failure == WHET_OK ? WHET_OK : WH_FAIL(job.failure, "%s", job.message);
    size_t kept = 0;
    for (size_t i = 0; i < samples->count; i++) {
        if (!job.reasons[i]) {
            samples->items[kept++] = samples->items[i];
        } else if (status == WHET_OK) {
            const char *reason = wh_pool_text(&dataset->pool, job.reasons[i]);
            status = reason && WH_PUSH(dataset->skipped, reason) ? WHET_OK : WHET_OUT_OF_MEMORY;
        }
        free(job.reasons[i]);
    }
    samples->count = kept;
    free(job.reasons);
    return status;
}

static whet_status drop_empty_classes(whet_dataset *dataset)
{
    int32_t *becomes;
    WH_NEW(becomes, dataset->classes.count);
    for (int split = 0; split < 2; split++)
        for (size_t i = 0; i < dataset->splits[split].count; i++)
            for (uint32_t j = 0; j < dataset->splits[split].items[i].label_count; j++)
                becomes[wh_labels_of(dataset, &dataset->splits[split].items[i])[j]] = 1;
    size_t kept = 0;
    for (size_t i = 0; i < dataset->classes.count; i++) {
        if (!becomes[i])
            continue;
        becomes[i] = (int32_t)kept;
        dataset->classes.items[kept++] = dataset->classes.items[i];
    }
    dataset->classes.count = kept;
    for (size_t i = 0; i < dataset->labels.count; i++)
        dataset->labels.items[i] = becomes[dataset->labels.items[i]];
    free(becomes);
    return kept ? WHET_OK : WH_FAIL(WHET_BAD_FILE, "no image that can be read has a label");
}

whet_status wh_drop_bad_samples(whet_dataset *dataset, int threads)
{
    for (int split = 0; split < 2; split++)
        WH_TRY(
            drop_from(dataset, &dataset->splits[split], threads ? threads : wh_available_cores()));
    if (dataset->skipped.count == 0)
        return WHET_OK;
    if (dataset->splits[0].count + dataset->splits[1].count == 0)
        return WH_FAIL(WHET_BAD_FILE, "none of the %zu images can be read; the first: %s",
                       dataset->skipped.count, dataset->skipped.items[0]);
    return dataset->classes_are_listed ? WHET_OK : drop_empty_classes(dataset);
}
