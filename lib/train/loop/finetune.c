/* The loop of fine-tuning: steps, validation, early stopping, and when to save a checkpoint. */
#include "core/json.h"
#include "core/os/clock.h"
#include "train/loop/run.h"

#include <math.h>
#include <stdlib.h>

/* Reading the loss makes the host wait for the device, so it is done at most this often. */
static const double seconds_between_reads = 0.25;
static const double seconds_between_checkpoints = 30;

static whet_status read_loss(wh_run *run)
{
    wh_scalars now;
    WH_TRY(wh_trainer_scalars(run->trainer, &now));
    run->reporter.progress.loss =
        now.period_weight > 0 ? now.period_loss_sum / now.period_weight : NAN;
    bool is_last = run->batch == wh_batches_until(&run->plan, run->plan.epochs);
    WH_REQUIRE(
        !is_last || now.steps > 0 || now.skips > 0,
        "no step had anything to learn from: all pixels are ignored, or their classes have a "
        "weight of 0; check the masks, --ignore-label and --class-weights");
    return is_last && now.steps == 0 ? wh_explain_skips(run->trainer)
                                     : wh_check_skips(run->trainer, &now);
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
        run->is_reading = true;
        WH_TRY(wh_loader_next(run->loader, &batch));
        run->is_reading = false;
        bool update = ++run->batch == end;
        bool reads_targets = trainer->model->graph->inputs.count > 1 ||
                             !wh_find_output(trainer->model->graph, "loss");
        const wh_targets *targets = reads_targets ? &batch.targets : &(wh_targets){0};
        if (batch.count == 0) {
            WH_TRY(
                wh_trainer_run_empty(trainer, &(whet_batch){.ignore_label = -1}, targets, update));
        } else {
            WH_TRY(wh_feed_loaded(&trainer->feed, trainer->model, &batch));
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
    size_t count = wh_epoch_size(&run->plan);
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
    double best = metric_of(run, run->best_epoch, run->criterion.metric.key);
    return isfinite(loss) &&
           (!run->best || wh_is_better(&run->criterion, score, best) ||
            (score == best && loss < metric_of(run, run->best_epoch, WH_VALIDATION_LOSS)));
}

/* The metrics that have a field in the public struct. One that the task lacks becomes NaN. */
static void copy_metrics(whet_progress *progress, const json_t *metrics)
{
    progress->validation_loss = wh_json_get(metrics, "loss");
    progress->top1 = wh_json_get(metrics, "top1");
    progress->miou = wh_json_get(metrics, "miou");
    progress->map = wh_json_get(metrics, "map");
}

static whet_status validate(wh_run *run, whet_progress *ended)
{
    whet_model *model;
    wh_evaluation evaluation = {0};
    WH_TRY(whet_trainer_snapshot(&model, run->trainer));
    whet_status status = wh_check_weights(run->trainer, model);
    wh_loader_plan plan = wh_epoch_plan(run);
    if (status == WHET_OK)
        status = wh_evaluate(&evaluation, model, run->data, WHET_SPLIT_VALIDATION, run->device,
                             &plan, &run->reporter);
    copy_metrics(ended, evaluation.metrics);
    const char *key = run->criterion.metric.key;
    ended->score = strcmp(key, WH_VALIDATION_LOSS) == 0 ? ended->validation_loss
                                                        : wh_json_get(evaluation.metrics, key);
    json_decref(run->last_metrics);
    run->last_metrics = json_incref(evaluation.metrics);
    wh_evaluation_release(&evaluation);
    bool improved = status == WHET_OK && is_best(run, ended->score, ended->validation_loss);
    whet_model_free(improved ? run->best : model);
    if (improved) {
        run->best = model;
        run->best_epoch = ended->epoch;
        json_decref(run->best_metrics);
        run->best_metrics = json_incref(run->last_metrics);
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

static json_t *epoch_json(const wh_run *run, const whet_progress *ended)
{
    static const char *const also_kept[] = {"map50", "threshold", "mae"};
    double score = wh_json_get(run->last_metrics, score_key(run));
    json_t *row =
        json_pack("{si so so so so so}", "epoch", ended->epoch, "loss", wh_json_number(ended->loss),
                  score_key(run), wh_json_number(score), WH_VALIDATION_LOSS,
                  wh_json_number(ended->validation_loss), "images_per_s",
                  wh_json_number(ended->images_per_s), "lr", wh_json_number(ended->rate));
    wh_json_set(&row, run->criterion.metric.key, wh_json_number(ended->score));
    for (size_t i = 0; i < WH_COUNT(also_kept); i++)
        if (json_object_get(run->last_metrics, also_kept[i]))
            wh_json_set(&row, also_kept[i],
                        json_incref(json_object_get(run->last_metrics, also_kept[i])));
    return row;
}

static whet_status report_epoch(wh_run *run, whet_progress ended)
{
    char *line = wh_json_text(json_array_get(run->history, (size_t)wh_epochs_done(run) - 1),
                              JSON_REAL_PRECISION(7));
    if (!line)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for the metrics");
    ended.stage = WHET_STAGE_EPOCH_END;
    ended.metrics = line;
    run->reporter.progress = ended;
    whet_status status = wh_report(&run->reporter, run->device);
    run->reporter.progress.metrics = NULL;
    free(line);
    return status;
}

static whet_status end_epoch(wh_run *run)
{
    whet_progress ended = run->reporter.progress;
    run->is_reading = true;
    if (run->data->splits[WHET_SPLIT_VALIDATION].count > 0)
        WH_TRY(validate(run, &ended));
    run->is_reading = false;
    wh_json_append(&run->history, epoch_json(run, &ended));
    if (!run->history)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for the metrics");
    run->images = 0;
    WH_TRY(wh_trainer_start_period(run->trainer));
    WH_TRY(wh_run_save_metrics(run));
    if (is_finished(run) || is_checkpoint_due(run))
        WH_TRY(wh_run_save_checkpoint(run));
    return report_epoch(run, ended);
}

/* A file that has gone or is damaged stops the run, but need not cost the steps before it. */
static whet_status stop_at_file(wh_run *run, whet_status status)
{
    char reason[WH_MESSAGE_SIZE];
    snprintf(reason, sizeof reason, "%s", whet_last_error());
    bool saved = run->recipe.run.directory && run->batch > run->first_batch &&
                 run->trainer->samples == 0 && run->device->peers.calls.ranks == 1 &&
                 save_checkpoint(run) == WHET_OK;
    return WH_FAIL(status, "%s%s", reason,
                   saved ? "; the checkpoint goes on from here with --resume --skip-bad" : "");
}

static whet_status train(wh_run *run)
{
    whet_status status = WHET_OK;
    while (status == WHET_OK && !is_finished(run)) {
        status = train_epoch(run);
        if (status == WHET_OK)
            status = end_epoch(run);
    }
    if (run->is_reading &&
        (status == WHET_IO_ERROR || status == WHET_BAD_FILE || status == WHET_UNSUPPORTED))
        return stop_at_file(run, status);
    if (status != WHET_CANCELLED || !run->recipe.run.directory)
        return status;
    WH_TRY(save_checkpoint(run));
    return WH_FAIL(WHET_CANCELLED,
                   "training was cancelled after %llu steps; the checkpoint in %s goes on from "
                   "there with --resume",
                   (unsigned long long)run->trainer->updates, run->recipe.run.directory);
}

static whet_status take_result(const wh_run *run, whet_model **model)
{
    WH_TRY(wh_keeps_best(run) ? wh_model_copy(model, run->best, NULL, 0)
                              : whet_trainer_snapshot(model, run->trainer));
    int epoch = wh_keeps_best(run) ? run->best_epoch : wh_epochs_done(run);
    (*model)->threshold = fmax(metric_of(run, epoch, "threshold"), 0);
    return wh_check_weights(run->trainer, *model);
}

static whet_status choose_result(wh_run *run, whet_model **model)
{
    int epochs = wh_epochs_done(run);
    bool last = !wh_keeps_best(run);
    bool counted_nothing =
        run->last_metrics && !json_array_size(json_object_get(run->last_metrics, "classes"));
    if (last && run->data->splits[WHET_SPLIT_VALIDATION].count > 0 && !counted_nothing &&
        isnan(metric_of(run, epochs, "val_loss")))
        return WH_FAIL(
            WHET_DIVERGED,
            "training diverged: the validation loss is not finite; lower the rate from %g",
            run->trainer->options.rate);
    if (epochs < run->plan.epochs)
        wh_log(run->device, WHET_LOG_INFO, "stopped early: nothing has been better since epoch %d",
               run->best_epoch);
    if (!last && run->best_epoch < epochs)
        wh_log(run->device, WHET_LOG_INFO, "keeping the model of epoch %d, which has the best %s",
               run->best_epoch, run->criterion.metric.title);
    return take_result(run, model);
}

static void release_run(wh_run *run)
{
    wh_unlock_directory(&run->lock);
    wh_image_cache_free(run->plan.cache);
    whet_model_free(run->best);
    json_decref(run->history);
    json_decref(run->last_metrics);
    json_decref(run->best_metrics);
    wh_findings_release(&run->findings);
    wh_roster_release(&run->roster);
    free((void *)run->plan.labels);
    wh_pool_release(&run->pool);
}

whet_status whet_finetune(whet_model **out, const whet_model *model, const whet_dataset *data,
                          whet_device *device, const whet_finetune_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(model);
    WH_NOT_NULL(data);
    WH_NOT_NULL(device);
    WH_TRY(wh_refuse_if_forked());
    wh_run run = {.data = data, .device = device, .findings.device = device};
    WH_TRY(wh_recipe_read(&run.recipe, options));
    run.reporter =
        (wh_reporter){.callback = run.recipe.run.progress, .user = run.recipe.run.progress_user};
    run.history = json_array();
    wh_checkpoint checkpoint = {0};
    whet_model *result = NULL;
    if (wh_finds_anomalies(data->task)) {
        whet_status status = wh_learn_good_images(&result, &run, model);
        status = status == WHET_CANCELLED ? status : wh_peers_settle(&device->peers, status);
        release_run(&run);
        return wh_model_finish(out, result, status);
    }
    whet_status status = wh_run_start(&run, model, &checkpoint);
    wh_checkpoint_release(&checkpoint);
    if (status == WHET_OK)
        status = train(&run);
    if (status == WHET_OK)
        status = choose_result(&run, &result);
    /* Letting go of a failed team may fail too, and would replace the message. */
    char reason[WH_MESSAGE_SIZE];
    status = status == WHET_CANCELLED ? status : wh_peers_settle(&device->peers, status);
    bool hands_over = status == WHET_CANCELLED && run.recipe.run.model_on_cancel;
    snprintf(reason, sizeof reason, "%s", whet_last_error());
    if (hands_over)
        hands_over = take_result(&run, &result) == WHET_OK;
    wh_loader_free(run.loader);
    whet_trainer_free(run.trainer);
    wh_uploader_close(&run.uploader);
    status = status == WHET_OK ? wh_peers_settle(&device->peers, wh_run_save_result(&run, result))
                               : WH_FAIL(status, "%s", reason);
    release_run(&run);
    if (!hands_over)
        return wh_model_finish(out, result, status);
    *out = result;
    return status;
}
