/* Setting a trainer up, and stepping it. */
#include "train/trainer.h"

#include "core/random.h"
#include "model/task.h"
#include "ops/ops.h"

enum { UPDATE_TAG = 0 };

void whet_batch_init(whet_batch *batch, size_t size)
{
    wh_sized_write(batch, size, &(whet_batch){.ignore_label = -1}, sizeof *batch);
}

void whet_step_init(whet_step *step, size_t size)
{
    wh_sized_write(step, size, &(whet_step){0}, sizeof *step);
}

/* Checks the caller's lists, and replaces them with copies. */
static whet_status keep_lists(whet_trainer *trainer)
{
    whet_trainer_options *options = &trainer->options;
    const float *weights = options->class_weights;
    size_t count = trainer->model->class_count;
    WH_REQUIRE(!weights || options->class_weight_count == count,
               "there are %zu class weights for the model's %zu classes",
               options->class_weight_count, count);
    for (size_t i = 0; weights && i < count; i++)
        WH_REQUIRE(weights[i] >= 0 && isfinite(weights[i]),
                   "the weight of the class '%s' is %g; it must be finite and at least 0",
                   trainer->model->classes[i], weights[i]);
    wh_pool *pool = &trainer->model->graph->pool;
    options->class_weights = weights ? wh_pool_copy(pool, weights, count * sizeof *weights) : NULL;
    options->freeze = wh_pool_text(pool, options->freeze ? options->freeze : "");
    return options->freeze && (!weights || options->class_weights) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status start(whet_trainer *trainer, const whet_model *model, whet_device *device)
{
    wh_executor *executor = &trainer->executor;
    WH_TRY(wh_model_copy(&trainer->model, model, NULL, 0));
    WH_TRY(keep_lists(trainer));
    WH_TRY(wh_place_weights(trainer, trainer->options.freeze));
    for (size_t i = 0; i < model->graph->nodes.count; i++)
        trainer->draws |= model->graph->nodes.items[i]->op == &wh_op_dropout;
    WH_TRY(wh_executor_open(executor, device, true, trainer->options.stream));
    size_t planes = (size_t)wh_plane_count(trainer);
    trainer->state_size =
        wh_align(sizeof(wh_scalars)) + planes * trainer->bucket_starts[WH_BUCKETS] * sizeof(float);
    WH_TRY(wh_device_allocate(device, trainer->state_size, &trainer->state));
    WH_TRY(wh_executor_fill(executor, trainer->state, 0, trainer->state_size));
    wh_scalars scalars = {.rate = (float)trainer->options.rate,
                          .loss_scale = (float)trainer->options.loss_scale};
    WH_TRY(wh_executor_copy(executor, WH_TO_DEVICE, trainer->state, &scalars, sizeof scalars));
    const wh_value_list *weights = &trainer->model->graph->weights;
    for (size_t i = 0; i < weights->count; i++) {
        const whet_value *weight = weights->items[i];
        if (!wh_is_frozen(trainer, weight))
            WH_TRY(whet_trainer_write(trainer, weight->name,
                                      wh_model_blob(trainer->model, weight)->data,
                                      (size_t)wh_shape_count(&weight->shape)));
    }
    return WHET_OK;
}

whet_status whet_trainer_create(whet_trainer **out, const whet_model *model, whet_device *device,
                                const whet_trainer_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(model);
    WH_NOT_NULL(device);
    WH_READ_OPTIONS(whet_trainer_options, known, options);
    WH_TRY(wh_settle_options(&known, model));
    whet_trainer *trainer;
    WH_NEW(trainer, 1);
    trainer->options = known;

    whet_status status = start(trainer, model, device);
    if (status == WHET_OK)
        *out = trainer;
    else
        whet_trainer_free(trainer);
    return status;
}

void whet_trainer_free(whet_trainer *trainer)
{
    if (!trainer)
        return;
    if (trainer->state) {
        wh_executor_clear(&trainer->executor);
        wh_device_release(trainer->executor.device, trainer->state, trainer->state_size);
    }
    wh_executor_close(&trainer->executor);
    wh_feed_release(&trainer->feed);
    whet_model_free(trainer->model);
    free(trainer->places);
    free(trainer);
}

static whet_status find_update(whet_trainer *trainer, wh_program **update)
{
    *update = wh_executor_find(&trainer->executor, UPDATE_TAG, NULL, 0);
    if (*update)
        return WHET_OK;
    whet_status status =
        wh_executor_compile(&trainer->executor, wh_update_graph(trainer), UPDATE_TAG, update);
    if (status != WHET_OK)
        trainer->latest = NULL;
    return status;
}

static whet_status set_draws(whet_trainer *trainer)
{
    uint64_t key = wh_mix(trainer->options.seed, trainer->updates);
    float draws[WH_DRAW_FLOATS] = {[WH_DRAW_KEY_LOW] = (float)(key & 0xffffff),
                                   [WH_DRAW_KEY_HIGH] = (float)(key >> 40),
                                   [WH_DRAW_FIRST_SAMPLE] = (float)trainer->samples};
    return trainer->draws ? wh_executor_copy(&trainer->executor, WH_TO_DEVICE,
                                             WH_SCALAR_ADDRESS(trainer, draws), draws, sizeof draws)
                          : WHET_OK;
}

static void count_update(whet_trainer *trainer)
{
    trainer->updates++;
    trainer->samples = 0;
}

whet_status wh_trainer_run_feed(whet_trainer *trainer, const whet_tensor *targets,
                                int64_t ignore_label, bool update)
{
    wh_feed *feed = &trainer->feed;
    trainer->latest = NULL;
    if (feed->count < trainer->model->graph->inputs.count) {
        WH_REQUIRE(targets && targets->data, "the batch has no targets");
        WH_TRY(wh_tensor_validate(targets, "the targets"));
        feed->tensors[feed->count++] = *targets;
    } else if (wh_find_output(trainer->model->graph, "loss")) {
        WH_REQUIRE(
            !targets,
            "the graph has its own loss, and no last input named \"targets\" to give targets to");
    } else {
        WH_TRY(wh_check_targets(trainer->model, targets, ignore_label));
        feed->tensors[feed->count++] = *targets;
    }
    /* Finding a program makes it the most recent, so compiling the second cannot evict the first.
     */
    wh_program *then = NULL;
    if (update)
        WH_TRY(find_update(trainer, &then));
    uint64_t tag = wh_mix(feed->is_pixels, (uint64_t)ignore_label) | 1;
    wh_program *program = wh_executor_find(&trainer->executor, tag, feed->tensors, feed->count);
    if (!program)
        WH_TRY(wh_executor_compile(&trainer->executor, wh_accumulate_graph(trainer, ignore_label),
                                   tag, &program));
    WH_TRY(wh_program_feed(program, feed->tensors));
    WH_TRY(set_draws(trainer));
    WH_TRY(wh_program_run(program, then));
    trainer->latest = program;
    trainer->samples +=
        feed->count > 0 && feed->tensors[0].rank > 0 ? (size_t)feed->tensors[0].shape[0] : 1;
    if (update)
        count_update(trainer);
    return WHET_OK;
}

whet_status wh_trainer_scalars(whet_trainer *trainer, wh_scalars *scalars)
{
    return wh_executor_copy(&trainer->executor, WH_TO_HOST, scalars, trainer->state,
                            sizeof *scalars);
}

whet_status wh_trainer_start_period(whet_trainer *trainer)
{
    WH_TRY(wh_executor_fill(&trainer->executor, WH_SCALAR_ADDRESS(trainer, period_weight), 0,
                            sizeof(float)));
    return wh_executor_fill(&trainer->executor, WH_SCALAR_ADDRESS(trainer, period_loss_sum), 0,
                            sizeof(float));
}

static whet_status report_step(whet_trainer *trainer, whet_step *step)
{
    if (!step)
        return WHET_OK;
    wh_scalars now;
    WH_TRY(wh_trainer_scalars(trainer, &now));
    whet_step known = {
        .loss = now.weight > 0 ? now.loss_sum / now.weight : now.last_loss,
        .gradient_norm = now.gradient_norm,
        .loss_scale = trainer->executor.precision == WHET_PRECISION_FP16 ? now.loss_scale : 1,
        .skipped = now.skips > 0,
    };
    wh_sized_write(step, step->struct_size, &known, sizeof known);
    return wh_check_skips(trainer, &now);
}

static whet_status run_batch(whet_trainer *trainer, const whet_batch *callers, whet_step *step,
                             bool update)
{
    WH_REQUIRE(trainer && callers, "the trainer or the batch is NULL");
    WH_READ_OPTIONS(whet_batch, batch, callers);
    WH_READ_OPTIONS(whet_step, checked, step);
    WH_REQUIRE(!(batch.images && batch.inputs), "a batch has images or input tensors, not both");
    if (batch.images)
        WH_TRY(wh_feed_images(&trainer->feed, trainer->model, &trainer->executor, batch.images,
                              batch.image_count, true));
    else
        WH_TRY(
            wh_feed_tensors(&trainer->feed, trainer->model, batch.inputs, batch.input_count, true));
    WH_TRY(wh_trainer_run_feed(trainer, batch.targets, batch.ignore_label, update));
    return report_step(trainer, step);
}

whet_status whet_trainer_step(whet_trainer *trainer, const whet_batch *batch, whet_step *step)
{
    return run_batch(trainer, batch, step, true);
}

whet_status whet_trainer_accumulate(whet_trainer *trainer, const whet_batch *batch, whet_step *step)
{
    return run_batch(trainer, batch, step, false);
}

whet_status whet_trainer_update(whet_trainer *trainer, whet_step *step)
{
    WH_NOT_NULL(trainer);
    WH_READ_OPTIONS(whet_step, checked, step);
    wh_program *update;
    WH_TRY(find_update(trainer, &update));
    WH_TRY(wh_program_run(update, NULL));
    count_update(trainer);
    return report_step(trainer, step);
}

whet_status whet_trainer_set_rate(whet_trainer *trainer, double rate)
{
    WH_NOT_NULL(trainer);
    WH_REQUIRE(rate >= 0 && isfinite(rate), "the rate is %g; it must be finite and at least 0",
               rate);
    float narrow = (float)rate;
    return wh_executor_copy(&trainer->executor, WH_TO_DEVICE, WH_SCALAR_ADDRESS(trainer, rate),
                            &narrow, sizeof narrow);
}

whet_status whet_trainer_logits(whet_trainer *trainer, whet_tensor *logits)
{
    WH_NOT_NULL(trainer);
    WH_NOT_NULL(logits);
    WH_REQUIRE(trainer->latest, "there are no logits until a batch has run");
    return wh_program_output(trainer->latest, 0, WHET_MEMORY_HOST, logits);
}
