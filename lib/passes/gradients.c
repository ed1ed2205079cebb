/* Reverse-mode differentiation: applies each operator's rule, last node first. */
#include "passes/passes.h"

/* For each value id, the first node that reads it. After that node's rule, its gradient is whole.
 */
static const wh_node **find_first_readers(whet_graph *graph)
{
    const wh_node **first = wh_graph_allocate(graph, graph->values.count, sizeof(wh_node *));
    for (size_t i = graph->nodes.count; first && i-- > 0;)
        for (int j = 0; j < graph->nodes.items[i]->in_count; j++)
            first[graph->nodes.items[i]->in[j]->id] = graph->nodes.items[i];
    return first;
}

static void apply_rule(whet_graph *graph, const wh_node *node, whet_value **gradients)
{
    whet_value **dx = wh_graph_allocate(graph, (size_t)node->in_count, sizeof(whet_value *));
    if (!dx)
        return;
    node->op->gradient(graph, node, gradients[node->out[0]->id], dx);
    for (int i = 0; i < node->in_count; i++) {
        if (!dx[i] || !node->in[i]->needs_gradient)
            continue;
        whet_value *term = wh_sum_to(graph, dx[i], &node->in[i]->shape);
        whet_value **sum = &gradients[node->in[i]->id];
        *sum = *sum ? WH_MAP(graph, add, *sum, term) : term;
    }
}

whet_value **wh_add_gradients(whet_graph *graph, whet_value *loss, whet_value *seed,
                              wh_take_gradient take, void *user)
{
    if (!wh_graph_ok(graph))
        return NULL;
    const wh_node **first_readers = find_first_readers(graph);
    whet_value **gradients = wh_graph_allocate(graph, graph->values.count, sizeof(whet_value *));
    if (!first_readers || !gradients)
        return NULL;
    gradients[loss->id] = seed;
    for (size_t i = graph->nodes.count; wh_graph_ok(graph) && i-- > 0;) {
        const wh_node *node = graph->nodes.items[i];
        graph->origin = node->name;
        graph->keep_f32 = node->keep_f32;
        if (node->out[0]->needs_gradient && gradients[node->out[0]->id])
            apply_rule(graph, node, gradients);
        for (int j = 0; j < node->in_count; j++) {
            whet_value *leaf = node->in[j];
            if (!leaf->producer && first_readers[leaf->id] == node && gradients[leaf->id]) {
                take(user, graph, leaf, gradients[leaf->id]);
                gradients[leaf->id] = NULL;
            }
        }
    }
    graph->keep_f32 = false;
    return wh_graph_ok(graph) ? gradients : NULL;
}
