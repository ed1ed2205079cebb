/* Setting a trainer up, and stepping it. */
#include "train/step/trainer.h"

#include "core/random.h"
#include "model/novelty.h"
#include "ops/ops.h"
#include "tasks/task.h"
#include "train/options/options.h"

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
    wh_forget_novelty(trainer->model);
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
            WH_TRY(wh_replica_write(trainer, weight, wh_model_blob(trainer->model, weight)->data));
    }
    return WHET_OK;
}

whet_status wh_replica_create(whet_trainer **out, const whet_model *model, whet_device *device,
                              const whet_trainer_options *options, whet_layout layout)
{
    whet_trainer *trainer;
    WH_NEW(trainer, 1);
    trainer->layout = layout;
    trainer->options = *options;
    whet_status status = start(trainer, model, device);
    if (status == WHET_OK)
        *out = trainer;
    else
        wh_replica_free(trainer);
    return status;
}

whet_status whet_trainer_create(whet_trainer **out, const whet_model *model, whet_device *device,
                                const whet_trainer_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(model);
    WH_NOT_NULL(device);
    WH_READ_OPTIONS(whet_trainer_options, known, options);
    WH_TRY(wh_refuse_if_forked());
    WH_TRY(wh_refuse_if_quantized(model));
    WH_TRY(wh_settle_options(&known, model));
    if (wh_replica_count(device) > 1)
        return wh_replicas_create(out, model, device, &known);
    return wh_replica_create(out, model, device, &known, device->info.layout);
}

void wh_replica_free(void *replica)
{
    whet_trainer *trainer = replica;
    if (trainer->state) {
        wh_executor_clear(&trainer->executor);
        wh_device_release(trainer->executor.device, trainer->state, trainer->state_size);
    }
    wh_executor_close(&trainer->executor);
    wh_feed_release(&trainer->feed);
    whet_model_free(trainer->model);
    free(trainer->logits.data);
    free(trainer->places);
    free(trainer);
}

void whet_trainer_free(whet_trainer *trainer)
{
    if (trainer && trainer->team)
        whet_team_free(trainer->team);
    else if (trainer)
        wh_replica_free(trainer);
}

static whet_status find_update(whet_trainer *trainer, wh_program **update)
{
    *update = wh_executor_find(&trainer->executor, WH_UPDATE_TAG, NULL, 0);
    if (*update)
        return WHET_OK;
    whet_status status =
        wh_executor_compile(&trainer->executor, wh_update_graph(trainer), WH_UPDATE_TAG, update);
    if (status != WHET_OK)
        trainer->latest = NULL;
    return status;
}

static whet_status set_draws(whet_trainer *trainer, size_t before)
{
    uint64_t key = wh_mix(trainer->options.seed, trainer->updates);
    float draws[WH_DRAW_FLOATS] = {[WH_DRAW_KEY_LOW] = (float)(key & 0xffffff),
                                   [WH_DRAW_KEY_HIGH] = (float)(key >> 40),
                                   [WH_DRAW_FIRST_SAMPLE] = (float)(trainer->samples + before)};
    return trainer->draws ? wh_executor_copy(&trainer->executor, WH_TO_DEVICE,
                                             WH_SCALAR_ADDRESS(trainer, draws), draws, sizeof draws)
                          : WHET_OK;
}

static whet_status find_accumulate(whet_trainer *trainer, size_t all, wh_program **program)
{
    const wh_feed *feed = &trainer->feed;
    const wh_order *order = &trainer->order;
    wh_lowering *lowering = &trainer->executor.lowering;
    lowering->absent = order->absent;
    lowering->lone_sample = all == 1;
    unsigned traits = feed->is_pixels;
    if (trainer->member)
        traits |= order->update << 1 | order->absent << 2 | lowering->lone_sample << 3;
    uint64_t tag = wh_mix(traits, (uint64_t)order->ignore_label) | 1;
    *program = wh_executor_find(&trainer->executor, tag, feed->tensors, feed->count);
    return *program ? WHET_OK
                    : wh_executor_compile(&trainer->executor, wh_accumulate_graph(trainer), tag,
                                          program);
}

static whet_status load_feed(whet_trainer *trainer, wh_program *program)
{
    if (!trainer->member || trainer->team)
        return wh_program_feed(program, trainer->feed.tensors);
    WH_TRY(wh_member_borrow(trainer->member));
    WH_TRY(wh_program_feed(program, trainer->feed.tensors));
    /* Only the first replica is on the caller's stream, which is what guards device memory. */
    for (size_t i = 0; i < trainer->feed.count; i++)
        if (trainer->feed.tensors[i].memory == WHET_MEMORY_DEVICE)
            WH_TRY(wh_executor_wait(&trainer->executor));
    wh_member_return(trainer->member);
    return WHET_OK;
}

whet_status wh_replica_run(whet_trainer *trainer, size_t before, size_t all)
{
    wh_order order = trainer->order;
    wh_program *update = NULL;
    wh_program *program = NULL;
    /* Finding a program makes it the most recent, so compiling the second cannot evict the first.
     */
    if (order.update)
        WH_TRY(find_update(trainer, &update));
    if (order.accumulate) {
        trainer->latest = NULL;
        WH_TRY(find_accumulate(trainer, all, &program));
        WH_TRY(load_feed(trainer, program));
        WH_TRY(set_draws(trainer, before));
    } else if (trainer->member) {
        WH_TRY(wh_link_sum(&trainer->member->link, &trainer->executor,
                           wh_plane_address(trainer, WH_PLANE_GRADIENTS, 0),
                           trainer->bucket_starts[WH_PARAMETER_BUCKETS], false));
    }
    WH_TRY(program ? wh_program_run(program, update) : wh_program_run(update, NULL));
    if (program && !order.absent)
        trainer->latest = program;
    trainer->samples = order.update ? 0 : trainer->samples + all;
    trainer->updates += order.update;
    return WHET_OK;
}

static whet_status add_targets(whet_trainer *trainer, const wh_targets *targets,
                               int64_t ignore_label)
{
    const whet_model *model = trainer->model;
    wh_feed *feed = &trainer->feed;
    if (feed->count < model->graph->inputs.count) {
        WH_REQUIRE(targets->count == 1 && targets->tensors[0].data, "the batch has no targets");
        WH_TRY(wh_tensor_validate(&targets->tensors[0], "the targets"));
    } else if (wh_find_output(model->graph, "loss")) {
        WH_REQUIRE(
            targets->count == 0,
            "the graph has its own loss, and no last input named \"targets\" to give targets to");
    } else {
        WH_TRY(
            wh_check_targets(wh_task_of(model->task), targets, model->class_count, ignore_label));
    }
    for (size_t i = 0; i < targets->count; i++)
        feed->tensors[feed->count++] = targets->tensors[i];
    return WHET_OK;
}

static whet_status carry_out(whet_trainer *trainer, wh_order order)
{
    if (trainer->team)
        return wh_replicas_run(trainer, order);
    trainer->order = order;
    return wh_replica_run(trainer, 0, order.accumulate ? wh_samples_in(&trainer->feed) : 0);
}

whet_status wh_trainer_run_feed(whet_trainer *trainer, const wh_targets *targets,
                                int64_t ignore_label, bool update)
{
    WH_TRY(add_targets(trainer, targets, ignore_label));
    return carry_out(trainer, (wh_order){true, update, false, ignore_label});
}

/* One sample like those that an empty tensor would hold, with no data. */
static whet_status describe_one(whet_tensor *one, const whet_tensor *empty)
{
    *one = *empty;
    one->data = NULL;
    one->memory = WHET_MEMORY_HOST;
    one->shape[0] += one->shape[0] == 0;
    return wh_tensor_validate(one, "an empty shard");
}

whet_status wh_trainer_run_empty(whet_trainer *trainer, const whet_batch *batch,
                                 const wh_targets *targets, bool update)
{
    wh_feed *feed = &trainer->feed;
    whet_tensor inputs[WH_MAX_INPUTS];
    for (size_t i = 0; batch->inputs && i < WH_MIN(batch->input_count, WH_COUNT(inputs)); i++)
        WH_TRY(describe_one(&inputs[i], &batch->inputs[i]));
    WH_TRY(batch->inputs ? wh_feed_tensors(feed, trainer->model, inputs, batch->input_count, false)
                         : wh_feed_pixels(feed, trainer->model, NULL, WHET_U8, 1));
    if (feed->count < trainer->model->graph->inputs.count ||
        !wh_find_output(trainer->model->graph, "loss")) {
        WH_REQUIRE(targets->count > 0, "an empty shard needs targets whose shape[0] is 0");
        for (size_t i = 0; i < targets->count; i++)
            WH_TRY(describe_one(&feed->tensors[feed->count++], &targets->tensors[i]));
    }
    return carry_out(trainer, (wh_order){true, update, true, batch->ignore_label});
}

whet_status wh_trainer_scalars(whet_trainer *trainer, wh_scalars *scalars)
{
    WH_TRY(wh_trainer_check(trainer));
    wh_scalars other;
    whet_status status =
        wh_executor_copy(&trainer->executor, WH_TO_HOST, scalars, trainer->state, sizeof *scalars);
    for (int i = 1; status == WHET_OK && trainer->samples > 0 && i < wh_local_replicas(trainer);
         i++) {
        whet_trainer *replica = wh_replica(trainer, i);
        WH_TRY(
            wh_executor_copy(&replica->executor, WH_TO_HOST, &other, replica->state, sizeof other));
        scalars->weight += other.weight;
        scalars->loss_sum += other.loss_sum;
    }
    return status == WHET_TIMED_OUT ? wh_peers_settle(trainer->member->peers, status) : status;
}

whet_status wh_trainer_start_period(whet_trainer *trainer)
{
    for (int i = 0; i < wh_local_replicas(trainer); i++) {
        whet_trainer *replica = wh_replica(trainer, i);
        WH_TRY(wh_executor_fill(&replica->executor, WH_SCALAR_ADDRESS(replica, period_weight), 0,
                                sizeof(float)));
        WH_TRY(wh_executor_fill(&replica->executor, WH_SCALAR_ADDRESS(replica, period_loss_sum), 0,
                                sizeof(float)));
    }
    return WHET_OK;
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
        .loss_scale = wh_scales_loss(trainer) ? now.loss_scale : 1,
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
    WH_TRY(wh_trainer_check(trainer));
    wh_targets targets = {0};
    if (batch.targets)
        targets.tensors[targets.count++] = *batch.targets;
    bool empty = batch.inputs ? batch.input_count > 0 && batch.inputs[0].rank > 0 &&
                                    batch.inputs[0].shape[0] == 0
                              : batch.image_count == 0;
    if (empty && trainer->executor.device->peers.calls.ranks > 1) {
        WH_TRY(wh_trainer_run_empty(trainer, &batch, &targets, update));
        return report_step(trainer, step);
    }
    if (batch.images)
        WH_TRY(wh_feed_images(&trainer->feed, trainer->model, &trainer->executor, batch.images,
                              batch.image_count, true));
    else
        WH_TRY(
            wh_feed_tensors(&trainer->feed, trainer->model, batch.inputs, batch.input_count, true));
    const whet_model *model = trainer->model;
    const wh_task *task = wh_task_of(model->task);
    if (batch.images && task->targets[0].move && !wh_find_output(model->graph, "loss")) {
        WH_TRY(wh_check_targets(task, &targets, model->class_count, batch.ignore_label));
        WH_TRY(wh_feed_move_target(&trainer->feed, model, &trainer->executor, batch.images,
                                   batch.image_count, &targets.tensors[0]));
    }
    WH_TRY(wh_trainer_run_feed(trainer, &targets, batch.ignore_label, update));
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
    WH_TRY(carry_out(trainer, (wh_order){.update = true}));
    return report_step(trainer, step);
}

whet_status whet_trainer_set_rate(whet_trainer *trainer, double rate)
{
    WH_NOT_NULL(trainer);
    WH_REQUIRE(rate >= 0 && isfinite(rate), "the rate is %g; it must be finite and at least 0",
               rate);
    float narrow = (float)rate;
    WH_TRY(wh_trainer_check(trainer));
    for (int i = 0; i < wh_local_replicas(trainer); i++) {
        whet_trainer *replica = wh_replica(trainer, i);
        whet_status status =
            wh_executor_copy(&replica->executor, WH_TO_DEVICE, WH_SCALAR_ADDRESS(replica, rate),
                             &narrow, sizeof narrow);
        WH_TRY(status == WHET_TIMED_OUT ? wh_peers_settle(replica->member->peers, status) : status);
    }
    return WHET_OK;
}
