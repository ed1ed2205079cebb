/* Terms: making them, and pointwise arithmetic on them. */
#include "onnx/operators/term.h"

#include <math.h>

/* Enough for any mask or table of positions, and a bound on the memory that a small file can ask
 * for. */
enum { MAX_FOLDED = 20000000 };

int64_t wh_term_int(const wh_term *term, int64_t index)
{
    return (int64_t)fmin(fmax(term->numbers[index], -0x1p40), 0x1p40);
}

static wh_term *keep(wh_call *call, wh_term term)
{
    wh_term *kept = wh_pool_copy(&call->translation->pool, &term, sizeof term);
    if (!kept || (!term.numbers && !term.value))
        wh_graph_record(call->graph, WHET_OUT_OF_MEMORY);
    return kept && wh_graph_ok(call->graph) ? kept : &call->translation->failed;
}

static wh_term *allocate(wh_call *call, int type, wh_shape shape)
{
    double *numbers = wh_graph_ok(call->graph)
                          ? wh_pool_allocate(&call->translation->pool,
                                             (size_t)wh_shape_count(&shape), sizeof(double))
                          : NULL;
    return keep(call, (wh_term){type, shape, .numbers = numbers});
}

wh_term *wh_term_known(wh_call *call, int type, wh_shape shape)
{
    double bound = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        WH_NEED(call, shape.dim[axis] >= 0, "it gives the negative size %lld",
                (long long)shape.dim[axis]);
        bound *= (double)WH_MAX(shape.dim[axis], 1);
    }
    if (bound > (double)(MAX_FOLDED - call->translation->folded))
        return WH_REFUSE(call,
                         "a constant of shape %s takes the graph over the limit of %d numbers that "
                         "are worked out in advance",
                         wh_show(&shape).text, MAX_FOLDED);
    call->translation->folded += wh_shape_count(&shape);
    return allocate(call, type, shape);
}

wh_term *wh_term_scalar(wh_call *call, int type, double number)
{
    wh_term *term = wh_term_known(call, type, (wh_shape){0});
    term->numbers[0] = number;
    return term;
}

wh_term *wh_term_of_blob(wh_call *call, int type, const wh_blob *blob)
{
    wh_term *term = allocate(call, type, blob->shape);
    for (int64_t i = 0, count = wh_term_count(term); wh_graph_ok(call->graph) && i < count; i++)
        term->numbers[i] = blob->dtype == WHET_F32  ? ((const float *)blob->data)[i]
                           : type == WH_ONNX_UINT64 ? (double)((const uint64_t *)blob->data)[i]
                                                    : (double)((const int64_t *)blob->data)[i];
    return term;
}

wh_term *wh_term_of(wh_call *call, int type, whet_value *value)
{
    if (value && !wh_is_float(value->dtype))
        value = WH_MAP(call->graph, copy, value);
    return keep(call, (wh_term){type, value ? value->shape : (wh_shape){0}, .value = value});
}

whet_value *wh_term_value(wh_call *call, wh_term *term)
{
    if (term->value || !wh_graph_ok(call->graph))
        return term->value;
    int64_t count = wh_term_count(term);
    if (count == 0 || !term->numbers)
        return WH_GRAPH_FAIL(call->graph, WHET_UNSUPPORTED,
                             "whet does not compute with empty tensors, such as this %s",
                             wh_show(&term->shape).text);
    float *narrow = wh_pool_allocate(&call->translation->pool, (size_t)count, sizeof(float));
    for (int64_t i = 0; narrow && i < count; i++) {
        if (term->type != WH_ONNX_FLOAT && fabs(term->numbers[i]) > WH_LARGEST_EXACT_INTEGER)
            return WH_GRAPH_FAIL(
                call->graph, WHET_UNSUPPORTED,
                "the integer %g is over the limit of 2^24 for one that a running model holds",
                term->numbers[i]);
        narrow[i] = (float)term->numbers[i];
    }
    if (!narrow)
        wh_graph_record(call->graph, WHET_OUT_OF_MEMORY);
    whet_tensor tensor = wh_tensor_over(narrow, WHET_F32, &term->shape);
    return term->value = whet_graph_constant(call->graph, &tensor);
}

wh_term *wh_term_setting(wh_call *call, int place, const char *attribute)
{
    const wh_onnx_attribute *list = wh_onnx_attribute_of(call->node, attribute);
    if (!list)
        return place == WH_ABSENT ? NULL : call->in[place];
    bool floats = list->kind == WH_KIND_FLOAT || list->kind == WH_KIND_FLOATS;
    wh_term *term =
        wh_term_known(call, floats ? WH_ONNX_FLOAT : WH_ONNX_INT64, WH_SHAPE((int64_t)list->count));
    for (size_t i = 0; wh_graph_ok(call->graph) && i < list->count; i++)
        term->numbers[i] = floats ? list->floats[i] : (double)list->ints[i];
    return term;
}

int wh_term_axis(wh_call *call, int64_t axis, int rank)
{
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    wh_graph_record(call->graph, WH_FAIL(WHET_BAD_FILE, "there is no axis %lld among %d",
                                         (long long)axis, rank));
    return 0;
}

void wh_term_give(wh_call *call, int place, wh_term *term)
{
    if (place < call->node->out_count && call->node->out[place] != WH_ABSENT)
        call->translation->terms[call->node->out[place]] = term;
}

wh_term *wh_term_as(wh_call *call, const wh_term *x, int type)
{
    return keep(call, (wh_term){type, x->shape, x->numbers, .value = x->numbers ? NULL : x->value});
}

/* ---- Arithmetic ---- */

/* The backends' formulas, in f64, which holds every size exactly. */
#define fabsf fabs
#define floorf floor
#define fmaxf fmax
#define fminf fmin
#define powf pow
#define rintf rint
#define EVALUATE(name, gradient, formula) \
    case WH_FUNCTION_##name: \
        return formula;

static double evaluate(int function, const double *in)
{
    double a = in[0], b = in[1], c = in[2], d = in[3], e = in[4], f = in[5];
    switch (function) {
        WH_POINTWISE(EVALUATE) /* NOLINT(bugprone-branch-clone,bugprone-narrowing-conversions) */
    default:
        return NAN;
    }
}

static wh_term *fold(wh_call *call, int function, int type, int count, wh_term *const *operands)
{
    wh_shape shape = {0};
    for (int i = 0; i < count; i++)
        shape.rank = WH_MAX(shape.rank, operands[i]->shape.rank);
    for (int back = 1; back <= shape.rank; back++) {
        int64_t *size = &shape.dim[shape.rank - back];
        *size = 1;
        for (int i = 0; i < count; i++)
            if (back <= operands[i]->shape.rank && *size == 1)
                *size = operands[i]->shape.dim[operands[i]->shape.rank - back];
    }
    wh_term *spread[WH_MAX_ARITY];
    for (int i = 0; i < count; i++)
        spread[i] = wh_term_count(operands[i]) == 1 ? operands[i]
                                                    : wh_term_expand(call, operands[i], shape);
    wh_term *result = wh_term_known(call, type, shape);
    for (int64_t at = 0, total = wh_term_count(result); wh_graph_ok(call->graph) && at < total;
         at++) {
        double in[WH_MAX_ARITY] = {0};
        for (int i = 0; i < count; i++)
            in[i] = spread[i]->numbers[wh_term_count(spread[i]) == 1 ? 0 : at];
        double number = evaluate(function, in);
        WH_NEED(call, type == WH_ONNX_FLOAT || isfinite(number), "it divides an integer by zero");
        result->numbers[at] = type == WH_ONNX_FLOAT ? (float)number : trunc(number);
    }
    return result;
}

wh_term *wh_term_map(wh_call *call, int function, int count, wh_term *const *operands)
{
    int type = operands[function == WH_FUNCTION_select]->type;
    bool known = true;
    for (int i = 0; i < count; i++) {
        known &= operands[i]->numbers != NULL;
        if (operands[i]->type == WH_ONNX_FLOAT && (i > 0 || function != WH_FUNCTION_select))
            type = WH_ONNX_FLOAT;
    }
    if (known)
        return fold(call, function, type, count, operands);
    whet_value *values[WH_MAX_ARITY];
    for (int i = 0; i < count; i++)
        values[i] = wh_term_value(call, operands[i]);
    /* 16 bits hold few integers. */
    bool keep_f32 = call->graph->keep_f32;
    call->graph->keep_f32 |= type != WH_ONNX_FLOAT && type != WH_ONNX_BOOL;
    wh_node *node = wh_emit(call->graph, &wh_pointwise_ops[function], NULL, count, values);
    call->graph->keep_f32 = keep_f32;
    return wh_term_of(call, type, wh_first_output(node));
}

wh_term *wh_term_exact(wh_call *call, wh_term *x)
{
    wh_term *limit = wh_term_scalar(call, x->type, WH_LARGEST_EXACT_INTEGER);
    return WH_TERM(call, select, WH_TERM(call, less, WH_TERM(call, abs, x), limit), x,
                   wh_term_scalar(call, x->type, NAN));
}
