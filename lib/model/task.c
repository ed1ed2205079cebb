/* What each task adds to a model's graph: its outputs for prediction, and its loss for training. */
#include "model/task.h"

#include "ops/ops.h"

static void add_if_free(whet_graph *graph, const char *name, whet_value *value)
{
    if (value && !wh_find_output(graph, name))
        whet_graph_output(graph, name, value);
}

/* What the head reads, or without one the first output, as a row per sample. */
static whet_value *embedding(whet_graph *graph, const whet_model *model, whet_value *const *map)
{
    const whet_value *features = wh_head_input(model);
    whet_value *x = map[(features ? features : model->graph->outputs.items[0].value)->id];
    if (!x || !wh_is_float(x->dtype) || x->shape.rank < 2)
        return NULL;
    if (x->shape.rank == 4)
        x = whet_op_mean(graph, x, 2, (int[]){2, 3}, false);
    return whet_op_reshape(graph, x, 2, (int64_t[]){0, -1});
}

void wh_add_task_outputs(whet_graph *graph, const whet_model *model, whet_value *const *map)
{
    whet_value *logits = map[model->graph->outputs.items[0].value->id];
    graph->origin = "scores";
    graph->keep_f32 = true;
    if (model->task != WHET_TASK_NONE) {
        add_if_free(graph, "logits", logits);
        add_if_free(graph, "scores",
                    model->task == WHET_TASK_MULTI_LABEL ? whet_op_sigmoid(graph, logits)
                                                         : whet_op_softmax(graph, logits, 1));
    }
    if (model->task == WHET_TASK_SEGMENT)
        add_if_free(graph, "mask", whet_op_argmax(graph, logits, 1));
    add_if_free(graph, "embedding", embedding(graph, model, map));
    graph->keep_f32 = false;
}

whet_value *wh_counted_labels(whet_graph *graph, whet_value *targets, int64_t ignore_label)
{
    if (ignore_label == -1)
        return targets;
    whet_value *ignored = WH_MAP(graph, equal, targets, wh_number(graph, (double)ignore_label));
    return WH_MAP(graph, select, ignored, wh_number(graph, -1), targets);
}

wh_losses wh_task_losses(whet_graph *graph, const whet_model *model, whet_value *logits,
                         whet_value *targets, const wh_loss_recipe *recipe)
{
    whet_tensor listed =
        wh_tensor_over(recipe->class_weights, WHET_F32, &WH_SHAPE((int64_t)model->class_count));
    whet_value *weights = recipe->class_weights ? whet_graph_constant(graph, &listed) : NULL;
    if (model->task == WHET_TASK_MULTI_LABEL)
        return wh_sigmoid_losses(graph, logits, targets, recipe->smoothing, weights);
    return wh_softmax_losses(graph, logits, wh_counted_labels(graph, targets, recipe->ignore_label),
                             recipe->smoothing, weights);
}

whet_value *wh_bind_constant(void *model, whet_graph *graph, const whet_value *weight)
{
    return wh_constant(graph, wh_model_blob(model, weight));
}

whet_status wh_check_targets(const whet_model *model, const whet_tensor *targets,
                             int64_t ignore_label)
{
    WH_REQUIRE(
        model->task != WHET_TASK_NONE,
        "the model has no task and no output named \"loss\", so there is nothing to train it by");
    WH_REQUIRE(targets && targets->data, "the batch has no targets");
    WH_TRY(wh_tensor_validate(targets, "the targets"));
    bool multi_label = model->task == WHET_TASK_MULTI_LABEL;
    WH_REQUIRE(multi_label || !wh_is_float(targets->dtype),
               "the targets are %s; this task takes integer labels", wh_dtype_name(targets->dtype));
    wh_shape shape = wh_tensor_shape(targets);
    int64_t count = targets->memory == WHET_MEMORY_HOST ? wh_shape_count(&shape) : 0;
    float largest = multi_label ? 1 : (float)model->class_count - 1;
    float block[256];
    for (int64_t i = 0; i < count; i++) {
        int64_t place = i % (int64_t)WH_COUNT(block);
        if (place == 0)
            wh_load_floats(block, targets->data, targets->dtype, i, 1,
                           WH_MIN(count - i, (int64_t)WH_COUNT(block)));
        WH_REQUIRE((block[place] >= 0 && block[place] <= largest) ||
                       (!multi_label && block[place] == (float)ignore_label),
                   "target %lld is %g, outside 0 to %g%s", (long long)i, block[place], largest,
                   multi_label ? ""
                               : "; if it marks what to leave out, set the batch's ignore_label");
    }
    return WHET_OK;
}
