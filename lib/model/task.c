/* Joins a model's graph to its task's row. */
#include "model/task.h"

#include "model/novelty.h"
#include "model/scales.h"
#include "runtime/executor.h"

/* What the head reads, or without one the first output, as a row per sample. */
static whet_value *embedding(whet_graph *graph, const whet_model *model, whet_value *const *map)
{
    const whet_value *features = wh_head_input(model);
    if (!features && (wh_finds_boxes(model->task) || wh_finds_anomalies(model->task)))
        return NULL;
    whet_value *x = map[(features ? features : model->graph->outputs.items[0].value)->id];
    if (!x || !wh_is_float(x->dtype) || x->shape.rank < 2)
        return NULL;
    if (x->shape.rank == 4)
        x = whet_op_mean(graph, x, 2, (int[]){2, 3}, false);
    return whet_op_reshape(graph, x, 2, (int64_t[]){0, -1});
}

whet_value *wh_class_logits(whet_graph *graph, const whet_model *model, whet_value *logits)
{
    if (!wh_has_single_map(model))
        return logits;
    whet_value *zero =
        whet_op_reshape(graph, whet_graph_scalar(graph, 0), 4, (int64_t[]){1, 1, 1, 1});
    return whet_op_concat(graph, 2,
                          (whet_value *[]){whet_op_broadcast(graph, zero, logits), logits}, 1);
}

static wh_task_values head_values(whet_graph *graph, const whet_model *model,
                                  whet_value *const *map)
{
    whet_value *logits =
        wh_class_logits(graph, model, map[model->graph->outputs.items[0].value->id]);
    wh_task_values values = {.count = 1, .items = {{"logits", logits}}};
    if (!wh_finds_boxes(model->task))
        return values;
    const whet_value *image = graph->inputs.count ? graph->inputs.items[0] : NULL;
    values.height = whet_value_size(image, 2);
    values.width = whet_value_size(image, 3);
    for (size_t i = 1; i < WH_MIN(model->graph->outputs.count, WH_MAX_HEAD_OUTPUTS); i++) {
        const wh_named_value *output = &model->graph->outputs.items[i];
        size_t prefix = wh_is_hidden_output(model, output->name) ? strlen(WH_OWN_PREFIX) : 0;
        values.items[values.count++] =
            (wh_named_value){output->name + prefix, map[output->value->id]};
    }
    return values;
}

void wh_add_task_outputs(whet_graph *graph, const whet_model *model, whet_value *const *map)
{
    graph->origin = "scores";
    graph->keep_f32 = true;
    wh_task_values values = head_values(graph, model, map);
    if (wh_task_of(model->task)->add_outputs)
        wh_task_of(model->task)->add_outputs(graph, &values);
    /* A single map's own output may have taken either name from which masks are drawn. */
    if (wh_has_single_map(model)) {
        wh_offer_output(graph, "class_logits", values.items[0].value);
        wh_offer_output(graph, "class_mask", whet_op_argmax(graph, values.items[0].value, 1));
    }
    whet_value *features = embedding(graph, model, map);
    wh_offer_output(graph, "embedding", features);
    wh_add_novelty_outputs(graph, model, features);
    graph->keep_f32 = false;
}

whet_value *wh_task_answers(whet_graph *graph, const whet_model *model, whet_value *const *map)
{
    const wh_task *task = wh_task_of(model->task);
    graph->keep_f32 = true;
    wh_task_values values = head_values(graph, model, map);
    whet_value *answers = task->answers ? task->answers(graph, &values) : values.items[0].value;
    graph->keep_f32 = false;
    return answers;
}

wh_task_values wh_add_task_inputs(whet_graph *graph, const whet_model *model,
                                  whet_value *const *map, const whet_tensor *targets)
{
    const wh_task *task = wh_task_of(model->task);
    wh_task_values values = head_values(graph, model, map);
    if (model->scales)
        values.items[values.count++] = (wh_named_value){"deviations", wh_deviations(graph, model)};
    for (size_t i = 0; i < wh_target_count(task); i++)
        values.items[values.count++] =
            (wh_named_value){task->targets[i].name, wh_input_like(graph, &targets[i])};
    return values;
}

whet_value *wh_bind_constant(void *model, whet_graph *graph, const whet_value *weight)
{
    return wh_constant(graph, wh_model_blob(model, weight));
}
