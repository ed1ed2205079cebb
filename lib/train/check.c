/* whet_check. A model's step is run in three ways, and each comparison catches its own faults:
 *  1. launch by launch, every buffer apart, against the reference's nodes: wrong kernels;
 *  2. as it really runs, against the first run: a bad memory plan, a race, a bad recording;
 *  3. whole on the reference device, forward results only: a wrong graph from folding or fusion.
 * A wrong rewrite of the backward graph fails the compilation; see passes/verify.c.
 *
 * On a device that autotunes, a short job runs other kernels than a long one, so both are checked.
 */
#include "core/random.h"
#include "model/predict/predictor.h"
#include "runtime/compare.h"
#include "train/step/trainer.h"
#include "train/synthetic.h"

#include <whet/diagnose.h>

/* Two runs of the same kernels differ only where a library adds in no fixed order. */
static const double rerun_factor = 20;
/* Rounding builds up through a deep network, to about 1e-5 in f32. */
static const double whole_f32_limit = 1e-3;
/* In 16 bits it builds up without a bound, so the limit is this many times the reference's own. */
static const double whole_low_factor = 4;
/* So it does in f32 where BatchNorm sees only a few values. One run's error can also be small by
 * luck. So before a result fails, the reference is run again with its weights moved by about one
 * rounding, and its own error is the largest that it shows. */
enum { NUDGED_RUNS = 3 };
static const double nudges[] = {[WHET_PRECISION_F32] = 2e-6,
                                [WHET_PRECISION_TF32] = 0x1p-12,
                                [WHET_PRECISION_FP16] = 0x1p-12,
                                [WHET_PRECISION_BF16] = 0x1p-9};

typedef struct named_floats {
    const char *name;
    float *values;
    size_t count;
    bool is_gradient;
} named_floats;

typedef WH_LIST(named_floats) outcome;

typedef struct checker {
    whet_check_options options;
    whet_model *model;
    whet_device *ref;
    whet_device *against; /* in f32 */
    wh_synthetic data;
    whet_trainer_options training;
    double first_loss_scale;
    wh_comparison comparison;
    wh_pool pool;
} checker;

/* How one run is made. */
typedef struct manner {
    whet_device *device;
    whet_precision precision;
    bool watched;
    int repeats; /* a second run comes from the recording */
    bool untuned;
} manner;

void whet_check_options_init(whet_check_options *options, size_t size)
{
    wh_sized_write(options, size, &(whet_check_options){.batch_size = 4}, sizeof *options);
}

static float *add_result(checker *check, outcome *results, const char *name, size_t count,
                         bool is_gradient)
{
    named_floats result = {wh_pool_text(&check->pool, name),
                           wh_pool_allocate(&check->pool, count, sizeof(float)), count,
                           is_gradient};
    return result.name && result.values && WH_PUSH(*results, result) ? result.values : NULL;
}

static whet_status add_tensor(checker *check, outcome *results, const char *name,
                              const whet_tensor *tensor)
{
    wh_shape shape = wh_tensor_shape(tensor);
    /* An index is no measure of closeness, and the launch that made it has been compared exactly.
     */
    if (!wh_is_float(tensor->dtype))
        return WHET_OK;
    float *values = add_result(check, results, name, (size_t)wh_shape_count(&shape), false);
    if (values)
        memcpy(values, tensor->data, wh_bytes(WHET_F32, &shape));
    return values ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static void configure(checker *check, wh_executor *executor, const manner *how)
{
    executor->precision = how->precision;
    executor->tuning.untuned = how->untuned;
    if (how->watched)
        wh_comparison_watch(&check->comparison, executor);
}

static whet_status infer(checker *check, whet_predictor *predictor, const manner *how,
                         outcome *results)
{
    const whet_batch *batch = &check->data.batch;
    const whet_result *result = NULL;
    configure(check, &predictor->executor, how);
    for (int i = 0; i < how->repeats; i++)
        WH_TRY(
            batch->images
                ? whet_predictor_run_images(predictor, batch->images, batch->image_count, &result)
                : whet_predictor_run(predictor, batch->inputs, batch->input_count, &result));
    for (size_t i = 0; result && whet_result_name(result, i); i++)
        WH_TRY(add_tensor(check, results, whet_result_name(result, i), &result->tensors[i]));
    return WHET_OK;
}

static whet_status train(checker *check, whet_trainer *trainer, const manner *how, outcome *results)
{
    whet_step step = {.struct_size = sizeof step};
    whet_tensor logits;
    configure(check, &trainer->executor, how);
    for (int i = 0; i < how->repeats; i++) {
        trainer->samples = 0; /* so that dropout draws the same masks */
        WH_TRY(whet_trainer_accumulate(trainer, &check->data.batch, &step));
    }
    WH_TRY(whet_trainer_logits(trainer, &logits));
    WH_TRY(add_tensor(check, results, check->model->graph->outputs.items[0].name, &logits));
    WH_TRY(add_tensor(check, results, "loss", &(whet_tensor){.data = &(float){(float)step.loss}}));
    for (size_t i = 0; i < check->model->graph->weights.count; i++) {
        const whet_value *weight = check->model->graph->weights.items[i];
        size_t count = (size_t)wh_shape_count(&weight->shape);
        if (weight->kind != WH_PARAMETER || wh_is_frozen(trainer, weight))
            continue;
        float *values = add_result(check, results, weight->name, count, true);
        WH_TRY(values ? whet_trainer_read_gradient(trainer, weight->name, values, count)
                      : WHET_OUT_OF_MEMORY);
    }
    return how->watched ? whet_trainer_update(trainer, NULL) : WHET_OK;
}

static whet_status run(checker *check, manner how, outcome *results)
{
    whet_status status;
    if (check->options.train) {
        whet_trainer *trainer;
        WH_TRY(whet_trainer_create(&trainer, check->model, how.device, &check->training));
        status = train(check, trainer, &how, results);
        whet_trainer_free(trainer);
    } else {
        whet_predictor *predictor;
        WH_TRY(whet_predictor_create(&predictor, check->model, how.device, NULL));
        status = infer(check, predictor, &how, results);
        whet_predictor_free(predictor);
    }
    return status;
}

/* ---- Making the model and the batch worth checking ---- */

/* Fresh scales of 1 and biases of 0 would hide a kernel that ignores them. */
static whet_status randomise_vectors(checker *check)
{
    const wh_value_list *weights = &check->model->graph->weights;
    for (size_t i = 0; i < weights->count; i++) {
        const whet_value *weight = weights->items[i];
        if (weight->kind != WH_PARAMETER || weight->init > WHET_INIT_ONES)
            continue;
        wh_blob *blob = wh_initial_blob(weight, 0);
        uint64_t key = wh_hash_text(check->options.seed, weight->name);
        for (int64_t j = 0; blob && j < wh_shape_count(&weight->shape); j++)
            ((float *)blob->data)[j] += (float)wh_uniform(key, (uint64_t)j) - 0.5F;
        WH_TRY(wh_model_replace(check->model, weight, blob));
    }
    return WHET_OK;
}

/* Sets BatchNorm's buffers to the batch's statistics, so that activations keep a usable range. */
static whet_status calibrate(checker *check, whet_device *device)
{
    const whet_graph *graph = check->model->graph;
    bool has_buffers = false;
    for (size_t i = 0; i < graph->weights.count; i++)
        has_buffers |= graph->weights.items[i]->kind == WH_BUFFER;
    if (!has_buffers || !(check->data.batch.targets || wh_find_output(graph, "loss")))
        return WHET_OK;
    whet_trainer *trainer;
    whet_model *calibrated;
    WH_TRY(whet_trainer_create(&trainer, check->model, device, NULL));
    trainer->executor.lowering.calibrating = true;
    trainer->executor.tuning.untuned = true;
    whet_status status = whet_trainer_accumulate(trainer, &check->data.batch, NULL);
    if (status == WHET_OK && (status = whet_trainer_snapshot(&calibrated, trainer)) == WHET_OK) {
        whet_model_free(check->model);
        check->model = calibrated;
    }
    whet_trainer_free(trainer);
    return status;
}

/* An overflow is fp16's normal way of finding its scale, and leaves nothing to compare. One that no
 * scale cures is left for the comparison to name. */
static whet_status find_loss_scale(checker *check, const manner *how)
{
    whet_trainer *trainer;
    check->training.loss_scale = check->first_loss_scale;
    wh_scalars now = {.loss_scale = (float)check->first_loss_scale, .skips = 1};
    WH_TRY(whet_trainer_create(&trainer, check->model, how->device, &check->training));
    configure(check, &trainer->executor, how);
    whet_status status = WHET_OK;
    while (status == WHET_OK && now.skips > 0 && now.loss_scale > 1) {
        trainer->updates = 0; /* so that dropout draws the masks of the runs to come */
        status = whet_trainer_step(trainer, &check->data.batch, NULL);
        if (status == WHET_OK)
            status = wh_trainer_scalars(trainer, &now);
    }
    /* A step is not skipped for an overflow that a ReLU's mask discards, so leave room. */
    check->training.loss_scale = fmaxf(now.loss_scale / 4, 1);
    whet_trainer_free(trainer);
    return status;
}

/* Fine-tuning and prediction feed bytes, which the program's first kernel normalises. */
static whet_status draw_images(checker *check)
{
    const whet_preprocessing *preprocessing = &check->model->preprocessing;
    size_t count = (size_t)check->options.batch_size;
    wh_shape shape = wh_pixels_shape(preprocessing, count);
    wh_shape wanted = wh_tensor_shape(&check->data.batch.inputs[0]);
    if (!check->model->class_count || check->data.batch.input_count != 1 ||
        !wh_shape_equal(&shape, &wanted))
        return WHET_OK;
    size_t size = wh_bytes(WHET_U8, &shape);
    uint8_t *pixels = wh_pool_allocate(&check->pool, size, 1);
    whet_image *images = wh_pool_allocate(&check->pool, count, sizeof *images);
    if (!pixels || !images)
        return WHET_OUT_OF_MEMORY;
    for (size_t i = 0; i < size; i++)
        pixels[i] = (uint8_t)wh_mix(check->options.seed, i);
    for (size_t i = 0; i < count; i++)
        images[i] =
            (whet_image){pixels + i * (size / count), preprocessing->width, preprocessing->height,
                         .format = preprocessing->channels, .dtype = WHET_U8};
    check->options.images = images;
    check->options.image_count = count;
    return WHET_OK;
}

static whet_status prepare(checker *check, const whet_model *model, whet_device *device)
{
    const whet_check_options *options = &check->options;
    WH_READ_OPTIONS(whet_trainer_options, training, options->trainer);
    check->training = training;
    check->training.stream = NULL;
    check->first_loss_scale = training.loss_scale;
    WH_TRY(wh_model_copy(&check->model, model, NULL, 0));
    WH_TRY(wh_synthetic_fill(&check->data, check->model,
                             options->images ? (int)options->image_count : options->batch_size,
                             options->seed));
    if (!options->images)
        WH_TRY(draw_images(check));
    if (options->images) {
        check->data.batch.images = options->images;
        check->data.batch.image_count = options->image_count;
        check->data.batch.inputs = NULL;
    }
    if (!check->model->untrained)
        return WHET_OK;
    WH_TRY(randomise_vectors(check));
    return options->train ? WHET_OK : calibrate(check, device);
}

/* ---- Comparing whole runs ---- */

static void record(checker *check, const named_floats *result, const char *comparison, double error,
                   double limit)
{
    char name[sizeof check->comparison.worst_node];
    snprintf(name, sizeof name, "%s%s (whole program, %s)",
             result->is_gradient ? "gradient of " : "", result->name, comparison);
    wh_comparison_record(&check->comparison, name, error, limit);
}

static double mean_square(const named_floats *result)
{
    double sum = 0;
    for (size_t i = 0; i < result->count; i++)
        sum += (double)result->values[i] * result->values[i];
    return sum / (double)result->count;
}

static void compare_reruns(checker *check, const outcome *planned, const outcome *watched,
                           whet_precision precision)
{
    whet_dtype dtype = precision == WHET_PRECISION_F32    ? WHET_F32
                       : precision == WHET_PRECISION_BF16 ? WHET_BF16
                                                          : WHET_F16;
    double largest = 0;
    for (size_t i = 0; i < watched->count; i++)
        largest = watched->items[i].is_gradient ? fmax(largest, mean_square(&watched->items[i]))
                                                : largest;
    for (size_t i = 0; i < watched->count; i++) {
        const named_floats *expected = &watched->items[i];
        double error =
            wh_relative_error(planned->items[i].values, expected->values, expected->count);
        /* A gradient that is zero but for rounding, such as a bias's before BatchNorm, is measured
         * against a hundredth of the largest. */
        if (expected->is_gradient && isfinite(error) && error > 0)
            error *= fmin(1, 100 * sqrt(mean_square(expected) / largest));
        record(check, expected, "planned against launch by launch", error,
               rerun_factor * wh_error_limit(dtype));
    }
}

enum { WATCHED, PLANNED, EXACT, ROUNDED, NUDGED, RUN_COUNT = NUDGED + NUDGED_RUNS };

static double error_of(const outcome *runs, int run, size_t output)
{
    const named_floats *expected = &runs[EXACT].items[output];
    return wh_relative_error(runs[run].items[output].values, expected->values, expected->count);
}

static double forward_limit(const outcome *runs, size_t output, whet_precision precision)
{
    /* One number, such as the loss, can land close by luck, so the first output sets a least error.
     */
    double natural = 0;
    for (int run = ROUNDED; run < RUN_COUNT; run++)
        if (runs[run].count)
            natural = fmax(natural, fmax(error_of(runs, run, 0), error_of(runs, run, output)));
    return whole_f32_limit + (isfinite(natural) ? whole_low_factor * natural : 0) +
           (precision == WHET_PRECISION_F32 ? 0 : wh_error_limit(WHET_BF16));
}

/* tf32 has fp16's ten bits of mantissa. */
static whet_status run_reference(checker *check, whet_precision precision, outcome *results)
{
    return run(check,
               (manner){precision == WHET_PRECISION_F32 ? check->against : check->ref,
                        precision == WHET_PRECISION_TF32 ? WHET_PRECISION_FP16 : precision,
                        .repeats = 1},
               results);
}

static whet_status nudge_weights(whet_model *model, double size, int seed)
{
    for (size_t i = 0; i < model->graph->weights.count; i++) {
        const whet_value *weight = model->graph->weights.items[i];
        const wh_blob *old = wh_model_blob(model, weight);
        if (weight->kind != WH_PARAMETER || old->dtype != WHET_F32)
            continue;
        wh_blob *blob = wh_blob_create(WHET_F32, &old->shape);
        uint64_t key = wh_mix((uint64_t)seed, i);
        for (int64_t j = 0; blob && j < wh_shape_count(&old->shape); j++)
            ((float *)blob->data)[j] =
                ((const float *)old->data)[j] * (float)(1 + size * wh_normal(key, (uint64_t)j));
        WH_TRY(wh_model_replace(model, weight, blob));
    }
    return WHET_OK;
}

static whet_status run_nudged(checker *check, whet_precision precision, int seed, outcome *results)
{
    whet_model *original = check->model;
    whet_model *nudged;
    WH_TRY(wh_model_copy(&nudged, original, NULL, 0));
    check->model = nudged;
    whet_status status = nudge_weights(nudged, nudges[precision], seed);
    if (status == WHET_OK)
        status = run_reference(check, precision, results);
    check->model = original;
    whet_model_free(nudged);
    return status;
}

static whet_status compare_forward(checker *check, whet_precision precision, outcome *runs)
{
    for (size_t i = 0; i < runs[EXACT].count && !runs[EXACT].items[i].is_gradient; i++) {
        double error = error_of(runs, PLANNED, i);
        for (int run = NUDGED; run < RUN_COUNT; run++)
            if (!runs[run].count && isfinite(error) && error > forward_limit(runs, i, precision))
                WH_TRY(run_nudged(check, precision, run, &runs[run]));
        record(check, &runs[EXACT].items[i], "against the reference", error,
               forward_limit(runs, i, precision));
    }
    return WHET_OK;
}

static whet_status compare_device(checker *check, manner how, outcome *runs)
{
    check->comparison.label = how.untuned ? "untuned: " : NULL;
    if (check->options.train && how.precision == WHET_PRECISION_FP16)
        WH_TRY(find_loss_scale(check, &how));
    runs[WATCHED].count = runs[PLANNED].count = 0;
    how.repeats = 2;
    WH_TRY(run(check, how, &runs[PLANNED]));
    how.repeats = 1;
    how.watched = true;
    WH_TRY(run(check, how, &runs[WATCHED]));
    if (check->comparison.overflowed)
        return WHET_OK;
    compare_reruns(check, &runs[PLANNED], &runs[WATCHED], how.precision);
    return compare_forward(check, how.precision, runs);
}

static whet_status compare_all(checker *check, const whet_model *model, whet_device *device,
                               outcome *runs)
{
    manner how = {device, .precision = wh_device_precision(device, check->options.train)};
    WH_TRY(wh_comparison_open(&check->comparison, check->against));
    WH_TRY(prepare(check, model, device));
    WH_TRY(run_reference(check, WHET_PRECISION_F32, &runs[EXACT]));
    if (how.precision != WHET_PRECISION_F32)
        WH_TRY(run_reference(check, how.precision, &runs[ROUNDED]));
    WH_TRY(compare_device(check, how, runs));
    how.untuned = true;
    return device->info.autotunes && !device->options.always_tune && !check->comparison.overflowed
               ? compare_device(check, how, runs)
               : WHET_OK;
}

static json_t *report_json(const wh_comparison *comparison, const whet_device *device,
                           const whet_device *against, bool train)
{
    return json_pack("{sb ss so sf sI sI sO sO sb ss ss ss}", "ok", comparison->failed == 0,
                     "worst_node", comparison->worst_node, "worst_error",
                     wh_json_number(comparison->worst_error), "worst_limit",
                     comparison->worst_limit, "checked", (json_int_t)comparison->checked, "failed",
                     (json_int_t)comparison->failed, "failures", comparison->failures, "algorithms",
                     comparison->algorithms, "overflow", comparison->overflowed, "device",
                     device->name, "against", against->name, "precision",
                     wh_precision_name(wh_device_precision(device, train)));
}

whet_status whet_check(char **json, const whet_model *model, whet_device *device,
                       whet_device *against, const whet_check_options *options)
{
    WH_CLEAR_OUT(json);
    WH_NOT_NULL(model);
    WH_NOT_NULL(device);
    WH_READ_OPTIONS(whet_check_options, known, options);
    whet_device *ref;
    WH_TRY(whet_device_open(&ref, "ref",
                            &(whet_device_options){.struct_size = sizeof(whet_device_options),
                                                   .threads = device->host.threads,
                                                   .cache_directory = ""}));
    checker check = {.options = known, .ref = ref, .against = against ? against : ref};
    outcome runs[RUN_COUNT] = {0};
    whet_status status = compare_all(&check, model, device, runs);
    if (status == WHET_OK)
        status = wh_json_finish(json,
                                report_json(&check.comparison, device, check.against, known.train));
    for (int i = 0; i < RUN_COUNT; i++)
        free(runs[i].items);
    wh_comparison_close(&check.comparison);
    wh_pool_release(&check.data.pool);
    wh_pool_release(&check.pool);
    whet_model_free(check.model);
    whet_device_free(ref);
    return status;
}
