/* Removes the nodes that lead to no output and no state. */
#include "passes/passes.h"

static bool is_needed(const wh_node *node, const bool *needed)
{
    bool any = node->op->writes_state || node->op->collective;
    for (int i = 0; i < node->op->output_count; i++)
        any |= needed[node->out[i]->id];
    return any;
}

void wh_prune(whet_graph *graph)
{
    bool *needed = wh_graph_allocate(graph, graph->values.count, sizeof *needed);
    if (!wh_graph_ok(graph))
        return;
    for (size_t i = 0; i < graph->outputs.count; i++)
        needed[graph->outputs.items[i].value->id] = true;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const wh_node *node = graph->nodes.items[i];
        for (int j = 0; j < node->in_count && is_needed(node, needed); j++)
            needed[node->in[j]->id] = true;
    }
    size_t kept = 0;
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (is_needed(graph->nodes.items[i], needed))
            graph->nodes.items[kept++] = graph->nodes.items[i];
    graph->nodes.count = kept;
}

void wh_bypass_detaches(whet_graph *graph)
{
    for (size_t i = 0; i < graph->nodes.count; i++) {
        wh_node *node = graph->nodes.items[i];
        for (int j = 0; j < node->in_count; j++)
            if (node->in[j]->producer && node->in[j]->producer->op == WH_POINTWISE_OP(detach))
                node->in[j] = node->in[j]->producer->in[0];
    }
}
