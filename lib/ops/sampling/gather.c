/* Reading and writing along an axis at positions that the graph computes. Each is the other's
 * gradient. */
#include "ops/ops.h"

static whet_value *plain_f32(whet_graph *graph, whet_value *x)
{
    bool keep_f32 = whet_graph_keep_f32(graph, true);
    x = wh_convert(graph, x, WHET_F32, WHET_LAYOUT_PLAIN);
    whet_graph_keep_f32(graph, keep_f32);
    return x;
}

static whet_status infer_kernel(wh_node *node)
{
    const wh_indexing *how = node->attributes;
    wh_opcode code = node->op->code;
    node->out[0]->shape = WH_SHAPE(
        how->outer, code == WH_OP_SCATTER || code == WH_OP_SCATTER_SUM ? how->size : how->count,
        code == WH_OP_GATHER_DOT ? how->taps : how->inner);
    return WHET_OK;
}

#define KERNEL(label, opcode, rule) \
    .name = (label), .code = (opcode), .attribute_size = sizeof(wh_indexing), .output_count = 1, \
    .infer = infer_kernel, .gradient = (rule), .layout = WH_LAYOUT_PLAIN

static void gather_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                            whet_value **dx);
static void scatter_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                             whet_value **dx);

static const wh_op gather_kernel = {KERNEL("gather_rows", WH_OP_GATHER, gather_gradient)};
static const wh_op scatter_kernel = {KERNEL("scatter_rows", WH_OP_SCATTER, scatter_gradient),
                                     .precision = WH_PRECISION_F32};

static void gather_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_APPLY(graph, &scatter_kernel, node->attributes, node->in[1], plain_f32(graph, dy));
}

static void scatter_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                             whet_value **dx)
{
    wh_indexing how = *(const wh_indexing *)node->attributes;
    if (how.reduction != WH_SCATTER_ADD && how.reduction != WH_SCATTER_ASSIGN)
        wh_graph_record(graph, WH_FAIL(WHET_UNSUPPORTED,
                                       "%s: a scatter that multiplies or compares has no gradient; "
                                       "freeze the layers before it",
                                       node->name));
    dx[1] = WH_APPLY(graph, &gather_kernel, &how, dy, node->in[0]);
    if (node->in_count < 3)
        return;
    whet_value *zero = wh_reshape(graph, wh_number(graph, 0), WH_SHAPE(1, 1, 1));
    dx[2] = how.reduction == WH_SCATTER_ADD
                ? dy
                : WH_APPLY(graph, &scatter_kernel, &how, node->in[0],
                           plain_f32(graph, wh_broadcast(graph, zero, node->in[1]->shape)),
                           plain_f32(graph, dy));
}

static void gather_sum_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                                whet_value **dx)
{
    static const wh_op scatter_sum = {KERNEL("scatter_sum", WH_OP_SCATTER_SUM, NULL),
                                      .precision = WH_PRECISION_F32};
    static const wh_op gather_dot = {KERNEL("gather_dot", WH_OP_GATHER_DOT, NULL),
                                     .precision = WH_PRECISION_F32};
    dy = plain_f32(graph, dy);
    dx[0] = WH_APPLY(graph, &scatter_sum, node->attributes, dy, node->in[1], node->in[2]);
    dx[2] = WH_APPLY(graph, &gather_dot, node->attributes, node->in[0], node->in[1], dy);
}

whet_value *wh_gather_sum(whet_graph *graph, whet_value *x, whet_value *indices,
                          whet_value *weights)
{
    static const wh_op gather_sum = {KERNEL("gather_sum", WH_OP_GATHER_SUM, gather_sum_gradient)};
    if (!wh_graph_ok(graph))
        return NULL;
    const int64_t *dim = x->shape.dim;
    if (dim[1] > WH_LARGEST_EXACT_INTEGER)
        return WH_GRAPH_FAIL(graph, WHET_UNSUPPORTED,
                             "sampling %s is over the limit of 2^24 positions",
                             wh_show(&x->shape).text);
    wh_indexing how = {(int)dim[0], (int)dim[1], (int)dim[2], (int)indices->shape.dim[1],
                       .taps = (int)indices->shape.dim[2]};
    return WH_APPLY(graph, &gather_sum, &how, x, indices, weights);
}

/* Spreads the indices over the picked elements' shape, but for axes at the end that they all span.
 */
static whet_value *flatten_indices(whet_graph *graph, wh_indexing *how, whet_value *indices,
                                   const wh_shape *whole, int axis)
{
    wh_shape spread = *whole;
    spread.dim[axis] = indices->shape.dim[axis];
    *how = (wh_indexing){(int)wh_shape_span(whole, 0, axis), (int)whole->dim[axis],
                         (int)wh_shape_span(whole, axis + 1, whole->rank), (int)spread.dim[axis],
                         .index_step = wh_shape_span(&indices->shape, axis + 1, whole->rank) > 1};
    for (int later = axis + 1; later < whole->rank && !how->index_step; later++)
        spread.dim[later] = 1;
    if (!wh_shape_equal(&spread, &indices->shape))
        indices = wh_broadcast(graph, indices, spread);
    return wh_reshape(graph, plain_f32(graph, indices),
                      WH_SHAPE(how->outer, how->count, how->index_step ? how->inner : 1));
}

/* Sets output 0 to the shape of what the indices pick. */
static whet_status infer_picked(wh_node *node, int axis)
{
    const wh_shape *x = &node->in[0]->shape;
    const wh_shape *indices = &node->in[1]->shape;
    bool fits = x->rank == indices->rank;
    for (int i = 0; fits && i < x->rank; i++)
        fits = i == axis || indices->dim[i] == 1 || wh_sizes_agree(indices->dim[i], x->dim[i]);
    WH_REQUIRE(fits, "the indices %s must have the sizes of %s, or 1, on every axis but %d",
               wh_show(indices).text, wh_show(x).text, axis);
    WH_REQUIRE(wh_is_float(node->in[0]->dtype),
               "operand 1 is %s, and %s takes floating-point values",
               wh_dtype_name(node->in[0]->dtype), node->op->name);
    if (x->dim[axis] > WH_LARGEST_EXACT_INTEGER)
        return WH_FAIL(WHET_UNSUPPORTED, "axis %d of %s is over the limit of 2^24 positions", axis,
                       wh_show(x).text);
    node->out[0]->shape = *x;
    node->out[0]->shape.dim[axis] = indices->dim[axis];
    return WHET_OK;
}

static whet_status infer_gather(wh_node *node)
{
    return infer_picked(node, ((const wh_axis *)node->attributes)->axis);
}

static bool lower_gather(whet_graph *graph, const wh_node *node, whet_value **out)
{
    wh_indexing how;
    whet_value *indices = flatten_indices(graph, &how, node->in[1], &node->in[0]->shape,
                                          ((const wh_axis *)node->attributes)->axis);
    whet_value *x = wh_reshape(graph, node->in[0], WH_SHAPE(how.outer, how.size, how.inner));
    out[0] =
        wh_reshape(graph, WH_APPLY(graph, &gather_kernel, &how, x, indices), node->out[0]->shape);
    return true;
}

const wh_op wh_op_gather = {
    .name = "gather",
    .attribute_size = sizeof(wh_axis),
    .output_count = 1,
    .infer = infer_gather,
    .lower = lower_gather,
};

whet_value *whet_op_gather(whet_graph *graph, whet_value *x, int axis, whet_value *indices)
{
    return wh_resolve_axis(graph, "gather", x, &axis)
               ? WH_APPLY(graph, &wh_op_gather, &(wh_axis){axis}, x, indices)
               : NULL;
}

typedef struct scattering {
    int axis;
    int reduction;
    wh_shape shape; /* of the result */
} scattering;

static whet_status infer_scatter(wh_node *node)
{
    node->out[0]->shape = ((const scattering *)node->attributes)->shape;
    return WHET_OK;
}

static bool lower_scatter(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const scattering *given = node->attributes;
    wh_indexing how;
    whet_value *in[3] = {flatten_indices(graph, &how, node->in[0], &given->shape, given->axis)};
    how.reduction = given->reduction;
    for (int i = 1; i < node->in_count; i++)
        in[i] = wh_reshape(graph, plain_f32(graph, node->in[i]),
                           WH_SHAPE(how.outer, i == 1 ? how.count : how.size, how.inner));
    out[0] = wh_reshape(graph,
                        wh_first_output(wh_emit(graph, &scatter_kernel, &how, node->in_count, in)),
                        given->shape);
    return true;
}

whet_value *wh_scatter_along(whet_graph *graph, const wh_scatter_operands *operands, int axis,
                             int reduction)
{
    static const wh_op scatter = {.name = "scatter",
                                  .attribute_size = sizeof(scattering),
                                  .output_count = 1,
                                  .infer = infer_scatter,
                                  .lower = lower_scatter};
    if (operands->shape.dim[axis] > WH_LARGEST_EXACT_INTEGER)
        return WH_GRAPH_FAIL(graph, WHET_UNSUPPORTED,
                             "scattering into %s is over the limit of 2^24 positions",
                             wh_show(&operands->shape).text);
    scattering how = {axis, reduction, operands->shape};
    return wh_first_output(
        wh_emit(graph, &scatter, &how, operands->x ? 3 : 2,
                (whet_value *[]){operands->indices, operands->updates, operands->x}));
}
