/* Sizes the graph, and finds and resizes the head, of a built-in or user-built model. */
#include "model/kinds/native.h"

#include "model/adapt/head.h"

whet_status wh_native_sized_graph(whet_graph **out, const whet_model *model, const wh_shape *images)
{
    wh_resize resizes[WH_MAX_INPUTS];
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        const whet_value *input = model->graph->inputs.items[i];
        resizes[i] = (wh_resize){input, input->shape};
        for (int axis = 0; axis < input->shape.rank; axis++)
            if (input->shape.dim[axis] == WHET_UNKNOWN && (axis == 0 || input->shape.rank == 4))
                resizes[i].shape.dim[axis] = images->dim[axis];
            else if (input->shape.dim[axis] == WHET_UNKNOWN && i == wh_model_input_count(model) &&
                     input->shape.rank == 3)
                resizes[i].shape.dim[axis] = images->dim[axis + 1];
    }
    return wh_graph_clone(out, model->graph, resizes, model->graph->inputs.count);
}

whet_value **wh_native_specialise(whet_graph *graph, const whet_model *model,
                                  const wh_specialisation *how)
{
    return wh_specialise(graph, how);
}

bool wh_native_has_head(const whet_model *model)
{
    return wh_find_head(model->graph) != NULL;
}

static bool is_named_backbone(const whet_value *weight)
{
    return strncmp(weight->name, WH_BACKBONE_PREFIX, strlen(WH_BACKBONE_PREFIX)) == 0;
}

/* A graph may mark its backbone by name, as a segmenter does. If not, the head is one layer. */
bool wh_native_is_in_head(const whet_model *model, const whet_value *weight)
{
    if (is_named_backbone(model->graph->weights.items[0]))
        return !is_named_backbone(weight);
    wh_resize parts[WH_MAX_HEAD_WEIGHTS];
    bool found = false;
    for (size_t i = wh_head_resizes(model->graph, 1, parts); i-- > 0;)
        found |= parts[i].leaf == weight;
    return found;
}

const whet_value *wh_native_head_input(const whet_model *model)
{
    const wh_node *head = wh_find_head(model->graph);
    return head ? head->in[0] : NULL;
}

wh_head_layer wh_native_head_layer(const whet_model *model)
{
    const wh_node *head = wh_find_head(model->graph);
    return (wh_head_layer){head->in[1], 0, head->in_count > 2 ? head->in[2] : NULL};
}

whet_status wh_native_resize_head(whet_model **out, const whet_model *model,
                                  const wh_head_change *change)
{
    wh_resize resizes[WH_MAX_HEAD_WEIGHTS];
    size_t parts = wh_head_resizes(model->graph, change->classes, resizes);
    whet_model *resized;
    WH_TRY(wh_model_copy(&resized, model, resizes, parts));
    bool untrained = resized->untrained;
    whet_status status = WHET_OK;
    for (size_t i = 0; status == WHET_OK && i < parts; i++) {
        const whet_value *weight = resized->graph->weights.items[resizes[i].leaf->slot];
        wh_blob *blob =
            wh_keep_classes(wh_initial_blob(weight, change->seed), wh_model_blob(resized, weight),
                            0, weight->shape.rank == 1, change);
        status = wh_model_replace(resized, weight, blob);
    }
    resized->untrained = untrained;
    return wh_model_finish(out, resized, status);
}

whet_status wh_native_retask(whet_model **out, const whet_model *model, whet_task task)
{
    WH_REQUIRE(wh_is_task(model->task), "a model with no task has no classes to change");
    WH_TRY(wh_check_keeps_boxes(model, task));
    WH_REQUIRE(wh_labels_pixels(model->task) == wh_labels_pixels(task),
               "a segmenter needs data with masks; to label whole images, start from a classifier");
    WH_TRY(wh_model_copy(out, model, NULL, 0));
    (*out)->task = task;
    return WHET_OK;
}

whet_status wh_refuse_decoder(const char *model_name, whet_task task)
{
    return WH_FAIL(WHET_UNSUPPORTED,
                   "the task '%s' needs a model that has it, or a built-in or imported backbone, "
                   "and the model is %s; export it as ONNX, and open that",
                   wh_task_of(task)->name, model_name);
}
