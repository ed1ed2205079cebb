/* Rematerialisation trades a little time for much memory in a large training step: a convolution
 * that widens few channels into many is run again for the backward pass, in place of keeping its
 * result. */
#include "passes/passes.h"

#include "ops/ops.h"

#include <stdlib.h>

enum { LEAST_WIDENING = 4, MOST_CHANNELS = 128 };

/* Of the bytes of the convolutions' results: no more is rematerialised once this has been saved. */
static const double wanted_share = 0.38;

typedef struct result {
    bool chosen;
    bool read_late; /* by a weight gradient, so it is kept in any case */
    whet_value *again;
} result;

static double bytes_of(const wh_node *node)
{
    return node->op == &wh_op_conv_forward
               ? (double)wh_bytes(node->out[0]->dtype, &node->out[0]->shape)
               : 0;
}

static bool is_cheap(const wh_node *node, const result *results)
{
    if (node->op != &wh_op_conv_forward || !results[node->in[0]->id].read_late ||
        results[node->out[0]->id].read_late)
        return false;
    const wh_shape *weight = &node->in[1]->shape;
    return wh_shape_span(weight, 1, 4) <= MOST_CHANNELS &&
           wh_shape_count(&node->out[0]->shape) >=
               LEAST_WIDENING * wh_shape_count(&node->in[0]->shape) &&
           weight->dim[2] * weight->dim[3] == 1;
}

/* Earlier layers are the larger, so they are chosen first. Returns where the backward pass starts.
 */
static size_t choose(const wh_node_list *nodes, double least_bytes, result *results)
{
    double total = 0;
    size_t backward = 0;
    for (size_t i = 0; i < nodes->count; i++) {
        const wh_node *node = nodes->items[i];
        total += bytes_of(node);
        if (node->op->code == WH_OP_CONV_WEIGHT_GRADIENT) {
            results[node->in[1]->id].read_late = true;
            backward = backward ? backward : i;
        }
    }
    double saved = 0;
    for (size_t i = 0; total >= least_bytes && saved < wanted_share * total && i < backward; i++) {
        if (is_cheap(nodes->items[i], results)) {
            results[nodes->items[i]->out[0]->id].chosen = true;
            saved += bytes_of(nodes->items[i]);
        }
    }
    return backward;
}

void wh_rematerialise(whet_graph *graph, double least_bytes)
{
    result *results = wh_graph_allocate(graph, graph->values.count, sizeof *results);
    if (!wh_graph_ok(graph))
        return;
    wh_node_list nodes = wh_graph_take_nodes(graph);
    size_t backward = choose(&nodes, least_bytes, results);
    for (size_t i = 0; wh_graph_ok(graph) && i < nodes.count; i++) {
        wh_node *node = nodes.items[i];
        for (int j = 0; i > backward && j < node->in_count; j++) {
            result *read = &results[node->in[j]->id];
            const wh_node *conv = node->in[j]->producer;
            if (read->chosen && !read->again) {
                graph->origin = conv->name;
                read->again = wh_first_output(
                    wh_emit(graph, conv->op, conv->attributes, conv->in_count, conv->in));
            }
            if (read->again) {
                read->again->dtype = node->in[j]->dtype;
                node->in[j] = read->again;
            }
        }
        wh_graph_append(graph, node);
    }
    free(nodes.items);
}
