/* Models of a graph that the caller built. */
#include "model/kinds/user_built.h"

#include "model/adapt/feature_maps.h"
#include "model/kinds/native.h"

static whet_status retask(whet_model **out, const whet_model *model, whet_task task, uint64_t seed)
{
    wh_task_head head = wh_task_of(task)->head;
    if (head != WH_IMAGE_HEAD && head != wh_task_of(model->task)->head)
        return wh_refuse_decoder("a graph", task);
    return wh_native_retask(out, model, task);
}

const wh_model_kind wh_user_built_kind = {
    .is_user_built = true,
    .sized_graph = wh_native_sized_graph,
    .specialise = wh_native_specialise,
    .backbone = wh_find_backbone,
    .has_head = wh_native_has_head,
    .is_in_head = wh_native_is_in_head,
    .head_input = wh_native_head_input,
    .head_layer = wh_native_head_layer,
    .resize_head = wh_native_resize_head,
    .retask = retask,
};

whet_status whet_model_create(whet_model **out, const whet_graph *graph, whet_task task,
                              uint64_t seed)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(graph);
    whet_graph *copy;
    whet_model *model;
    WH_TRY(wh_graph_clone(&copy, graph, NULL, 0));
    WH_TRY(wh_model_begin(&model, &wh_user_built_kind, copy, task));
    return wh_model_finish(out, model, wh_model_initialise(model, seed));
}
