/* Measuring a model on one split of a data set. */
#include "train/evaluation/evaluate.h"

#include "core/json.h"
#include "core/os/clock.h"
#include "core/random.h"
#include "core/text.h"
#include "model/predict/predictor.h"
#include "model/task.h"
#include "train/evaluation/by_image.h"

#include <math.h>
#include <stdlib.h>

/* The device counts in f32, which is exact up to this. Its counts are added to the host's tally,
 * and cleared, before any could pass it. */
enum { EXACT_COUNT = 1 << 24 };

/* Rows for a task's second pass are kept up to this many floats. Beyond, the model runs again. */
enum { MOST_KEPT = 1 << 24 };

typedef struct evaluator {
    whet_model *model;
    const wh_task *task;
    const wh_tally *tally;
    wh_executor executor;
    wh_feed feed;
    wh_loader *loader;
    void *counts;
    size_t counts_size;
    float *fetched;
    size_t pending; /* elements of targets counted since the last move */
    bool is_second_pass;
    WH_LIST(size_t) kept_samples;
    float *kept_rows; /* one for each of those, of `row_width`; NULL if they are too many */
    size_t row_width;
} evaluator;

static whet_status match_classes(wh_loader_plan *plan, const whet_model *model)
{
    const whet_dataset *data = plan->data;
    const wh_sample_list *samples = &data->splits[plan->split];
    int32_t *labels;
    WH_NEW(labels, data->classes.count);
    plan->labels = labels;
    WH_TRY(wh_match_names(labels, data->classes.items, data->classes.count, model->classes,
                          model->class_count));
    for (size_t i = 0; i < data->classes.count; i++)
        if ((size_t)labels[i] == model->class_count)
            labels[i] = (int32_t)wh_model_find_imagenet_class(model, data->classes.items[i]);
    /* Where masks were not read, the model needs every class that they could hold. */
    size_t missing = SIZE_MAX;
    for (size_t i = 0; i < data->classes.count; i++)
        if (wh_task_of(data->task)->masks && (size_t)labels[i] == model->class_count)
            missing = WH_MIN(missing, i);
    for (size_t i = 0; i < samples->count; i++) {
        for (uint32_t j = 0; j < samples->items[i].label_count; j++) {
            size_t label = (size_t)wh_labels_of(data, &samples->items[i])[j];
            if ((size_t)labels[label] == model->class_count)
                missing = WH_MIN(missing, label);
        }
    }
    WH_REQUIRE(missing == SIZE_MAX || !wh_predicts_numbers(data->task),
               "the model predicts no '%s'; name the columns that it does with --labels, as 'whet "
               "info' lists them",
               data->classes.items[missing]);
    WH_REQUIRE(missing == SIZE_MAX,
               "the model has no class '%s'; fine-tune it on this data, or name the data's classes "
               "as 'whet info' lists the model's",
               data->classes.items[missing]);
    return WHET_OK;
}

/* The thread that drives a GPU spins while it waits, and the GPU idles if it loses its core. */
static int loading_threads(const whet_device *device)
{
    bool spares_one =
        !device->info.host_memory && !device->options.threads && device->host.threads > 4;
    return device->host.threads - spares_one;
}

whet_status wh_plan_split(wh_loader_plan *plan, const whet_model *model, const whet_dataset *data,
                          whet_split split, const whet_device *device, int batch_size)
{
    *plan = (wh_loader_plan){
        data,
        split,
        .class_count = model->class_count,
        .preprocessing.struct_size = sizeof plan->preprocessing,
        .batch_size = (size_t)(batch_size ? batch_size : wh_task_of(model->task)->batch_size),
        .epochs = 1,
        .shard = device->peers.calls.rank,
        .shards = device->peers.calls.ranks,
        .threads = loading_threads(device)};
    WH_REQUIRE(batch_size >= 0, "the batch size is %d; it must be at least 1", batch_size);
    WH_REQUIRE(data->splits[split].count > 0, "the data set has no %s images",
               wh_split_title(split));
    WH_REQUIRE(model->task == data->task,
               "the model's task is '%s', and the data's is '%s'; fine-tune the model on this "
               "data, or say how to read it with --task (in C, task)",
               wh_task_of(model->task)->name, wh_task_of(data->task)->name);
    WH_TRY(wh_check_tiling(model));
    WH_TRY(whet_model_get_preprocessing(model, &plan->preprocessing));
    for (size_t i = 0; i < data->splits[split].count; i++)
        plan->most_objects = WH_MAX(plan->most_objects, data->splits[split].items[i].object_count);
    return match_classes(plan, model);
}

static whet_graph *build_graph(evaluator *job, const wh_targets *targets)
{
    whet_graph *graph = wh_executor_graph(&job->executor);
    whet_value **map =
        wh_feed_model(graph, &job->feed, job->model, &job->executor, wh_bind_constant, job->model);
    if (!map)
        return graph;
    wh_task_values values = wh_add_task_inputs(graph, job->model, map, targets->tensors);
    wh_count_batch(job->task, &(wh_counter){graph, job->tally, job->counts}, &values);
    return graph;
}

static whet_status move_counts(evaluator *job)
{
    WH_TRY(
        wh_executor_copy(&job->executor, WH_TO_HOST, job->fetched, job->counts, job->counts_size));
    for (size_t i = 0; i < job->counts_size / sizeof(float); i++)
        job->tally->values[i] += job->fetched[i];
    job->pending = 0;
    return wh_executor_fill(&job->executor, job->counts, 0, job->counts_size);
}

static whet_status pass_rows(evaluator *job, const whet_tensor *rows, size_t first)
{
    const wh_tally *tally = job->tally;
    size_t width = job->row_width = (size_t)rows->shape[1];
    if (job->task->passes.second && !job->kept_rows && tally->samples * width <= MOST_KEPT)
        WH_NEW(job->kept_rows, tally->samples * width);
    for (size_t i = 0; i < (size_t)rows->shape[0]; i++) {
        const float *row = (const float *)rows->data + i * width;
        if (job->is_second_pass && job->task->passes.second)
            job->task->passes.second(tally, first + i, row);
        else
            WH_TRY(job->task->passes.first(tally, first + i, row));
        if (!job->kept_rows)
            continue;
        memcpy(job->kept_rows + job->kept_samples.count * width, row, width * sizeof *row);
        if (!WH_PUSH(job->kept_samples, first + i))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

/* `first` is the place of the batch's first sample in the split. */
static whet_status add_batch(evaluator *job, const wh_loaded_batch *batch, size_t first)
{
    const wh_tally *tally = job->tally;
    wh_shape shape = wh_tensor_shape(&batch->targets.tensors[0]);
    if (!job->is_second_pass && job->pending + (size_t)wh_shape_count(&shape) > EXACT_COUNT)
        WH_TRY(move_counts(job));
    job->pending += (size_t)wh_shape_count(&shape);
    WH_TRY(wh_feed_loaded(&job->feed, job->model, batch));
    whet_tensor inputs[1 + WH_MAX_TARGETS] = {job->feed.tensors[0]};
    for (size_t i = 0; i < batch->targets.count; i++)
        inputs[1 + i] = batch->targets.tensors[i];
    wh_program *program = wh_executor_find(&job->executor, 0, inputs, 1 + batch->targets.count);
    if (!program)
        WH_TRY(wh_executor_compile(&job->executor, build_graph(job, &batch->targets), 0, &program));
    WH_TRY(wh_program_feed(program, inputs));
    WH_TRY(wh_program_run(program, NULL));
    for (size_t i = 0; i < program->graph->outputs.count; i++) {
        whet_tensor output;
        int part = WH_FIRST_RECORD + (int)i;
        size_t width = tally->sizes[part] / tally->samples;
        WH_TRY(wh_program_output(program, i, WHET_MEMORY_HOST, &output));
        if (part != WH_SAMPLE_LOSSES && job->task->passes.first) {
            WH_TRY(pass_rows(job, &output, first));
            continue;
        }
        for (size_t j = 0; !job->is_second_pass && j < batch->count * width; j++)
            wh_tally_of(tally, part)[first * width + j] = ((const float *)output.data)[j];
    }
    return WHET_OK;
}

static whet_status run_batches(evaluator *job, const wh_loader_plan *plan, whet_device *device,
                               wh_reporter *reporter)
{
    double start = wh_seconds();
    wh_loader_free(job->loader);
    WH_TRY(wh_loader_open(&job->loader, plan));
    whet_progress *progress = &reporter->progress;
    progress->stage = WHET_STAGE_EVALUATING;
    progress->total = job->tally->samples;
    for (progress->done = 0; progress->done < progress->total;) {
        wh_loaded_batch batch;
        WH_TRY(wh_loader_next(job->loader, &batch));
        if (batch.count > 0)
            WH_TRY(add_batch(job, &batch, progress->done + batch.first));
        progress->done += batch.whole;
        progress->images_per_s = (double)progress->done / (wh_seconds() - start);
        WH_TRY(wh_report(reporter, device));
    }
    return WHET_OK;
}

static whet_status take_second_pass(evaluator *job, const wh_loader_plan *plan, whet_device *device,
                                    wh_reporter *reporter)
{
    const wh_tally *tally = job->tally;
    job->task->passes.between(tally);
    job->is_second_pass = true;
    /* A rank that has had no rows does not know their width. */
    bool runs_again = tally->samples * job->row_width > MOST_KEPT;
    if (plan->shards > 1)
        WH_TRY(wh_peers_any(&device->peers, "evaluating again", &runs_again));
    if (runs_again)
        WH_TRY(run_batches(job, plan, device, reporter));
    for (size_t i = 0; i < job->kept_samples.count; i++)
        job->task->passes.second(tally, job->kept_samples.items[i],
                                 job->kept_rows + i * job->row_width);
    return wh_peers_sum_doubles(&device->peers, wh_tally_of(tally, WH_SECOND_PASS),
                                tally->sizes[WH_SECOND_PASS]);
}

static whet_status count_split(evaluator *job, const wh_loader_plan *plan, whet_device *device,
                               wh_reporter *reporter)
{
    job->counts_size = job->tally->starts[WH_FIRST_RECORD] * sizeof(float);
    WH_NEW(job->fetched, job->tally->starts[WH_FIRST_RECORD]);
    WH_TRY(wh_executor_open(&job->executor, device, false, NULL));
    if (wh_is_short(plan))
        wh_executor_expect_few_runs(&job->executor);
    WH_TRY(wh_device_allocate(device, job->counts_size, &job->counts));
    WH_TRY(wh_executor_fill(&job->executor, job->counts, 0, job->counts_size));
    WH_TRY(run_batches(job, plan, device, reporter));
    WH_TRY(move_counts(job));
    WH_TRY(wh_peers_sum_doubles(&device->peers, job->tally->values,
                                job->tally->starts[WH_TALLY_PARTS]));
    return job->task->passes.second ? take_second_pass(job, plan, device, reporter) : WHET_OK;
}

static whet_status start_tally(const evaluator *job, wh_tally *tally, const wh_loader_plan *plan)
{
    const wh_sample_list *samples = &plan->data->splits[plan->split];
    wh_annotation *annotations;
    WH_NEW(annotations, samples->count);
    for (size_t i = 0; i < samples->count; i++)
        annotations[i] = wh_annotation_of(plan->data, &samples->items[i], NULL, plan->labels);
    *tally = (wh_tally){.samples = samples->count,
                        .annotations = annotations,
                        .classes = job->model->class_count,
                        .class_names = job->model->classes,
                        .threshold = job->model->threshold};
    if (!job->task->boxes)
        return wh_start_tally(job->task, tally);
    wh_affine *fits;
    WH_NEW(fits, samples->count);
    tally->fits = fits;
    for (size_t i = 0; i < samples->count; i++)
        fits[i] = wh_fit(&plan->preprocessing, samples->items[i].width, samples->items[i].height);
    return wh_start_tally(job->task, tally);
}

static whet_status measure(evaluator *job, wh_evaluation *result, whet_device *device,
                           wh_reporter *reporter)
{
    wh_loader_plan *plan = &result->plan;
    size_t pixels = (size_t)plan->preprocessing.width * (size_t)plan->preprocessing.height;
    if (wh_labels_pixels(plan->data->task))
        plan->batch_size = WH_MAX(WH_MIN(plan->batch_size, EXACT_COUNT / pixels), 1);
    if (plan->shards > 1)
        WH_TRY(wh_peers_agree(&device->peers, "the data or batch size to evaluate with",
                              wh_mix(wh_mix(wh_dataset_fingerprint(plan->data), plan->batch_size),
                                     plan->data->splits[plan->split].count)));
    WH_TRY(start_tally(job, &result->tally, plan));
    WH_TRY(wh_is_tiled(&plan->preprocessing) || !job->task->count
               ? wh_count_by_image(&result->tally, job->model, plan, device, reporter)
               : count_split(job, plan, device, reporter));
    result->metrics = wh_metrics_json(job->task, &result->tally);
    return result->metrics
               ? WHET_OK
               : WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for the metrics");
}

whet_status wh_evaluate(wh_evaluation *result, const whet_model *model, const whet_dataset *data,
                        whet_split split, whet_device *device, const wh_loader_plan *like,
                        wh_reporter *reporter)
{
    WH_TRY(wh_refuse_if_forked());
    WH_TRY(wh_model_copy(&result->model, model, NULL, 0));
    evaluator job = {
        .model = result->model, .task = wh_task_of(data->task), .tally = &result->tally};
    whet_status status =
        wh_plan_split(&result->plan, job.model, data, split, device, (int)like->batch_size);
    result->plan.decoding = like->decoding;
    result->plan.deep = like->deep;
    result->plan.cache = like->cache;
    result->plan.features = like->features;
    if (status == WHET_OK)
        status = measure(&job, result, device, reporter);
    wh_loader_free(job.loader);
    wh_executor_close(&job.executor);
    wh_device_release(device, job.counts, job.counts_size);
    wh_feed_release(&job.feed);
    free(job.fetched);
    free(job.kept_rows);
    free(job.kept_samples.items);
    return status;
}

void wh_evaluation_release(wh_evaluation *result)
{
    free((void *)result->plan.labels);
    whet_model_free(result->model);
    free((void *)result->tally.annotations);
    free((void *)result->tally.fits);
    free(result->tally.values);
    free(result->tally.index);
    json_decref(result->metrics);
    *result = (wh_evaluation){0};
}
