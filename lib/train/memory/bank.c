/* Runs the backbone over good images, or over all their tiles, and hands the patches to a coreset.
 * Every rank does all of it. */
#include "train/memory/bank.h"

#include "core/os/clock.h"
#include "heads.h"
#include "model/predict/tiles.h"
#include "model/task.h"
#include "tasks/anomaly.h"
#include "train/memory/coreset.h"

typedef struct collector {
    whet_model *model;
    wh_loader_plan plan;
    wh_reporter *reporter;
    wh_executor executor;
    wh_feed feed;
    wh_loader *loader;
    wh_coreset coreset;
    double start;
} collector;

static whet_graph *build_graph(collector *job)
{
    whet_graph *graph = wh_executor_graph(&job->executor);
    whet_value **map =
        wh_feed_model(graph, &job->feed, job->model, &job->executor, wh_bind_constant, job->model);
    if (map)
        whet_graph_output(graph, "patches",
                          map[wh_find_output(job->model->graph, WH_OWN_PATCHES)->id]);
    return graph;
}

/* Gives the feed's patches, as [N, P, C]. */
static whet_status run_feed(collector *job, whet_tensor *patches)
{
    wh_program *program = wh_executor_find(&job->executor, 0, job->feed.tensors, 1);
    if (!program)
        WH_TRY(wh_executor_compile(&job->executor, build_graph(job), 0, &program));
    WH_TRY(wh_program_feed(program, job->feed.tensors));
    WH_TRY(wh_program_run(program, NULL));
    WH_TRY(wh_program_output(program, 0, WHET_MEMORY_HOST, patches));
    wh_shape shape = wh_tensor_shape(patches);
    WH_REQUIRE((size_t)shape.dim[2] == job->coreset.width,
               "the patches do not fit the memory bank");
    return wh_all_finite(patches->data, (size_t)wh_shape_count(&shape))
               ? WHET_OK
               : wh_not_finite("a good image's features are not finite");
}

static const wh_sample *good_sample(const collector *job, size_t place)
{
    const wh_sample_list *samples = &job->plan.data->splits[job->plan.split];
    const wh_sample *sample = &samples->items[place % samples->count];
    return wh_labels_of(job->plan.data, sample)[0] == WH_GOOD ? sample : NULL;
}

static whet_status report(const collector *job, size_t images)
{
    whet_progress *progress = &job->reporter->progress;
    progress->done += images;
    progress->images_per_s = (double)progress->done / (wh_seconds() - job->start);
    return wh_report(job->reporter, job->executor.device);
}

static whet_status collect_batches(collector *job)
{
    wh_loader_free(job->loader);
    WH_TRY(wh_loader_open(&job->loader, &job->plan));
    for (size_t place = 0; place < wh_epoch_size(&job->plan) * (size_t)job->plan.epochs;) {
        wh_loaded_batch batch;
        whet_tensor patches;
        WH_TRY(wh_loader_next(job->loader, &batch));
        WH_TRY(wh_feed_pixels(&job->feed, job->model, batch.pixels, batch.dtype, batch.count));
        WH_TRY(run_feed(job, &patches));
        size_t each = (size_t)patches.shape[1];
        for (size_t i = 0; i < batch.count; i++)
            if (good_sample(job, place++))
                WH_TRY(wh_coreset_add(&job->coreset,
                                      (const float *)patches.data + i * each * job->coreset.width,
                                      each));
        WH_TRY(report(job, batch.count));
    }
    return WHET_OK;
}

static whet_status collect_tiles(collector *job, const wh_sample *sample, wh_example *example)
{
    WH_TRY(job->plan.data->read(job->plan.data, sample, example));
    WH_TRY(wh_image_complete(example->image));
    wh_tiling tiling = wh_plan_tiles(job->model, job->executor.device, example->image);
    while (wh_next_tiles(&tiling)) {
        whet_tensor patches;
        WH_TRY(wh_feed_tiles(&job->feed, job->model, &tiling, example->image));
        WH_TRY(run_feed(job, &patches));
        WH_TRY(wh_coreset_add(&job->coreset, patches.data,
                              (size_t)(patches.shape[0] * patches.shape[1])));
    }
    return WHET_OK;
}

static whet_status collect_split(collector *job)
{
    if (!wh_is_tiled(&job->plan.preprocessing))
        return collect_batches(job);
    for (size_t i = 0; i < wh_epoch_size(&job->plan); i++) {
        wh_example example = {0};
        const wh_sample *sample = good_sample(job, i);
        whet_status status = sample ? collect_tiles(job, sample, &example) : WHET_OK;
        wh_example_release(&example);
        WH_TRY(status);
        WH_TRY(report(job, 1));
    }
    return WHET_OK;
}

static whet_status fill(collector *job, unsigned splits, bool extends, whet_device *device)
{
    const whet_value *bank = wh_find_weight(job->model->graph, WH_MEMORY_BANK);
    const wh_sample_list *lists = job->plan.data->splits;
    size_t rows = (size_t)bank->shape.dim[0];
    WH_TRY(wh_executor_open(&job->executor, device, false, NULL));
    if (wh_is_short(&job->plan))
        wh_executor_expect_few_runs(&job->executor);
    WH_TRY(wh_coreset_open(&job->coreset, device, rows, (size_t)bank->shape.dim[1]));
    if (extends)
        WH_TRY(wh_coreset_add(&job->coreset, wh_model_blob(job->model, bank)->data, rows));
    job->coreset.seen = 0;
    for (int split = 0; split < WH_SPLITS; split++)
        job->reporter->progress.total +=
            (splits >> split & 1) * lists[split].count * (size_t)job->plan.epochs;
    for (int split = 0; split < WH_SPLITS; split++) {
        job->plan.split = (whet_split)split;
        if (splits >> split & 1 && lists[split].count)
            WH_TRY(collect_split(job));
    }
    WH_REQUIRE(job->coreset.seen > 0,
               "none of the training images is good, so there is nothing to learn from");
    WH_TRY(wh_coreset_finish(&job->coreset));
    return whet_model_write(job->model, WH_MEMORY_BANK, job->coreset.rows,
                            rows * job->coreset.width);
}

whet_status wh_fill_bank(whet_model *model, size_t *patches, const wh_loader_plan *plan,
                         unsigned splits, bool extends, whet_device *device, wh_reporter *reporter)
{
    collector job = {.model = model, .plan = *plan, .reporter = reporter, .start = wh_seconds()};
    job.plan.shuffle = job.plan.balanced = false;
    job.plan.last_batch = WHET_LAST_BATCH_KEEP;
    job.plan.shard = 0;
    job.plan.shards = 1;
    reporter->progress = wh_blank_progress(WHET_STAGE_TRAINING, 1, 1);
    whet_status status = fill(&job, splits, extends, device);
    *patches = job.coreset.seen;
    wh_loader_free(job.loader);
    wh_executor_close(&job.executor);
    wh_coreset_release(&job.coreset);
    wh_feed_release(&job.feed);
    return status;
}
