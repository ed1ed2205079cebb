/* An anomaly detector's run: one pass fills its memory bank, and good images that were held out set
 * its threshold. */
#include "core/text.h"
#include "heads.h"
#include "tasks/anomaly.h"
#include "train/loop/run.h"
#include "train/memory/bank.h"

#include <math.h>

static size_t count_good(const whet_dataset *data, whet_split split)
{
    size_t count = 0;
    for (size_t i = 0; i < data->splits[split].count; i++)
        count += wh_labels_of(data, &data->splits[split].items[i])[0] == WH_GOOD;
    return count;
}

/* A new good image is as likely to come at any place among n others. So it scores above the k-th
 * highest with a chance of k / (n + 1). This gives the largest k that keeps the rate, perhaps 0. */
static size_t place_of_threshold(size_t images, double rate)
{
    return WH_MIN((size_t)(rate * (double)(images + 1) + 1e-9), images);
}

static int highest_first(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a < b) - (a > b);
}

/* A defective part among the good ones would raise the threshold above real defects. The spread is
 * the interquartile range, and the limit is Tukey's for a value that is far out. */
static whet_status judge_outliers(wh_run *run, const wh_tally *tally, const double *scores,
                                  size_t count)
{
    enum { LEAST_FOR_QUARTILES = 8 };
    double limit = scores[count / 4] + 3 * (scores[count / 4] - scores[3 * count / 4]);
    wh_name_list far = {0};
    for (size_t i = 0; count >= LEAST_FOR_QUARTILES && i < tally->samples; i++)
        if (wh_label_of(&tally->annotations[i], 0) == WH_GOOD && wh_anomaly_score(tally, i) > limit)
            wh_list_name(
                &far,
                wh_short_path(run->data, run->data->splits[WHET_SPLIT_VALIDATION].items[i].path));
    if (far.count == 0)
        return WHET_OK;
    return wh_distrust(&run->findings,
                       "these good images score far above the others, and so raise the threshold: "
                       "%s; remove any that is defective, and add more like those that are not",
                       far.text);
}

static whet_status set_threshold(wh_run *run, whet_model *model, wh_evaluation *evaluation)
{
    wh_tally *tally = &evaluation->tally;
    double rate = run->recipe.run.false_alarm_rate;
    double *scores = wh_pool_allocate(&run->pool, tally->samples, sizeof *scores);
    if (!scores)
        return WHET_OUT_OF_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < tally->samples; i++)
        if (wh_label_of(&tally->annotations[i], 0) == WH_GOOD)
            scores[count++] = wh_anomaly_score(tally, i);
    qsort(scores, count, sizeof *scores, highest_first);
    size_t place = place_of_threshold(count, rate);
    /* Rounding alone gives a patch that is in the bank a score of up to 0.02 in fp16. */
    model->threshold = fmax(scores[WH_MAX(place, 1) - 1], 0.03);
    wh_change_threshold(tally, model->threshold);
    json_decref(evaluation->metrics);
    evaluation->metrics = wh_metrics_json(wh_task_of(model->task), tally);
    if (!evaluation->metrics)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for the metrics");
    WH_TRY(
        wh_tell(&run->findings,
                "the threshold is %.4f, from %zu good images that were not learnt; expect %.2g%% "
                "false alarms (--false-alarms)",
                model->threshold, count, 100.0 * (double)WH_MAX(place, 1) / (double)(count + 1)));
    if (place == 0)
        WH_TRY(wh_distrust(&run->findings,
                           "%zu good images cannot set a threshold for %.2g%% false alarms; that "
                           "takes %.0f, in val/good/ or as a fifth of the training images",
                           count, 100 * rate, ceil(1 / rate - 1 - 1e-9)));
    return judge_outliers(run, tally, scores, count);
}

static whet_status check_recipe(wh_run *run, const whet_model *model)
{
    static const char *const idle[] = {"lr",       "optimizer",   "schedule", "freeze",
                                       "patience", "best",        "balance",  "class-weights",
                                       "ema",      "weight-decay"};
    const whet_finetune_options *options = &run->recipe.run;
    WH_TRY(wh_recipe_check(&run->recipe));
    WH_REQUIRE(!options->resume,
               "an anomaly detector learns in one pass, and has no checkpoint to resume; to add "
               "good images, give the saved model as the one to fine-tune");
    WH_REQUIRE(!model->adapter_rank,
               "an anomaly detector trains no weights, so it takes no --lora");
    for (size_t i = 0; i < WH_COUNT(idle); i++)
        WH_REQUIRE(!wh_is_given(&run->recipe, idle[i]),
                   "an anomaly detector trains no weights, so it takes no --%s", idle[i]);
    return WHET_OK;
}

static whet_status start(wh_run *run, const whet_model *model)
{
    WH_TRY(wh_run_plan(run, model));
    bool varies = wh_augments(&run->plan.augmentation);
    WH_REQUIRE(!varies || !wh_is_tiled(&model->preprocessing),
               "an anomaly detector learns all of an image's tiles as they are; leave out --tile, "
               "or the augmentation");
    WH_REQUIRE(varies || run->plan.epochs == 1,
               "an anomaly detector learns in one pass; --epochs is only for more copies of each "
               "image, under augmentation such as --rotate");
    WH_TRY(wh_find_in_data(&run->findings, &run->plan, true));
    if (model->untrained)
        WH_TRY(wh_distrust(&run->findings,
                           "the backbone has random weights, and will not be trained; start from a "
                           "pretrained one, such as hf:facebook/dinov2-small"));
    return WHET_OK;
}

static whet_status report_end(wh_run *run, const whet_model *model, const json_t *metrics,
                              double images_per_s)
{
    whet_progress ended = wh_blank_progress(WHET_STAGE_EPOCH_END, 1, 1);
    ended.score = wh_json_get(metrics, "auroc");
    ended.images_per_s = images_per_s;
    wh_json_append(&run->history,
                   json_pack("{si so sf so}", "epoch", 1, "auroc", wh_json_number(ended.score),
                             "threshold", model->threshold, "images_per_s",
                             wh_json_number(images_per_s)));
    char *line =
        run->history ? wh_json_text(json_array_get(run->history, 0), JSON_REAL_PRECISION(7)) : NULL;
    if (!line)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for the metrics");
    ended.metrics = line;
    run->reporter.progress = ended;
    whet_status status = wh_report(&run->reporter, run->device);
    free(line);
    return status;
}

static whet_status learn(wh_run *run, whet_model *model, wh_evaluation *evaluation)
{
    const whet_dataset *data = run->data;
    bool extends = model->threshold > 0 && run->recipe.run.head != WHET_HEAD_NEW;
    size_t held_out = count_good(data, WHET_SPLIT_VALIDATION);
    /* A few more images are better learnt than held out for a worse threshold than the old one. */
    bool keeps_threshold =
        extends && !place_of_threshold(held_out, run->recipe.run.false_alarm_rate);
    WH_REQUIRE(held_out > 0 || extends,
               "no good image is left to set the threshold by; add more, or put some in val/good/");
    unsigned splits = 1U << WHET_SPLIT_TRAIN | (unsigned)(keeps_threshold && data->held_out)
                                                   << WHET_SPLIT_VALIDATION;
    size_t patches;
    WH_TRY(wh_fill_bank(model, &patches, &run->plan, splits, extends, run->device, &run->reporter));
    double images_per_s = run->reporter.progress.images_per_s;
    model->fine_tuned = true;
    WH_TRY(wh_tell(&run->findings, "the memory bank of %s holds %d patches, chosen from %s%zu",
                   model->architecture ? model->architecture->name : "the graph", WH_MEMORY_ROWS,
                   extends ? "those that it had and a new " : "", patches));
    if (keeps_threshold) {
        WH_TRY(wh_tell(&run->findings,
                       "there are too few new images to set a threshold, so %sit stays at %.4f",
                       data->held_out ? "none is held out and " : "", model->threshold));
        return report_end(run, model, NULL, images_per_s);
    }
    WH_TRY(wh_evaluate(evaluation, model, data, WHET_SPLIT_VALIDATION, run->device, &run->plan,
                       &run->reporter));
    WH_TRY(set_threshold(run, model, evaluation));
    WH_TRY(wh_judge_metrics(&run->findings, wh_task_of(model->task), evaluation->metrics,
                            "try another backbone, or a larger --size or --tile"));
    return report_end(run, model, evaluation->metrics, images_per_s);
}

whet_status wh_learn_good_images(whet_model **result, wh_run *run, const whet_model *model)
{
    WH_TRY(check_recipe(run, model));
    WH_TRY(wh_run_claim(run, model, NULL));
    WH_TRY(whet_model_retask(result, model, run->data->task, run->recipe.run.seed));
    WH_TRY(start(run, *result));
    wh_evaluation evaluation = {0};
    whet_status status = learn(run, *result, &evaluation);
    if (status == WHET_OK)
        status = wh_run_clear(run, model);
    if (status == WHET_OK)
        status = wh_run_save_evaluated(run, *result, &evaluation);
    wh_evaluation_release(&evaluation);
    return status;
}
