/* Finds the layers that give a graph's logits, and carries old classes into resized ones. */
#include "model/adapt/head.h"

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

enum { MAX_LAYERS = WH_MAX_HEAD_WEIGHTS / 2 };

static bool only_moves(const wh_node *node)
{
    return node && (node->op == &wh_op_reshape || node->op == &wh_op_transpose);
}

/* A detector's logits join those of several layers. None counts unless all are found. */
static size_t detector_layers(const wh_node **layers, const whet_value *logits)
{
    while (only_moves(logits->producer))
        logits = logits->producer->in[0];
    const wh_node *join = wh_is_made_by(logits, WH_OP_CONCAT) ? logits->producer : NULL;
    size_t count = join ? (size_t)join->in_count : 1;
    for (size_t i = 0; i < count; i++) {
        const whet_value *part = join ? join->in[i] : logits;
        while (only_moves(part->producer))
            part = part->producer->in[0];
        if (i == MAX_LAYERS || !(layers[i] = layer_behind(part)))
            return 0;
    }
    return count;
}

/* Returns how many. A head's auxiliary layer comes first. */
static size_t class_layers(const wh_node **layers, const whet_graph *graph)
{
    const whet_value *logits = graph->outputs.count ? graph->outputs.items[0].value : NULL;
    if (logits && logits->shape.rank == 3)
        return detector_layers(layers, logits);
    layers[0] = layer_behind(wh_find_output(graph, "aux_logits"));
    size_t count = layers[0] != NULL;
    layers[count] = layer_behind(logits);
    return layers[count] ? count + 1 : 0;
}

const wh_node *wh_find_head(const whet_graph *graph)
{
    const wh_node *layers[MAX_LAYERS];
    size_t count = class_layers(layers, graph);
    return count ? layers[count - 1] : NULL;
}

size_t wh_head_resizes(const whet_graph *graph, size_t classes, wh_resize *resizes)
{
    const wh_node *layers[MAX_LAYERS];
    size_t count = 0;
    for (size_t i = class_layers(layers, graph); i-- > 0;) {
        for (int j = 1; j < layers[i]->in_count; j++) {
            /* Layers may share a weight. */
            size_t at = 0;
            while (at < count && resizes[at].leaf != layers[i]->in[j])
                at++;
            count += at == count;
            resizes[at] = (wh_resize){layers[i]->in[j], layers[i]->in[j]->shape};
            resizes[at].shape.dim[0] = (int64_t)classes;
        }
    }
    return count;
}

wh_blob *wh_keep_classes(wh_blob *fresh, const wh_blob *old, int axis, bool is_bias,
                         const wh_head_change *change)
{
    for (int64_t i = 0; fresh && is_bias && change->bias != 0 && i < wh_shape_count(&fresh->shape);
         i++)
        ((float *)fresh->data)[i] = change->bias;
    size_t inner = (size_t)wh_shape_span(&old->shape, axis + 1, old->shape.rank);
    size_t old_rows = (size_t)old->shape.dim[axis];
    size_t rows = WH_MIN(change->kept, old_rows);
    size_t zeros = (change->kept - rows) * inner;
    for (size_t outer = 0; fresh && outer < (size_t)wh_shape_span(&old->shape, 0, axis); outer++) {
        float *to = (float *)fresh->data + outer * (size_t)fresh->shape.dim[axis] * inner;
        const float *from = (const float *)old->data + outer * old_rows * inner;
        memset(to, 0, zeros * sizeof(float));
        memcpy(to + zeros, from, rows * inner * sizeof(float));
        for (size_t i = 0; change->starts && i < change->classes; i++)
            if ((size_t)change->starts[i] < old_rows)
                memcpy(to + i * inner, from + (size_t)change->starts[i] * inner,
                       inner * sizeof(float));
    }
    return fresh;
}
