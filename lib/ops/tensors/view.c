/* Operators that move no data: reshape, transpose, broadcast and slice. */
#include "ops/ops.h"
#include "ops/sampling/resample.h"

/* ---- Reshape ---- */

static whet_status infer_reshape(wh_node *node)
{
    const wh_shape *in = &node->in[0]->shape;
    const wh_shape *wanted = node->attributes;
    /* Kept axes cancel on both sides, so the remainder is known even when the batch size is not. */
    wh_shape available = *in;
    wh_shape given = *wanted;
    wh_shape *out = &node->out[0]->shape;
    *out = *wanted;
    int open = -1;
    for (int axis = 0; axis < wanted->rank; axis++) {
        int64_t size = wanted->dim[axis];
        WH_REQUIRE(size > 0 || (size == 0 && axis < in->rank) || (size == -1 && open < 0),
                   "cannot reshape %s to %s", wh_show(in).text, wh_show(wanted).text);
        given.dim[axis] = WH_MAX(size, 1);
        if (size == -1)
            open = axis;
        if (size == 0) {
            out->dim[axis] = in->dim[axis];
            available.dim[axis] = 1;
        }
    }
    int64_t have = wh_shape_count(&available);
    int64_t need = wh_shape_count(&given);
    WH_REQUIRE(have < 0 || (open < 0 ? have == need : have % need == 0),
               "cannot reshape %s to %s: the element counts differ", wh_show(in).text,
               wh_show(wanted).text);
    if (open >= 0 && have >= 0)
        out->dim[open] = have / need;
    node->out[0]->dtype = node->in[0]->dtype;
    return WHET_OK;
}

/* Walks both shapes from the inside. Axes of the input may merge only where they are contiguous. */
static bool view_reshape(const wh_node *node, int64_t *strides)
{
    const whet_value *in = node->in[0];
    const wh_shape *out = &node->out[0]->shape;
    int next = in->shape.rank - 1;
    int64_t left = 1; /* elements of the input's current run that no output axis has taken */
    int64_t stride = 1;
    for (int axis = out->rank - 1; axis >= 0; axis--) {
        for (; left % out->dim[axis] != 0; next--) {
            if (left == 1)
                stride = in->strides[next];
            else if (in->shape.dim[next] > 1 && in->strides[next] != stride * left)
                return false;
            left *= in->shape.dim[next];
        }
        strides[axis] = stride;
        stride *= out->dim[axis];
        left /= out->dim[axis];
    }
    return true;
}

static void reshape_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                             whet_value **dx)
{
    dx[0] = wh_reshape(graph, dy, node->in[0]->shape);
}

const wh_op wh_op_reshape = {
    .name = "reshape",
    .code = WH_OP_RESHAPE,
    .attribute_size = sizeof(wh_shape),
    .output_count = 1,
    .infer = infer_reshape,
    .gradient = reshape_gradient,
    .view = view_reshape,
};

whet_value *wh_reshape(whet_graph *graph, whet_value *x, wh_shape shape)
{
    return x && wh_shape_equal(&x->shape, &shape) ? x : WH_APPLY(graph, &wh_op_reshape, &shape, x);
}

whet_value *whet_op_reshape(whet_graph *graph, whet_value *x, int rank, const int64_t *shape)
{
    if (rank < 0 || rank > WHET_MAX_RANK || (rank > 0 && !shape))
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT, "reshape needs a shape of rank 0 to %d",
                             WHET_MAX_RANK);
    wh_shape wanted = wh_shape_make(rank, shape);
    return WH_APPLY(graph, &wh_op_reshape, &wanted, x);
}

static whet_status infer_alias(wh_node *node)
{
    node->out[0]->shape = node->in[0]->shape;
    node->out[0]->dtype = node->in[0]->dtype;
    return WHET_OK;
}

static bool lower_alias(whet_graph *graph, const wh_node *node, whet_value **out)
{
    out[0] = node->in[0];
    return true;
}

const wh_op wh_op_alias = {
    .name = "alias", .output_count = 1, .infer = infer_alias, .lower = lower_alias};

whet_value *wh_alias(whet_graph *graph, whet_value *x)
{
    return WH_APPLY(graph, &wh_op_alias, NULL, x);
}

static wh_shape along_axis(int64_t size, int axis, int rank)
{
    wh_shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++)
        shape.dim[i] = i == axis ? size : 1;
    return shape;
}

whet_value *wh_per_channel(whet_graph *graph, whet_value *vector, int rank)
{
    return wh_reshape(graph, vector, along_axis(whet_value_size(vector, 0), 1, rank));
}

whet_value *wh_positions(whet_graph *graph, int64_t count, int axis, int rank)
{
    if (count > WH_LARGEST_EXACT_INTEGER)
        return WH_GRAPH_FAIL(graph, WHET_UNSUPPORTED,
                             "an axis of %lld positions is over the limit of 2^24",
                             (long long)count);
    int32_t *positions = wh_graph_allocate(graph, (size_t)count, sizeof *positions);
    for (int32_t i = 0; positions && i < count; i++)
        positions[i] = i;
    wh_shape shape = along_axis(count, axis, rank);
    whet_tensor tensor = wh_tensor_over(positions, WHET_I32, &shape);
    return whet_graph_constant(graph, &tensor);
}

/* ---- Transpose ---- */

static whet_status infer_transpose(wh_node *node)
{
    const wh_axis_order *order = node->attributes;
    const wh_shape *in = &node->in[0]->shape;
    WH_REQUIRE(order->rank == in->rank, "the order has %d axes, and the shape is %s", order->rank,
               wh_show(in).text);
    unsigned seen = 0;
    node->out[0]->shape.rank = in->rank;
    for (int axis = 0; axis < in->rank; axis++) {
        int from = order->from[axis];
        WH_REQUIRE(from >= 0 && from < in->rank && !(seen >> from & 1),
                   "the order must name each axis from 0 to %d once", in->rank - 1);
        seen |= 1U << from;
        node->out[0]->shape.dim[axis] = in->dim[from];
    }
    node->out[0]->dtype = node->in[0]->dtype;
    return WHET_OK;
}

static bool view_transpose(const wh_node *node, int64_t *strides)
{
    const wh_axis_order *order = node->attributes;
    for (int axis = 0; axis < order->rank; axis++)
        strides[axis] = node->in[0]->strides[order->from[axis]];
    return true;
}

static void transpose_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                               whet_value **dx)
{
    const wh_axis_order *order = node->attributes;
    int inverse[WHET_MAX_RANK] = {0};
    for (int axis = 0; axis < order->rank; axis++)
        inverse[order->from[axis]] = axis;
    dx[0] = whet_op_transpose(graph, dy, order->rank, inverse);
}

const wh_op wh_op_transpose = {
    .name = "transpose",
    .attribute_size = sizeof(wh_axis_order),
    .output_count = 1,
    .infer = infer_transpose,
    .gradient = transpose_gradient,
    .view = view_transpose,
};

whet_value *whet_op_transpose(whet_graph *graph, whet_value *x, int rank, const int *order)
{
    if (rank < 1 || rank > WHET_MAX_RANK || !order)
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT,
                             "transpose needs an order of 1 to %d axes", WHET_MAX_RANK);
    wh_axis_order attributes = {.rank = rank};
    memcpy(attributes.from, order, (size_t)rank * sizeof *order);
    return WH_APPLY(graph, &wh_op_transpose, &attributes, x);
}

/* ---- Broadcast, between shapes of one rank ---- */

static whet_status infer_broadcast(wh_node *node)
{
    node->out[0]->shape = *(const wh_shape *)node->attributes;
    node->out[0]->dtype = node->in[0]->dtype;
    return WHET_OK;
}

/* The gradient pass sums the repeats away. */
static void broadcast_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                               whet_value **dx)
{
    dx[0] = dy;
}

static bool view_broadcast(const wh_node *node, int64_t *strides)
{
    const whet_value *in = node->in[0];
    for (int axis = 0; axis < in->shape.rank; axis++)
        strides[axis] = in->shape.dim[axis] == 1 ? 0 : in->strides[axis];
    return true;
}

static const wh_op broadcast = {
    .name = "broadcast",
    .attribute_size = sizeof(wh_shape),
    .output_count = 1,
    .infer = infer_broadcast,
    .gradient = broadcast_gradient,
    .view = view_broadcast,
};

whet_value *wh_broadcast(whet_graph *graph, whet_value *x, wh_shape shape)
{
    return WH_APPLY(graph, &broadcast, &shape, x);
}

static whet_status infer_broadcast_like(wh_node *node)
{
    const wh_shape *x = &node->in[0]->shape;
    const wh_shape *like = &node->in[1]->shape;
    bool fits = x->rank == like->rank;
    for (int axis = 0; fits && axis < x->rank; axis++)
        fits = x->dim[axis] == 1 || wh_sizes_agree(x->dim[axis], like->dim[axis]);
    WH_REQUIRE(fits, "shape %s does not broadcast to %s", wh_show(x).text, wh_show(like).text);
    node->out[0]->shape = *like;
    return wh_require_floats(node);
}

static bool lower_broadcast_like(whet_graph *graph, const wh_node *node, whet_value **out)
{
    out[0] = wh_broadcast(graph, node->in[0], node->out[0]->shape);
    return true;
}

const wh_op wh_op_broadcast_like = {
    .name = "broadcast_like",
    .output_count = 1,
    .infer = infer_broadcast_like,
    .lower = lower_broadcast_like,
};

whet_value *whet_op_broadcast(whet_graph *graph, whet_value *x, whet_value *like)
{
    return WH_APPLY(graph, &wh_op_broadcast_like, NULL, x, like);
}

/* ---- Slice ---- */

static whet_status infer_slice(wh_node *node)
{
    const wh_slicing *kept = node->attributes;
    const wh_shape *in = &node->in[0]->shape;
    int64_t size = in->dim[kept->axis];
    WH_REQUIRE(size == WHET_UNKNOWN ||
                   kept->start + (WH_MAX(kept->count, 1) - 1) * kept->step < size,
               "the slice from %lld runs past the end of axis %d of %s", (long long)kept->start,
               (int)kept->axis, wh_show(in).text);
    node->out[0]->shape = *in;
    if (kept->count > 0 || size != WHET_UNKNOWN)
        node->out[0]->shape.dim[kept->axis] = kept->count > 0 ? kept->count : size - kept->start;
    node->out[0]->dtype = node->in[0]->dtype;
    return WHET_OK;
}

static bool view_slice(const wh_node *node, int64_t *strides)
{
    const wh_slicing *kept = node->attributes;
    memcpy(strides, node->in[0]->strides, sizeof node->in[0]->strides);
    node->out[0]->offset = kept->start * strides[kept->axis];
    strides[kept->axis] *= kept->step;
    return true;
}

static void slice_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    const wh_slicing *kept = node->attributes;
    wh_table spread = wh_new_table(graph, node->in[0]->shape.dim[kept->axis], 1);
    for (int64_t i = 0; spread.rows && i < node->out[0]->shape.dim[kept->axis]; i++)
        wh_table_pick(&spread, kept->start + i * kept->step, i);
    dx[0] = wh_resample_axis(graph, dy, (int)kept->axis, &spread);
}

const wh_op wh_op_slice = {
    .name = "slice",
    .attribute_size = sizeof(wh_slicing),
    .output_count = 1,
    .infer = infer_slice,
    .gradient = slice_gradient,
    .view = view_slice,
};

whet_value *wh_slice(whet_graph *graph, whet_value *x, int axis, int64_t start, int64_t count)
{
    return WH_APPLY(graph, &wh_op_slice, (&(wh_slicing){axis, start, count, 1}), x);
}

whet_value *whet_op_slice(whet_graph *graph, whet_value *x, int axis, int64_t start, int64_t count)
{
    if (start < 0 || count < -1 || count == 0 || WH_MAX(start, count) > WH_MAX_ELEMENTS)
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT,
                             "slice: the start is %lld and the count %lld; they must be at least "
                             "0, and above 0 or -1",
                             (long long)start, (long long)count);
    return wh_resolve_axis(graph, "slice", x, &axis) ? wh_slice(graph, x, axis, start, count)
                                                     : NULL;
}
