/* What each task adds to a model's graph: its outputs for prediction, and its loss for training. */
#include "model/task.h"

#include "ops/ops.h"

static void add_if_free(whet_graph *graph, const char *name, whet_value *value)
{
    if (!wh_find_output(graph, name))
        whet_graph_output(graph, name, value);
}

void wh_add_task_outputs(whet_graph *graph, const whet_model *model, whet_value *const *map)
{
    if (model->task == WHET_TASK_NONE)
        return;
    whet_value *logits = map[model->graph->outputs.items[0].value->id];
    const wh_node *head = wh_find_head(model->graph);
    graph->origin = "scores";
    graph->keep_f32 = true;
    add_if_free(graph, "logits", logits);
    add_if_free(graph, "scores",
                model->task == WHET_TASK_MULTI_LABEL ? whet_op_sigmoid(graph, logits)
                                                     : whet_op_softmax(graph, logits, 1));
    if (model->task == WHET_TASK_SEGMENT)
        add_if_free(graph, "mask", whet_op_argmax(graph, logits, 1));
    else if (head)
        add_if_free(graph, "embedding", map[head->in[0]->id]);
    graph->keep_f32 = false;
}

whet_value *wh_add_task_loss(whet_graph *graph, whet_task task, whet_value *logits,
                             whet_value *targets, int64_t ignore_label, whet_value **weight)
{
    if (task == WHET_TASK_MULTI_LABEL) {
        *weight = wh_number(graph, (double)whet_value_size(logits, 0));
        return wh_binary_cross_entropy(graph, logits, targets);
    }
    whet_value *ignored = WH_MAP(graph, equal, targets, wh_number(graph, (double)ignore_label));
    whet_value *labels = WH_MAP(graph, select, ignored, wh_number(graph, -1), targets);
    const wh_node *loss = WH_EMIT(graph, &wh_op_cross_entropy, NULL, logits, labels);
    *weight = loss ? loss->out[1] : NULL;
    return wh_first_output(loss);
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
