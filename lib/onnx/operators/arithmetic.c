/* ONNX's pointwise operators: arithmetic, activations, comparisons and casts. */
#include "onnx/operators/operators.h"

#include <math.h>

static wh_term *attribute(wh_call *call, const char *name, double otherwise)
{
    return WH_FLOAT(call, wh_onnx_float(call->node, name, (float)otherwise));
}

/* A number of x's own type, so that integers stay integers. */
static wh_term *like(wh_call *call, const wh_term *x, double number)
{
    return wh_term_scalar(call, x->type, number);
}

static wh_term *plain(wh_call *call)
{
    return wh_term_map(call, call->variant, call->node->in_count, call->in);
}

static bool is_near(const whet_value *value, double number)
{
    return value->kind == WH_CONSTANT && wh_shape_count(&value->shape) == 1 &&
           fabs(*(const float *)value->blob->data / number - 1) < 2e-7;
}

/* x, if the value is x + number, x * number or x / number, as `function` says. Otherwise NULL. */
static whet_value *undo(const whet_value *value, int function, double number)
{
    const wh_node *node = value ? value->producer : NULL;
    if (!node || node->op != &wh_pointwise_ops[function])
        return NULL;
    for (int i = function == WH_FUNCTION_divide; i < 2; i++)
        if (is_near(node->in[i], number) && wh_shape_equal(&node->in[!i]->shape, &value->shape))
            return node->in[!i];
    return NULL;
}

/* Whether the gate is 1 + erf(x / sqrt(2)). */
static bool is_gelu_gate(const whet_value *gate, const whet_value *x)
{
    const whet_value *error = undo(gate, WH_FUNCTION_add, 1);
    const wh_node *node = error ? error->producer : NULL;
    return x && node && node->op == WH_POINTWISE_OP(erf) &&
           (undo(node->in[0], WH_FUNCTION_divide, M_SQRT2) == x ||
            undo(node->in[0], WH_FUNCTION_multiply, M_SQRT1_2) == x);
}

/* x, if a times b is x * gate * 0.5 in any order. Otherwise NULL. */
static whet_value *find_gelu_input(whet_value *a, const whet_value *b)
{
    whet_value *halved = undo(a, WH_FUNCTION_multiply, 0.5);
    if (is_gelu_gate(b, halved))
        return halved;
    if (is_gelu_gate(undo(b, WH_FUNCTION_multiply, 0.5), a))
        return a;
    const wh_node *node = a->producer;
    if (!node || node->op != WH_POINTWISE_OP(multiply) || !is_near(b, 0.5) ||
        b->shape.rank > a->shape.rank)
        return NULL;
    return is_gelu_gate(node->in[1], node->in[0])   ? node->in[0]
           : is_gelu_gate(node->in[0], node->in[1]) ? node->in[1]
                                                    : NULL;
}

/* Exporters spell SiLU as x * sigmoid(x), and GELU with the error function. */
static wh_term *product(wh_call *call)
{
    for (int i = 0; i < 2; i++) {
        whet_value *gate = call->in[i]->numbers ? NULL : call->in[i]->value;
        const wh_node *node = gate ? gate->producer : NULL;
        if (node && node->op == WH_POINTWISE_OP(sigmoid) && node->in[0] == call->in[!i]->value)
            return WH_TERM(call, silu, call->in[!i]);
    }
    wh_term *result = WH_TERM(call, multiply, call->in[0], call->in[1]);
    const wh_node *node = result->numbers ? NULL : result->value->producer;
    for (int i = 0; node && i < 2; i++) {
        whet_value *x = find_gelu_input(node->in[i], node->in[!i]);
        if (x)
            return WH_TERM(call, gelu, wh_term_of(call, WH_ONNX_FLOAT, x));
    }
    return result;
}

static wh_term *identity(wh_call *call)
{
    return call->in[0];
}

static wh_term *variadic(wh_call *call)
{
    wh_term *result = call->in[0];
    for (int i = 1; i < call->node->in_count; i++)
        result = wh_term_map(call, call->variant, 2, (wh_term *[]){result, call->in[i]});
    return wh_onnx_is(call->node, "Mean")
               ? WH_TERM(call, divide, result, WH_FLOAT(call, call->node->in_count))
               : result;
}

static wh_term *ceiling(wh_call *call)
{
    return WH_TERM(call, negate, WH_TERM(call, floor, WH_TERM(call, negate, call->in[0])));
}

static wh_term *truncated(wh_call *call, wh_term *x)
{
    wh_term *size = WH_TERM(call, floor, WH_TERM(call, abs, x));
    return WH_TERM(call, select, WH_TERM(call, less, x, like(call, x, 0)),
                   WH_TERM(call, negate, size), size);
}

static wh_term *reciprocal(wh_call *call)
{
    return WH_TERM(call, divide, WH_FLOAT(call, 1), call->in[0]);
}

static wh_term *sign(wh_call *call)
{
    wh_term *zero = like(call, call->in[0], 0);
    return WH_TERM(call, subtract, WH_TERM(call, less, zero, call->in[0]),
                   WH_TERM(call, less, call->in[0], zero));
}

static wh_term *power(wh_call *call)
{
    wh_term *x = call->in[0];
    wh_term *exponent = call->in[1];
    if (exponent->numbers && exponent->shape.rank <= x->shape.rank &&
        wh_term_count(exponent) == 1 && exponent->numbers[0] == 2)
        return WH_TERM(call, multiply, x, x);
    wh_term *result = WH_TERM(call, power, x, exponent);
    return x->type == WH_ONNX_FLOAT ? result : wh_term_as(call, truncated(call, result), x->type);
}

/* Rounded towards 0. A quotient in f32 may be one off, which its product shows. */
static wh_term *whole_quotient(wh_call *call, wh_term *a, wh_term *b)
{
    wh_term *top = WH_TERM(call, abs, a);
    wh_term *bottom = WH_TERM(call, abs, b);
    wh_term *size = WH_TERM(call, floor, WH_TERM(call, divide, top, bottom));
    wh_term *rest = WH_TERM(call, subtract, top, WH_TERM(call, multiply, size, bottom));
    wh_term *zero = like(call, a, 0);
    size = WH_TERM(
        call, subtract, WH_TERM(call, add, size, like(call, a, 1)),
        WH_TERM(call, add, WH_TERM(call, less, rest, zero), WH_TERM(call, less, rest, bottom)));
    return WH_TERM(call, select, WH_TERM(call, less, WH_TERM(call, multiply, a, b), zero),
                   WH_TERM(call, subtract, zero, size), size);
}

static wh_term *divide(wh_call *call)
{
    wh_term *a = call->in[0];
    wh_term *b = call->in[1];
    return a->type == WH_ONNX_FLOAT || (a->numbers && b->numbers) ? WH_TERM(call, divide, a, b)
                                                                  : whole_quotient(call, a, b);
}

static wh_term *running_modulo(wh_call *call, wh_term *a, wh_term *b)
{
    wh_term *rest =
        WH_TERM(call, subtract, a, WH_TERM(call, multiply, whole_quotient(call, a, b), b));
    if (wh_onnx_int(call->node, "fmod", 0))
        return rest;
    wh_term *differs = WH_TERM(call, less, WH_TERM(call, multiply, rest, b), like(call, a, 0));
    return WH_TERM(call, select, differs, WH_TERM(call, add, rest, b), rest);
}

static wh_term *modulo(wh_call *call)
{
    if (!call->in[0]->numbers || !call->in[1]->numbers)
        return running_modulo(call, call->in[0], call->in[1]);
    wh_shape shape = WH_TERM(call, add, call->in[0], call->in[1])->shape;
    wh_term *a = wh_term_expand(call, call->in[0], shape);
    wh_term *b = wh_term_expand(call, call->in[1], shape);
    wh_term *result = wh_term_known(call, a->type, shape);
    bool signed_like_b = !wh_onnx_int(call->node, "fmod", 0);
    for (int64_t i = 0; i < wh_term_count(result); i++) {
        WH_NEED(call, a->type == WH_ONNX_FLOAT || b->numbers[i] != 0,
                "it divides an integer by zero");
        double rest = fmod(a->numbers[i], b->numbers[i]);
        result->numbers[i] =
            rest +
            (signed_like_b && rest != 0 && (rest < 0) != (b->numbers[i] < 0) ? b->numbers[i] : 0);
    }
    return result;
}

/* ---- Activations ---- */

static wh_term *clip(wh_call *call)
{
    wh_term *x = call->in[0];
    wh_term *bounds[] = {wh_term_setting(call, 1, "min"), wh_term_setting(call, 2, "max")};
    for (int i = 0; i < 2; i++)
        bounds[i] = bounds[i] ? wh_term_reshape(call, bounds[i], (wh_shape){0}) : NULL;
    if (bounds[0] && bounds[1] && bounds[0]->numbers && bounds[1]->numbers &&
        bounds[0]->numbers[0] <= bounds[1]->numbers[0])
        return WH_TERM(call, clamp, x, bounds[0], bounds[1]);
    x = bounds[0] ? WH_TERM(call, maximum, x, bounds[0]) : x;
    return bounds[1] ? WH_TERM(call, minimum, x, bounds[1]) : x;
}

static wh_term *where_positive(wh_call *call, wh_term *otherwise)
{
    return WH_TERM(call, select, WH_TERM(call, less, WH_FLOAT(call, 0), call->in[0]), call->in[0],
                   otherwise);
}

static wh_term *leaky_relu(wh_call *call)
{
    wh_term *slope = call->in[1] ? call->in[1] : attribute(call, "alpha", 0.01);
    /* Before opset 7, a list of slopes is per channel. */
    while (call->opset < 7 && slope->shape.rank > 0 &&
           slope->shape.rank < call->in[0]->shape.rank - 1) {
        wh_shape shape = slope->shape;
        shape.dim[shape.rank++] = 1;
        slope = wh_term_reshape(call, slope, shape);
    }
    return wh_term_as(call, where_positive(call, WH_TERM(call, multiply, call->in[0], slope)),
                      call->in[0]->type);
}

enum { ELU, CELU, SELU };

static wh_term *elu(wh_call *call)
{
    wh_term *alpha = attribute(call, "alpha", call->variant == SELU ? 1.6732632423543773 : 1);
    /* The branch that is not taken must not overflow, or its gradient would be NaN. */
    wh_term *negative = WH_TERM(call, select, WH_TERM(call, less, WH_FLOAT(call, 0), call->in[0]),
                                WH_FLOAT(call, 0), call->in[0]);
    if (call->variant == CELU)
        negative = WH_TERM(call, divide, negative, alpha);
    wh_term *result =
        where_positive(call, WH_TERM(call, multiply, WH_TERM(call, expm1, negative), alpha));
    return call->variant == SELU
               ? WH_TERM(call, multiply, result, attribute(call, "gamma", 1.0507009873554805))
               : result;
}

static wh_term *thresholded_relu(wh_call *call)
{
    wh_term *above = WH_TERM(call, less, attribute(call, "alpha", 1), call->in[0]);
    return WH_TERM(call, select, above, call->in[0], WH_FLOAT(call, 0));
}

static wh_term *hard_sigmoid(wh_call *call)
{
    wh_term *alpha = attribute(call, "alpha", 0.2);
    wh_term *beta = attribute(call, "beta", 0.5);
    if (alpha->numbers[0] == 1.0F / 6 && beta->numbers[0] == 0.5)
        return WH_TERM(call, hard_sigmoid, call->in[0]);
    wh_term *line = WH_TERM(call, add, WH_TERM(call, multiply, call->in[0], alpha), beta);
    return WH_TERM(call, clamp, line, WH_FLOAT(call, 0), WH_FLOAT(call, 1));
}

static wh_term *gelu(wh_call *call)
{
    wh_term *x = call->in[0];
    if (strcmp(wh_onnx_text(call->node, "approximate", "none"), "none") == 0)
        return WH_TERM(call, gelu, x);
    /* (1 + tanh(u)) / 2 is sigmoid(2u). */
    double gain = 2 * sqrt(2 / M_PI);
    wh_term *cubic =
        WH_TERM(call, multiply, WH_TERM(call, multiply, x, x), WH_FLOAT(call, gain * 0.044715));
    wh_term *u = WH_TERM(call, multiply, x, WH_TERM(call, add, cubic, WH_FLOAT(call, gain)));
    return WH_TERM(call, multiply, x, WH_TERM(call, sigmoid, u));
}

static wh_term *mish(wh_call *call)
{
    return WH_TERM(call, multiply, call->in[0],
                   WH_TERM(call, tanh, WH_TERM(call, softplus, call->in[0])));
}

static wh_term *swish(wh_call *call)
{
    wh_term *gate =
        WH_TERM(call, sigmoid, WH_TERM(call, multiply, call->in[0], attribute(call, "alpha", 1)));
    return WH_TERM(call, multiply, call->in[0], gate);
}

static wh_term *softsign(wh_call *call)
{
    return WH_TERM(call, divide, call->in[0],
                   WH_TERM(call, add, WH_TERM(call, abs, call->in[0]), WH_FLOAT(call, 1)));
}

/* It drops while whet trains the model, whatever mode the file was exported in. */
static wh_term *dropout(wh_call *call)
{
    wh_term *x = call->in[0];
    wh_term *ratio = wh_term_setting(call, 1, "ratio");
    double share = ratio && wh_term_count(ratio) == 1 ? ratio->numbers[0] : 0.5;
    if (call->in[2] && wh_term_count(call->in[2]) == 1 && call->in[2]->numbers[0] != 0 &&
        share != 0)
        return WH_REFUSE(
            call, "it drops at random even in prediction; export the model in evaluation mode");
    if (call->node->out_count > 1 && wh_term_count(x) > 0) {
        wh_term *kept = wh_term_of(call, WH_ONNX_BOOL, wh_number(call->graph, 1));
        wh_term_give(call, 1, wh_term_expand(call, kept, x->shape));
    }
    if (x->numbers || x->shape.rank == 0 || share == 0)
        return x;
    return wh_term_of(call, x->type, whet_op_dropout(call->graph, x->value, (float)share));
}

/* ---- Truth values ---- */

static wh_term *negation(wh_call *call, wh_term *x)
{
    return wh_term_as(call, WH_TERM(call, equal, x, like(call, x, 0)), WH_ONNX_BOOL);
}

enum { EQUAL = 1, LESS = 2, GREATER = 4 };

static wh_term *compare(wh_call *call)
{
    wh_term *a = call->in[call->variant & GREATER ? 1 : 0];
    wh_term *b = call->in[call->variant & GREATER ? 0 : 1];
    wh_term *result =
        call->variant == EQUAL ? WH_TERM(call, equal, a, b) : WH_TERM(call, less, a, b);
    if (call->variant & EQUAL && call->variant != EQUAL)
        result = WH_TERM(call, add, result, WH_TERM(call, equal, a, b));
    return wh_term_as(call, result, WH_ONNX_BOOL);
}

static wh_term *logical_not(wh_call *call)
{
    return negation(call, call->in[0]);
}

static wh_term *exclusive_or(wh_call *call)
{
    return negation(call, WH_TERM(call, equal, call->in[0], call->in[1]));
}

static wh_term *is_nan(wh_call *call)
{
    return negation(call, WH_TERM(call, equal, call->in[0], call->in[0]));
}

static wh_term *cast(wh_call *call)
{
    wh_term *x = call->in[0];
    int type = call->in[1] ? call->in[1]->type : (int)wh_onnx_int(call->node, "to", 0);
    WH_NEED(call, type != 0, "it does not say to what type");
    if (type == WH_ONNX_BOOL)
        return negation(call, negation(call, x));
    if (type == WH_ONNX_FLOAT || type == x->type || x->type == WH_ONNX_BOOL)
        return wh_term_as(call, x, type);
    if (x->type == WH_ONNX_FLOAT)
        return x->numbers ? wh_term_as(call, truncated(call, x), type)
                          : wh_term_exact(call, wh_term_as(call, truncated(call, x), type));
    if (type != WH_ONNX_INT32 && type != WH_ONNX_INT64)
        return WH_REFUSE(call, "a cast from %s to %s may wrap around, which whet does not do",
                         wh_onnx_type_name(x->type), wh_onnx_type_name(type));
    return wh_term_as(call, x, type);
}

#define UNARY(name, function) \
    { \
        name, plain, 1, 1, "", .variant = WH_FUNCTION_##function \
    }
#define BINARY(name, function) \
    { \
        name, plain, 2, 2, "", GROWS, .variant = WH_FUNCTION_##function \
    }
#define GROWS .traits = WH_GROWS_INTEGERS
#define EXACT .traits = WH_INTEGERS
#define SAME .traits = (WH_INTEGERS | WH_MOVES)

/* clang-format off */
const wh_onnx_operator wh_onnx_arithmetic[] = {
    BINARY("Add", add),
    BINARY("Sub", subtract),
    {"Mul", product, 2, 2, "", GROWS},
    {"Div", divide, 2, 2, "", GROWS},
    UNARY("Relu", relu),
    {"Abs", plain, 1, 1, "", GROWS, .variant = WH_FUNCTION_abs},
    {"Neg", plain, 1, 1, "", GROWS, .variant = WH_FUNCTION_negate},
    UNARY("Exp", exp),
    UNARY("Log", log),
    UNARY("Sqrt", sqrt),
    UNARY("Erf", erf),
    UNARY("Sin", sin),
    UNARY("Cos", cos),
    UNARY("Floor", floor),
    UNARY("Round", round),
    UNARY("Sigmoid", sigmoid),
    UNARY("Tanh", tanh),
    UNARY("Softplus", softplus),
    UNARY("HardSwish", hard_swish),
    {"Sum", variadic, 1, WH_MANY, "", GROWS, .variant = WH_FUNCTION_add},
    {"Mean", variadic, 1, WH_MANY, "", .variant = WH_FUNCTION_add},
    {"Max", variadic, 1, WH_MANY, "", EXACT, .variant = WH_FUNCTION_maximum},
    {"Min", variadic, 1, WH_MANY, "", EXACT, .variant = WH_FUNCTION_minimum},
    {"Ceil", ceiling, 1, 1, "", .traits = 0},
    {"Reciprocal", reciprocal, 1, 1, "", .traits = 0},
    {"Sign", sign, 1, 1, "", EXACT},
    {"Pow", power, 2, 2, "", .traits = 0},
    {"Mod", modulo, 2, 2, "fmod:i", GROWS},
    {"Clip", clip, 1, 3, "min:f max:f", EXACT},
    {"LeakyRelu", leaky_relu, 1, 1, "alpha:f", .traits = 0},
    {"PRelu", leaky_relu, 2, 2, "", .traits = WH_HAS_WEIGHTS},
    {"Elu", elu, 1, 1, "alpha:f", .variant = ELU},
    {"Celu", elu, 1, 1, "alpha:f", .variant = CELU},
    {"Selu", elu, 1, 1, "alpha:f gamma:f", .variant = SELU},
    {"ThresholdedRelu", thresholded_relu, 1, 1, "alpha:f", .traits = 0},
    {"HardSigmoid", hard_sigmoid, 1, 1, "alpha:f beta:f", .traits = 0},
    {"Gelu", gelu, 1, 1, "approximate:s=none|tanh", .traits = 0},
    {"Mish", mish, 1, 1, "", .traits = 0},
    {"Swish", swish, 1, 1, "alpha:f", .traits = 0},
    {"Softsign", softsign, 1, 1, "", .traits = 0},
    {"Dropout", dropout, 1, 3, "ratio:f seed:i is_test:i=1", .settings = 6},
    {"Equal", compare, 2, 2, "", EXACT, .variant = EQUAL},
    {"Less", compare, 2, 2, "", EXACT, .variant = LESS},
    {"LessOrEqual", compare, 2, 2, "", EXACT, .variant = LESS | EQUAL},
    {"Greater", compare, 2, 2, "", EXACT, .variant = GREATER},
    {"GreaterOrEqual", compare, 2, 2, "", EXACT, .variant = GREATER | EQUAL},
    {"And", plain, 2, 2, "", EXACT, .variant = WH_FUNCTION_minimum},
    {"Or", plain, 2, 2, "", EXACT, .variant = WH_FUNCTION_maximum},
    {"Xor", exclusive_or, 2, 2, "", EXACT},
    {"Not", logical_not, 1, 1, "", EXACT},
    {"IsNaN", is_nan, 1, 1, "", EXACT},
    {"Where", plain, 3, 3, "", EXACT, .variant = WH_FUNCTION_select},
    {"Identity", identity, 1, 1, "", SAME},
    /* The other attributes concern only types of 8 bits. */
    {"Cast", cast, 1, 1, "to:i=1|2|3|4|5|6|7|9|12|13 saturate:i round_mode:s", SAME},
    {"CastLike", cast, 2, 2, "saturate:i round_mode:s", SAME},
    {.name = NULL},
};
/* clang-format on */
