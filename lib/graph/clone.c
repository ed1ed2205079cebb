/* Copying nodes, and whole source graphs, into another graph. Shapes are inferred afresh. */
#include "graph/rewrite.h"

wh_node *wh_emit_copy(whet_graph *graph, const wh_node *node, whet_value **map)
{
    whet_value **inputs = wh_graph_allocate(graph, (size_t)node->in_count, sizeof(whet_value *));
    if (!inputs)
        return NULL;
    for (int i = 0; i < node->in_count; i++)
        inputs[i] = map[node->in[i]->id];
    wh_graph_set_origin(graph, node->name);
    bool keep_f32 = graph->keep_f32;
    graph->keep_f32 |= node->keep_f32;
    wh_node *copy = wh_emit(graph, node->op, node->attributes, node->in_count, inputs);
    graph->keep_f32 = keep_f32;
    for (int i = 0; copy && i < node->op->output_count; i++)
        map[node->out[i]->id] = copy->out[i];
    return copy;
}

static whet_value *copy_leaf(whet_graph *graph, const whet_value *leaf, const wh_resize *resizes,
                             size_t count)
{
    if (leaf->kind == WH_CONSTANT)
        return wh_constant(graph, leaf->blob);
    const wh_shape *shape = &leaf->shape;
    for (size_t i = 0; i < count; i++)
        if (resizes[i].leaf == leaf)
            shape = &resizes[i].shape;
    whet_value *copy = wh_leaf(graph, leaf->kind, leaf->name, leaf->dtype, shape);
    if (copy)
        copy->init = leaf->init;
    return copy;
}

whet_status wh_graph_rewrite(whet_graph **out, const whet_graph *source, const wh_rewriting *how)
{
    *out = NULL;
    WH_TRY(whet_graph_status(source));
    WH_TRY(whet_graph_create(out));
    whet_graph *graph = *out;
    whet_value **map = wh_graph_allocate(graph, source->values.count, sizeof(whet_value *));
    for (size_t i = 0; map && i < source->values.count; i++)
        if (source->values.items[i]->kind != WH_COMPUTED &&
            (!how->keeps || how->keeps(source->values.items[i])))
            map[i] = copy_leaf(graph, source->values.items[i], how->resizes, how->count);
    for (size_t i = 0; map && i < source->nodes.count; i++)
        if (!how->node || !how->node(how->user, graph, source->nodes.items[i], map))
            wh_emit_copy(graph, source->nodes.items[i], map);
    for (size_t i = 0; map && i < source->outputs.count; i++)
        whet_graph_output(graph, source->outputs.items[i].name,
                          map[source->outputs.items[i].value->id]);
    graph->origin = NULL;
    whet_status status = whet_graph_status(graph);
    if (status != WHET_OK) {
        whet_graph_free(graph);
        *out = NULL;
    }
    return status;
}

whet_status wh_graph_clone(whet_graph **out, const whet_graph *source, const wh_resize *resizes,
                           size_t count)
{
    return wh_graph_rewrite(out, source, &(wh_rewriting){.resizes = resizes, .count = count});
}
