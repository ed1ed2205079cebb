/* A run's directory: who may write there, its checkpoint, its metrics and its result. */
#include "core/json.h"
#include "core/os/clock.h"
#include "core/os/file.h"
#include "model/files/config.h"
#include "model/scales.h"
#include "train/evaluation/report.h"
#include "train/loop/run.h"

#include <limits.h>
#include <stdlib.h>

#define CHECKPOINT "checkpoint.safetensors"

/* The checkpoint comes first, so that a run that is half removed cannot be resumed. */
static const char *const own_files[] = {CHECKPOINT,          "metrics.jsonl",
                                        "report.html",       "model.onnx",
                                        "model.safetensors", "preprocessor_config.json",
                                        "config.json"};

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

/* A model.onnx is a run's only if the new one will write it, or an old one's config is beside it.
 */
static bool is_in_the_way(const wh_run *run, const whet_model *model, const char *name)
{
    return wh_is_file(path_of(run, name).text) &&
           (strcmp(name, "model.onnx") != 0 || !model->architecture ||
            wh_is_file(path_of(run, "config.json").text));
}

static whet_status read_checkpoint(wh_run *run, wh_checkpoint *checkpoint)
{
    WH_TRY(wh_checkpoint_read(checkpoint, path_of(run, CHECKPOINT).text));
    const json_t *recipe = json_object_get(json_object_get(checkpoint->note, "run"), "recipe");
    WH_REQUIRE(recipe,
               "%s is a trainer's checkpoint, not a whole run's, so --resume cannot go on from it; "
               "give it as the model, and choose another directory",
               path_of(run, CHECKPOINT).text);
    return wh_recipe_resume(&run->recipe, recipe, &run->pool, run->device);
}

whet_status wh_run_claim(wh_run *run, const whet_model *model, wh_checkpoint *checkpoint)
{
    const whet_finetune_options *options = &run->recipe.run;
    if (!options->directory)
        return WHET_OK;
    WH_REQUIRE(!options->resume || wh_is_file(path_of(run, CHECKPOINT).text),
               "%s has no " CHECKPOINT " to resume from", options->directory);
    if (writes(run)) {
        WH_TRY(wh_make_directories(options->directory));
        WH_TRY(wh_lock_directory(&run->lock, options->directory));
        if (!run->lock.held)
            return WH_FAIL(WHET_IO_ERROR,
                           "another run is writing in %s; wait for it to end, or choose another "
                           "directory",
                           options->directory);
    }
    for (size_t i = WH_COUNT(own_files); i-- > 0 && !options->overwrite && !options->resume;)
        WH_REQUIRE(!is_in_the_way(run, model, own_files[i]),
                   "%s already exists; choose another directory, or pass --resume or --overwrite",
                   path_of(run, own_files[i]).text);
    if (options->resume)
        WH_TRY(read_checkpoint(run, checkpoint));
    if (!writes(run))
        return WHET_OK;
    WH_TRY(wh_check_writable(options->directory));
    wh_remove_partial_outputs(options->directory, own_files, WH_COUNT(own_files));
    return WHET_OK;
}

whet_status wh_run_clear(const wh_run *run, const whet_model *model)
{
    for (size_t i = 0; run->recipe.run.overwrite && writes(run) && i < WH_COUNT(own_files); i++)
        if (is_in_the_way(run, model, own_files[i]) &&
            !wh_model_came_from(model, path_of(run, own_files[i]).text))
            WH_TRY(wh_remove_file(path_of(run, own_files[i]).text));
    return WHET_OK;
}

/* The preprocessing that the caller has chosen, as wh_compare_preprocessing's bits. */
static unsigned chosen_settings(const wh_run *run, const whet_model *model)
{
    static const char *const options[] = {"size", "fit", NULL, NULL,    "bgr",
                                          "mean", "std", NULL, "levels"};
    if (!run->recipe.run.given)
        return model->chosen_settings;
    unsigned settings = model->chosen_settings & ~(unsigned)WH_SETTING_SIZE;
    for (size_t i = 0; i < WH_COUNT(options); i++)
        settings |= (unsigned)wh_is_given(&run->recipe, options[i]) << i;
    if (wh_is_given(&run->recipe, "tile"))
        settings |= WH_SETTING_SIZE;
    return settings;
}

whet_status wh_run_recall_preprocessing(const wh_run *run, const wh_checkpoint *checkpoint,
                                        whet_model *model)
{
    wh_config config;
    whet_status status = wh_config_read(&config, json_object_get(checkpoint->note, "config"), NULL);
    free(config.classes);
    WH_TRY(wh_in_context(status, CHECKPOINT));
    const whet_preprocessing *saved = &config.preprocessing;
    /* What the caller left alone comes from the checkpoint. */
    unsigned conflicts =
        chosen_settings(run, model) & wh_compare_preprocessing(saved, &model->preprocessing);
    WH_REQUIRE(!conflicts,
               "the checkpoint's run has another %s; give it as it was, or leave out all "
               "preprocessing to resume",
               wh_setting_name(conflicts));
    /* A run of other values is refused later, by their names. */
    if (json_array_size(config.scales) == model->class_count)
        WH_TRY(wh_in_context(wh_read_scales(model, config.scales, false), CHECKPOINT));
    return whet_model_set_preprocessing(model, saved);
}

/* The same images may be read as other classes, as after another ignore label. */
static whet_status check_classes(const wh_run *run, const wh_checkpoint *checkpoint)
{
    const whet_model *model = run->trainer->model;
    wh_config config;
    whet_status status = wh_config_read(&config, json_object_get(checkpoint->note, "config"), NULL);
    if (status == WHET_OK && model->class_count && !config.classes)
        status = WH_FAIL(WHET_BAD_FILE, "its config has no 'label_names'");
    bool same =
        status == WHET_OK && config.class_count == model->class_count && config.task == model->task;
    for (size_t i = 0; same && i < model->class_count; i++)
        same = strcmp(config.classes[i], model->classes[i]) == 0;
    free(config.classes);
    WH_TRY(wh_in_context(status, CHECKPOINT));
    WH_REQUIRE(same, "the checkpoint's run had another task or other classes; resume with the same "
                     "model and data, and the same --task, --labels and --ignore-label");
    return WHET_OK;
}

whet_status wh_run_resume(wh_run *run, const wh_checkpoint *checkpoint)
{
    json_t *saved = json_object_get(checkpoint->note, "run");
    WH_TRY(check_classes(run, checkpoint));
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
    WH_TRY(wh_roster_store(&run->roster, checkpoint));
    if (run->best)
        WH_TRY(wh_checkpoint_add_model(checkpoint, "best", run->best));
    wh_json_set(&checkpoint->note, "run",
                json_pack("{so so sI sI sO si}", "recipe", wh_recipe_json(&run->recipe), "data",
                          wh_data_note(run->data), "batch", (json_int_t)run->batch, "images",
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
    return wh_output_close(&output, status);
}

static whet_status save_report(const wh_run *run, whet_model *model,
                               const wh_evaluation *evaluation)
{
    bool has_steps = run->steps > 0;
    json_t *recipe = wh_recipe_words(&run->recipe);
    wh_run_summary summary = {.model = model,
                              .warnings = run->findings.warnings,
                              .understood = run->findings.understood,
                              .evaluation = evaluation,
                              .device = run->device,
                              .history = has_steps ? run->history : NULL,
                              .recipe = has_steps ? recipe : NULL,
                              .criterion = run->criterion.metric,
                              .saved_epoch =
                                  wh_keeps_best(run) ? run->best_epoch : wh_epochs_done(run),
                              .training_images = run->data->splits[WHET_SPLIT_TRAIN].count};
    whet_status status = recipe ? wh_save_report(run->recipe.run.directory, &summary)
                                : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    json_decref(recipe);
    return status;
}

whet_status wh_run_save_evaluated(const wh_run *run, whet_model *model,
                                  const wh_evaluation *evaluation)
{
    if (!writes(run))
        return WHET_OK;
    WH_TRY(whet_model_save(model, run->recipe.run.directory));
    WH_TRY(wh_run_save_metrics(run));
    return save_report(run, model, evaluation);
}

whet_status wh_run_save_result(wh_run *run, whet_model *model)
{
    WH_TRY(wh_learn_novelty(run, model));
    if (!run->recipe.run.directory)
        return wh_judge_end(run, wh_keeps_best(run) ? run->best_metrics : run->last_metrics);
    if (writes(run))
        WH_TRY(whet_model_save(model, run->recipe.run.directory));
    wh_evaluation evaluation = {0};
    whet_status status = WHET_OK;
    if (run->data->splits[WHET_SPLIT_VALIDATION].count)
        status = wh_evaluate(&evaluation, model, run->data, WHET_SPLIT_VALIDATION, run->device,
                             &run->plan, &(wh_reporter){0});
    if (status == WHET_OK)
        status = wh_judge_end(run, evaluation.metrics);
    if (status == WHET_OK && writes(run))
        status = save_report(run, model, &evaluation);
    wh_evaluation_release(&evaluation);
    return status;
}
