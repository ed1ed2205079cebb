/* Each rank takes every so many of the images, and their tallies then add up. */
#include "train/evaluation/by_image.h"

#include "core/os/clock.h"
#include "model/predict/predictor.h"

whet_status wh_compare_image(wh_compared_image *out, whet_predictor *predictor,
                             const whet_image *image, const wh_annotation *truth,
                             wh_scratch *scratch)
{
    const whet_result *result;
    wh_sample_result own;
    /* The run has warned of the data's values already. */
    predictor->feed.is_judged = true;
    WH_TRY(whet_predictor_run_images(predictor, image, 1, &result));
    WH_TRY(wh_result_sample(&own, result, 0, image->width, image->height));
    *out = (wh_compared_image){*truth, own.outputs, own.fit, scratch};
    return WHET_OK;
}

static whet_status count_example(const wh_tally *tally, const wh_loader_plan *plan,
                                 whet_predictor *predictor, size_t index, wh_example *example,
                                 wh_scratch *scratch)
{
    const wh_sample *sample = &plan->data->splits[plan->split].items[index];
    WH_TRY(plan->data->read(plan->data, sample, example));
    WH_TRY(wh_check_sample_size(sample, example->image->width, example->image->height));
    wh_annotation truth = wh_annotation_of(plan->data, sample, example->mask, plan->labels);
    wh_compared_image image;
    WH_TRY(wh_in_context(wh_compare_image(&image, predictor, example->image, &truth, scratch),
                         sample->path));
    return wh_task_of(plan->data->task)->count_image(tally, index, &image);
}

whet_status wh_count_by_image(const wh_tally *tally, whet_model *model, const wh_loader_plan *plan,
                              whet_device *device, wh_reporter *reporter)
{
    whet_predictor *predictor;
    WH_TRY(whet_predictor_create(&predictor, model, device, NULL));
    if (wh_is_short(plan))
        wh_executor_expect_few_runs(&predictor->executor);
    double start = wh_seconds();
    whet_progress *progress = &reporter->progress;
    progress->stage = WHET_STAGE_EVALUATING;
    progress->total = tally->samples;
    wh_scratch scratch = {0};
    whet_status status = WHET_OK;
    for (progress->done = 0; status == WHET_OK && progress->done < progress->total;) {
        size_t index = progress->done + (size_t)plan->shard;
        wh_example example = {0};
        if (index < tally->samples)
            status = count_example(tally, plan, predictor, index, &example, &scratch);
        wh_example_release(&example);
        progress->done = WH_MIN(progress->done + (size_t)plan->shards, progress->total);
        progress->images_per_s = (double)progress->done / (wh_seconds() - start);
        if (status == WHET_OK)
            status = wh_report(reporter, device);
    }
    free(scratch.data);
    whet_predictor_free(predictor);
    WH_TRY(status);
    return wh_peers_sum_doubles(&device->peers, tally->values, tally->starts[WH_TALLY_PARTS]);
}
