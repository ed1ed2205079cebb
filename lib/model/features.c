/* Finds a head's features in a lowered graph, and cuts the graph there. */
#include "model/features.h"

#include "ops/formulas.h"

whet_value *wh_find_features(const whet_model *model, whet_value *const *map)
{
    whet_value *x = map[wh_head_input(model)->id];
    const wh_node *last = x->producer;
    /* Dropout lowers to a choice between the scaled input and 0. */
    bool drops = last && last->op == WH_POINTWISE_OP(select) &&
                 wh_is_made_by(last->in[0], WH_OP_RANDOM_MASK);
    return drops ? last->in[1]->producer->in[0] : x;
}

bool wh_features_are_fixed(whet_graph *graph, const whet_value *features, const whet_value *logits)
{
    enum { FROM_STATE = 1, FROM_INPUT = 2 };
    unsigned *sources = wh_graph_allocate(graph, graph->values.count, sizeof *sources);
    if (!sources || !features->producer || features->producer->op->output_count != 1)
        return false;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const wh_node *node = graph->nodes.items[i];
        unsigned all = 0;
        for (int j = 0; j < node->in_count; j++)
            all |= node->in[j] == features         ? 0
                   : node->in[j]->kind == WH_STATE ? FROM_STATE
                   : node->in[j]->kind == WH_INPUT ? FROM_INPUT
                                                   : sources[node->in[j]->id];
        for (int j = 0; j < node->op->output_count; j++)
            sources[node->out[j]->id] = all;
    }
    return sources[features->id] == FROM_INPUT && sources[logits->id] == FROM_STATE;
}

void wh_replace_features(whet_value *features, whet_value *input)
{
    wh_node *node = features->producer;
    node->op = WH_POINTWISE_OP(copy);
    node->attributes = NULL;
    node->in[0] = input;
    node->in_count = 1;
}
