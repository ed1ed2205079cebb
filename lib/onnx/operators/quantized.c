/* ONNX's operators on quantized tensors. The graph rounds only to unsigned bytes, so a signed one
 * is such a byte less 128. */
#include "onnx/operators/quantized.h"

#include "onnx/operators/operators.h"
#include "ops/layers/integer.h"

enum { SIGN_SHIFT = 128 };

/* A scale or a zero point, as one number or along the node's axis of x. */
static wh_term *along_axis(wh_call *call, wh_term *list, const wh_term *x)
{
    if (wh_term_count(list) == 1)
        return wh_term_reshape(call, list, (wh_shape){0});
    int axis = wh_term_axis(call, wh_onnx_int(call->node, "axis", 1), x->shape.rank);
    WH_NEED(call, list->shape.rank == 1 && list->shape.dim[0] == x->shape.dim[axis],
            "%s is not one number for each place along axis %d of %s", wh_show(&list->shape).text,
            axis, wh_show(&x->shape).text);
    call->touched = 1U << axis;
    wh_shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++)
        shape.dim[i] = i == axis ? shape.dim[i] : 1;
    return wh_term_reshape(call, list, shape);
}

static wh_term *zero_point(wh_call *call, wh_term *given, const wh_term *x, int shift)
{
    wh_term *zero =
        given ? wh_term_as(call, along_axis(call, given, x), WH_ONNX_FLOAT) : WH_FLOAT(call, 0);
    return shift ? WH_TERM(call, add, zero, WH_FLOAT(call, shift)) : zero;
}

/* Never folded, since a weight may be large. */
static wh_term *convert(wh_call *call, const wh_op *op, wh_term *x, wh_term *factor, wh_term *zero)
{
    whet_value *in[] = {wh_term_value(call, x), wh_term_value(call, factor),
                        wh_term_value(call, zero)};
    return wh_term_of(call, WH_ONNX_FLOAT, wh_first_output(wh_emit(call->graph, op, NULL, 3, in)));
}

/* A scale that follows from the data puts its ends on ties, which a reciprocal could round the
 * other way. */
static wh_term *to_bytes(wh_call *call, wh_term *x, wh_term *scale, wh_term *zero)
{
    if (!scale->numbers)
        return convert(call, WH_POINTWISE_OP(quantize), WH_TERM(call, divide, x, scale),
                       WH_FLOAT(call, 1), zero);
    return convert(call, WH_POINTWISE_OP(quantize), x,
                   WH_TERM(call, divide, WH_FLOAT(call, 1), scale), zero);
}

static wh_term *quantize(wh_call *call)
{
    wh_term *x = call->in[0];
    int type = call->in[2] ? call->in[2]->type : (int)wh_onnx_int(call->node, "output_dtype", 0);
    type = type ? type : WH_ONNX_UINT8;
    if (type != WH_ONNX_UINT8 && type != WH_ONNX_INT8)
        return WH_REFUSE(call, "whet quantizes to int8 and uint8, not to %s",
                         wh_onnx_type_name(type));
    int shift = type == WH_ONNX_INT8 ? SIGN_SHIFT : 0;
    wh_term *bytes = to_bytes(call, x, along_axis(call, call->in[1], x),
                              zero_point(call, call->in[2], x, shift));
    return wh_term_as(call, shift ? WH_TERM(call, subtract, bytes, WH_FLOAT(call, shift)) : bytes,
                      type);
}

static wh_term *dequantize(wh_call *call)
{
    wh_term *x = call->in[0];
    const wh_node *shift = x->type == WH_ONNX_INT8 && !x->numbers ? x->value->producer : NULL;
    const wh_node *rounding =
        shift && shift->op == WH_POINTWISE_OP(subtract) ? shift->in[0]->producer : NULL;
    bool is_shifted = rounding && rounding->op == WH_POINTWISE_OP(quantize);
    return convert(call, WH_POINTWISE_OP(dequantize),
                   is_shifted ? wh_term_of(call, WH_ONNX_UINT8, shift->in[0]) : x,
                   along_axis(call, call->in[1], x),
                   zero_point(call, call->in[2], x, is_shifted ? SIGN_SHIFT : 0));
}

static wh_term *largest(wh_call *call, wh_term *x)
{
    whet_value *all = wh_reshape(call->graph, wh_term_value(call, x), WH_SHAPE(wh_term_count(x)));
    wh_term *found = wh_term_of(call, WH_ONNX_FLOAT, whet_op_max(call->graph, all, 0, NULL, false));
    return WH_TERM(call, maximum, found, WH_FLOAT(call, 0));
}

static wh_term *quantize_dynamically(wh_call *call)
{
    wh_term *x = call->in[0];
    call->graph->keep_f32 = true;
    wh_term *depth = largest(call, WH_TERM(call, negate, x));
    wh_term *range = WH_TERM(call, add, largest(call, x), depth);
    wh_term *scale = WH_TERM(call, select, range, WH_TERM(call, divide, range, WH_FLOAT(call, 255)),
                             WH_FLOAT(call, 1));
    wh_term *zero = WH_TERM(call, round, WH_TERM(call, divide, depth, scale));
    wh_term *bytes = to_bytes(call, x, scale, zero);
    call->graph->keep_f32 = false;
    wh_term_give(call, 1, scale);
    wh_term_give(call, 2, wh_term_as(call, zero, WH_ONNX_UINT8));
    return wh_term_as(call, bytes, WH_ONNX_UINT8);
}

/* ConvInteger and MatMulInteger run as floats, since their zero points follow from the data. The
 * operands are scaled down, so that fp16 holds the sums. */
static wh_term *integer_product(wh_call *call)
{
    const double step = 0x1p-7;
    bool is_conv = call->variant;
    for (int i = 0; i < 2; i++) {
        wh_term *x = call->in[i];
        wh_term *zero =
            call->in[2 + i] ? wh_term_as(call, call->in[2 + i], WH_ONNX_FLOAT) : WH_FLOAT(call, 0);
        int64_t count = wh_term_count(zero);
        if (count == 1)
            zero = wh_term_reshape(call, zero, (wh_shape){0});
        else if (zero->shape.rank == 1 && (is_conv || i == 0))
            zero = wh_term_reshape(
                call, zero,
                wh_shape_make(is_conv ? x->shape.rank : 2,
                              (int64_t[WHET_MAX_RANK]){count, 1, 1, 1, 1, 1, 1, 1}));
        call->in[i] = convert(call, WH_POINTWISE_OP(dequantize), x, WH_FLOAT(call, step), zero);
        call->in[2 + i] = NULL;
    }
    call->variant = 0;
    wh_term *sums = wh_onnx_find_operator(is_conv ? "Conv" : "MatMul")->convert(call);
    call->graph->keep_f32 = true;
    sums = WH_TERM(call, round, WH_TERM(call, multiply, sums, WH_FLOAT(call, 1 / (step * step))));
    call->graph->keep_f32 = false;
    return wh_term_as(call, sums, WH_ONNX_INT32);
}

wh_term *wh_term_on_grid(wh_call *call, wh_term *weight, const wh_onnx_grid *grid)
{
    bool fits = grid->type != WH_ONNX_INT32 && weight->shape.rank > 1;
    for (int64_t i = 0; i < grid->count; i++)
        fits &= grid->zeros[i] == (grid->type == WH_ONNX_INT8 ? 0 : WH_WEIGHT_ZERO);
    if (!fits)
        return weight;
    wh_shape shape = grid->count == 1 ? (wh_shape){0} : weight->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = axis == grid->axis ? grid->count : 1;
    wh_term *scales = wh_term_known(call, WH_ONNX_FLOAT, shape);
    for (int64_t i = 0; wh_graph_ok(call->graph) && i < grid->count; i++)
        scales->numbers[i] = grid->scales[i];
    wh_term *zero = WH_FLOAT(call, WH_WEIGHT_ZERO);
    return convert(call, WH_POINTWISE_OP(dequantize), to_bytes(call, weight, scales, zero), scales,
                   zero);
}

/* clang-format off */
const wh_onnx_operator wh_onnx_quantized[] = {
    {"QuantizeLinear", quantize, 2, 3, "axis:i saturate:i block_size:i=0 output_dtype:i precision:i=0|1", WH_FAMILY_ALONG, .traits = WH_INTEGERS},
    {"DequantizeLinear", dequantize, 2, 3, "axis:i block_size:i=0 output_dtype:i=0|1", WH_FAMILY_ALONG, .traits = 0},
    {"DynamicQuantizeLinear", quantize_dynamically, 1, 1, "", WH_FAMILY_OTHER, .traits = WH_INTEGERS},
    {"MatMulInteger", integer_product, 2, 4, "", WH_FAMILY_OTHER, .traits = WH_INTEGERS},
    {"ConvInteger", integer_product, 2, 4, "auto_pad:s=NOTSET|VALID|SAME_UPPER|SAME_LOWER| kernel_shape:I strides:I dilations:I pads:I group:i",
     WH_FAMILY_OTHER, WH_INTEGERS, .variant = 1},
    {.name = NULL},
};
/* clang-format on */
