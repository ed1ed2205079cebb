/* The two graphs of training. Accumulate adds a batch's gradients, times the batch's weight, to
 * the buckets. Update divides by the total weight, and applies the result unless it is not finite.
 * Every decision is made on the device, so the host never waits inside a step. */
#include "model/features.h"
#include "model/task.h"
#include "ops/training/collective.h"
#include "train/step/chunks.h"
#include "train/step/trainer.h"

/* fp16's loss scale halves on an overflow, and doubles after this many steps without one. */
enum { GROWTH_INTERVAL = 200, MAX_LOSS_SCALE = 1 << 24 };

#define SCALAR(graph, trainer, field) \
    wh_state(graph, WH_SCALAR_ADDRESS(trainer, field), &(wh_shape){0}, WHET_LAYOUT_PLAIN)

typedef struct accumulation {
    const whet_trainer *trainer;
    whet_value *factor; /* the batch's weight over the loss scale */
    wh_chunks *chunks;  /* NULL unless the gradients are to be summed over replicas */
} accumulation;

static whet_value *add_to(whet_graph *graph, whet_value *state, whet_value *term)
{
    return WH_MAP(graph, assign, state, WH_MAP(graph, add, state, term));
}

static whet_value *bind_weight(void *user, whet_graph *graph, const whet_value *weight)
{
    const whet_trainer *trainer = user;
    wh_weight_place place = trainer->places[weight->slot];
    if (place.bucket == WH_FROZEN)
        return wh_constant(graph, wh_model_blob(trainer->model, weight));
    whet_value *state = wh_state(graph, wh_plane_address(trainer, WH_PLANE_WEIGHTS, place.offset),
                                 &weight->shape, wh_weight_layout(trainer, weight));
    if (state) {
        state->slot = weight->slot;
        state->needs_gradient = weight->kind == WH_PARAMETER;
    }
    return state;
}

static void take_gradient(void *user, whet_graph *graph, whet_value *weight, whet_value *gradient)
{
    const accumulation *into = user;
    float *address = wh_plane_address(into->trainer, WH_PLANE_GRADIENTS,
                                      into->trainer->places[weight->slot].offset);
    graph->keep_f32 = true;
    whet_value *written = NULL;
    if (!graph->lowering->absent)
        written = add_to(graph, wh_state(graph, address, &weight->shape, weight->layout),
                         WH_MAP(graph, multiply, gradient, into->factor));
    if (into->chunks)
        wh_chunks_complete(into->chunks, weight->slot, written);
}

static wh_loss_options loss_options(whet_graph *graph, const whet_trainer *trainer,
                                    int64_t ignore_label)
{
    const float *weights = trainer->options.class_weights;
    whet_tensor listed =
        wh_tensor_over(weights, WHET_F32, &WH_SHAPE((int64_t)trainer->model->class_count));
    return (wh_loss_options){.ignore_label = ignore_label,
                             .smoothing = trainer->options.label_smoothing,
                             .dice_weight = trainer->options.dice_weight,
                             .focal_gamma = trainer->options.focal_gamma,
                             .class_weights = weights ? whet_graph_constant(graph, &listed) : NULL};
}

static whet_value *add_task_loss(whet_graph *graph, const whet_trainer *trainer,
                                 whet_value *const *map, int64_t ignore_label, whet_value **weight)
{
    const whet_model *model = trainer->model;
    const wh_task *task = wh_task_of(model->task);
    wh_graph_record(graph, wh_check_trainable(task));
    if (!wh_graph_ok(graph))
        return NULL;
    const whet_tensor *targets = &trainer->feed.tensors[model->graph->inputs.count];
    wh_task_values values = wh_add_task_inputs(graph, model, map, targets);
    wh_loss_options options = loss_options(graph, trainer, ignore_label);
    whet_value *loss = wh_mean_loss(graph, task->losses(graph, &values, &options), weight);
    const whet_value *auxiliary = wh_find_output(model->graph, "aux_logits");
    if (!auxiliary || trainer->options.aux_weight == 0)
        return loss;
    /* An auxiliary head has the same loss, with its logits in place of the main head's. */
    values.items[0].value = wh_class_logits(graph, model, map[auxiliary->id]);
    whet_value *same;
    whet_value *more = wh_mean_loss(graph, task->losses(graph, &values, &options), &same);
    return WH_MAP(graph, add, loss,
                  WH_MAP(graph, multiply, more, wh_number(graph, trainer->options.aux_weight)));
}

static whet_value *add_loss(whet_graph *graph, const whet_trainer *trainer, whet_value *const *map,
                            int64_t ignore_label, whet_value **weight)
{
    const whet_graph *source = trainer->model->graph;
    const whet_value *own = wh_find_output(source, "loss");
    if (!own)
        return add_task_loss(graph, trainer, map, ignore_label, weight);
    whet_value *loss = map[own->id];
    if (wh_shape_count(&loss->shape) != 1)
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT,
                             "the output \"loss\" has shape %s, and must be one number",
                             wh_show(&loss->shape).text);
    const whet_tensor *first = &trainer->feed.tensors[0];
    *weight =
        wh_number(graph, trainer->feed.count > 0 && first->rank > 0 ? (double)first->shape[0] : 1);
    return whet_op_reshape(graph, loss, 0, NULL);
}

static whet_value **add_model(whet_graph *graph, whet_trainer *trainer)
{
    if (graph)
        graph->draws = wh_state(graph, WH_SCALAR_ADDRESS(trainer, draws), &WH_SHAPE(WH_DRAW_FLOATS),
                                WHET_LAYOUT_PLAIN);
    return wh_feed_model(graph, &trainer->feed, trainer->model, &trainer->executor, bind_weight,
                         trainer);
}

whet_status wh_fixed_features(wh_shape *shape, whet_trainer *trainer)
{
    const whet_model *model = trainer->model;
    *shape = (wh_shape){0};
    WH_TRY(wh_feed_pixels(&trainer->feed, model, NULL, WHET_U8, 1));
    whet_graph *graph = wh_executor_graph(&trainer->executor);
    whet_value **map = add_model(graph, trainer);
    const whet_value *features = map ? wh_find_features(model, map) : NULL;
    if (features && features->shape.dim[0] == 1 &&
        wh_features_are_fixed(graph, features, map[model->graph->outputs.items[0].value->id]))
        *shape = features->shape;
    /* A graph that has another batch size built in fails here, and simply trains as usual. */
    bool lacks_memory = !graph || graph->status == WHET_OUT_OF_MEMORY;
    whet_graph_free(graph);
    return lacks_memory ? WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory") : WHET_OK;
}

whet_graph *wh_accumulate_graph(whet_trainer *trainer)
{
    whet_graph *graph = wh_executor_graph(&trainer->executor);
    whet_value **map = add_model(graph, trainer);
    if (!graph || !map)
        return graph;
    int64_t count = (int64_t)trainer->bucket_starts[WH_PARAMETER_BUCKETS];
    if (count <= WH_MAX_ELEMENTS)
        graph->parameters = wh_state(graph, wh_plane_address(trainer, WH_PLANE_WEIGHTS, 0),
                                     &WH_SHAPE(count), WHET_LAYOUT_PLAIN);
    bool absent = trainer->order.absent;
    if (!absent)
        wh_keep_logits(graph, map[trainer->model->graph->outputs.items[0].value->id]);
    graph->origin = "loss";
    graph->keep_f32 = true;
    whet_value *weight = NULL;
    whet_value *loss = add_loss(graph, trainer, map, trainer->order.ignore_label, &weight);
    if (!absent) {
        add_to(graph, SCALAR(graph, trainer, weight), weight);
        add_to(graph, SCALAR(graph, trainer, loss_sum), WH_MAP(graph, multiply, loss, weight));
    }
    whet_value *scale =
        wh_scales_loss(trainer) ? SCALAR(graph, trainer, loss_scale) : wh_number(graph, 1);
    whet_value *seed = scale;
    /* SyncBatchNorm mixes the replicas' gradients, so all must be those of the whole batch's mean.
     */
    if (graph->lowering->sync_batch_norm) {
        whet_value *all = wh_all_reduce(graph, absent ? NULL : weight, (wh_shape){0});
        whet_value *share = WH_MAP(graph, select, all, WH_MAP(graph, divide, weight, all), all);
        seed = WH_MAP(graph, multiply, scale, share);
        weight = all;
    }
    accumulation into = {trainer, WH_MAP(graph, divide, weight, scale), NULL};
    if (trainer->member && trainer->order.update)
        into.chunks = wh_chunks_plan(graph, trainer);
    wh_add_gradients(graph, loss, seed, take_gradient, &into);
    if (into.chunks)
        wh_chunks_flush(into.chunks);
    return graph;
}

/* NULL for an empty bucket. */
static whet_value *bucket_state(whet_graph *graph, const whet_trainer *trainer, int plane,
                                int bucket)
{
    size_t start = trainer->bucket_starts[bucket];
    int64_t count = (int64_t)(trainer->bucket_starts[bucket + 1] - start);
    return count ? wh_state(graph, wh_plane_address(trainer, plane, start), &WH_SHAPE(count),
                            WHET_LAYOUT_PLAIN)
                 : NULL;
}

static void adjust_loss_scale(whet_graph *graph, const whet_trainer *trainer, whet_value *finite)
{
    whet_value *scale = SCALAR(graph, trainer, loss_scale);
    whet_value *steady = SCALAR(graph, trainer, steady_steps);
    whet_value *one = wh_number(graph, 1);
    whet_value *run = WH_MAP(graph, multiply, WH_MAP(graph, add, steady, one), finite);
    whet_value *early = WH_MAP(graph, less, run, wh_number(graph, GROWTH_INTERVAL));
    whet_value *growth = WH_MAP(graph, select, early, one, wh_number(graph, 2));
    whet_value *next = WH_MAP(graph, multiply, scale,
                              WH_MAP(graph, select, finite, growth, wh_number(graph, 0.5)));
    next =
        WH_MAP(graph, minimum, WH_MAP(graph, maximum, next, one), wh_number(graph, MAX_LOSS_SCALE));
    WH_MAP(graph, assign, scale, next);
    WH_MAP(graph, assign, steady, WH_MAP(graph, multiply, run, early));
}

/* What the step's batches add up to, on all replicas. */
typedef struct totals {
    whet_value *own_weight; /* these two are state */
    whet_value *own_loss_sum;
    whet_value *weight;
    whet_value *loss_sum;
    whet_value *buffers;
} totals;

/* The first sum waits for the gradients. Replicas that keep their own statistics average them. */
static totals gather_totals(whet_graph *graph, const whet_trainer *trainer)
{
    whet_value *weight = SCALAR(graph, trainer, weight);
    whet_value *loss_sum = SCALAR(graph, trainer, loss_sum);
    whet_value *buffers = bucket_state(graph, trainer, WH_PLANE_WEIGHTS, WH_BUFFER_BUCKET);
    totals step = {weight, loss_sum, weight, loss_sum, buffers};
    if (!trainer->member)
        return step;
    whet_value *both = wh_all_reduce(
        graph, wh_stack(graph, 2, (whet_value *[]){weight, loss_sum}, 1), WH_SHAPE(2, 1));
    step.weight = wh_reshape(graph, wh_slice(graph, both, 0, 0, 1), (wh_shape){0});
    step.loss_sum = wh_reshape(graph, wh_slice(graph, both, 0, 1, 1), (wh_shape){0});
    if (!buffers || graph->lowering->sync_batch_norm)
        return step;
    whet_value *even = wh_number(graph, 1.0 / graph->lowering->ranks);
    whet_value *share =
        WH_MAP(graph, select, step.weight, WH_MAP(graph, divide, weight, step.weight), even);
    step.buffers = wh_all_reduce(graph, WH_MAP(graph, multiply, buffers, share), buffers->shape);
    WH_MAP(graph, assign, buffers, step.buffers);
    return step;
}

/* Records the step and clears its sums. Returns whether to apply it, and the gradients' divisor. */
static whet_value *decide(whet_graph *graph, const whet_trainer *trainer, const totals *step,
                          whet_value *squares, whet_value **divisor)
{
    whet_value *zero = wh_number(graph, 0);
    whet_value *one = wh_number(graph, 1);
    whet_value *weight = step->weight;
    whet_value *loss_sum = step->loss_sum;
    whet_value *skips = SCALAR(graph, trainer, skips);
    whet_value *any = WH_MAP(graph, less, zero, weight);
    *divisor = WH_MAP(graph, select, any, weight, one);
    whet_value *norm = WH_MAP(graph, divide, WH_MAP(graph, sqrt, squares), *divisor);
    whet_value *finite = WH_MAP(graph, is_finite, norm);
    whet_value *apply = WH_MAP(graph, multiply, finite, any);

    WH_MAP(graph, assign, SCALAR(graph, trainer, gradient_norm), norm);
    WH_MAP(graph, assign, SCALAR(graph, trainer, last_loss),
           WH_MAP(graph, divide, loss_sum, *divisor));
    WH_MAP(graph, assign, skips,
           WH_MAP(graph, select, finite, zero, WH_MAP(graph, add, skips, one)));
    add_to(graph, SCALAR(graph, trainer, period_weight),
           WH_MAP(graph, select, apply, weight, zero));
    add_to(graph, SCALAR(graph, trainer, period_loss_sum),
           WH_MAP(graph, select, apply, loss_sum, zero));
    WH_MAP(graph, assign, step->own_weight, zero);
    WH_MAP(graph, assign, step->own_loss_sum, zero);
    if (wh_scales_loss(trainer))
        adjust_loss_scale(graph, trainer, finite);
    if (trainer->options.clip_norm > 0) {
        /* PyTorch adds the same small term. */
        whet_value *excess = WH_MAP(graph, divide, WH_MAP(graph, add, norm, wh_number(graph, 1e-6)),
                                    wh_number(graph, trainer->options.clip_norm));
        *divisor = WH_MAP(graph, multiply, *divisor, WH_MAP(graph, maximum, excess, one));
    }
    return apply;
}

static void update_average(whet_graph *graph, const whet_trainer *trainer, int bucket,
                           const wh_update *update, whet_value *weights)
{
    if (trainer->options.ema_decay == 0 || !weights)
        return;
    whet_value *average = bucket_state(graph, trainer, wh_average_plane(trainer), bucket);
    whet_value *nine = wh_number(graph, 9);
    whet_value *early = WH_MAP(graph, divide, nine, WH_MAP(graph, add, update->step, nine));
    whet_value *share =
        WH_MAP(graph, maximum, early, wh_number(graph, 1 - trainer->options.ema_decay));
    whet_value *moved =
        WH_MAP(graph, add, average, WH_MAP(graph, centred_product, share, weights, average));
    WH_MAP(graph, assign, average, WH_MAP(graph, select, update->apply, moved, average));
}

static void update_bucket(whet_graph *graph, const whet_trainer *trainer, int bucket,
                          wh_update update)
{
    const whet_trainer_options *options = &trainer->options;
    update.weights = bucket_state(graph, trainer, WH_PLANE_WEIGHTS, bucket);
    update.moments[0] = bucket_state(graph, trainer, WH_PLANE_MOMENTS, bucket);
    update.weight_decay = bucket & WH_BUCKET_DECAYS ? options->weight_decay : 0;
    if (bucket & WH_BUCKET_HEAD)
        update.rate =
            WH_MAP(graph, multiply, update.rate, wh_number(graph, options->head_rate_factor));
    bool sgd = options->optimizer == WHET_OPTIMIZER_SGD;
    if (!sgd)
        update.moments[1] = bucket_state(graph, trainer, WH_PLANE_MOMENTS + 1, bucket);
    update_average(graph, trainer, bucket, &update,
                   sgd ? wh_sgd_update(graph, &update) : wh_adamw_update(graph, &update));
}

whet_graph *wh_update_graph(whet_trainer *trainer)
{
    whet_graph *graph = wh_executor_graph(&trainer->executor);
    if (!graph)
        return NULL;
    graph->origin = "update";
    graph->keep_f32 = true;
    totals step = gather_totals(graph, trainer);
    whet_value *gradients[WH_PARAMETER_BUCKETS];
    whet_value *squares = wh_number(graph, 0);
    for (int bucket = 0; bucket < WH_PARAMETER_BUCKETS; bucket++) {
        gradients[bucket] = bucket_state(graph, trainer, WH_PLANE_GRADIENTS, bucket);
        if (gradients[bucket])
            squares = WH_MAP(
                graph, add, squares,
                wh_sum_to(graph, WH_MAP(graph, multiply, gradients[bucket], gradients[bucket]),
                          &(wh_shape){0}));
    }
    whet_value *divisor;
    whet_value *steps = SCALAR(graph, trainer, steps);
    wh_update update = {.momentum = trainer->options.momentum,
                        .beta2 = trainer->options.beta2,
                        .epsilon = trainer->options.epsilon,
                        .nesterov = trainer->options.nesterov};
    update.apply = decide(graph, trainer, &step, squares, &divisor);
    update.rate = SCALAR(graph, trainer, rate);
    update.step = WH_MAP(graph, add, steps, wh_number(graph, 1));
    add_to(graph, steps, update.apply);
    for (int bucket = 0; bucket < WH_PARAMETER_BUCKETS; bucket++) {
        if (!gradients[bucket])
            continue;
        update.gradient = WH_MAP(graph, divide, gradients[bucket], divisor);
        update_bucket(graph, trainer, bucket, update);
        WH_MAP(graph, assign, gradients[bucket], wh_number(graph, 0));
    }
    update_average(graph, trainer, WH_BUFFER_BUCKET, &update, step.buffers);
    return graph;
}
