/* The start of a fine-tuning run: fitting the model to the data, planning the steps, and resuming.
 */
#include "core/os/clock.h"
#include "core/text.h"
#include "model/files/architecture.h"
#include "model/kinds/built_in.h"
#include "model/scales.h"
#include "train/loop/run.h"
#include "train/options/class_weights.h"

#include <math.h>

/* A new decoder takes its data's size, scaled down to at most this. */
enum { LONGEST_SIDE = 512 };

/* The first mask's, or the mean of the images that have boxes. */
static void find_data_size(double *size, const whet_dataset *data)
{
    const wh_sample_list *samples = &data->splits[WHET_SPLIT_TRAIN];
    size[0] = data->mask_size[0];
    size[1] = data->mask_size[1];
    if (!wh_task_of(data->task)->boxes)
        return;
    size[0] = size[1] = 0;
    for (size_t i = 0; i < samples->count; i++) {
        size[0] += samples->items[i].width;
        size[1] += samples->items[i].height;
    }
    for (int axis = 0; axis < 2; axis++)
        size[axis] = fmax(size[axis] / (double)samples->count, 1);
}

static whet_status take_size_from_data(whet_model *model, const whet_dataset *data)
{
    double size[2];
    find_data_size(size, data);
    double scale = fmin(1, LONGEST_SIDE / fmax(size[0], size[1]));
    /* A transformer's patch, or a pyramid's coarsest stride, divides the size. */
    int patch = model->architecture ? model->architecture->plan.patch : 0;
    int step = !wh_finds_boxes(model->task) ? WH_MAX(patch, 1) : patch ? 2 * patch : 32;
    whet_preprocessing preprocessing = model->preprocessing;
    preprocessing.width = step * (int)ceil(scale * size[0] / step);
    preprocessing.height = step * (int)ceil(scale * size[1] / step);
    return whet_model_set_preprocessing(model, &preprocessing);
}

/* A regression learns each value in standard deviations of the training images' values. */
static whet_status take_scales_from_data(whet_model *model, const whet_dataset *data, wh_pool *pool)
{
    wh_value_summary *values = wh_pool_allocate(pool, data->classes.count, sizeof *values);
    int32_t *places = wh_pool_allocate(pool, data->classes.count, sizeof *places);
    wh_scale *scales = wh_pool_allocate(pool, model->class_count, sizeof *scales);
    if (!values || !places || !scales)
        return WHET_OUT_OF_MEMORY;
    wh_summarise_values(values, data, WHET_SPLIT_TRAIN);
    WH_TRY(wh_match_names(places, data->classes.items, data->classes.count, model->classes,
                          model->class_count));
    for (size_t i = 0; i < data->classes.count; i++) {
        double deviation = values[i].deviation >= 1 / WH_LARGEST_VALUE ? values[i].deviation : 1;
        if (values[i].count)
            scales[places[i]] = (wh_scale){(float)values[i].mean, (float)deviation, false};
    }
    return wh_rescale(model, scales);
}

/* The first run's --tile or --arch chose a decoder, and a run that resumes may leave them out. */
static whet_status retask(whet_model **out, const wh_run *run, const whet_model *model,
                          const wh_checkpoint *checkpoint)
{
    wh_decoder saved = checkpoint->note && model->architecture
                           ? wh_decoder_in(&checkpoint->tensors, "")
                           : WH_NO_DECODER;
    return saved && saved != model->architecture->decoder &&
                   wh_decoder_task(saved) == run->data->task
               ? wh_attach_decoder(out, model, saved, run->recipe.run.seed)
               : whet_model_retask(out, model, run->data->task, run->recipe.run.seed);
}

static whet_status adapt(whet_model **out, wh_run *run, const whet_model *model,
                         const wh_checkpoint *checkpoint)
{
    const whet_dataset *data = run->data;
    whet_model *retasked;
    WH_TRY(retask(&retasked, run, model, checkpoint));
    whet_status status = whet_model_adapt(out, retasked, data->classes.items, data->classes.count,
                                          run->recipe.run.head, run->recipe.run.seed);
    if (status == WHET_OK && checkpoint->note)
        status = wh_model_suit_checkpoint(out, retasked, &checkpoint->tensors);
    whet_model_free(retasked);
    WH_TRY(status);
    WH_REQUIRE((*out)->class_count > 1 || wh_task_of(data->task)->independent_classes,
               "the data has the one class '%s'; telling classes apart needs at least two",
               data->classes.items[0]);
    if (checkpoint->note)
        return wh_run_recall_preprocessing(run, checkpoint, *out);
    if (wh_predicts_numbers(data->task))
        WH_TRY(take_scales_from_data(*out, data, &run->pool));
    WH_TRY(wh_start_at_priors(*out, data, &run->pool));
    /* Only a caller that names what it has chosen can be known not to have meant the usual size. */
    bool left_size = model->size_is_unchanged && !wh_is_tiled(&model->preprocessing) &&
                     run->recipe.run.given && !wh_is_given(&run->recipe, "size");
    return (*out)->size_is_open || left_size ? take_size_from_data(*out, data) : WHET_OK;
}

static whet_status plan_augmentation(wh_augmentation *augmentation, whet_finetune_options *options,
                                     const wh_task *task, bool tiles)
{
    bool zooms = task->boxes && options->random_crop && !tiles;
    WH_REQUIRE(!tiles || options->mosaic <= 0, "--mosaic and --tile do not go together");
    WH_REQUIRE(task->boxes || options->mosaic <= 0, "--mosaic is only for detection");
    if (options->mosaic < 0)
        options->mosaic = zooms ? 0.5 : 0;
    if (options->colour_jitter < 0)
        options->colour_jitter = zooms;
    /* These are the natural logarithms of colour jitter's factors, at a strength of 1. */
    if (options->brightness < 0)
        options->brightness = expm1(0.3 * options->colour_jitter);
    if (options->contrast < 0)
        options->contrast = expm1(0.2 * options->colour_jitter);
    *augmentation = (wh_augmentation){.random_crop = options->random_crop && !zooms && !tiles,
                                      .random_tile = tiles,
                                      .crop_area = options->crop_area,
                                      .random_flip = options->random_flip,
                                      .random_zoom = zooms,
                                      .mosaic = options->mosaic,
                                      .colour_jitter = options->colour_jitter,
                                      .flip_vertical = options->flip_vertical,
                                      .quarter_turns = options->quarter_turns,
                                      .rotation = options->rotation * M_PI / 180,
                                      .shift = options->shift,
                                      .brightness = log1p(options->brightness),
                                      .contrast = log1p(options->contrast)};
    return WHET_OK;
}

/* A crop changes every length, and a flip every position and angle. So measurements and good
 * parts get neither unless the caller has asked; a run that resumes has what it started with. */
static void spare_whole_images(wh_recipe *recipe)
{
    whet_finetune_options usual;
    whet_finetune_options_init(&usual, sizeof usual);
    if (recipe->run.resume)
        return;
    recipe->run.random_crop &= wh_is_given(recipe, "random_crop") ||
                               wh_is_given(recipe, "crop-area") ||
                               recipe->run.crop_area != usual.crop_area;
    recipe->run.random_flip &= wh_is_given(recipe, "random_flip") || wh_is_given(recipe, "flip");
}

/* An epoch has a few tiles of each image, and at least 256 of 256x256 or 128 of 512x512. Images
 * with a rare class are drawn more often. */
static void plan_tiles(wh_loader_plan *plan, bool has_batch_size)
{
    enum { LEAST_REPEATS = 4, SIDES_IN_EPOCH = 1 << 16 };
    double side = sqrt((double)plan->preprocessing.width * plan->preprocessing.height);
    double images = (double)plan->data->splits[plan->split].count;
    plan->repeats = (size_t)fmax(ceil(fmin(SIDES_IN_EPOCH / side, 512) / images), LEAST_REPEATS);
    /* Larger tiles would leave an epoch with too few steps. */
    if (!has_batch_size && side > 384)
        plan->batch_size = side > 768 ? 2 : 4;
    plan->balanced = !wh_task_of(plan->data->task)->masks || !plan->data->source.read;
}

whet_status wh_run_plan(wh_run *run, const whet_model *model)
{
    whet_finetune_options *options = &run->recipe.run;
    wh_loader_plan *plan = &run->plan;
    WH_TRY(
        wh_plan_split(plan, model, run->data, WHET_SPLIT_TRAIN, run->device, options->batch_size));
    options->epochs = options->epochs ? options->epochs : wh_task_of(run->data->task)->epochs;
    plan->epochs = options->epochs;
    plan->last_batch = options->last_batch;
    plan->shuffle = true;
    plan->balanced = options->balanced_sampling;
    WH_REQUIRE(!plan->balanced || !wh_task_of(run->data->task)->masks || !run->data->source.read,
               "masks from callbacks are not counted, so their classes cannot be sampled evenly");
    WH_REQUIRE(!plan->balanced || !wh_predicts_numbers(run->data->task),
               "--balance (in C, balanced_sampling) is for classes, and regression has none");
    if (wh_predicts_numbers(run->data->task) || wh_finds_anomalies(run->data->task))
        spare_whole_images(&run->recipe);
    bool draws_tiles = wh_is_tiled(&plan->preprocessing) && !wh_finds_anomalies(run->data->task);
    if (draws_tiles)
        plan_tiles(plan, options->batch_size > 0);
    options->batch_size = (int)plan->batch_size;
    WH_TRY(
        plan_augmentation(&plan->augmentation, options, wh_task_of(run->data->task), draws_tiles));
    plan->seed = options->seed;
    plan->decoding = options->decoding;
    return WHET_OK;
}

static whet_status plan_training(wh_run *run)
{
    const wh_loader_plan *plan = &run->plan;
    WH_TRY(wh_run_plan(run, run->trainer->model));
    for (int i = 0; wh_is_short(plan) && i < wh_local_replicas(run->trainer); i++)
        wh_executor_expect_few_runs(&wh_replica(run->trainer, i)->executor);
    for (int epoch = 0; epoch < plan->epochs; epoch++)
        run->steps += (size_t)wh_divide_up(
            (int64_t)(wh_batches_until(plan, epoch + 1) - wh_batches_until(plan, epoch)),
            run->recipe.run.accumulate);
    return WHET_OK;
}

/* A checkpoint has the weights that the text gave at the run's start. */
static whet_status weigh_classes(wh_run *run, const whet_model *model, bool resumes)
{
    whet_trainer_options *options = &run->recipe.trainer;
    const char *text = run->recipe.run.class_weights;
    if (!text || !*text || resumes)
        return WHET_OK;
    WH_REQUIRE(!options->class_weights, "the class weights are given both by name and as a list");
    float *weights = wh_pool_allocate(&run->pool, model->class_count, sizeof *weights);
    if (!weights)
        return WHET_OUT_OF_MEMORY;
    options->class_weights = weights;
    options->class_weight_count = model->class_count;
    return wh_read_class_weights(weights, text, model, run->data);
}

static whet_status create_trainer(wh_run *run, const whet_model *model,
                                  const wh_checkpoint *checkpoint)
{
    whet_model *adapted = NULL;
    whet_status status = adapt(&adapted, run, model, checkpoint);
    if (status == WHET_OK)
        status = weigh_classes(run, adapted, checkpoint->note != NULL);
    whet_trainer_options options = run->recipe.trainer;
    options.seed = wh_mix(options.seed, run->recipe.run.seed);
    if (status == WHET_OK)
        status = whet_trainer_create(&run->trainer, adapted, run->device, &options);
    whet_model_free(adapted);
    WH_TRY(status);
    run->recipe.trainer.rate = run->trainer->options.rate;
    run->recipe.trainer.head_rate_factor = run->trainer->options.head_rate_factor;
    run->recipe.trainer.dice_weight = run->trainer->options.dice_weight;
    run->recipe.trainer.weight_decay = run->trainer->options.weight_decay;
    return WHET_OK;
}

static whet_status start_loading(wh_run *run)
{
    WH_TRY(wh_keep_features(run));
    bool repeats = (run->plan.epochs - wh_epochs_done(run) > 1 || run->plan.repeats > 1) &&
                   !wh_epoch_plan(run).features;
    WH_TRY(wh_image_cache_create(&run->plan.cache, run->data,
                                 repeats ? run->recipe.run.image_cache : 0));
    wh_loader_plan plan = wh_epoch_plan(run);
    /* Replicas each fetch their own shard, through their own queues. */
    if (run->device->backend->allocate_pinned && !run->trainer->team)
        WH_TRY(wh_uploader_open(&run->uploader, run->device, &plan));
    return wh_loader_open(&run->loader, &plan);
}

static whet_status introduce(wh_run *run, size_t gone)
{
    const whet_model *model = run->trainer->model;
    WH_TRY(wh_find_in_data(&run->findings, &run->plan, true));
    if (gone)
        WH_TRY(
            wh_distrust(&run->findings,
                        "%zu of the checkpoint's images are gone, or cannot be read; the run goes "
                        "on without them",
                        gone));
    WH_TRY(
        wh_tell(&run->findings, "training %s with a head of %zu %s, at a rate of %g, in %s",
                model->architecture ? model->architecture->name : "the graph", model->class_count,
                !wh_predicts_numbers(model->task) ? "classes"
                : model->class_count > 1          ? "values"
                                                  : "value",
                run->trainer->options.rate, wh_precision_name(run->trainer->executor.precision)));
    WH_TRY(wh_judge_shrinking(run));
    return wh_judge_start(run);
}

static whet_status choose_criterion(wh_run *run)
{
    const char *name = run->recipe.run.best_metric;
    WH_TRY(wh_find_criterion(&run->criterion, wh_task_of(run->data->task), name));
    WH_REQUIRE(!name || !*name || run->data->splits[WHET_SPLIT_VALIDATION].count,
               "--best (in C, best_metric) needs validation images, and the data has none");
    return WHET_OK;
}

whet_status wh_run_start(wh_run *run, const whet_model *model, wh_checkpoint *checkpoint)
{
    size_t gone = 0;
    WH_TRY(wh_recipe_check(&run->recipe));
    WH_TRY(wh_run_claim(run, model, checkpoint));
    WH_TRY(wh_recipe_check(&run->recipe));
    if (checkpoint->note)
        WH_TRY(wh_roster_resume(&run->roster, checkpoint, &run->data, &gone));
    else if (run->recipe.run.directory)
        WH_TRY(wh_roster_take(&run->roster, run->data));
    WH_TRY(choose_criterion(run));
    WH_TRY(create_trainer(run, model, checkpoint));
    WH_TRY(plan_training(run));
    WH_TRY(introduce(run, gone));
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
    WH_TRY(start_loading(run));
    return wh_run_clear(run, model);
}
