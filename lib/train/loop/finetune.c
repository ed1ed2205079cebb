/* The loop of fine-tuning: steps, validation, early stopping, and when to save a checkpoint. */
#include "core/json.h"
#include "core/os/clock.h"
#include "train/loop/run.h"

#include <math.h>
#include <stdlib.h>

/* Reading the loss makes the host wait for the device, so it is done at most this often. */
static const double seconds_between_reads = 0.25;
static const double seconds_between_checkpoints = 30;

enum { DEFAULT_EPOCHS = 10 };

/* A new segmenter takes its data's size, scaled down to at most this. */
enum { LONGEST_SIDE = 512 };

static whet_status read_loss(wh_run *run)
{
    wh_scalars now;
    WH_TRY(wh_trainer_scalars(run->trainer, &now));
    run->reporter.progress.loss =
        now.period_weight > 0 ? now.period_loss_sum / now.period_weight : NAN;
    bool never_applied = run->batch == wh_batches_until(&run->plan, run->plan.epochs) &&
                         now.steps == 0 && now.skips > 0;
    return never_applied ? wh_explain_skips(run->trainer) : wh_check_skips(run->trainer, &now);
}

static whet_status save_checkpoint(wh_run *run)
{
    WH_TRY(read_loss(run));
    return wh_run_save_checkpoint(run);
}

/* Accumulates the batches of one update, and applies it. `end` is the next epoch's first batch. */
static whet_status train_step(wh_run *run, size_t end)
{
    whet_trainer *trainer = run->trainer;
    end = WH_MIN(end, run->batch + (size_t)run->recipe.run.accumulate);
    WH_TRY(whet_trainer_set_rate(trainer, run->reporter.progress.rate));
    while (run->batch < end) {
        wh_loaded_batch batch;
        WH_TRY(wh_loader_next(run->loader, &batch));
        bool update = ++run->batch == end;
        bool reads_targets = trainer->model->graph->inputs.count > 1 ||
                             !wh_find_output(trainer->model->graph, "loss");
        const wh_targets *targets = reads_targets ? &batch.targets : &(wh_targets){0};
        if (batch.count == 0) {
            WH_TRY(
                wh_trainer_run_empty(trainer, &(whet_batch){.ignore_label = -1}, targets, update));
        } else {
            WH_TRY(
                wh_feed_pixels(&trainer->feed, trainer->model, batch.pixels, WHET_U8, batch.count));
            if (run->uploader.pinned)
                WH_TRY(wh_upload(&run->uploader, &trainer->feed.tensors[0], &trainer->executor));
            WH_TRY(wh_trainer_run_feed(trainer, targets, -1, update));
        }
        run->images += batch.whole;
    }
    return WHET_OK;
}

static double scheduled_rate(const wh_run *run, size_t step)
{
    return run->trainer->options.rate *
           wh_schedule_factor(&run->recipe.run, step, run->steps, wh_epochs_done(run));
}

static whet_status train_epoch(wh_run *run)
{
    int epoch = wh_epochs_done(run);
    int every = run->recipe.run.checkpoint_steps;
    size_t count = run->data->splits[WHET_SPLIT_TRAIN].count;
    size_t end = wh_batches_until(&run->plan, epoch + 1);
    size_t images_before = run->images;
    double start = wh_seconds();
    double last_read = start;
    whet_progress *progress = &run->reporter.progress;
    *progress = wh_blank_progress(WHET_STAGE_TRAINING, epoch + 1, run->plan.epochs);
    while (run->batch < end) {
        progress->rate = scheduled_rate(run, run->trainer->updates);
        WH_TRY(train_step(run, end));
        if (run->batch == end || wh_seconds() - last_read > seconds_between_reads) {
            WH_TRY(read_loss(run));
            last_read = wh_seconds();
        }
        if (every && run->trainer->updates % (uint64_t)every == 0)
            WH_TRY(save_checkpoint(run));
        progress->done = run->images;
        progress->total = run->batch == end ? run->images : WH_MAX(count, run->images);
        progress->images_per_s = (double)(run->images - images_before) / (wh_seconds() - start);
        progress->seconds_left =
            (wh_seconds() - run->started) / (double)(run->batch - run->first_batch) *
            (double)(wh_batches_until(&run->plan, run->plan.epochs) - run->batch);
        WH_TRY(wh_report(&run->reporter, run->device));
    }
    /* A run that resumes between an epoch's last step and its validation has taken no step. */
    progress->rate = scheduled_rate(run, run->trainer->updates - 1);
    return read_loss(run);
}

static const char *score_key(const wh_run *run)
{
    return wh_task_of(run->data->task)->score.key;
}

static double metric_of(const wh_run *run, int epoch, const char *name)
{
    return wh_json_get(json_array_get(run->history, (size_t)epoch - 1), name);
}

/* Equal scores are told apart by the validation loss. */
static bool is_best(const wh_run *run, double score, double loss)
{
    double best = metric_of(run, run->best_epoch, score_key(run));
    return isfinite(loss) &&
           (!run->best || score > best ||
            (score == best && loss < metric_of(run, run->best_epoch, "val_loss")));
}

/* The metrics that have a field in the public struct. One that the task lacks becomes NaN. */
static void copy_metrics(whet_progress *progress, const json_t *metrics)
{
    progress->validation_loss = wh_json_get(metrics, "loss");
    progress->top1 = wh_json_get(metrics, "top1");
    progress->miou = wh_json_get(metrics, "miou");
    progress->map = wh_json_get(metrics, "map");
}

static whet_status validate(wh_run *run, whet_progress *ended, double *score)
{
    whet_model *model;
    wh_evaluation evaluation = {0};
    WH_TRY(whet_trainer_snapshot(&model, run->trainer));
    whet_status status = wh_check_weights(run->trainer, model);
    if (status == WHET_OK)
        status = wh_evaluate(&evaluation, model, run->data, WHET_SPLIT_VALIDATION, run->device,
                             &run->plan, &run->reporter);
    copy_metrics(ended, evaluation.metrics);
    *score = wh_json_get(evaluation.metrics, score_key(run));
    wh_evaluation_release(&evaluation);
    bool improved = status == WHET_OK && is_best(run, *score, ended->validation_loss);
    whet_model_free(improved ? run->best : model);
    if (improved) {
        run->best = model;
        run->best_epoch = ended->epoch;
    }
    return status;
}

static bool is_finished(const wh_run *run)
{
    int patience = run->recipe.run.patience;
    return wh_epochs_done(run) >= run->plan.epochs ||
           (patience && run->best && wh_epochs_done(run) - run->best_epoch >= patience);
}

static bool is_checkpoint_due(const wh_run *run)
{
    const whet_finetune_options *options = &run->recipe.run;
    if (options->checkpoint_epochs)
        return wh_epochs_done(run) % options->checkpoint_epochs == 0;
    return !options->checkpoint_steps &&
           wh_seconds() - run->last_checkpoint >= seconds_between_checkpoints;
}

static whet_status end_epoch(wh_run *run)
{
    whet_progress ended = run->reporter.progress;
    double score = NAN;
    if (run->data->splits[WHET_SPLIT_VALIDATION].count > 0)
        WH_TRY(validate(run, &ended, &score));
    wh_json_append(&run->history,
                   json_pack("{si so so so so so}", "epoch", ended.epoch, "loss",
                             wh_json_number(ended.loss), score_key(run), wh_json_number(score),
                             "val_loss", wh_json_number(ended.validation_loss), "images_per_s",
                             wh_json_number(ended.images_per_s), "lr", wh_json_number(ended.rate)));
    if (!run->history)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for the metrics");
    run->images = 0;
    WH_TRY(wh_trainer_start_period(run->trainer));
    WH_TRY(wh_run_save_metrics(run));
    if (is_finished(run) || is_checkpoint_due(run))
        WH_TRY(wh_run_save_checkpoint(run));
    ended.stage = WHET_STAGE_EPOCH_END;
    run->reporter.progress = ended;
    return wh_report(&run->reporter, run->device);
}

/* ---- Starting and ending ---- */

static whet_status take_size_from_data(whet_model *model, const whet_dataset *data)
{
    double scale = fmin(1, LONGEST_SIDE / (double)WH_MAX(data->mask_size[0], data->mask_size[1]));
    whet_preprocessing preprocessing = model->preprocessing;
    preprocessing.width = (int)ceil(scale * data->mask_size[0]);
    preprocessing.height = (int)ceil(scale * data->mask_size[1]);
    return whet_model_set_preprocessing(model, &preprocessing);
}

static whet_status adapt(whet_model **out, const wh_run *run, const whet_model *model,
                         const wh_checkpoint *checkpoint)
{
    const whet_dataset *data = run->data;
    whet_model *retasked;
    WH_TRY(whet_model_retask(&retasked, model, data->task, run->recipe.run.seed));
    whet_status status = whet_model_adapt(out, retasked, data->classes.items, data->classes.count,
                                          run->recipe.run.head, run->recipe.run.seed);
    whet_model_free(retasked);
    WH_TRY(status);
    WH_REQUIRE((*out)->class_count > 1 || wh_task_of(data->task)->independent_classes,
               "the data has the one class '%s'; telling classes apart needs at least two",
               data->classes.items[0]);
    if (checkpoint->note)
        return wh_run_recall_preprocessing(checkpoint, *out);
    return (*out)->size_is_open ? take_size_from_data(*out, data) : WHET_OK;
}

static whet_status plan_training(wh_run *run)
{
    whet_finetune_options *options = &run->recipe.run;
    wh_loader_plan *plan = &run->plan;
    WH_TRY(wh_plan_split(plan, run->trainer->model, run->data, WHET_SPLIT_TRAIN, run->device,
                         options->batch_size));
    options->batch_size = (int)plan->batch_size;
    options->epochs = options->epochs ? options->epochs : DEFAULT_EPOCHS;
    plan->epochs = options->epochs;
    plan->last_batch = options->last_batch;
    plan->shuffle = true;
    plan->augmentation = (wh_augmentation){.random_crop = options->random_crop,
                                           .crop_area = options->crop_area,
                                           .random_flip = options->random_flip};
    plan->seed = options->seed;
    plan->decoding = options->decoding;
    for (int i = 0; wh_is_short(plan) && i < wh_local_replicas(run->trainer); i++)
        wh_executor_expect_few_runs(&wh_replica(run->trainer, i)->executor);
    for (int epoch = 0; epoch < plan->epochs; epoch++)
        run->steps += (size_t)wh_divide_up(
            (int64_t)(wh_batches_until(plan, epoch + 1) - wh_batches_until(plan, epoch)),
            options->accumulate);
    return WHET_OK;
}

static whet_status create_trainer(wh_run *run, const whet_model *model,
                                  const wh_checkpoint *checkpoint)
{
    whet_model *adapted = NULL;
    whet_trainer_options options = run->recipe.trainer;
    options.seed = wh_mix(options.seed, run->recipe.run.seed);
    whet_status status = adapt(&adapted, run, model, checkpoint);
    if (status == WHET_OK)
        status = whet_trainer_create(&run->trainer, adapted, run->device, &options);
    whet_model_free(adapted);
    WH_TRY(status);
    run->recipe.trainer.rate = run->trainer->options.rate;
    run->recipe.trainer.weight_decay = run->trainer->options.weight_decay;
    return WHET_OK;
}

static whet_status start_loading(wh_run *run)
{
    wh_loader_plan *plan = &run->plan;
    bool repeats = plan->epochs - wh_epochs_done(run) > 1;
    WH_TRY(
        wh_image_cache_create(&plan->cache, run->data, repeats ? run->recipe.run.image_cache : 0));
    /* Replicas each fetch their own shard, through their own queues. */
    if (run->device->backend->allocate_pinned && !run->trainer->team)
        WH_TRY(wh_uploader_open(&run->uploader, run->device, plan));
    return wh_loader_open(&run->loader, plan);
}

static whet_status start(wh_run *run, const whet_model *model, wh_checkpoint *checkpoint)
{
    WH_TRY(wh_recipe_check(&run->recipe));
    WH_TRY(wh_run_claim(run, checkpoint));
    WH_TRY(wh_recipe_check(&run->recipe));
    WH_TRY(create_trainer(run, model, checkpoint));
    WH_TRY(plan_training(run));
    const whet_model *adapted = run->trainer->model;
    wh_log(run->device, WHET_LOG_INFO,
           "%zu training and %zu validation images of %zu classes; the head has %zu; training %s "
           "at %dx%d in %s",
           run->data->splits[WHET_SPLIT_TRAIN].count,
           run->data->splits[WHET_SPLIT_VALIDATION].count, run->data->classes.count,
           adapted->class_count, adapted->architecture ? adapted->architecture->name : "the graph",
           adapted->preprocessing.width, adapted->preprocessing.height,
           wh_precision_name(run->trainer->executor.precision));
    if (checkpoint->note) {
        WH_TRY(wh_run_resume(run, checkpoint));
        wh_log(run->device, WHET_LOG_INFO, "resuming after %d epochs and %llu steps",
               wh_epochs_done(run), (unsigned long long)run->trainer->updates);
    }
    wh_peers *peers = &run->device->peers;
    if (peers->calls.ranks > 1) {
        WH_TRY(wh_recipe_agree(peers, &run->recipe));
        WH_TRY(wh_peers_agree(peers, "the training data", wh_dataset_fingerprint(run->data)));
        WH_TRY(wh_peers_agree(peers, "the directory and its checkpoint",
                              wh_mix(run->batch, run->recipe.run.directory != NULL)));
    }
    run->plan.first_batch = run->first_batch = run->batch;
    run->started = run->last_checkpoint = wh_seconds();
    return start_loading(run);
}

static whet_status train(wh_run *run)
{
    whet_status status = WHET_OK;
    while (status == WHET_OK && !is_finished(run)) {
        status = train_epoch(run);
        if (status == WHET_OK)
            status = end_epoch(run);
    }
    if (status != WHET_CANCELLED || !run->recipe.run.directory)
        return status;
    WH_TRY(save_checkpoint(run));
    return WH_FAIL(WHET_CANCELLED,
                   "training was cancelled after %llu steps; the checkpoint in %s goes on from "
                   "there with --resume",
                   (unsigned long long)run->trainer->updates, run->recipe.run.directory);
}

static whet_status choose_result(wh_run *run, whet_model **model)
{
    int epochs = wh_epochs_done(run);
    bool last = run->recipe.run.keep_last || !run->best;
    if (last && run->data->splits[WHET_SPLIT_VALIDATION].count > 0 &&
        isnan(metric_of(run, epochs, "val_loss")))
        return WH_FAIL(
            WHET_DIVERGED,
            "training diverged: the validation loss is not finite; lower the rate from %g",
            run->trainer->options.rate);
    if (epochs < run->plan.epochs)
        wh_log(run->device, WHET_LOG_INFO, "stopped early: nothing has been better since epoch %d",
               run->best_epoch);
    if (!last && run->best_epoch < epochs)
        wh_log(run->device, WHET_LOG_INFO, "keeping the model of epoch %d, which validated best",
               run->best_epoch);
    WH_TRY(last ? whet_trainer_snapshot(model, run->trainer)
                : wh_model_copy(model, run->best, NULL, 0));
    return wh_check_weights(run->trainer, *model);
}

whet_status whet_finetune(whet_model **out, const whet_model *model, const whet_dataset *data,
                          whet_device *device, const whet_finetune_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(model);
    WH_NOT_NULL(data);
    WH_NOT_NULL(device);
    WH_TRY(wh_refuse_if_forked());
    wh_run run = {.data = data, .device = device};
    WH_TRY(wh_recipe_read(&run.recipe, options));
    run.reporter =
        (wh_reporter){.callback = run.recipe.run.progress, .user = run.recipe.run.progress_user};
    run.history = json_array();
    wh_checkpoint checkpoint = {0};
    whet_model *result = NULL;
    whet_status status = start(&run, model, &checkpoint);
    wh_checkpoint_release(&checkpoint);
    if (status == WHET_OK)
        status = train(&run);
    if (status == WHET_OK)
        status = choose_result(&run, &result);
    /* Letting go of a failed team may fail too, and would replace the message. */
    char reason[WH_MESSAGE_SIZE];
    status = status == WHET_CANCELLED ? status : wh_peers_settle(&device->peers, status);
    snprintf(reason, sizeof reason, "%s", whet_last_error());
    wh_loader_free(run.loader);
    whet_trainer_free(run.trainer);
    wh_uploader_close(&run.uploader);
    status = status == WHET_OK ? wh_peers_settle(&device->peers, wh_run_save_result(&run, result))
                               : WH_FAIL(status, "%s", reason);
    wh_image_cache_free(run.plan.cache);
    whet_model_free(run.best);
    json_decref(run.history);
    free((void *)run.plan.labels);
    wh_pool_release(&run.pool);
    return wh_model_finish(out, result, status);
}
