/* whet_evaluate: says what is scored, measures it, and judges and reports the result. */
#include "core/os/file.h"
#include "train/evaluation/findings.h"
#include "train/evaluation/mistakes.h"
#include "train/evaluation/report.h"

#include <math.h>

void whet_evaluate_options_init(whet_evaluate_options *options, size_t size)
{
    wh_sized_write(options, size, &(whet_evaluate_options){.split = WHET_SPLIT_VALIDATION},
                   sizeof *options);
}

static whet_status tell_split(wh_findings *findings, const whet_model *model,
                              const whet_dataset *data, whet_split split)
{
    size_t count = data->splits[split].count;
    bool is_training =
        split == WHET_SPLIT_TRAIN || (split == WHET_SPLIT_VALIDATION &&
                                      data->splits[WHET_SPLIT_TRAIN].count == 0 && data->held_out);
    if (is_training && data->has_training_split && model->fine_tuned)
        return wh_distrust(findings,
                           "these %zu images are the training split, so the score flatters a model "
                           "that learnt from them; %s",
                           count,
                           data->splits[WHET_SPLIT_TEST].count
                               ? "pass --split test"
                               : "--split val scores those that fine-tuning left out");
    if (count == wh_sample_count(data) && is_training)
        return wh_tell(findings, "scoring all %zu images%s", count,
                       model->fine_tuned ? "; if the model was trained on this data, --split val "
                                           "scores those that were held out"
                                         : "");
    return wh_tell(findings, "scoring the %zu %s images", count, wh_split_title(split));
}

static whet_status introduce(wh_findings *findings, const whet_model *model,
                             const whet_dataset *data, const whet_evaluate_options *options,
                             bool *deep)
{
    WH_REQUIRE(!wh_finds_anomalies(model->task) || model->threshold > 0,
               "the anomaly detector has seen no good images; fine-tune it first");
    wh_loader_plan plan;
    whet_status status =
        wh_plan_split(&plan, model, data, options->split, findings->device, options->batch_size);
    if (status == WHET_OK)
        status = wh_find_in_data(findings, &plan, false);
    free((void *)plan.labels);
    *deep = plan.deep;
    WH_TRY(status);
    return tell_split(findings, model, data, options->split);
}

/* A run's own report has its curves and its recipe, which could not be made again. */
static whet_status prepare_directory(const char *directory)
{
    char metrics[PATH_MAX + 32];
    snprintf(metrics, sizeof metrics, "%s/metrics.jsonl", directory);
    WH_REQUIRE(*directory, "the directory for the report is empty text");
    WH_REQUIRE(!wh_is_file(metrics),
               "%s holds a fine-tuning run, whose report would be lost; choose another directory",
               directory);
    WH_TRY(wh_make_directories(directory));
    return wh_check_writable(directory);
}

static whet_status conclude(wh_findings *findings, wh_evaluation *result, const char *directory)
{
    static const char remedy[] =
        "check that the model was made for these classes, and its --size, --mean and --std";
    double loss = wh_json_get(result->metrics, "loss");
    if (!isfinite(*wh_tally_of(&result->tally, WH_LOSS_SUM)))
        return wh_not_finite("the loss is not finite, so no metric can be trusted");
    if (loss > 0 && wh_has_exploded(wh_task_of(result->model->task), loss, result->tally.classes))
        WH_TRY(wh_distrust(findings, "the loss of %.3g is far above that of guessing; %s", loss,
                           remedy));
    WH_TRY(wh_judge_metrics(findings, wh_task_of(result->model->task), result->metrics, remedy));
    if (directory)
        WH_TRY(wh_save_report(directory, &(wh_run_summary){.model = result->model,
                                                           .warnings = findings->warnings,
                                                           .understood = findings->understood,
                                                           .evaluation = result,
                                                           .device = findings->device}));
    wh_json_set(&result->metrics, "split", json_string(wh_split_key(result->plan.split)));
    wh_json_set(&result->metrics, "mistakes", wh_mistakes_json(result));
    wh_json_set(&result->metrics, "warnings", json_incref(findings->warnings));
    return WHET_OK;
}

whet_status whet_evaluate(char **json, whet_model *model, const whet_dataset *data,
                          whet_device *device, const whet_evaluate_options *options)
{
    WH_CLEAR_OUT(json);
    WH_NOT_NULL(model);
    WH_NOT_NULL(data);
    WH_NOT_NULL(device);
    WH_READ_OPTIONS(whet_evaluate_options, known, options);
    WH_REQUIRE((unsigned)known.split < WH_SPLITS, "the split %d is unknown", (int)known.split);
    WH_REQUIRE((unsigned)known.decoding <= WHET_DECODING_REDUCED, "the decoding %d is unknown",
               (int)known.decoding);
    WH_TRY(wh_refuse_if_forked());
    wh_reporter reporter = {known.progress, known.progress_user,
                            wh_blank_progress(WHET_STAGE_EVALUATING, 1, 1)};
    wh_evaluation result = {0};
    wh_findings findings = {.device = device};
    wh_loader_plan like = {.batch_size = (size_t)known.batch_size, .decoding = known.decoding};
    const char *directory = whet_device_rank(device) == 0 ? known.directory : NULL;
    whet_status status = introduce(&findings, model, data, &known, &like.deep);
    if (status == WHET_OK && directory)
        status = prepare_directory(directory);
    if (status == WHET_OK)
        status = wh_evaluate(&result, model, data, known.split, device, &like, &reporter);
    if (status == WHET_OK)
        status = conclude(&findings, &result, directory);
    if (status == WHET_OK)
        status = wh_json_finish(json, json_incref(result.metrics));
    wh_findings_release(&findings);
    wh_evaluation_release(&result);
    return status == WHET_CANCELLED ? status : wh_peers_settle(&device->peers, status);
}
