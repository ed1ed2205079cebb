/* A training step casts its master weights to 16 bits. They lie side by side, so one launch can do
 * what would otherwise take one for each layer. */
#include "passes/passes.h"

#include <stdlib.h>

/* Where a cast's input starts among the parameters, or -1 for any other node. */
static int64_t find_start(const whet_value *parameters, const wh_node *node)
{
    if (node->op != WH_POINTWISE_OP(copy) || node->in[0]->kind != WH_STATE ||
        !wh_is_half(node->out[0]->dtype))
        return -1;
    const whet_value *weight = node->in[0];
    uintptr_t start = ((uintptr_t)weight->address - (uintptr_t)parameters->address) / sizeof(float);
    return start < (uintptr_t)parameters->shape.dim[0] &&
                   (weight->layout != WHET_LAYOUT_CHANNELS_LAST || weight->shape.rank == 4)
               ? (int64_t)start
               : -1;
}

static whet_value *view_like(whet_graph *graph, whet_value *all, int64_t start,
                             const whet_value *weight)
{
    const int64_t *dim = weight->shape.dim;
    whet_value *flat = wh_slice(graph, all, 0, start, wh_shape_count(&weight->shape));
    if (weight->layout != WHET_LAYOUT_CHANNELS_LAST)
        return wh_reshape(graph, flat, weight->shape);
    return whet_op_transpose(graph,
                             wh_reshape(graph, flat, WH_SHAPE(dim[0], dim[2], dim[3], dim[1])), 4,
                             (int[]){0, 3, 1, 2});
}

void wh_merge_weight_casts(whet_graph *graph)
{
    whet_value **views = wh_graph_allocate(graph, graph->values.count, sizeof(whet_value *));
    if (!graph->parameters || !wh_graph_ok(graph))
        return;
    whet_value *all = NULL;
    wh_node_list nodes = wh_graph_take_nodes(graph);
    for (size_t i = 0; wh_graph_ok(graph) && i < nodes.count; i++) {
        wh_node *node = nodes.items[i];
        int64_t start = find_start(graph->parameters, node);
        if (start >= 0 && !all) {
            graph->origin = "weights";
            all = wh_convert(graph, graph->parameters, node->out[0]->dtype, WHET_LAYOUT_AUTO);
        }
        graph->origin = node->name;
        if (start >= 0)
            views[node->out[0]->id] = view_like(graph, all, start, node->in[0]);
        for (int j = 0; j < node->in_count; j++)
            if (views[node->in[j]->id])
                node->in[j] = views[node->in[j]->id];
        wh_graph_append(graph, node);
    }
    free(nodes.items);
}
