/* Finds the layers that give a graph's logits, and carries old classes into resized ones. */
#include "model/head.h"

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

wh_blob *wh_keep_classes(wh_blob *fresh, const wh_blob *old, int axis, size_t kept)
{
    int64_t inner = wh_shape_span(&old->shape, axis + 1, old->shape.rank);
    size_t rows = WH_MIN(kept, (size_t)old->shape.dim[axis]);
    size_t zeros = (kept - rows) * (size_t)inner;
    for (int64_t outer = 0; fresh && outer < wh_shape_span(&old->shape, 0, axis); outer++) {
        float *start = (float *)fresh->data + outer * fresh->shape.dim[axis] * inner;
        memset(start, 0, zeros * sizeof(float));
        memcpy(start + zeros, (const float *)old->data + outer * old->shape.dim[axis] * inner,
               rows * (size_t)inner * sizeof(float));
    }
    return fresh;
}
