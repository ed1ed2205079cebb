/* Copies a source graph for known shapes and bound weights, folding BatchNorm where it can. */
#include "passes/passes.h"

static bool fits_declaration(const whet_value *declared, const whet_value *given)
{
    bool fits = declared->shape.rank == given->shape.rank &&
                wh_is_float(declared->dtype) == wh_is_float(given->dtype);
    for (int axis = 0; fits && axis < declared->shape.rank; axis++)
        fits = wh_sizes_agree(declared->shape.dim[axis], given->shape.dim[axis]);
    return fits;
}

static whet_value *bind_leaf(whet_graph *graph, const wh_specialisation *how,
                             const whet_value *leaf)
{
    if (leaf->kind == WH_CONSTANT)
        return wh_constant(graph, leaf->blob);
    if (leaf->kind != WH_INPUT)
        return how->bind(how->user, graph, leaf);
    whet_value *given = how->inputs[leaf->slot];
    if (given && !fits_declaration(leaf, given))
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT,
                             "the input '%s' must be %s %s, and is %s %s", leaf->name,
                             wh_dtype_name(leaf->dtype), wh_show(&leaf->shape).text,
                             wh_dtype_name(given->dtype), wh_show(&given->shape).text);
    return given;
}

static bool has_constant_weights(const wh_node *node, whet_value *const *map)
{
    for (int i = 1; i < node->in_count; i++)
        if (!map[node->in[i]->id] || !map[node->in[i]->id]->constant)
            return false;
    return true;
}

/* For each value id, the BatchNorm that can fold into the convolution that makes the value. */
static const wh_node **find_folds(whet_graph *graph, const wh_specialisation *how,
                                  whet_value *const *map)
{
    const whet_graph *source = how->source;
    const wh_node **folds = wh_graph_allocate(graph, source->values.count, sizeof(wh_node *));
    const int *uses = wh_count_uses(source, graph);
    for (size_t i = 0; folds && uses && how->fold_batch_norm && i < source->nodes.count; i++) {
        const wh_node *norm = source->nodes.items[i];
        const wh_node *conv = norm->op == &wh_op_batch_norm ? norm->in[0]->producer : NULL;
        if (conv && conv->op == &wh_op_conv && uses[conv->out[0]->id] == 1 &&
            has_constant_weights(conv, map) && has_constant_weights(norm, map))
            folds[conv->out[0]->id] = norm;
    }
    return folds;
}

/* The new weight and bias are nodes over constants, which the runtime evaluates once. */
static void emit_folded(whet_graph *graph, const wh_node *conv, const wh_node *norm,
                        whet_value **map)
{
    const wh_batch_norm *how = norm->attributes;
    wh_graph_set_origin(graph, conv->name);
    whet_value *variance = WH_MAP(graph, add, map[norm->in[4]->id], wh_number(graph, how->epsilon));
    whet_value *gain = WH_MAP(graph, divide, map[norm->in[1]->id], WH_MAP(graph, sqrt, variance));
    whet_value *old_bias = conv->in_count == 3 ? map[conv->in[2]->id] : wh_number(graph, 0);
    whet_value *centred = WH_MAP(graph, centred_product, gain, old_bias, map[norm->in[3]->id]);
    whet_value *bias = WH_MAP(graph, add, centred, map[norm->in[2]->id]);
    whet_value *per_filter = wh_reshape(graph, gain, WH_SHAPE(whet_value_size(gain, 0), 1, 1, 1));
    whet_value *weight = WH_MAP(graph, multiply, map[conv->in[1]->id], per_filter);
    map[norm->out[0]->id] =
        WH_APPLY(graph, &wh_op_conv, conv->attributes, map[conv->in[0]->id], weight, bias);
}

static bool has_operands(const wh_node *node, whet_value *const *map)
{
    for (int i = 0; i < node->in_count; i++)
        if (!map[node->in[i]->id])
            return false;
    return true;
}

whet_value **wh_specialise(whet_graph *graph, const wh_specialisation *how)
{
    const whet_graph *source = how->source;
    whet_value **map = wh_graph_allocate(graph, source->values.count, sizeof(whet_value *));
    if (!map)
        return NULL;
    for (size_t i = 0; i < source->values.count; i++)
        if (source->values.items[i]->kind != WH_COMPUTED)
            map[i] = bind_leaf(graph, how, source->values.items[i]);
    const wh_node **folds = find_folds(graph, how, map);
    for (size_t i = 0; wh_graph_ok(graph) && i < source->nodes.count; i++) {
        const wh_node *node = source->nodes.items[i];
        if (folds[node->out[0]->id] && has_operands(node, map))
            emit_folded(graph, node, folds[node->out[0]->id], map);
        else if (!map[node->out[0]->id] && has_operands(node, map))
            wh_emit_copy(graph, node, map);
    }
    return wh_graph_ok(graph) ? map : NULL;
}
