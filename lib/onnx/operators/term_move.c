/* Terms: rearranging their elements. */
#include "onnx/operators/term.h"
#include "ops/sampling/resample.h"

/* A known term's numbers, as seen through strides. */
static wh_term *copy_strided(wh_call *call, const wh_term *x, wh_shape shape,
                             const int64_t *strides)
{
    wh_term *result = wh_term_known(call, x->type, shape);
    for (int64_t i = 0, count = wh_term_count(result); wh_graph_ok(call->graph) && i < count; i++)
        result->numbers[i] = x->numbers[wh_strided_offset(&shape, strides, i)];
    return result;
}

/* A mean whose axes are then flattened away is one that drops them, as in the built-in models. */
static whet_value *reshaped(whet_graph *graph, whet_value *x, const wh_shape *shape)
{
    const wh_node *producer = x->producer;
    if (producer && producer->op == &wh_op_mean && shape->rank < x->shape.rank) {
        wh_reducing how = {((const wh_reducing *)producer->attributes)->axes, false};
        x = WH_APPLY(graph, &wh_op_mean, &how, producer->in[0]);
    }
    return wh_reshape(graph, x, *shape);
}

wh_term *wh_term_reshape(wh_call *call, wh_term *x, wh_shape shape)
{
    WH_NEED(call, wh_shape_count(&shape) == wh_term_count(x), "cannot reshape %s to %s",
            wh_show(&x->shape).text, wh_show(&shape).text);
    if (!x->numbers)
        return wh_term_of(call, x->type, reshaped(call->graph, x->value, &shape));
    if (wh_term_count(x) == 0)
        return wh_term_known(call, x->type, shape);
    return wh_term_as(call, &(wh_term){.shape = shape, .numbers = x->numbers}, x->type);
}

wh_term *wh_term_transpose(wh_call *call, wh_term *x, const int *order)
{
    if (!wh_graph_ok(call->graph) || x->shape.rank < 2)
        return x;
    if (!x->numbers)
        return wh_term_of(call, x->type,
                          whet_op_transpose(call->graph, x->value, x->shape.rank, order));
    int64_t dense[WHET_MAX_RANK];
    int64_t strides[WHET_MAX_RANK];
    wh_shape shape = x->shape;
    wh_dense_strides(&x->shape, WHET_LAYOUT_PLAIN, dense);
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dim[axis] = x->shape.dim[order[axis]];
        strides[axis] = dense[order[axis]];
    }
    return copy_strided(call, x, shape, strides);
}

wh_term *wh_term_expand(wh_call *call, wh_term *x, wh_shape shape)
{
    wh_shape own = shape;
    bool fits = x->shape.rank <= shape.rank;
    for (int back = 1; back <= shape.rank; back++) {
        int64_t size = back <= x->shape.rank ? x->shape.dim[x->shape.rank - back] : 1;
        own.dim[shape.rank - back] = size;
        fits &= size == 1 || size == shape.dim[shape.rank - back];
    }
    WH_NEED(call, fits, "shape %s does not broadcast to %s", wh_show(&x->shape).text,
            wh_show(&shape).text);
    if (wh_shape_equal(&own, &shape))
        return wh_term_reshape(call, x, shape);
    if (wh_shape_count(&shape) <= 0)
        return wh_term_known(call, x->type, shape);
    if (!x->numbers)
        return wh_term_of(call, x->type,
                          wh_broadcast(call->graph, wh_reshape(call->graph, x->value, own), shape));
    int64_t strides[WHET_MAX_RANK];
    wh_dense_strides(&own, WHET_LAYOUT_PLAIN, strides);
    for (int axis = 0; axis < own.rank; axis++)
        strides[axis] *= own.dim[axis] != 1;
    return copy_strided(call, x, shape, strides);
}

static wh_term *concat_known(wh_call *call, int count, wh_term *const *parts, int axis,
                             wh_shape shape)
{
    wh_term *result = wh_term_known(call, parts[0]->type, shape);
    double *out = result->numbers;
    for (int64_t row = 0;
         wh_graph_ok(call->graph) && wh_term_count(result) && row < wh_shape_span(&shape, 0, axis);
         row++) {
        for (int i = 0; i < count; i++) {
            int64_t run =
                wh_term_count(parts[i]) ? wh_shape_span(&parts[i]->shape, axis, shape.rank) : 0;
            memcpy(out, parts[i]->numbers + row * run, (size_t)run * sizeof *out);
            out += run;
        }
    }
    return result;
}

wh_term *wh_term_concat(wh_call *call, int count, wh_term *const *parts, int axis)
{
    whet_value **values = wh_graph_allocate(call->graph, (size_t)count, sizeof(whet_value *));
    wh_shape shape = parts[0]->shape;
    bool known = true;
    shape.dim[axis] = 0;
    for (int i = 0; i < count; i++) {
        wh_shape others = parts[i]->shape;
        others.dim[axis] = shape.dim[axis];
        WH_NEED(call, wh_shape_equal(&others, &shape),
                "shapes %s and %s must agree on every axis but %d", wh_show(&parts[0]->shape).text,
                wh_show(&parts[i]->shape).text, axis);
        shape.dim[axis] += parts[i]->shape.dim[axis];
        known &= parts[i]->numbers != NULL;
    }
    if (known)
        return concat_known(call, count, parts, axis, shape);
    int used = 0;
    for (int i = 0; i < count; i++)
        if (wh_term_count(parts[i]) > 0)
            values[used++] = wh_term_value(call, parts[i]);
    return wh_term_of(call, parts[0]->type, whet_op_concat(call->graph, used, values, axis));
}

static wh_term *take_known(wh_call *call, const wh_term *x, int axis, const wh_term *positions,
                           wh_shape shape)
{
    wh_term *result = wh_term_known(call, x->type, shape);
    int64_t total = wh_term_count(result);
    int64_t inner = wh_shape_span(&shape, axis + 1, shape.rank);
    for (int64_t row = 0; wh_graph_ok(call->graph) && row * inner < total; row++) {
        int64_t position = wh_term_int(positions, row % shape.dim[axis]);
        if (position >= 0)
            memcpy(result->numbers + row * inner,
                   x->numbers + (row / shape.dim[axis] * x->shape.dim[axis] + position) * inner,
                   (size_t)inner * sizeof(double));
    }
    return result;
}

/* NOLINTBEGIN(misc-no-recursion): these call each other at most once */
wh_term *wh_term_take(wh_call *call, wh_term *x, int axis, const wh_term *positions)
{
    wh_shape shape = x->shape;
    int64_t count = shape.dim[axis] = wh_term_count(positions);
    if (!wh_graph_ok(call->graph) || count == 0)
        return wh_term_known(call, x->type, shape);
    if (x->numbers)
        return take_known(call, x, axis, positions, shape);
    int64_t start = wh_term_int(positions, 0);
    int64_t step = count > 1 ? wh_term_int(positions, 1) - start : 1;
    bool even = start >= 0 && step > 0;
    for (int64_t i = 0; even && i < count; i++)
        even = wh_term_int(positions, i) == start + i * step;
    if (even)
        return wh_term_slice(call, x, axis, start, count, step);
    wh_table table = wh_new_table(call->graph, count, 1);
    for (int64_t i = 0; table.rows && i < count; i++)
        if (wh_term_int(positions, i) >= 0)
            wh_table_pick(&table, i, wh_term_int(positions, i));
    return wh_term_of(call, x->type, wh_resample_axis(call->graph, x->value, axis, &table));
}

wh_term *wh_term_slice(wh_call *call, wh_term *x, int axis, int64_t start, int64_t count,
                       int64_t step)
{
    if (!wh_graph_ok(call->graph) || (count == x->shape.dim[axis] && step == 1))
        return x;
    if (!x->numbers && count > 0 && step > 0)
        return wh_term_of(call, x->type,
                          WH_APPLY(call->graph, &wh_op_slice,
                                   (&(wh_slicing){axis, start, count, count > 1 ? step : 1}),
                                   x->value));
    wh_term *positions = wh_term_known(call, WH_ONNX_INT64, WH_SHAPE(count));
    for (int64_t i = 0; wh_graph_ok(call->graph) && i < count; i++)
        positions->numbers[i] = (double)(start + i * step);
    return wh_term_take(call, x, axis, positions);
}
/* NOLINTEND(misc-no-recursion) */

wh_term *wh_term_matmul(wh_call *call, wh_term *a, wh_term *b)
{
    whet_value *left = wh_term_value(call, a);
    return wh_term_of(call, a->type, whet_op_matmul(call->graph, left, wh_term_value(call, b)));
}

wh_term *wh_term_fill(wh_call *call, wh_term *x, int axis, wh_term *positions, wh_term *fill)
{
    wh_shape along = {.rank = x->shape.rank};
    for (int i = 0; i < along.rank; i++)
        along.dim[i] = i == axis ? wh_term_count(positions) : 1;
    wh_term *outside =
        WH_TERM(call, less, wh_term_reshape(call, positions, along), WH_FLOAT(call, 0));
    return wh_term_as(call,
                      WH_TERM(call, select, outside, wh_term_reshape(call, fill, (wh_shape){0}), x),
                      x->type);
}
