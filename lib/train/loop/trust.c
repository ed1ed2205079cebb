/* Reasons to distrust a fine-tuning run, before its first step and after its last. */
#include "core/text.h"
#include "model/predict/tiles.h"
#include "train/loop/run.h"

#include <math.h>

/* BatchNorm's statistics are too noisy below this many images. Masks and boxes come with large
 * images, whose many pixels steady them. */
enum { LEAST_BATCH = 4, LEAST_SPATIAL_BATCH = 2 };

static bool trains_batch_norm(const whet_trainer *trainer)
{
    const wh_node_list *nodes = &trainer->model->graph->nodes;
    for (size_t i = 0; i < nodes->count; i++) {
        const wh_node *node = nodes->items[i];
        if (node->op == &wh_op_batch_norm && node->in[3]->kind == WH_BUFFER &&
            !wh_is_frozen(trainer, node->in[3]))
            return true;
    }
    return false;
}

static whet_status judge_batch(wh_run *run)
{
    size_t replicas =
        run->recipe.trainer.sync_batch_norm ? 1 : (size_t)wh_replica_count(run->device);
    size_t batch = WH_MIN(run->plan.batch_size, wh_epoch_size(&run->plan)) / replicas;
    size_t least = wh_task_of(run->data->task)->spatial_targets ? LEAST_SPATIAL_BATCH : LEAST_BATCH;
    if (batch >= least || !trains_batch_norm(run->trainer))
        return WHET_OK;
    return wh_distrust(
        &run->findings,
        "batches of %zu%s are too small for BatchNorm, and --accumulate does not help; "
        "pass %s, or --freeze backbone",
        WH_MAX(batch, 1), replicas > 1 ? " on each device" : "",
        replicas > 1 ? "--sync-bn" : "--batch 16");
}

/* Training pushes down every class that it never sees. */
static whet_status judge_old_classes(wh_run *run)
{
    const whet_model *model = run->trainer->model;
    bool *in_data;
    WH_NEW(in_data, model->class_count + 1);
    for (size_t i = 0; i < run->data->classes.count; i++)
        in_data[run->plan.labels[i]] = true;
    wh_name_list absent = {0};
    for (size_t i = 0; i < model->class_count; i++)
        if (!in_data[i])
            wh_list_name(&absent, model->classes[i]);
    free(in_data);
    if (absent.count == 0)
        return WHET_OK;
    return wh_distrust(&run->findings,
                       "the data has no images of these classes of the model, so it will forget "
                       "them: %s; add some of their images, or pass --head new to drop them",
                       absent.text);
}

/* An object is found in one tile, so one that is larger than their overlap may be cut. */
static whet_status judge_tiles(wh_run *run)
{
    const whet_preprocessing *tile = &run->plan.preprocessing;
    const whet_dataset *data = run->data;
    float across = (float)wh_tile_overlap(data->task, tile->width);
    float down = (float)wh_tile_overlap(data->task, tile->height);
    size_t large = 0;
    for (size_t i = 0; wh_is_tiled(tile) && i < data->objects.count; i++) {
        const float *box = data->objects.items[i].box;
        large += box[2] - box[0] > 1.25F * across || box[3] - box[1] > 1.25F * down;
    }
    if (20 * large <= data->objects.count)
        return WHET_OK;
    return wh_distrust(
        &run->findings,
        "%zu of %zu objects are well over the %.0f pixels that tiles overlap by, and "
        "may be cut in two; pass a --tile of four times their size, or none",
        large, data->objects.count, fminf(across, down));
}

/* A run in which nothing counts towards the loss cannot learn. */
static whet_status check_something_counts(const wh_run *run)
{
    const whet_dataset *data = run->data;
    const wh_task *task = wh_task_of(data->task);
    const wh_sample_list *samples = &data->splits[WHET_SPLIT_TRAIN];
    const float *weights = run->recipe.trainer.class_weights;
    if (!wh_is_task(data->task) || (task->masks && data->source.read))
        return WHET_OK;
    bool labelled = false;
    for (size_t i = 0; i < samples->count; i++) {
        for (uint32_t j = 0; j < samples->items[i].label_count; j++) {
            labelled = true;
            if (!weights ||
                weights[run->plan.labels[wh_labels_of(data, &samples->items[i])[j]]] > 0)
                return WHET_OK;
        }
    }
    WH_REQUIRE(!labelled,
               "--class-weights gives 0 to every class that the training images have, so "
               "nothing would be learnt");
    WH_REQUIRE(!task->boxes, "the training images have no boxes, so nothing would be learnt");
    WH_REQUIRE(!task->masks, "all pixels of the training masks are ignored, so nothing would be "
                             "learnt; check their values, and --ignore-label (in C, ignore_label)");
    return WHET_OK;
}

whet_status wh_judge_start(wh_run *run)
{
    WH_TRY(check_something_counts(run));
    WH_TRY(judge_batch(run));
    WH_TRY(judge_tiles(run));
    const char *weights = run->recipe.run.class_weights;
    if (run->plan.balanced && wh_task_of(run->data->task)->one_label && weights &&
        strcmp(weights, "balanced") == 0)
        WH_TRY(wh_distrust(&run->findings,
                           "--balance and --class-weights balanced each make up for rare classes, "
                           "so together they favour them; pass only one"));
    if (wh_predicts_numbers(run->data->task) && run->plan.augmentation.random_crop)
        WH_TRY(wh_distrust(&run->findings,
                           "random crops change lengths and counts, and the values stay as they "
                           "are; leave out --crop-area unless they do not depend on that"));
    return judge_old_classes(run);
}

whet_status wh_judge_end(wh_run *run, const json_t *metrics)
{
    if (!metrics)
        return WHET_OK;
    int epochs = wh_epochs_done(run);
    size_t classes = json_array_size(json_object_get(metrics, "classes"));
    double saved = wh_json_get(metrics, "loss");
    double last = wh_json_get(json_array_get(run->history, (size_t)epochs - 1), "val_loss");
    const wh_task *task = wh_task_of(run->data->task);
    bool saved_exploded = wh_has_exploded(task, saved, run->plan.class_count);
    if (classes && (saved_exploded || wh_has_exploded(task, last, run->plan.class_count))) {
        WH_TRY(wh_distrust(
            &run->findings,
            "the validation loss has exploded to %.3g%s; lower the rate from %g with "
            "--lr",
            saved_exploded ? saved : last, saved_exploded ? "" : " after the epoch that is kept",
            run->recipe.trainer.rate));
    }
    return wh_judge_metrics(&run->findings, task, metrics,
                            "check the labels with 'whet data', start from pretrained weights, or "
                            "try more --epochs or another --lr");
}
