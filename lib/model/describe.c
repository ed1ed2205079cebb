/* A model's description as JSON. */
#include "graph/graph.h"
#include "model/files/config.h"
#include "ops/ops.h"

static json_t *value_json(const char *name, const whet_value *value)
{
    return json_pack("{ss ss so}", "name", name, "dtype", wh_dtype_name(value->dtype), "shape",
                     wh_json_shape(&value->shape));
}

static json_int_t parameter_count(whet_value *const *values, size_t count)
{
    json_int_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += values[i]->kind == WH_PARAMETER ? wh_shape_count(&values[i]->shape) : 0;
    return total;
}

/* Of the convolutions and matrix products. It means little where sizes are unknown. */
static double count_multiply_adds(const whet_graph *graph)
{
    double total = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const wh_node *node = graph->nodes.items[i];
        int64_t depth = 0;
        if (node->op == &wh_op_conv)
            depth = wh_shape_span(&node->in[1]->shape, 1, 4);
        else if (node->op == &wh_op_linear || node->op == &wh_op_matmul)
            depth = whet_value_size(node->in[0], -1);
        else if (node->op == &wh_op_attention)
            depth = 2 * whet_value_size(node->in[1], 1);
        total += fabs((double)depth * (double)wh_shape_count(&node->out[0]->shape));
    }
    return total;
}

/* `sized` is the model's graph for one image of its own size. */
static json_t *describe(const whet_model *model, const whet_graph *sized)
{
    const whet_graph *graph = model->graph;
    json_t *classes = json_array();
    json_t *inputs = json_array();
    json_t *outputs = json_array();
    json_t *tensors = json_array();
    json_t *layers = json_array();
    int failed = 0;
    for (size_t i = 0; i < model->class_count; i++)
        failed |= json_array_append_new(classes, json_string(model->classes[i]));
    for (size_t i = 0; i < graph->inputs.count; i++) {
        whet_value input = *graph->inputs.items[i];
        if (model->kind->declared_shape)
            input.shape = model->kind->declared_shape(model, i);
        failed |= json_array_append_new(inputs, value_json(input.name, &input));
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (!wh_is_hidden_output(model, graph->outputs.items[i].name))
            failed |= json_array_append_new(
                outputs, value_json(graph->outputs.items[i].name, graph->outputs.items[i].value));
    for (size_t i = 0; i < graph->weights.count; i++) {
        const whet_value *weight = graph->weights.items[i];
        failed |=
            json_array_append_new(tensors, json_pack("{ss so sb}", "name", weight->name, "shape",
                                                     wh_json_shape(&weight->shape), "trainable",
                                                     weight->kind == WH_PARAMETER));
    }
    for (size_t i = 0; i < sized->nodes.count; i++) {
        const wh_node *node = sized->nodes.items[i];
        if (wh_is_hidden_output(model, node->name))
            continue;
        failed |= json_array_append_new(
            layers, json_pack("{ss ss so sI}", "name", node->name, "op", node->op->name, "shape",
                              wh_json_shape(&node->out[0]->shape), "parameters",
                              parameter_count(node->in, (size_t)node->in_count)));
    }
    json_t *report = json_pack(
        "{so ss sI so sb so so so so so so}", "architecture",
        wh_json_optional(model->architecture ? model->architecture->name : model->kind->name),
        "task", wh_task_of(model->task)->name, "parameters",
        parameter_count(graph->weights.items, graph->weights.count), "preprocessing",
        wh_preprocessing_json(&model->preprocessing), "preprocessing_assumed",
        model->preprocessing_assumed, "warning", wh_json_optional(model->warning), "classes",
        classes, "inputs", inputs, "outputs", outputs, "tensors", tensors, "layers", layers);
    wh_json_set(&report, "quantized", json_boolean(model->quantized));
    wh_json_set(&report, "multiply_adds", json_real(count_multiply_adds(sized)));
    if (wh_finds_boxes(model->task) || model->threshold > 0)
        wh_json_set(&report, "threshold", json_real(wh_model_threshold(model)));
    if (model->novelty)
        wh_json_set(&report, "novelty_threshold",
                    json_real(wh_json_get(model->novelty, "threshold")));
    if (!failed)
        return report;
    json_decref(report);
    return NULL;
}

whet_status whet_model_describe(char **json, const whet_model *model)
{
    WH_CLEAR_OUT(json);
    WH_NOT_NULL(model);
    whet_model *copy;
    whet_graph *sized = NULL;
    WH_TRY(wh_model_copy(&copy, model, NULL, 0));
    /* A graph that cannot take its own preprocessing's size is described with its sizes unknown. */
    whet_status status = wh_model_sized_graph(&sized, copy, 1);
    if (status != WHET_OUT_OF_MEMORY)
        status = wh_json_finish(json, describe(copy, status == WHET_OK ? sized : copy->graph));
    whet_graph_free(sized);
    whet_model_free(copy);
    return status;
}
