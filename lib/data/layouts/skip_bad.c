/* Leaves out the images that cannot be read. They are found while opening, so that a run is the one
 * that it would be without those files: the same split, batches and counts, on every rank. */
#include "data/layouts/skip_bad.h"

#include "core/parallel.h"
#include "data/layouts/classes.h"

typedef struct inspection {
    const whet_dataset *dataset;
    const wh_sample_list *samples;
    char **reasons; /* by sample; NULL for a good one */
} inspection;

bool wh_may_skip(const whet_dataset *dataset, whet_status status)
{
    return dataset->skip_bad &&
           (status == WHET_BAD_FILE || status == WHET_IO_ERROR || status == WHET_UNSUPPORTED);
}

static whet_status inspect(void *user, size_t index)
{
    const inspection *job = user;
    wh_example example = {.view = &(wh_view){.choose = wh_choose_smallest}};
    whet_status status = job->dataset->read(job->dataset, &job->samples->items[index], &example);
    if (wh_may_skip(job->dataset, status)) {
        job->reasons[index] = wh_format("%s", whet_last_error());
        status = job->reasons[index] ? WHET_OK : WHET_OUT_OF_MEMORY;
    }
    wh_example_release(&example);
    return status;
}

static whet_status drop_from(whet_dataset *dataset, wh_sample_list *samples, int threads)
{
    inspection job = {.dataset = dataset, .samples = samples};
    WH_NEW(job.reasons, samples->count);
    whet_status status = wh_parallel_for(samples->count, threads, inspect, &job);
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

whet_status wh_drop_bad_samples(whet_dataset *dataset, int threads)
{
    for (int split = 0; split < WH_SPLITS; split++)
        WH_TRY(drop_from(dataset, &dataset->splits[split], threads));
    if (dataset->skipped.count == 0)
        return WHET_OK;
    if (wh_sample_count(dataset) == 0)
        return WH_FAIL(WHET_BAD_FILE, "none of the %zu images can be read; the first: %s",
                       dataset->skipped.count, dataset->skipped.items[0]);
    if (!dataset->classes_are_listed)
        WH_TRY(wh_drop_empty_classes(dataset));
    return dataset->classes.count ? WHET_OK
                                  : WH_FAIL(WHET_BAD_FILE, "no image that can be read has a label");
}
