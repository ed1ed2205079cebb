/* In-place concatenation. A value that is extended again and again, as DenseNet's features are,
 * would be copied whole each time. Instead every part is written once into a buffer of the final
 * size, and each stage is a view of that. */
#include "passes/passes.h"

#include "ops/ops.h"

#include <stdlib.h>

/* A shorter run gains nothing over the copying kernel, unless epilogues write its parts. */
enum { LEAST_STEPS = 3 };

typedef struct concat_stage {
    const wh_node *next; /* the concatenation that extends this value */
    whet_value *buffer;
    whet_value *view;
} concat_stage;

static int axis_of(const wh_node *node)
{
    return node && node->op->code == WH_OP_CONCAT && !node->out[0]->constant
               ? ((const wh_axis *)node->attributes)->axis
               : -1;
}

static void write_part(whet_graph *graph, whet_value *buffer, int axis, int64_t start,
                       whet_value *part)
{
    whet_value *written =
        WH_MAP(graph, assign, wh_slice(graph, buffer, axis, start, part->shape.dim[axis]), part);
    if (written)
        written->dtype = buffer->dtype;
}

static bool is_pointwise_image(const whet_value *value)
{
    return value->shape.rank == 4 && !value->constant && value->producer &&
           value->producer->op->formula;
}

/* The buffer for a run that starts at this node, or NULL if the run is short. */
static whet_value *start_run(whet_graph *graph, const wh_node *node, const concat_stage *stages,
                             const wh_device_info *device)
{
    const whet_value *last = node->out[0];
    int steps = 1;
    for (; stages[last->id].next; steps++)
        last = stages[last->id].next->out[0];
    bool gains = steps >= LEAST_STEPS ||
                 (device->strided_epilogues && steps == 1 && axis_of(node) == 1 &&
                  is_pointwise_image(node->in[0]) && is_pointwise_image(node->in[1]));
    whet_value *buffer =
        gains ? wh_leaf(graph, WH_COMPUTED, NULL, last->dtype, &last->shape) : NULL;
    if (buffer) {
        buffer->layout = last->shape.rank == 4 ? device->layout : WHET_LAYOUT_PLAIN;
        write_part(graph, buffer, axis_of(node), 0, node->in[0]);
    }
    return buffer;
}

void wh_concat_in_place(whet_graph *graph, const wh_device_info *device)
{
    concat_stage *stages = wh_graph_allocate(graph, graph->values.count, sizeof *stages);
    if (!wh_graph_ok(graph))
        return;
    wh_node_list nodes = wh_graph_take_nodes(graph);
    for (size_t i = 0; i < nodes.count; i++) {
        const wh_node *node = nodes.items[i];
        if (axis_of(node) >= 0 && axis_of(node->in[0]->producer) == axis_of(node))
            stages[node->in[0]->id].next = node;
    }
    for (size_t i = 0; wh_graph_ok(graph) && i < nodes.count; i++) {
        wh_node *node = nodes.items[i];
        int axis = axis_of(node);
        whet_value *buffer = axis >= 0 && stages[node->in[0]->id].next == node
                                 ? stages[node->in[0]->id].buffer
                                 : NULL;
        for (int j = 0; j < node->in_count; j++)
            if (stages[node->in[j]->id].view)
                node->in[j] = stages[node->in[j]->id].view;
        graph->origin = node->name;
        if (axis >= 0 && !buffer)
            buffer = start_run(graph, node, stages, device);
        if (!buffer) {
            wh_graph_append(graph, node);
            continue;
        }
        write_part(graph, buffer, axis, node->in[0]->shape.dim[axis], node->in[1]);
        stages[node->out[0]->id].buffer = buffer;
        stages[node->out[0]->id].view =
            wh_slice(graph, buffer, axis, 0, node->out[0]->shape.dim[axis]);
    }
    free(nodes.items);
}
