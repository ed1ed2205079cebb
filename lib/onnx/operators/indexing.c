/* ONNX's operators that read or write at indices, which may depend on the data. Each is brought to
 * one form: rows of [outer, size, inner], picked by indices [outer, count]. */
#include "onnx/operators/operators.h"

typedef struct rows {
    int64_t outer;
    int64_t size;
    int64_t inner;
    wh_term *indices; /* from 0 up; [1 or outer, count, 1] */
} rows;

static wh_term *integer(wh_call *call, int64_t number)
{
    return wh_term_scalar(call, WH_ONNX_INT64, (double)number);
}

/* Counts negative indices from the end. A constant outside the axis is an error. One that depends
 * on the data becomes a NaN, which picks nothing. */
static wh_term *from_start(wh_call *call, wh_term *indices, int64_t size)
{
    for (int64_t i = 0; indices->numbers && i < wh_term_count(indices); i++)
        WH_NEED(call, wh_term_int(indices, i) >= -size && wh_term_int(indices, i) < size,
                "the index %lld is outside an axis of %lld", (long long)wh_term_int(indices, i),
                (long long)size);
    indices = WH_TERM(call, select, WH_TERM(call, less, indices, integer(call, 0)),
                      WH_TERM(call, add, indices, integer(call, size)), indices);
    if (indices->numbers)
        return indices;
    wh_term *inside = WH_TERM(call, clamp, indices, integer(call, 0), integer(call, size - 1));
    return WH_TERM(call, select, WH_TERM(call, equal, indices, inside), indices,
                   wh_term_scalar(call, WH_ONNX_INT64, NAN));
}

static int64_t known_row(const rows *at, int64_t row)
{
    int64_t count = at->indices->shape.dim[1];
    return row / count * at->size + wh_term_int(at->indices, row % wh_term_count(at->indices));
}

static wh_term *take_rows(wh_call *call, const rows *at, wh_shape shape)
{
    wh_term *x = wh_term_reshape(call, call->in[0], WH_SHAPE(at->outer, at->size, at->inner));
    if (!wh_graph_ok(call->graph) || wh_shape_count(&shape) == 0)
        return wh_term_known(call, x->type, shape);
    if (!x->numbers || !at->indices->numbers) {
        whet_value *from = wh_term_value(call, x);
        whet_value *picked = whet_op_gather(call->graph, from, 1, wh_term_value(call, at->indices));
        return wh_term_reshape(call, wh_term_of(call, x->type, picked), shape);
    }
    wh_term *result = wh_term_known(call, x->type, shape);
    for (int64_t i = 0; wh_graph_ok(call->graph) && i < wh_term_count(result); i++)
        result->numbers[i] = x->numbers[known_row(at, i / at->inner) * at->inner + i % at->inner];
    return result;
}

static int reduction_of(const wh_call *call)
{
    static const char *const names[] = {[WH_SCATTER_ADD] = "add",
                                        [WH_SCATTER_ASSIGN] = "none",
                                        [WH_SCATTER_MULTIPLY] = "mul",
                                        [WH_SCATTER_MAX] = "max",
                                        [WH_SCATTER_MIN] = "min"};
    int reduction = 0;
    while (reduction < WH_SCATTER_MIN &&
           strcmp(names[reduction], wh_onnx_text(call->node, "reduction", "none")) != 0)
        reduction++;
    return reduction;
}

/* In f64, as sizes are worked out so. */
static double combined(int reduction, double held, double update)
{
    double results[] = {[WH_SCATTER_ADD] = held + update,
                        [WH_SCATTER_ASSIGN] = update,
                        [WH_SCATTER_MULTIPLY] = held * update,
                        [WH_SCATTER_MAX] = fmax(held, update),
                        [WH_SCATTER_MIN] = fmin(held, update)};
    return results[reduction];
}

static wh_term *put_rows(wh_call *call, const rows *at)
{
    wh_term *x = call->in[0];
    int reduction = reduction_of(call);
    int64_t count = at->indices->shape.dim[1];
    wh_term *updates = wh_term_reshape(call, call->in[2], WH_SHAPE(at->outer, count, at->inner));
    if (!wh_graph_ok(call->graph) || wh_term_count(updates) == 0)
        return x;
    if (x->numbers && updates->numbers && at->indices->numbers) {
        wh_term *result = wh_term_known(call, x->type, x->shape);
        WH_NEED(call, result->numbers, "it has no result");
        memcpy(result->numbers, x->numbers, (size_t)wh_term_count(x) * sizeof(double));
        for (int64_t i = 0; i < wh_term_count(updates); i++) {
            double *held =
                &result->numbers[known_row(at, i / at->inner) * at->inner + i % at->inner];
            *held = combined(reduction, *held, updates->numbers[i]);
        }
        return result;
    }
    wh_scatter_operands operands = {.shape = WH_SHAPE(at->outer, at->size, at->inner)};
    operands.x = wh_term_value(call, wh_term_reshape(call, x, operands.shape));
    operands.indices = wh_term_value(call, at->indices);
    operands.updates = wh_term_value(call, updates);
    wh_term *result =
        wh_term_of(call, x->type, wh_scatter_along(call->graph, &operands, 1, reduction));
    if (x->type != WH_ONNX_FLOAT && reduction != WH_SCATTER_ASSIGN)
        result = wh_term_exact(call, result);
    return wh_term_reshape(call, result, x->shape);
}

/* Appends axes `first` to before `end` of another shape. */
static void append(wh_call *call, wh_shape *shape, const wh_shape *from, int first, int end)
{
    if (shape->rank + end - first > WHET_MAX_RANK)
        wh_graph_record(call->graph,
                        WH_FAIL(WHET_UNSUPPORTED, "it gives more than %d axes", WHET_MAX_RANK));
    for (int axis = first; wh_graph_ok(call->graph) && axis < end; axis++)
        shape->dim[shape->rank++] = from->dim[axis];
}

/* The result's rows are real as far as the indices' are. */
static wh_term *counted_like(wh_call *call, wh_term *result, const wh_term *indices, int shift)
{
    if (!indices->count || !wh_graph_ok(call->graph))
        return result;
    result = wh_term_as(call, result, result->type);
    result->count = indices->count;
    result->counted_axis = indices->counted_axis + shift;
    return result;
}

static wh_term *gather(wh_call *call)
{
    wh_term *x = call->in[0];
    int axis = wh_term_axis(call, wh_onnx_int(call->node, "axis", 0), x->shape.rank);
    call->touched = 1U << axis;
    wh_term *indices = from_start(call, call->in[1], x->shape.dim[axis]);
    wh_shape shape = wh_shape_make(axis, x->shape.dim);
    append(call, &shape, &indices->shape, 0, indices->shape.rank);
    append(call, &shape, &x->shape, axis + 1, x->shape.rank);
    if (indices->numbers)
        return wh_term_reshape(call, wh_term_take(call, x, axis, indices), shape);
    rows at = {wh_shape_span(&x->shape, 0, axis), x->shape.dim[axis],
               wh_shape_span(&x->shape, axis + 1, x->shape.rank),
               wh_term_reshape(call, indices, WH_SHAPE(1, wh_term_count(indices), 1))};
    return counted_like(call, take_rows(call, &at, shape), call->in[1], axis);
}

/* Each index's own place along an axis, times a stride. */
static wh_term *strided_places(wh_call *call, const wh_shape *indices, int axis, int64_t stride)
{
    wh_shape along = {.rank = indices->rank};
    for (int i = 0; i < along.rank; i++)
        along.dim[i] = i == axis ? indices->dim[axis] : 1;
    wh_term *places = wh_term_known(call, WH_ONNX_INT64, along);
    for (int64_t i = 0; wh_graph_ok(call->graph) && i < along.dim[axis]; i++)
        places->numbers[i] = (double)(i * stride);
    return places;
}

/* GatherElements, or with a variant of 1 ScatterElements. Axes in front that the indices cover
 * whole stay apart, and the rest become one. */
static wh_term *by_elements(wh_call *call)
{
    const wh_shape *x = &call->in[0]->shape;
    const wh_shape *shape = &call->in[1]->shape;
    int axis = wh_term_axis(call, wh_onnx_int(call->node, "axis", 0), x->rank);
    bool fits =
        x->rank == shape->rank && (!call->variant || wh_shape_equal(shape, &call->in[2]->shape));
    for (int i = 0; fits && i < x->rank; i++)
        fits = i == axis || shape->dim[i] <= x->dim[i];
    WH_NEED(call, fits, "the indices %s do not fit %s, or the updates", wh_show(shape).text,
            wh_show(x).text);
    int first = 0;
    while (first < axis && shape->dim[first] == x->dim[first])
        first++;
    call->touched = ~0U << first;
    wh_term *indices = WH_TERM(call, multiply, from_start(call, call->in[1], x->dim[axis]),
                               integer(call, wh_shape_span(x, axis + 1, x->rank)));
    for (int i = first; i < x->rank; i++)
        if (i != axis)
            indices = WH_TERM(call, add, indices,
                              strided_places(call, shape, i, wh_shape_span(x, i + 1, x->rank)));
    rows at = {wh_shape_span(x, 0, first), wh_shape_span(x, first, x->rank), 1, NULL};
    at.indices = wh_term_reshape(call, indices,
                                 WH_SHAPE(at.outer, wh_shape_span(shape, first, shape->rank), 1));
    return call->variant ? put_rows(call, &at)
                         : counted_like(call, take_rows(call, &at, *shape), call->in[1], 0);
}

/* GatherND, or with a variant of 1 ScatterND. */
static wh_term *by_tuples(wh_call *call)
{
    const wh_shape *x = &call->in[0]->shape;
    wh_term *tuples = call->in[1];
    int last = tuples->shape.rank - 1;
    int64_t batch = wh_onnx_int(call->node, "batch_dims", 0);
    int64_t depth = last >= 0 ? tuples->shape.dim[last] : 0;
    WH_NEED(call,
            depth >= 1 && batch >= 0 && batch <= last && batch + depth <= x->rank &&
                memcmp(x->dim, tuples->shape.dim, (size_t)batch * sizeof *x->dim) == 0,
            "indices %s do not fit %s", wh_show(&tuples->shape).text, wh_show(x).text);
    int end = (int)(batch + depth);
    call->touched = ~0U << batch;
    wh_term *indices = integer(call, 0);
    for (int axis = (int)batch; axis < end; axis++)
        indices = WH_TERM(
            call, add, WH_TERM(call, multiply, indices, integer(call, x->dim[axis])),
            from_start(call, wh_term_slice(call, tuples, last, axis - batch, 1, 1), x->dim[axis]));
    rows at = {wh_shape_span(x, 0, (int)batch), wh_shape_span(x, (int)batch, end),
               wh_shape_span(x, end, x->rank), NULL};
    at.indices = wh_term_reshape(
        call, indices, WH_SHAPE(at.outer, wh_shape_span(&tuples->shape, (int)batch, last), 1));
    wh_shape shape = wh_shape_make(last, tuples->shape.dim);
    append(call, &shape, x, end, x->rank);
    return call->variant ? put_rows(call, &at)
                         : counted_like(call, take_rows(call, &at, shape), tuples, 0);
}

#define REDUCTIONS "reduction:s=none|add|mul|max|min"

/* clang-format off */
const wh_onnx_operator wh_onnx_indexings[] = {
    {"Gather", gather, 2, 2, "axis:i", WH_FAMILY_ALONG, WH_MOVES | WH_INTEGERS, .variant = 0},
    {"GatherElements", by_elements, 2, 2, "axis:i", WH_FAMILY_INDEXED, WH_INTEGERS, .variant = 0},
    {"ScatterElements", by_elements, 3, 3, "axis:i " REDUCTIONS, WH_FAMILY_INDEXED, WH_INTEGERS, .variant = 1},
    {"Scatter", by_elements, 3, 3, "axis:i", WH_FAMILY_INDEXED, WH_INTEGERS, .variant = 1},
    {"GatherND", by_tuples, 2, 2, "batch_dims:i", WH_FAMILY_INDEXED, WH_INTEGERS, .variant = 0},
    {"ScatterND", by_tuples, 3, 3, REDUCTIONS, WH_FAMILY_INDEXED, WH_INTEGERS, .variant = 1},
    {.name = NULL},
};
/* clang-format on */
