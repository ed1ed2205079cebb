/* Finds the layers that give a graph's logits. */
#include "model/model.h"
#include "onnx/document.h"
#include "ops/ops.h"

#include <string.h>

static const wh_node *layer_behind(const whet_value *logits)
{
    const wh_node *last = logits ? logits->producer : NULL;
    if (last && last->op == &wh_op_resize)
        last = last->in[0]->producer;
    bool is_layer = last && (last->op == &wh_op_linear || last->op == &wh_op_conv);
    for (int i = 1; is_layer && i < last->in_count; i++)
        is_layer = last->in[i]->kind == WH_PARAMETER;
    return is_layer ? last : NULL;
}

const wh_node *wh_find_head(const whet_graph *graph)
{
    return graph->outputs.count ? layer_behind(graph->outputs.items[0].value) : NULL;
}

size_t wh_head_resizes(const whet_graph *graph, size_t classes, wh_resize *resizes)
{
    const wh_node *heads[] = {wh_find_head(graph),
                              layer_behind(wh_find_output(graph, "aux_logits"))};
    size_t count = 0;
    for (size_t i = 0; i < WH_COUNT(heads) && heads[i]; i++) {
        for (int j = 1; j < heads[i]->in_count; j++) {
            resizes[count] = (wh_resize){heads[i]->in[j], heads[i]->in[j]->shape};
            resizes[count++].shape.dim[0] = (int64_t)classes;
        }
    }
    return count;
}

static bool is_named_backbone(const whet_value *weight)
{
    return strncmp(weight->name, "backbone.", strlen("backbone.")) == 0;
}

bool wh_has_head(const whet_model *model)
{
    return model->onnx ? model->onnx->head.layer != WH_ABSENT : wh_find_head(model->graph) != NULL;
}

static bool is_value(const wh_onnx *document, int value, const whet_value *weight)
{
    return value != WH_ABSENT && strcmp(document->values.items[value].name, weight->name) == 0;
}

bool wh_is_in_head(const whet_model *model, const whet_value *weight)
{
    const whet_graph *graph = model->graph;
    if (model->onnx)
        return is_value(model->onnx, model->onnx->head.weight, weight) ||
               is_value(model->onnx, model->onnx->head.bias, weight);
    if (is_named_backbone(graph->weights.items[0]))
        return !is_named_backbone(weight);
    wh_resize parts[WH_MAX_HEAD_WEIGHTS];
    bool found = false;
    for (size_t i = wh_head_resizes(graph, 1, parts); i-- > 0;)
        found |= parts[i].leaf == weight;
    return found;
}
