/* Follows an axis whose length depends on the data from a node's operands to its results. */
#include "onnx/translation/counts.h"

enum { LOST = -1 };

static int64_t capacity_of(const wh_term *x)
{
    return x->shape.dim[x->counted_axis];
}

/* A reshape keeps the axis where it has the same size, after as many elements. */
static int after_reshape(const wh_term *x, const wh_shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dim[axis] == capacity_of(x) &&
            wh_shape_span(shape, 0, axis) == wh_shape_span(&x->shape, 0, x->counted_axis))
            return axis;
    return LOST;
}

static int after_transpose(const wh_call *call, const wh_term *x)
{
    const wh_onnx_attribute *order = wh_onnx_attribute_of(call->node, "perm");
    int rank = x->shape.rank;
    for (int axis = 0; axis < rank; axis++)
        if ((order ? (order->ints[axis] + rank) % rank : rank - 1 - axis) == x->counted_axis)
            return axis;
    return LOST;
}

/* The node may drop the axes that it works along, or as a Gather replace one by several. */
static int after_along(const wh_call *call, const wh_term *x, const wh_shape *shape)
{
    unsigned touched = call->touched & ((1U << x->shape.rank) - 1);
    int earlier = __builtin_popcount(touched & ((1U << x->counted_axis) - 1));
    if (touched >> x->counted_axis & 1 || (x != call->in[0] && !wh_onnx_is(call->node, "Concat")))
        return LOST;
    return x->counted_axis +
           (earlier ? (shape->rank - x->shape.rank) / __builtin_popcount(touched) * earlier : 0);
}

static int axis_in(const wh_call *call, const wh_onnx_operator *op, const wh_term *x,
                   const wh_shape *shape)
{
    switch (op->family) {
    case WH_FAMILY_POINTWISE:
        return x->counted_axis + shape->rank - x->shape.rank;
    case WH_FAMILY_ALONG:
        return after_along(call, x, shape);
    case WH_FAMILY_RESHAPE:
        return after_reshape(x, shape);
    case WH_FAMILY_TRANSPOSE:
        return after_transpose(call, x);
    case WH_FAMILY_PRODUCT:
        return x == call->in[0] && x->counted_axis + 1 < x->shape.rank &&
                       call->in[1]->shape.rank == 2
                   ? x->counted_axis
                   : LOST;
    default:
        return LOST;
    }
}

/* Whether the node takes the first so many positions of that axis, as in keep[:100]. */
static bool keeps_the_best(const wh_call *call, const wh_term *x, const wh_term *result)
{
    const wh_node *node = result->value ? result->value->producer : NULL;
    const wh_slicing *kept = node && node->op == &wh_op_slice ? node->attributes : NULL;
    /* Attributes, which Slice had before there was a suppression, would override the operands. */
    if (!wh_onnx_is(call->node, "Slice") || call->node->attribute_count)
        return false;
    const wh_term *starts = call->in[1];
    const wh_term *ends = call->in[2];
    return starts && ends && wh_term_count(ends) == 1 && ends->numbers[0] >= 0 &&
           starts->numbers[0] == 0 &&
           (result->value == x->value ||
            (kept && kept->axis == x->counted_axis && kept->step == 1));
}

/* An operand whose size follows from the capacity is as good as counted, beside one that is. */
static bool still_has_capacity(const wh_call *call, const wh_onnx_operator *op,
                               const wh_term *result)
{
    for (int i = 0; i < call->node->in_count; i++) {
        const wh_term *x = call->in[i];
        if (!x || !x->has_capacity)
            continue;
        int axis = result->counted_axis - (result->shape.rank - x->shape.rank);
        bool lines_up = result->count && axis >= 0 && axis < x->shape.rank &&
                        x->shape.dim[axis] == capacity_of(result);
        if (!lines_up &&
            !(result->count && wh_is_setting(op, i) && wh_onnx_is(call->node, "Reshape Expand")))
            return true;
    }
    return false;
}

wh_term *wh_follow_count(wh_call *call, const wh_onnx_operator *op, wh_term *result)
{
    bool matters = false;
    for (int i = 0; wh_graph_ok(call->graph) && i < call->node->in_count; i++)
        matters |= call->in[i] && (call->in[i]->count || call->in[i]->has_capacity);
    if (!matters)
        return result;
    /* Operators that pick by counted indices have set the count themselves. */
    bool has_own = result->count &&
                   wh_onnx_is(call->node, "Gather GatherElements GatherND RoiAlign") &&
                   call->in[0] && !call->in[0]->count;
    wh_term found = {.count = has_own ? result->count : NULL, .counted_axis = result->counted_axis};
    for (int i = 0; !has_own && op->family != WH_FAMILY_SHAPE && i < call->node->in_count; i++) {
        const wh_term *x = call->in[i];
        if (!x || !x->count)
            continue;
        bool is_cut = keeps_the_best(call, x, result);
        int axis = is_cut ? x->counted_axis : axis_in(call, op, x, &result->shape);
        if (axis == LOST || (found.count && axis != found.counted_axis) ||
            (!is_cut && result->shape.dim[axis] != capacity_of(x)))
            return WH_REFUSE(call, "it works along the boxes that a suppression kept, whose number "
                                   "depends on the data; end the model before it with --head");
        found.count = x->count;
        found.counted_axis = axis;
    }
    result = wh_term_as(call, result, result->type);
    if (!wh_graph_ok(call->graph))
        return result;
    result->count = found.count;
    result->counted_axis = found.counted_axis;
    result->has_capacity = op->family == WH_FAMILY_SHAPE || still_has_capacity(call, op, result);
    return result;
}
