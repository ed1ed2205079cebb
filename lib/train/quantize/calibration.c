/* Runs a model on calibration images, one at a time, since every layer's input is read back. */
#include "train/quantize/calibration.h"

#include "core/os/clock.h"
#include "data/inspect.h"
#include "model/kinds/imported.h"
#include "model/kinds/imported_document.h"
#include "model/predict/feed.h"
#include "model/task.h"
#include "train/quantize/range.h"

#include <math.h>
#include <stdlib.h>

/* Models are compared on this many images, and on no more of each one's answers. */
enum { MOST_KEPT = 32, MOST_ANSWERS = 1 << 19 };

/* One model's program for one image. Zero it but for the first two. */
typedef struct runner {
    whet_model *model;
    bool gives_answers; /* in place of the model's own outputs */
    wh_executor executor;
    wh_feed feed;
    wh_program *program;
} runner;

static whet_graph *build_graph(runner *run)
{
    const whet_graph *source = run->model->graph;
    whet_graph *graph = wh_executor_graph(&run->executor);
    whet_value **map =
        wh_feed_model(graph, &run->feed, run->model, &run->executor, wh_bind_constant, run->model);
    if (map && run->gives_answers)
        whet_graph_output(graph, "answers", wh_task_answers(graph, run->model, map));
    for (size_t i = 0; map && !run->gives_answers && i < source->outputs.count; i++)
        whet_graph_output(graph, source->outputs.items[i].name,
                          map[source->outputs.items[i].value->id]);
    return graph;
}

static whet_status run_image(runner *run, const wh_calibration *job, const void *pixels)
{
    WH_TRY(wh_feed_pixels(&run->feed, run->model, pixels, job->dtype, 1));
    if (!run->program) {
        WH_TRY(wh_executor_open(&run->executor, job->device, false, NULL));
        wh_executor_expect_few_runs(&run->executor);
        WH_TRY(wh_executor_compile(&run->executor, build_graph(run), 0, &run->program));
    }
    WH_TRY(wh_program_feed(run->program, run->feed.tensors));
    return wh_program_run(run->program, NULL);
}

static whet_status close_runner(runner *run, whet_status status)
{
    wh_executor_close(&run->executor);
    wh_feed_release(&run->feed);
    return status;
}

/* ---- The layers' inputs ---- */

typedef struct observed {
    wh_input_statistics statistics;
    wh_range_counts counts;
} observed;

/* Makes a value one of the document's outputs, unless it already is. */
static wh_input_statistics *watch(wh_onnx *document, observed *inputs, int value, int axis)
{
    size_t place = 0;
    while (place < document->main.outputs.count && document->main.outputs.items[place] != value)
        place++;
    if (place == document->main.outputs.count) {
        inputs[place].statistics.axis = axis;
        if (!WH_PUSH(document->main.outputs, value))
            document->status = WHET_OUT_OF_MEMORY;
    }
    return &inputs[place].statistics;
}

/* A model whose outputs are all that the layers would round. */
static whet_status make_probe(whet_model **probe, observed *inputs, wh_onnx_layers *layers,
                              const whet_model *model)
{
    wh_onnx *document;
    whet_status status = wh_onnx_copy(&document, wh_document_of(model));
    if (status == WHET_OK)
        document->main.outputs.count = 0;
    for (size_t i = 0; status == WHET_OK && i < layers->count; i++) {
        wh_onnx_layer *layer = &layers->items[i];
        layer->statistics = watch(document, inputs, layer->input, layer->input_axis);
        if (layer->shortcut != WH_ABSENT)
            layer->shortcut_statistics = watch(document, inputs, layer->shortcut, 1);
    }
    if (status == WHET_OK)
        status = wh_imported_like(probe, model, document, WHET_TASK_NONE);
    wh_onnx_release(document);
    return status;
}

static whet_status observe(wh_calibration *job, observed *input, const whet_tensor *tensor)
{
    wh_input_statistics *own = &input->statistics;
    wh_shape shape = wh_tensor_shape(tensor);
    size_t count = (size_t)wh_shape_count(&shape);
    size_t inner = (size_t)wh_shape_span(&shape, own->axis + 1, shape.rank);
    size_t channels = (size_t)(own->channels = shape.dim[own->axis]);
    if (!own->means && !(own->means = wh_pool_allocate(&job->pool, channels, sizeof(double))))
        return WHET_OUT_OF_MEMORY;
    double share = (double)channels / (double)count / (double)job->images;
    double total = 0;
    const float *values = tensor->data;
    for (size_t row = 0; row < count / inner / channels; row++) {
        for (size_t channel = 0; channel < channels; channel++, values += inner) {
            float sum = 0;
#pragma omp simd reduction(+ : sum)
            for (size_t i = 0; i < inner; i++)
                sum += values[i];
            own->means[channel] += sum * share;
            total += sum;
        }
    }
    wh_count_values(&input->counts, tensor->data, count);
    return isfinite(total) ? WHET_OK : wh_not_finite("a layer's input is not finite");
}

static whet_status observe_images(wh_calibration *job, runner *run, observed *inputs,
                                  wh_loader *loader)
{
    whet_progress *progress = &job->reporter->progress;
    double start = wh_seconds();
    progress->stage = WHET_STAGE_CALIBRATING;
    progress->total = job->images;
    for (size_t image = 0; image < job->images; image++) {
        wh_loaded_batch batch;
        WH_TRY(wh_loader_next(loader, &batch));
        if (image < job->kept)
            memcpy(job->pixels + image * job->image_bytes, batch.pixels, job->image_bytes);
        WH_TRY(run_image(run, job, batch.pixels));
        for (size_t i = 0; i < run->program->graph->outputs.count; i++) {
            whet_tensor tensor;
            WH_TRY(wh_program_output(run->program, i, WHET_MEMORY_HOST, &tensor));
            WH_TRY(observe(job, &inputs[i], &tensor));
        }
        progress->done = image + 1;
        progress->images_per_s = (double)progress->done / (wh_seconds() - start);
        WH_TRY(wh_report(job->reporter, job->device));
    }
    for (size_t i = 0; i < run->program->graph->outputs.count; i++)
        wh_choose_range(&inputs[i].statistics.low, &inputs[i].statistics.high, &inputs[i].counts);
    return WHET_OK;
}

/* Labels play no part, so the data may have any task and classes. */
static whet_status plan_images(wh_loader_plan *plan, wh_calibration *job, size_t images)
{
    const whet_dataset *data = plan->data;
    int32_t *labels = wh_pool_allocate(&job->pool, data->classes.count + 1, sizeof *labels);
    if (!labels)
        return WHET_OUT_OF_MEMORY;
    for (size_t i = 0; i < data->classes.count; i++)
        labels[i] = (int32_t)i;
    plan->labels = labels;
    plan->class_count = data->classes.count;
    while (plan->split < WHET_SPLIT_TEST && data->splits[plan->split].count == 0)
        plan->split++;
    const wh_sample_list *samples = &data->splits[plan->split];
    WH_REQUIRE(samples->count > 0, "the data set has no images");
    for (size_t i = 0; i < samples->count; i++)
        plan->most_objects = WH_MAX(plan->most_objects, samples->items[i].object_count);
    plan->augmentation.random_tile = wh_is_tiled(&plan->preprocessing);
    if (plan->augmentation.random_tile)
        plan->repeats = (size_t)wh_divide_up((int64_t)images, (int64_t)samples->count);
    wh_inspection found;
    WH_TRY(wh_inspect_images(&found, data, (1U << WH_SPLITS) - 1, &plan->preprocessing));
    WH_TRY(wh_check_readable(&found));
    plan->deep = found.deep > 0;
    job->images = WH_MIN(images, wh_epoch_size(plan));
    job->kept = WH_MIN(job->images, MOST_KEPT);
    job->dtype = wh_planned_dtype(plan);
    job->image_bytes = wh_planned_bytes(plan, 1);
    job->pixels = wh_pool_allocate(&job->pool, job->kept, job->image_bytes);
    return job->pixels ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* ---- Answers ---- */

/* Evenly spaced ones, where there are too many. They last until the next run. */
typedef struct answers {
    const float *first;
    size_t stride;
    size_t count;
} answers;

static whet_status find_answers(answers *found, runner *run, const wh_calibration *job,
                                size_t image)
{
    whet_tensor tensor;
    WH_TRY(run_image(run, job, job->pixels + image * job->image_bytes));
    WH_TRY(wh_program_output(run->program, 0, WHET_MEMORY_HOST, &tensor));
    WH_REQUIRE(tensor.dtype == WHET_F32, "the model's first output is %s, and must be floats",
               wh_dtype_name(tensor.dtype));
    wh_shape shape = wh_tensor_shape(&tensor);
    size_t count = (size_t)wh_shape_count(&shape);
    size_t stride = count / MOST_ANSWERS + 1;
    *found = (answers){tensor.data, stride, (count + stride - 1) / stride};
    return WHET_OK;
}

/* Where the images are all alike, the answers' own size stands in for a part of their spread. */
static whet_status keep_answers(wh_calibration *job, runner *run)
{
    const double least_spread = 0.01;
    for (size_t image = 0; image < job->kept; image++) {
        answers found;
        WH_TRY(find_answers(&found, run, job, image));
        job->width = found.count;
        if (!job->answers)
            WH_NEW(job->answers, job->kept * job->width);
        for (size_t i = 0; i < job->width; i++)
            job->answers[image * job->width + i] = found.first[i * found.stride];
    }
    if (!wh_all_finite(job->answers, job->kept * job->width))
        return wh_not_finite("the model's answers are not finite");
    WH_NEW(job->spreads, job->kept);
    for (size_t i = 0; i < job->width; i++) {
        double mean = 0;
        for (size_t image = 0; image < job->kept; image++)
            mean += job->answers[image * job->width + i] / (double)job->kept;
        for (size_t image = 0; image < job->kept; image++)
            job->spreads[image] +=
                fabs(job->answers[image * job->width + i] - mean) + least_spread * fabs(mean);
    }
    return WHET_OK;
}

static whet_status compare_answers(double *change, const wh_calibration *job, runner *run,
                                   size_t images)
{
    double apart = 0;
    double spread = 0;
    for (size_t image = 0; image < images; image++) {
        answers found;
        WH_TRY(find_answers(&found, run, job, image));
        for (size_t i = 0; i < job->width; i++)
            apart += fabsf(found.first[i * found.stride] - job->answers[image * job->width + i]);
        spread += job->spreads[image];
    }
    *change = apart == 0 ? 0 : isfinite(apart) ? apart / spread : INFINITY;
    return WHET_OK;
}

whet_status wh_measure_change(double *change, const wh_calibration *job, whet_model *other,
                              size_t images)
{
    runner run = {other, .gives_answers = true};
    return close_runner(&run, compare_answers(change, job, &run, WH_MIN(images, job->kept)));
}

whet_status wh_calibrate(wh_calibration *job, wh_onnx_layers *layers, const whet_dataset *data,
                         size_t images, uint64_t seed)
{
    wh_loader_plan plan = {data,
                           .preprocessing = job->model->preprocessing,
                           .batch_size = 1,
                           .epochs = 1,
                           .shards = 1,
                           .threads = job->device->host.threads,
                           .shuffle = true,
                           .seed = seed,
                           .decoding = WHET_DECODING_EXACT};
    WH_TRY(plan_images(&plan, job, images));
    observed *inputs = wh_pool_allocate(&job->pool, 2 * layers->count, sizeof *inputs);
    runner probe = {0};
    wh_loader *loader = NULL;
    WH_TRY(inputs ? make_probe(&probe.model, inputs, layers, job->model) : WHET_OUT_OF_MEMORY);
    whet_status status = wh_loader_open(&loader, &plan);
    if (status == WHET_OK)
        status = observe_images(job, &probe, inputs, loader);
    wh_loader_free(loader);
    close_runner(&probe, status);
    whet_model_free(probe.model);
    WH_TRY(status);
    runner run = {job->model, .gives_answers = true};
    return close_runner(&run, keep_answers(job, &run));
}

void wh_calibration_release(wh_calibration *job)
{
    whet_model_free(job->model);
    wh_pool_release(&job->pool);
    free(job->answers);
    free(job->spreads);
}
