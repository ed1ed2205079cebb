/* whet_quantize: calibrates, chooses the layers that stay in floats, and scores the result. Any
 * model is first exported and imported, so that all the work is edits to an ONNX document. */
#include "core/os/clock.h"
#include "heads.h"
#include "model/files/export.h"
#include "model/kinds/imported.h"
#include "model/kinds/imported_document.h"
#include "onnx/edits/fold.h"
#include "train/evaluation/findings.h"
#include "train/quantize/calibration.h"

#include <math.h>
#include <stdlib.h>
#include <whet/quantize.h>

void whet_quantize_options_init(whet_quantize_options *options, size_t size)
{
    wh_sized_write(options, size, &(whet_quantize_options){.images = 256, .tolerance = 0.05},
                   sizeof *options);
}

/* A layer, and how much it alone changes the answers for the work that it saves. */
typedef struct ranked {
    wh_onnx_layer *layer;
    double cost;
} ranked;

typedef struct quantizer {
    whet_quantize_options options;
    wh_findings findings;
    wh_calibration calibration;
    wh_onnx_layers layers;
    ranked *order;
    whet_model *result;
    size_t floats; /* how many layers it leaves as they are: the first in that order */
    double change;
    json_t *report;
} quantizer;

/* ---- The model in floats ---- */

static whet_status reimport(whet_model **out, const whet_model *model)
{
    void *bytes;
    size_t size;
    whet_status status = wh_export_model(&bytes, &size, model);
    if (status == WHET_OK)
        status = wh_import(out, bytes, size, &(wh_import_options){0});
    free(bytes);
    WH_TRY(status);
    (*out)->files = json_incref(model->files);
    return (*out)->task == model->task
               ? WHET_OK
               : WH_FAIL(WHET_UNSUPPORTED,
                         "whet cannot quantize this model, since it would not know its head again "
                         "in an ONNX file, as happens with DETR and D-FINE");
}

static whet_status fold(whet_model **out, const whet_model *model)
{
    wh_onnx *document = NULL;
    wh_translation sample;
    whet_status status = wh_imported_copy(&document, &sample, model);
    wh_translation_release(&sample);
    if (status == WHET_OK)
        status = wh_onnx_fold_layers(document, WH_MEMORY_BANK);
    if (status == WHET_OK)
        status = wh_imported_like(out, model, document, model->task);
    wh_onnx_release(document);
    return status;
}

/* An anomaly is a small distance between large features, which a memory bank in bytes would lose.
 * A regression's head is rescaled whenever it is saved or opened. */
static bool stays_in_floats(const whet_model *model, const wh_onnx_layer *layer)
{
    const wh_onnx *document = wh_document_of(model);
    int weight = document->main.nodes.items[layer->node].in[1];
    return strcmp(document->values.items[weight].name, WH_MEMORY_BANK) == 0 ||
           (model->scales && weight == document->head.weight);
}

static whet_status find_layers(wh_onnx_layers *layers, const whet_model *model)
{
    wh_onnx *document = NULL;
    wh_translation sample;
    whet_status status = wh_imported_copy(&document, &sample, model);
    if (status == WHET_OK)
        status = wh_onnx_find_layers(layers, &sample);
    size_t kept = 0;
    for (size_t i = 0; i < layers->count; i++)
        if (!stays_in_floats(model, &layers->items[i]))
            layers->items[kept++] = layers->items[i];
    layers->count = kept;
    wh_translation_release(&sample);
    wh_onnx_release(document);
    WH_TRY(status);
    WH_REQUIRE(kept > 0, "the model has no convolution or linear layer that can be quantized");
    return WHET_OK;
}

static whet_status prepare(quantizer *job, const whet_model *model)
{
    whet_model *imported = NULL;
    WH_REQUIRE(!model->quantized, "the model is already quantized");
    WH_REQUIRE(!wh_finds_anomalies(model->task) || model->threshold > 0,
               "the anomaly detector has seen no good images; fine-tune it first");
    whet_status status = reimport(&imported, model);
    if (status == WHET_OK)
        status = fold(&job->calibration.model, imported);
    whet_model_free(imported);
    WH_TRY(status);
    WH_TRY(find_layers(&job->layers, job->calibration.model));
    WH_NEW(job->order, job->layers.count);
    for (size_t i = 0; i < job->layers.count; i++)
        job->order[i].layer = &job->layers.items[i];
    return WHET_OK;
}

/* ---- Choosing the layers ---- */

/* Quantizes the layers from `first` to before `end` in the order. */
static whet_status try_layers(whet_model **out, double *change, const quantizer *job, size_t first,
                              size_t end, size_t images)
{
    const whet_model *model = job->calibration.model;
    wh_onnx *document;
    for (size_t i = 0; i < job->layers.count; i++)
        job->order[i].layer->is_chosen = i >= first && i < end;
    *out = NULL;
    whet_status status = wh_onnx_copy(&document, wh_document_of(model));
    if (status == WHET_OK)
        status = wh_onnx_quantize(document, &job->layers);
    if (status == WHET_OK)
        status = wh_imported_like(out, model, document, model->task);
    wh_onnx_release(document);
    WH_TRY(status);
    return wh_model_finish(out, *out, wh_measure_change(change, &job->calibration, *out, images));
}

static int costliest_first(const void *left, const void *right)
{
    const ranked *a = left;
    const ranked *b = right;
    return a->cost != b->cost ? (a->cost < b->cost) - (a->cost > b->cost)
                              : a->layer->node - b->layer->node;
}

/* Layers' errors are nearly independent, so their squares add. */
static whet_status rank_layers(quantizer *job)
{
    enum { IMAGES = 16 };
    whet_progress *progress = &job->calibration.reporter->progress;
    double start = wh_seconds();
    progress->stage = WHET_STAGE_TRYING_LAYERS;
    progress->total = job->layers.count;
    progress->images_per_s = NAN;
    for (size_t i = 0; i < job->layers.count; i++) {
        whet_model *model;
        double change;
        WH_TRY(try_layers(&model, &change, job, i, i + 1, IMAGES));
        whet_model_free(model);
        job->order[i].cost = change * change / job->order[i].layer->work;
        progress->done = i + 1;
        progress->seconds_left =
            (wh_seconds() - start) * (double)(progress->total - progress->done) / (double)(i + 1);
        WH_TRY(wh_report(job->calibration.reporter, job->findings.device));
    }
    progress->seconds_left = NAN;
    qsort(job->order, job->layers.count, sizeof *job->order, costliest_first);
    return WHET_OK;
}

/* Keeps the result if it is within the tolerance. */
static whet_status try_floats(bool *is_enough, quantizer *job, size_t floats)
{
    whet_model *model;
    double change;
    WH_TRY(try_layers(&model, &change, job, floats, job->layers.count, SIZE_MAX));
    *is_enough = change <= job->options.tolerance;
    whet_model_free(*is_enough ? job->result : model);
    if (*is_enough) {
        job->result = model;
        job->floats = floats;
        job->change = change;
    }
    return wh_report(job->calibration.reporter, job->findings.device);
}

/* The fewest layers in floats that are enough, by bisection. */
static whet_status choose_layers(quantizer *job)
{
    bool is_enough;
    WH_TRY(try_floats(&is_enough, job, 0));
    if (is_enough)
        return WHET_OK;
    WH_TRY(rank_layers(job));
    for (size_t few = 0, many = job->layers.count; many - few > 1;) {
        size_t middle = (few + many) / 2;
        WH_TRY(try_floats(&is_enough, job, middle));
        *(is_enough ? &many : &few) = middle;
    }
    WH_REQUIRE(job->result,
               "even one layer in 8 bits changes the model's answers by more than %g of their "
               "spread; calibrate on more varied images, or raise --tolerance (in C, tolerance)",
               job->options.tolerance);
    return WHET_OK;
}

/* ---- The report ---- */

static whet_status report_layers(quantizer *job)
{
    const wh_onnx *document = wh_document_of(job->calibration.model);
    size_t count = job->layers.count;
    json_t *names = json_array();
    double work[2] = {0};
    for (size_t i = 0; i < count; i++) {
        const wh_onnx_node *node = &document->main.nodes.items[job->order[i].layer->node];
        work[i >= job->floats] += job->order[i].layer->work;
        if (i < job->floats)
            wh_json_append(&names, wh_json_bytes(document->values.items[node->in[1]].name));
    }
    job->report =
        json_pack("{sI sI sI so so so}", "images", (json_int_t)job->calibration.images, "layers",
                  (json_int_t)count, "quantized_layers", (json_int_t)(count - job->floats),
                  "float_layers", names, "change", wh_json_number(job->change), "tolerance",
                  wh_json_number(job->options.tolerance));
    double share = work[1] / (work[0] + work[1]);
    WH_TRY(wh_tell(&job->findings,
                   "calibrated on %zu images; %zu of %zu layers, with %.0f%% of the work, are in 8 "
                   "bits, and change the answers by %.2g of their spread",
                   job->calibration.images, count - job->floats, count, 100 * share, job->change));
    return share < 0.5
               ? wh_distrust(&job->findings,
                             "most of the work stays in floats, so the model will be little "
                             "faster; a higher --tolerance (in C, tolerance) quantizes more")
               : WHET_OK;
}

static whet_status find_score(double *score, quantizer *job, const whet_model *model,
                              const wh_loader_plan *plan)
{
    wh_evaluation result = {0};
    whet_status status = wh_evaluate(&result, model, plan->data, plan->split, job->findings.device,
                                     plan, job->calibration.reporter);
    *score = wh_json_get(result.metrics, wh_task_of(model->task)->score.key);
    wh_evaluation_release(&result);
    return status;
}

/* An anomaly detector's validation images are often all good. */
static whet_split scored_split(const whet_dataset *data)
{
    bool has_test = data->splits[WHET_SPLIT_TEST].count > 0;
    return data->splits[WHET_SPLIT_VALIDATION].count &&
                   !(has_test && wh_finds_anomalies(data->task))
               ? WHET_SPLIT_VALIDATION
           : has_test ? WHET_SPLIT_TEST
                      : WHET_SPLIT_TRAIN;
}

static whet_status report_scores(quantizer *job, const whet_model *model, const whet_dataset *data)
{
    const double one_point = 0.01;
    const wh_metric *metric = &wh_task_of(model->task)->score;
    if (data->task != model->task)
        return wh_distrust(&job->findings,
                           "the result was not scored, since the data has no labels for the "
                           "model's task, which is '%s'",
                           wh_task_of(model->task)->name);
    wh_loader_plan plan;
    whet_status status =
        wh_plan_split(&plan, model, data, scored_split(data), job->findings.device, 0);
    free((void *)plan.labels);
    if (status == WHET_INVALID_ARGUMENT)
        return wh_distrust(&job->findings, "the result was not scored: %s", whet_last_error());
    WH_TRY(status);
    double before;
    double after;
    size_t count = data->splits[plan.split].count;
    plan.deep = job->calibration.dtype == WHET_F32;
    WH_TRY(find_score(&before, job, model, &plan));
    WH_TRY(find_score(&after, job, job->result, &plan));
    if (isnan(before))
        return wh_distrust(&job->findings, "the result was not scored: the %s images give no %s",
                           wh_split_title(plan.split), metric->title);
    wh_json_set(&job->report, "metric", json_string(metric->key));
    wh_json_set(&job->report, "split", json_string(wh_split_key(plan.split)));
    wh_json_set(&job->report, "count", json_integer((json_int_t)count));
    wh_json_set(&job->report, "before", wh_json_number(before));
    wh_json_set(&job->report, "after", wh_json_number(after));
    return before - after <= one_point + 1e-9
               ? WHET_OK
               : wh_distrust(&job->findings,
                             "the %s on %zu images fell by %.1f points; a lower --tolerance (in C, "
                             "tolerance) than %.2g keeps more layers in floats",
                             metric->title, count, 100 * (before - after), job->change);
}

static whet_status quantize(quantizer *job, const whet_model *model, const whet_dataset *data)
{
    WH_TRY(prepare(job, model));
    WH_TRY(wh_calibrate(&job->calibration, &job->layers, data, (size_t)job->options.images,
                        job->options.seed));
    WH_TRY(choose_layers(job));
    WH_TRY(report_layers(job));
    WH_TRY(report_scores(job, model, data));
    wh_json_set(&job->report, "warnings", json_incref(job->findings.warnings));
    return WHET_OK;
}

whet_status whet_quantize(whet_model **out, char **json, const whet_model *model,
                          const whet_dataset *data, whet_device *device,
                          const whet_quantize_options *options)
{
    if (json)
        *json = NULL;
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(model);
    WH_NOT_NULL(data);
    WH_NOT_NULL(device);
    WH_READ_OPTIONS(whet_quantize_options, known, options);
    WH_REQUIRE(known.images > 0, "the number of images is %d; it must be at least 1", known.images);
    WH_REQUIRE(known.tolerance > 0, "the tolerance is %g; it must be above 0", known.tolerance);
    WH_REQUIRE(device->peers.calls.ranks <= 1, "quantizing runs in one process, not in a team");
    WH_TRY(wh_refuse_if_forked());
    wh_reporter reporter = {known.progress, known.progress_user,
                            wh_blank_progress(WHET_STAGE_CALIBRATING, 1, 1)};
    quantizer job = {known,
                     {device, json_array(), json_array()},
                     .calibration = {.device = device, .reporter = &reporter}};
    whet_status status = quantize(&job, model, data);
    if (status == WHET_OK && json)
        status = wh_json_finish(json, json_incref(job.report));
    wh_findings_release(&job.findings);
    wh_calibration_release(&job.calibration);
    free(job.layers.items);
    free(job.order);
    json_decref(job.report);
    return wh_model_finish(out, job.result, status);
}
