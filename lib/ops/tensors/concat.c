/* Concatenation. Its kernel joins two values; its gradients are views. */
#include "ops/ops.h"

enum { MAX_PARTS = 4096 };

static whet_status infer_concat(wh_node *node)
{
    int along = ((const wh_axis *)node->attributes)->axis;
    wh_shape *out = &node->out[0]->shape;
    *out = node->in[0]->shape;
    for (int i = 1; i < node->in_count; i++) {
        const wh_shape *part = &node->in[i]->shape;
        bool fits = part->rank == out->rank;
        for (int axis = 0; fits && axis < out->rank; axis++) {
            fits = axis == along || wh_sizes_agree(out->dim[axis], part->dim[axis]);
            if (axis != along)
                out->dim[axis] = WH_MAX(out->dim[axis], part->dim[axis]);
            else if (WH_MIN(out->dim[axis], part->dim[axis]) == WHET_UNKNOWN)
                out->dim[axis] = WHET_UNKNOWN;
            else
                out->dim[axis] += part->dim[axis];
        }
        WH_REQUIRE(fits, "shapes %s and %s must agree on every axis but %d",
                   wh_show(&node->in[0]->shape).text, wh_show(part).text, along);
    }
    return wh_require_floats(node);
}

static void concat_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    int axis = ((const wh_axis *)node->attributes)->axis;
    int64_t first = node->in[0]->shape.dim[axis];
    dx[0] = wh_slice(graph, dy, axis, 0, first);
    dx[1] = wh_slice(graph, dy, axis, first, node->in[1]->shape.dim[axis]);
}

/* Joining neighbours in rounds copies each element a logarithmic number of times. */
static bool lower_concat(whet_graph *graph, const wh_node *node, whet_value **out)
{
    int count = node->in_count;
    whet_value **parts =
        count == 2 ? NULL : wh_graph_allocate(graph, (size_t)count, sizeof(whet_value *));
    if (!parts)
        return false;
    memcpy(parts, node->in, (size_t)count * sizeof(whet_value *));
    for (int gap = 1; gap < count; gap *= 2)
        for (int i = 0; i + gap < count; i += 2 * gap)
            parts[i] = WH_APPLY(graph, node->op, node->attributes, parts[i], parts[i + gap]);
    out[0] = parts[0];
    return true;
}

const wh_op wh_op_concat = {
    .name = "concat",
    .code = WH_OP_CONCAT,
    .attribute_size = sizeof(wh_axis),
    .output_count = 1,
    .infer = infer_concat,
    .lower = lower_concat,
    .gradient = concat_gradient,
    .precision = WH_PRECISION_COMMON,
};

whet_value *whet_op_concat(whet_graph *graph, int count, whet_value *const *parts, int axis)
{
    if (count < 1 || count > MAX_PARTS || !parts)
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT, "concat needs a list of 1 to %d values",
                             MAX_PARTS);
    if (!wh_resolve_axis(graph, "concat", parts[0], &axis))
        return NULL;
    return wh_first_output(wh_emit(graph, &wh_op_concat, &(wh_axis){axis}, count, parts));
}
