/* Gives every value its type. Only convolutions, matmuls and concatenation need their
 * inputs cast: every other kernel reads any type and computes in f32. */
#include "passes/passes.h"

static whet_dtype compute_type(whet_precision precision)
{
    if (precision == WHET_PRECISION_FP16)
        return WHET_F16;
    return precision == WHET_PRECISION_BF16 ? WHET_BF16 : WHET_F32;
}

static whet_dtype common_type(const wh_node *node, whet_dtype low)
{
    for (int i = 0; i < node->in_count && !node->keep_f32; i++)
        if (node->in[i]->dtype == low)
            return low;
    return WHET_F32;
}

static whet_dtype followed_type(const wh_node *node, whet_dtype low)
{
    /* Views, pooling and padding keep their input's type, so that their kernels need only one. */
    if (!node->op->formula)
        return node->in[0]->dtype;
    for (int i = 0; i < node->in_count && !node->keep_f32; i++)
        if (node->in[i]->dtype == low &&
            wh_shape_count(&node->in[i]->shape) == wh_shape_count(&node->out[0]->shape))
            return low;
    return WHET_F32;
}

/* An input that came in this type was only widened, and narrowing it again changes nothing. */
static whet_value *cast(whet_graph *graph, whet_value *value, whet_dtype dtype)
{
    const wh_node *producer = value->producer;
    if (producer && producer->op == &wh_pointwise_ops[WH_FUNCTION_copy] &&
        value->dtype == WHET_F32 && producer->in[0]->kind == WH_INPUT &&
        producer->in[0]->dtype == dtype)
        return producer->in[0];
    return wh_convert(graph, value, dtype, WHET_LAYOUT_AUTO);
}

/* `casts` holds each value's cast by id, so that forward and backward share it. */
static void compute_in(whet_graph *graph, wh_node *node, whet_dtype dtype, whet_value **casts)
{
    for (int i = 0; i < node->in_count; i++) {
        whet_value *in = node->in[i];
        /* A second output holds statistics, which stay f32. */
        if (in->dtype == dtype ||
            (in->producer && in->producer->op->precision == WH_PRECISION_LOW &&
             in == in->producer->out[1]))
            continue;
        if (!casts[in->id] || casts[in->id]->dtype != dtype)
            casts[in->id] = cast(graph, in, dtype);
        node->in[i] = casts[in->id];
    }
    node->out[0]->dtype = dtype;
}

void wh_assign_precision(whet_graph *graph, whet_precision precision)
{
    whet_dtype low = compute_type(precision);
    whet_value **casts = wh_graph_allocate(graph, graph->values.count, sizeof(whet_value *));
    wh_node_list nodes = wh_graph_take_nodes(graph);
    for (size_t i = 0; wh_graph_ok(graph) && i < nodes.count; i++) {
        wh_node *node = nodes.items[i];
        graph->origin = node->name;
        wh_precision_class rule =
            node->out[0]->dtype == WHET_U8 ? WH_PRECISION_KEEP : node->op->precision;
        if (rule == WH_PRECISION_LOW)
            compute_in(graph, node, low, casts);
        else if (rule == WH_PRECISION_COMMON)
            compute_in(graph, node, common_type(node, low), casts);
        else if (rule == WH_PRECISION_FOLLOW)
            node->out[0]->dtype = followed_type(node, low);
        wh_graph_append(graph, node);
    }
    free(nodes.items);
}
