/* The steps before and after a layout's reader: options, bad images and the validation split. */
#include "data/layouts/opening.h"

#include "core/os/cores.h"
#include "data/layouts/skip_bad.h"
#include "data/layouts/split.h"

void whet_dataset_options_init(whet_dataset_options *options, size_t size)
{
    wh_sized_write(options, size,
                   &(whet_dataset_options){.validation_fraction = 0.2, .ignore_label = -1},
                   sizeof *options);
}

whet_status wh_dataset_start(whet_dataset **out, whet_dataset_options *known,
                             const whet_dataset_options *callers)
{
    WH_READ_OPTIONS(whet_dataset_options, options, callers);
    WH_REQUIRE(options.validation_fraction >= 0 && options.validation_fraction <= 1,
               "the validation fraction is %g; it must be from 0 to 1",
               options.validation_fraction);
    WH_REQUIRE(options.threads >= 0, "threads is %d; it must be at least 0", options.threads);
    WH_REQUIRE(options.task == WHET_TASK_NONE || wh_is_task(options.task), "the task %d is unknown",
               (int)options.task);
    if (options.multi_label && options.task == WHET_TASK_NONE)
        options.task = WHET_TASK_MULTI_LABEL;
    if (options.threads == 0)
        options.threads = wh_available_cores();
    WH_NEW(*out, 1);
    (*out)->task = options.task != WHET_TASK_NONE ? options.task : WHET_TASK_CLASSIFY;
    (*out)->threads = options.threads;
    (*out)->skip_bad = options.skip_bad;
    *known = options;
    return WHET_OK;
}

whet_status wh_dataset_finish(whet_dataset **out, whet_dataset *dataset,
                              const whet_dataset_options *options, whet_status status)
{
    if (status == WHET_OK && options->skip_bad)
        status = wh_drop_bad_samples(dataset, options->threads);
    if (status == WHET_OK && wh_finds_anomalies(dataset->task))
        status = wh_hold_out_good(dataset, options->validation_fraction, options->seed);
    else if (status == WHET_OK && dataset->splits[WHET_SPLIT_VALIDATION].count == 0)
        status = wh_hold_out(dataset, options->validation_fraction, options->seed);
    if (status == WHET_OK)
        *out = dataset;
    else
        whet_dataset_free(dataset);
    return status;
}
