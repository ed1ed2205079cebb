/* Without augmentation, a frozen backbone gives an image the same features in every epoch. They are
 * computed before the first, in the data's own order and as a predictor would, so a run that
 * resumes gets the same bits. */
#include "core/os/clock.h"
#include "model/features.h"
#include "model/task.h"
#include "train/loop/run.h"

static const size_t most_bytes = (size_t)2 << 30;

typedef struct extraction {
    wh_run *run;
    wh_executor executor;
    wh_feed feed;
    wh_loader *loader;
    double start;
} extraction;

static whet_graph *build_graph(extraction *job)
{
    whet_model *model = job->run->trainer->model;
    whet_graph *graph = wh_executor_graph(&job->executor);
    whet_value **map =
        wh_feed_model(graph, &job->feed, model, &job->executor, wh_bind_constant, model);
    if (map)
        whet_graph_output(graph, "features", wh_find_features(model, map));
    return graph;
}

static whet_status extract_batch(extraction *job, char *to, size_t *count)
{
    wh_loaded_batch batch;
    whet_tensor features;
    WH_TRY(wh_loader_next(job->loader, &batch));
    WH_TRY(wh_feed_loaded(&job->feed, job->run->trainer->model, &batch));
    wh_program *program = wh_executor_find(&job->executor, 0, job->feed.tensors, 1);
    if (!program)
        WH_TRY(wh_executor_compile(&job->executor, build_graph(job), 0, &program));
    WH_TRY(wh_program_feed(program, job->feed.tensors));
    WH_TRY(wh_program_run(program, NULL));
    WH_TRY(wh_program_output(program, 0, WHET_MEMORY_HOST, &features));
    wh_shape shape = wh_tensor_shape(&features);
    wh_shape expected = job->run->features.shape;
    expected.dim[0] = (int64_t)batch.count;
    if (!wh_shape_equal(&shape, &expected))
        return WH_FAIL(WHET_INTERNAL_ERROR, "the head's input does not have a row for each image");
    memcpy(to, features.data, wh_bytes(WHET_F32, &shape));
    *count = batch.count;
    return WHET_OK;
}

static whet_status extract_split(extraction *job, whet_split split)
{
    wh_run *run = job->run;
    size_t samples = run->data->splits[split].count;
    size_t size = wh_bytes(WHET_F32, &run->features.shape);
    if (samples == 0)
        return WHET_OK;
    char *rows = wh_pool_allocate(&run->pool, samples, size);
    if (!rows)
        return WHET_OUT_OF_MEMORY;
    wh_loader_plan plan = run->plan;
    plan.split = split;
    plan.epochs = 1;
    plan.first_batch = 0;
    plan.shuffle = plan.balanced = false;
    plan.last_batch = WHET_LAST_BATCH_KEEP;
    wh_loader_free(job->loader);
    WH_TRY(wh_loader_open(&job->loader, &plan));
    whet_progress *progress = &run->reporter.progress;
    for (size_t done = 0, count; done < samples; done += count) {
        WH_TRY(extract_batch(job, rows + done * size, &count));
        progress->done += count;
        progress->images_per_s = (double)progress->done / (wh_seconds() - job->start);
        WH_TRY(wh_report(&run->reporter, run->device));
    }
    run->features.rows[split] = (void *)rows;
    return WHET_OK;
}

static whet_status extract(extraction *job)
{
    WH_TRY(wh_executor_open(&job->executor, job->run->device, false, NULL));
    wh_executor_expect_few_runs(&job->executor);
    WH_TRY(extract_split(job, WHET_SPLIT_VALIDATION));
    return extract_split(job, WHET_SPLIT_TRAIN);
}

/* A callback may give other pixels each time, and a loss of the graph's own may read anything. */
static bool could_repeat(const wh_run *run)
{
    const whet_model *model = run->trainer->model;
    return !wh_augments(&run->plan.augmentation) && !run->data->source.read &&
           wh_replica_count(run->device) == 1 && wh_task_of(model->task)->head == WH_IMAGE_HEAD &&
           !model->kind->is_user_built && wh_head_input(model) && *run->trainer->options.freeze;
}

whet_status wh_keep_features(wh_run *run)
{
    const wh_sample_list *splits = run->data->splits;
    size_t samples = splits[WHET_SPLIT_TRAIN].count + splits[WHET_SPLIT_VALIDATION].count;
    if (!could_repeat(run))
        return WHET_OK;
    WH_TRY(wh_fixed_features(&run->features.shape, run->trainer));
    if (run->features.shape.rank == 0 ||
        samples * wh_bytes(WHET_F32, &run->features.shape) > most_bytes)
        return WHET_OK;
    wh_log(run->device, WHET_LOG_INFO,
           "the backbone is frozen and nothing is augmented, so it runs only once on each image");
    run->reporter.progress =
        wh_blank_progress(WHET_STAGE_EVALUATING, wh_epochs_done(run) + 1, run->plan.epochs);
    run->reporter.progress.total = samples;
    extraction job = {run, .start = wh_seconds()};
    whet_status status = extract(&job);
    wh_loader_free(job.loader);
    wh_executor_close(&job.executor);
    wh_feed_release(&job.feed);
    return status;
}
