/* Measuring a classifier on one split of a data set. */
#include "train/evaluate.h"

#include "core/clock.h"

void whet_evaluate_options_init(whet_evaluate_options *options, size_t size)
{
    wh_sized_write(options, size,
                   &(whet_evaluate_options){.split = WHET_SPLIT_VALIDATION, .batch_size = 32},
                   sizeof *options);
}

whet_status wh_report(const wh_reporter *reporter)
{
    if (reporter->callback && !reporter->callback(reporter->user, &reporter->progress))
        return WH_FAIL(WHET_CANCELLED, "the progress callback cancelled the work");
    return WHET_OK;
}

whet_status wh_plan_split(wh_loader_plan *plan, const whet_model *model, const whet_dataset *data,
                          whet_split split, const whet_device *device, int batch_size)
{
    *plan = (wh_loader_plan){.samples = &data->splits[split],
                             .preprocessing.struct_size = sizeof plan->preprocessing,
                             .batch_size = (size_t)batch_size,
                             .epochs = 1,
                             .threads = device->host.threads};
    WH_REQUIRE(batch_size > 0, "the batch size is %d; it must be at least 1", batch_size);
    WH_REQUIRE(plan->samples->count > 0, "the data set has no %s images",
               split == WHET_SPLIT_TRAIN ? "training" : "validation");
    if (model->task != WHET_TASK_CLASSIFY)
        return WH_FAIL(
            WHET_UNSUPPORTED,
            "a folder per class gives one label an image, and this model is for another task");
    WH_TRY(whet_model_get_preprocessing(model, &plan->preprocessing));
    int32_t *labels;
    WH_NEW(labels, data->classes.count);
    plan->labels = labels;
    for (size_t i = 0; i < data->classes.count; i++)
        labels[i] = (int32_t)wh_model_find_class(model, data->classes.items[i]);
    for (size_t i = 0; i < plan->samples->count; i++) {
        int32_t label = plan->samples->items[i].label;
        WH_REQUIRE((size_t)labels[label] < model->class_count,
                   "the model has no class '%s'; fine-tune it on this data, or name the folders as "
                   "'whet info' lists its classes",
                   data->classes.items[label]);
    }
    return WHET_OK;
}

static void add_sample(wh_tally *tally, const float *logits, size_t classes, size_t label)
{
    double largest = logits[0];
    size_t rank = 0;
    for (size_t i = 0; i < classes; i++) {
        largest = fmax(largest, logits[i]);
        /* The first of equal logits wins, and a NaN never does. */
        rank += i < label ? !(logits[i] < logits[label]) : !(logits[i] <= logits[label]);
    }
    double partition = 0;
    for (size_t i = 0; i < classes; i++)
        partition += exp(logits[i] - largest);
    tally->count++;
    tally->top1 += rank == 0;
    tally->top5 += rank < 5;
    tally->loss_sum += log(partition) + largest - logits[label];
}

static whet_status add_batch(whet_predictor *predictor, wh_loader *loader, wh_tally *total,
                             wh_tally *per_class)
{
    wh_loaded_batch batch;
    const whet_result *result;
    WH_TRY(wh_loader_next(loader, &batch));
    WH_TRY(wh_feed_pixels(&predictor->feed, predictor->model, batch.pixels, WHET_U8, batch.count));
    WH_TRY(wh_predictor_run_feed(predictor, &result));
    WH_REQUIRE(result->tensors[0].shape[0] == (int64_t)batch.count,
               "the model gave %lld rows of logits for %zu images",
               (long long)result->tensors[0].shape[0], batch.count);
    size_t classes = predictor->model->class_count;
    for (size_t i = 0; i < batch.count; i++) {
        const float *logits = (const float *)result->tensors[0].data + i * classes;
        add_sample(total, logits, classes, (size_t)batch.labels[i]);
        if (per_class)
            add_sample(&per_class[batch.labels[i]], logits, classes, (size_t)batch.labels[i]);
    }
    return WHET_OK;
}

whet_status wh_evaluate(whet_model *model, const whet_dataset *data, whet_split split,
                        whet_device *device, int batch_size, wh_reporter *reporter, wh_tally *total,
                        wh_tally *per_class)
{
    wh_loader_plan plan = {0};
    wh_loader *loader = NULL;
    whet_predictor *predictor;
    double start = wh_seconds();
    *total = (wh_tally){0};
    WH_TRY(whet_predictor_create(&predictor, model, device, NULL));
    whet_status status = wh_plan_split(&plan, predictor->model, data, split, device, batch_size);
    if (status == WHET_OK)
        status = wh_loader_open(&loader, &plan);
    reporter->progress.stage = WHET_STAGE_EVALUATING;
    reporter->progress.total = plan.samples->count;
    while (status == WHET_OK && total->count < plan.samples->count) {
        status = add_batch(predictor, loader, total, per_class);
        reporter->progress.done = total->count;
        reporter->progress.images_per_s = (double)total->count / (wh_seconds() - start);
        if (status == WHET_OK)
            status = wh_report(reporter);
    }
    wh_loader_free(loader);
    whet_predictor_free(predictor);
    free((void *)plan.labels);
    return status;
}

static json_t *report_json(const whet_model *model, const wh_tally *total,
                           const wh_tally *per_class)
{
    json_t *classes = json_array();
    for (size_t i = 0; classes && i < model->class_count; i++) {
        const wh_tally *tally = &per_class[i];
        if (tally->count &&
            json_array_append_new(classes, json_pack("{ss sI sf}", "label", model->classes[i],
                                                     "count", (json_int_t)tally->count, "top1",
                                                     (double)tally->top1 / (double)tally->count)) !=
                0) {
            json_decref(classes);
            return NULL;
        }
    }
    double count = (double)total->count;
    return json_pack("{sI so sf sf so}", "count", (json_int_t)total->count, "loss",
                     wh_json_number(total->loss_sum / count), "top1", (double)total->top1 / count,
                     "top5", (double)total->top5 / count, "classes", classes);
}

whet_status whet_evaluate(char **json, whet_model *model, const whet_dataset *data,
                          whet_device *device, const whet_evaluate_options *options)
{
    WH_CLEAR_OUT(json);
    WH_NOT_NULL(model);
    WH_NOT_NULL(data);
    WH_NOT_NULL(device);
    WH_READ_OPTIONS(whet_evaluate_options, known, options);
    WH_REQUIRE((unsigned)known.split <= WHET_SPLIT_VALIDATION, "the split %d is unknown",
               (int)known.split);
    wh_reporter reporter = {
        known.progress,
        known.progress_user,
        {.epoch = 1, .epochs = 1, .loss = NAN, .top1 = NAN, .validation_loss = NAN}};
    wh_tally total;
    wh_tally *per_class;
    WH_NEW(per_class, model->class_count);
    whet_status status = wh_evaluate(model, data, known.split, device, known.batch_size, &reporter,
                                     &total, per_class);
    if (status == WHET_OK)
        status = wh_json_finish(json, report_json(model, &total, per_class));
    free(per_class);
    return status;
}
