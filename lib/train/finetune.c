/* Fine-tuning on a data set: a new head, the loader, the rate's schedule, and validation. */
#include "core/clock.h"
#include "train/evaluate.h"
#include "train/trainer.h"

/* Reading the loss makes the host wait for the device, so it is done at most this often. */
static const double seconds_between_reads = 0.25;

/* Enough halvings to bring any fp16 loss scale down to 1. */
enum { MAX_SKIPS_IN_A_ROW = 25 };

typedef struct run {
    whet_finetune_options options;
    const whet_dataset *data;
    whet_device *device;
    whet_model *model; /* as of the end of the last epoch */
    whet_trainer *trainer;
    wh_loader_plan plan;
    wh_loader *loader;
    wh_reporter reporter;
    size_t step;
    size_t steps;
    wh_scalars scalars;
} run;

void whet_finetune_options_init(whet_finetune_options *options, size_t size)
{
    whet_finetune_options defaults = {.epochs = 10,
                                      .batch_size = 32,
                                      .warmup = 0.1,
                                      .random_crop = true,
                                      .crop_area = 0.35,
                                      .random_flip = true};
    wh_sized_write(options, size, &defaults, sizeof defaults);
}

static double scheduled_rate(const run *job)
{
    double base = job->trainer->options.rate;
    double warmup = floor(job->options.warmup * (double)job->steps);
    double step = (double)job->step;
    if (step < warmup)
        return base * (step + 1) / warmup;
    if (job->options.schedule == WHET_SCHEDULE_CONSTANT)
        return base;
    return base * 0.5 * (1 + cos(M_PI * (step - warmup) / ((double)job->steps - warmup)));
}

static whet_status diverged(const run *job, const char *sign)
{
    return WH_FAIL(WHET_DIVERGED, "training diverged in epoch %d: %s; lower the rate from %g%s",
                   job->reporter.progress.epoch, sign, job->trainer->options.rate,
                   job->trainer->executor.precision == WHET_PRECISION_FP16 ? ", or use bf16" : "");
}

static whet_status read_loss(run *job)
{
    WH_TRY(wh_trainer_scalars(job->trainer, &job->scalars));
    job->reporter.progress.loss = job->scalars.period_weight > 0
                                      ? job->scalars.period_loss_sum / job->scalars.period_weight
                                      : NAN;
    /* Without a loss scale to adapt, a gradient that stays infinite has no cure. */
    float allowed =
        job->trainer->executor.precision == WHET_PRECISION_FP16 ? MAX_SKIPS_IN_A_ROW : 2;
    bool never_applied = job->step == job->steps && job->scalars.steps == 0;
    return job->scalars.skips > allowed || never_applied
               ? diverged(job, "the gradients are not finite")
               : WHET_OK;
}

static whet_status train_step(run *job)
{
    wh_loaded_batch batch;
    WH_TRY(wh_loader_next(job->loader, &batch));
    whet_tensor labels = wh_tensor_over(batch.labels, WHET_I32, &WH_SHAPE((int64_t)batch.count));
    WH_TRY(whet_trainer_set_rate(job->trainer, scheduled_rate(job)));
    WH_TRY(wh_feed_pixels(&job->trainer->feed, job->trainer->model, batch.pixels, WHET_U8,
                          batch.count));
    WH_TRY(wh_trainer_run_feed(job->trainer, &labels, -1, true));
    job->step++;
    job->reporter.progress.done += batch.count;
    return WHET_OK;
}

static whet_status train_epoch(run *job, int epoch)
{
    whet_progress *progress = &job->reporter.progress;
    *progress = (whet_progress){.stage = WHET_STAGE_TRAINING,
                                .epoch = epoch,
                                .epochs = job->options.epochs,
                                .total = job->plan.samples->count,
                                .loss = NAN,
                                .top1 = NAN,
                                .validation_loss = NAN};
    double start = wh_seconds();
    double last_read = start;
    WH_TRY(wh_trainer_start_period(job->trainer));
    while (progress->done < progress->total) {
        WH_TRY(train_step(job));
        if (progress->done == progress->total || wh_seconds() - last_read > seconds_between_reads) {
            WH_TRY(read_loss(job));
            last_read = wh_seconds();
        }
        progress->images_per_s = (double)progress->done / (wh_seconds() - start);
        WH_TRY(wh_report(&job->reporter));
    }
    return WHET_OK;
}

static whet_status take_snapshot(run *job)
{
    whet_model_free(job->model);
    WH_TRY(whet_trainer_snapshot(&job->model, job->trainer));
    for (size_t i = 0; i < job->model->graph->weights.count; i++) {
        const whet_value *weight = job->model->graph->weights.items[i];
        const float *values = wh_model_blob(job->model, weight)->data;
        bool finite = true;
        for (int64_t j = 0, count = wh_shape_count(&weight->shape); j < count; j++)
            finite &= isfinite(values[j]) != 0;
        if (!finite) {
            wh_set_error("'%s' is not finite", weight->name);
            return diverged(job, whet_last_error());
        }
    }
    return WHET_OK;
}

static whet_status end_epoch(run *job)
{
    whet_progress trained = job->reporter.progress;
    bool validates = job->data->splits[WHET_SPLIT_VALIDATION].count > 0;
    if (validates || trained.epoch == trained.epochs)
        WH_TRY(take_snapshot(job));
    if (validates) {
        wh_tally tally;
        WH_TRY(wh_evaluate(job->model, job->data, WHET_SPLIT_VALIDATION, job->device,
                           job->options.batch_size, &job->reporter, &tally, NULL));
        trained.top1 = (double)tally.top1 / (double)tally.count;
        trained.validation_loss = tally.loss_sum / (double)tally.count;
        if (!isfinite(trained.validation_loss) && trained.epoch == trained.epochs)
            return diverged(job, "the validation loss is not finite");
    }
    job->reporter.progress = trained;
    job->reporter.progress.stage = WHET_STAGE_EPOCH_END;
    return wh_report(&job->reporter);
}

static whet_status start(run *job, const whet_model *model)
{
    const whet_finetune_options *options = &job->options;
    const whet_dataset *data = job->data;
    WH_TRY(whet_model_adapt(&job->model, model, data->classes.items, data->classes.count,
                            options->head, options->seed));
    WH_REQUIRE(job->model->class_count > 1,
               "the data has the one class '%s'; a classifier needs at least two",
               data->classes.items[0]);
    WH_TRY(wh_plan_split(&job->plan, job->model, data, WHET_SPLIT_TRAIN, job->device,
                         options->batch_size));
    job->plan.epochs = options->epochs;
    job->plan.shuffle = true;
    job->plan.random_crop = options->random_crop;
    job->plan.crop_area = options->crop_area;
    job->plan.random_flip = options->random_flip;
    job->plan.seed = options->seed;
    job->steps = (size_t)options->epochs *
                 (size_t)wh_divide_up((int64_t)job->plan.samples->count, options->batch_size);
    WH_TRY(whet_trainer_create(&job->trainer, job->model, job->device, options->trainer));
    wh_log(
        job->device, WHET_LOG_INFO,
        "%zu training and %zu validation images of %zu classes; the head has %zu; training in %s",
        job->plan.samples->count, data->splits[WHET_SPLIT_VALIDATION].count, data->classes.count,
        job->model->class_count, wh_precision_name(job->trainer->executor.precision));
    return wh_loader_open(&job->loader, &job->plan);
}

whet_status whet_finetune(whet_model **out, const whet_model *model, const whet_dataset *data,
                          whet_device *device, const whet_finetune_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(model);
    WH_NOT_NULL(data);
    WH_NOT_NULL(device);
    WH_READ_OPTIONS(whet_finetune_options, known, options);
    WH_REQUIRE(known.epochs > 0, "the number of epochs is %d; it must be at least 1", known.epochs);
    WH_REQUIRE((unsigned)known.schedule <= WHET_SCHEDULE_CONSTANT, "the schedule %d is unknown",
               (int)known.schedule);
    WH_REQUIRE(known.warmup >= 0 && known.warmup <= 1,
               "the warm-up is %g; it must be a share from 0 to 1", known.warmup);
    WH_REQUIRE(known.crop_area > 0 && known.crop_area <= 1,
               "the crop area is %g; it must be above 0 and at most 1", known.crop_area);
    run job = {.options = known,
               .data = data,
               .device = device,
               .reporter = {.callback = known.progress, .user = known.progress_user}};
    whet_status status = start(&job, model);
    for (int epoch = 1; status == WHET_OK && epoch <= known.epochs; epoch++) {
        status = train_epoch(&job, epoch);
        if (status == WHET_OK)
            status = end_epoch(&job);
    }
    wh_loader_free(job.loader);
    whet_trainer_free(job.trainer);
    free((void *)job.plan.labels);
    return wh_model_finish(out, job.model, status);
}
