/* A run's directory: who may write there, its checkpoint, its metrics and its result. */
#include "core/json.h"
#include "core/os/clock.h"
#include "core/os/file.h"
#include "model/config.h"
#include "train/evaluation/report.h"
#include "train/loop/run.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <stdlib.h>

#define CHECKPOINT "checkpoint.safetensors"

static const char *const own_files[] = {
    "model.safetensors", "config.json",   "preprocessor_config.json",
    CHECKPOINT,          "metrics.jsonl", "report.html"};

typedef struct file_path {
    char text[PATH_MAX + 256];
} file_path;

static file_path path_of(const wh_run *run, const char *name)
{
    file_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", run->recipe.run.directory, name);
    return path;
}

static bool writes(const wh_run *run)
{
    return run->recipe.run.directory && whet_device_rank(run->device) == 0;
}

whet_status wh_run_claim(wh_run *run, wh_checkpoint *checkpoint)
{
    const whet_finetune_options *options = &run->recipe.run;
    if (!options->directory)
        return WHET_OK;
    for (size_t i = 0; i < WH_COUNT(own_files) && !options->overwrite && !options->resume; i++)
        WH_REQUIRE(!wh_is_file(path_of(run, own_files[i]).text),
                   "%s already exists; choose another directory, or pass --resume or --overwrite",
                   path_of(run, own_files[i]).text);
    if (options->resume) {
        WH_REQUIRE(wh_is_file(path_of(run, CHECKPOINT).text),
                   "%s has no " CHECKPOINT " to resume from", options->directory);
        WH_TRY(wh_checkpoint_read(checkpoint, path_of(run, CHECKPOINT).text));
        const json_t *recipe = json_object_get(json_object_get(checkpoint->note, "run"), "recipe");
        WH_REQUIRE(
            recipe,
            "%s is a trainer's checkpoint, not a whole run's; load it with whet_trainer_load",
            path_of(run, CHECKPOINT).text);
        WH_TRY(wh_recipe_resume(&run->recipe, recipe, &run->pool, run->device));
    }
    if (!writes(run))
        return WHET_OK;
    WH_TRY(wh_make_directories(options->directory));
    WH_TRY(wh_check_writable(options->directory));
    wh_remove_partial_outputs(options->directory, own_files, WH_COUNT(own_files));
    return WHET_OK;
}

whet_status wh_run_recall_preprocessing(const wh_checkpoint *checkpoint, whet_model *model)
{
    wh_config config;
    whet_status status = wh_config_read(&config, json_object_get(checkpoint->note, "config"), NULL);
    free(config.classes);
    WH_TRY(wh_in_context(status, CHECKPOINT));
    const whet_preprocessing *saved = &config.preprocessing;
    /* What the caller left alone comes from the checkpoint. */
    unsigned conflicts =
        model->chosen_settings & wh_compare_preprocessing(saved, &model->preprocessing);
    WH_REQUIRE(!conflicts,
               "the checkpoint's run has another %s; give it as it was, or leave out all "
               "preprocessing to resume",
               wh_setting_name(conflicts));
    return whet_model_set_preprocessing(model, saved);
}

static json_t *data_json(const wh_run *run)
{
    return json_sprintf("%016" PRIx64, wh_dataset_fingerprint(run->data));
}

whet_status wh_run_resume(wh_run *run, const wh_checkpoint *checkpoint)
{
    json_t *saved = json_object_get(checkpoint->note, "run");
    json_t *data = data_json(run);
    bool same_data = json_equal(data, json_object_get(saved, "data"));
    json_decref(data);
    WH_REQUIRE(same_data, "the checkpoint's run had other training images or classes; resume with "
                          "the same data, and the same seed if that made its split");
    json_t *history;
    json_int_t batch;
    json_int_t images;
    const char *complaint = CHECKPOINT " has a damaged record of its run";
    WH_TRY(wh_json_unpack(saved, complaint, "{sI sI so si}", "batch", &batch, "images", &images,
                          "history", &history, "best_epoch", &run->best_epoch));
    if (!json_is_array(history) || images < 0 || run->best_epoch < 0 ||
        (size_t)run->best_epoch > json_array_size(history))
        return WH_FAIL(WHET_BAD_FILE, "%s", complaint);
    json_decref(run->history);
    run->history = json_incref(history);
    run->batch = (size_t)batch;
    run->images = (size_t)images;
    int epochs = wh_epochs_done(run);
    WH_REQUIRE(epochs <= run->plan.epochs, "the checkpoint's run has already done %d epochs",
               epochs);
    if (run->batch < wh_batches_until(&run->plan, epochs) - (epochs == run->plan.epochs) ||
        run->batch > wh_batches_until(&run->plan, epochs + 1) + 1)
        return WH_FAIL(WHET_BAD_FILE, CHECKPOINT " has a damaged place in the data");
    WH_TRY(wh_in_context(wh_checkpoint_restore(checkpoint, run->trainer), CHECKPOINT));
    if (!run->best_epoch)
        return WHET_OK;
    WH_TRY(whet_trainer_snapshot(&run->best, run->trainer));
    return wh_checkpoint_fill_model(checkpoint, "best", run->best);
}

static whet_status write_checkpoint(wh_run *run, wh_checkpoint *checkpoint)
{
    WH_TRY(wh_checkpoint_take(checkpoint, run->trainer));
    if (run->best)
        WH_TRY(wh_checkpoint_add_model(checkpoint, "best", run->best));
    wh_json_set(&checkpoint->note, "run",
                json_pack("{so so sI sI sO si}", "recipe", wh_recipe_json(&run->recipe), "data",
                          data_json(run), "batch", (json_int_t)run->batch, "images",
                          (json_int_t)run->images, "history", run->history, "best_epoch",
                          run->best_epoch));
    return wh_checkpoint_write(checkpoint, path_of(run, CHECKPOINT).text);
}

whet_status wh_run_save_checkpoint(wh_run *run)
{
    wh_checkpoint checkpoint = {0};
    whet_status status = writes(run) ? write_checkpoint(run, &checkpoint) : WHET_OK;
    wh_checkpoint_release(&checkpoint);
    run->last_checkpoint = wh_seconds();
    return status;
}

/* A failed write may have shown only in the stream's state. */
static whet_status close_text(wh_output *output, whet_status status)
{
    if (status == WHET_OK && ferror(output->stream))
        status = WH_FAIL(WHET_IO_ERROR, "cannot write %s: %s", output->path, strerror(errno));
    return wh_output_close(output, status);
}

whet_status wh_run_save_metrics(const wh_run *run)
{
    if (!writes(run))
        return WHET_OK;
    wh_output output = {0};
    whet_status status = wh_output_open(&output, path_of(run, "metrics.jsonl").text);
    for (size_t i = 0; status == WHET_OK && i < json_array_size(run->history); i++) {
        json_dumpf(json_array_get(run->history, i), output.stream, JSON_REAL_PRECISION(7));
        putc('\n', output.stream);
    }
    return close_text(&output, status);
}

static whet_status save_report(const wh_run *run, whet_model *model,
                               const wh_evaluation *evaluation)
{
    bool saved_best = run->best && !run->recipe.run.keep_last;
    wh_run_summary summary = {.model = model,
                              .saved_epoch = saved_best ? run->best_epoch : wh_epochs_done(run),
                              .training_images = run->data->splits[WHET_SPLIT_TRAIN].count,
                              .history = run->history,
                              .evaluation = evaluation,
                              .device = run->device};
    /* The host's locale may have decimal commas. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    locale_t hosts = uselocale(plain);
    wh_output output = {0};
    whet_status status = wh_output_open(&output, path_of(run, "report.html").text);
    if (status == WHET_OK)
        status = wh_write_report(output.stream, &summary);
    uselocale(hosts);
    freelocale(plain);
    return close_text(&output, status);
}

whet_status wh_run_save_result(wh_run *run, whet_model *model)
{
    if (!run->recipe.run.directory)
        return WHET_OK;
    if (writes(run))
        WH_TRY(whet_model_save(model, run->recipe.run.directory));
    wh_evaluation evaluation = {0};
    whet_status status = WHET_OK;
    if (run->data->splits[WHET_SPLIT_VALIDATION].count)
        status = wh_evaluate(&evaluation, model, run->data, WHET_SPLIT_VALIDATION, run->device,
                             &run->plan, &(wh_reporter){0});
    if (status == WHET_OK && writes(run))
        status = save_report(run, model, &evaluation);
    wh_evaluation_release(&evaluation);
    return status;
}
