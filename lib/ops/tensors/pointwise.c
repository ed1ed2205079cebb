/* Pointwise operators: broadcasting, gradient rules and public builders. */
#include "ops/ops.h"
#include <math.h>

static whet_status infer_broadcast(wh_node *node)
{
    wh_shape *out = &node->out[0]->shape;
    for (int i = 0; i < node->in_count; i++)
        out->rank = WH_MAX(out->rank, node->in[i]->shape.rank);
    for (int axis = 0; axis < out->rank; axis++)
        out->dim[axis] = 1;
    for (int i = 0; i < node->in_count; i++) {
        const wh_shape *in = &node->in[i]->shape;
        for (int axis = 0; axis < in->rank; axis++) {
            int64_t *size = &out->dim[out->rank - in->rank + axis];
            WH_REQUIRE(*size == 1 || in->dim[axis] == 1 || wh_sizes_agree(*size, in->dim[axis]),
                       "shapes %s and %s do not broadcast", wh_show(&node->in[0]->shape).text,
                       wh_show(in).text);
            if (*size == 1 || (*size == WHET_UNKNOWN && in->dim[axis] != 1))
                *size = in->dim[axis];
        }
    }
    return WHET_OK;
}

/* These rules give gradients in the output's shape; the gradient pass sums away any broadcast. */

static void pass_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = dy;
}

static void add_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = dy;
    dx[1] = dy;
}

static void subtract_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                              whet_value **dx)
{
    dx[0] = dy;
    dx[1] = WH_MAP(graph, negate, dy);
}

static void multiply_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                              whet_value **dx)
{
    dx[0] = WH_MAP(graph, multiply, dy, node->in[1]);
    dx[1] = WH_MAP(graph, multiply, dy, node->in[0]);
}

/* The straight-through estimator, which takes no notice of rounding. */
static void scaling_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                             whet_value **dx)
{
    dx[0] = WH_MAP(graph, multiply, dy, node->in[1]);
}

static void divide_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_MAP(graph, divide, dy, node->in[1]);
    dx[1] = WH_MAP(graph, negate, WH_MAP(graph, multiply, dx[0], node->out[0]));
}

/* The operand that was chosen takes the gradient, and a tie splits it. */
static void extreme_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                             whet_value **dx)
{
    int low = node->op == WH_POINTWISE_OP(maximum) ? 1 : 0;
    whet_value *first_wins = WH_MAP(graph, less, node->in[low], node->in[1 - low]);
    whet_value *tied = WH_MAP(graph, equal, node->in[0], node->in[1]);
    whet_value *share = WH_MAP(graph, select, tied, wh_number(graph, 0.5), first_wins);
    dx[0] = WH_MAP(graph, multiply, dy, share);
    dx[1] = WH_MAP(graph, subtract, dy, dx[0]);
}

static void negate_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_MAP(graph, negate, dy);
}

static void abs_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    whet_value *rising = WH_MAP(graph, where_positive, dy, node->in[0]);
    whet_value *falling = WH_MAP(graph, where_positive, dy, WH_MAP(graph, negate, node->in[0]));
    dx[0] = WH_MAP(graph, subtract, rising, falling);
}

static void exp_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_MAP(graph, multiply, dy, node->out[0]);
}

static void log_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_MAP(graph, divide, dy, node->in[0]);
}

static void sqrt_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_MAP(graph, divide, dy, WH_MAP(graph, add, node->out[0], node->out[0]));
}

static void relu_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_MAP(graph, where_positive, dy, node->out[0]);
}

static void sigmoid_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                             whet_value **dx)
{
    whet_value *complement = WH_MAP(graph, subtract, wh_number(graph, 1), node->out[0]);
    dx[0] = WH_MAP(graph, multiply, dy, WH_MAP(graph, multiply, node->out[0], complement));
}

static void tanh_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    whet_value *square = WH_MAP(graph, multiply, node->out[0], node->out[0]);
    dx[0] = WH_MAP(graph, multiply, dy, WH_MAP(graph, subtract, wh_number(graph, 1), square));
}

static void softplus_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                              whet_value **dx)
{
    dx[0] = WH_MAP(graph, multiply, dy, WH_MAP(graph, sigmoid, node->in[0]));
}

/* From the input: a bound that 16 bits cannot hold would never equal the stored result. */
static void clamp_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_MAP(graph, where_between, dy, node->in[0], node->in[1], node->in[2]);
}

static void hard_sigmoid_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                                  whet_value **dx)
{
    whet_value *sloped = WH_MAP(graph, multiply, dy, wh_number(graph, 1.0 / 6));
    dx[0] = WH_MAP(graph, where_between, sloped, node->in[0], wh_number(graph, -3),
                   wh_number(graph, 3));
}

static void hard_swish_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                                whet_value **dx)
{
    dx[0] = WH_MAP(graph, hard_swish_backward, dy, node->in[0]);
}

static void silu_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_MAP(graph, silu_backward, dy, node->in[0], WH_MAP(graph, sigmoid, node->in[0]));
}

static void gelu_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_MAP(graph, gelu_backward, dy, node->in[0]);
}

static void erf_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    whet_value *square = WH_MAP(graph, multiply, node->in[0], node->in[0]);
    whet_value *bell = WH_MAP(graph, exp, WH_MAP(graph, negate, square));
    dx[0] =
        WH_MAP(graph, multiply, WH_MAP(graph, multiply, dy, wh_number(graph, M_2_SQRTPI)), bell);
}

static void expm1_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_MAP(graph, multiply, dy, WH_MAP(graph, exp, node->in[0]));
}

static void power_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    whet_value *lowered = WH_MAP(graph, subtract, node->in[1], wh_number(graph, 1));
    whet_value *slope =
        WH_MAP(graph, multiply, node->in[1], WH_MAP(graph, power, node->in[0], lowered));
    whet_value *growth = WH_MAP(graph, multiply, node->out[0], WH_MAP(graph, log, node->in[0]));
    dx[0] = WH_MAP(graph, multiply, dy, slope);
    dx[1] = WH_MAP(graph, where_positive, WH_MAP(graph, multiply, dy, growth), node->in[0]);
}

static void sin_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_MAP(graph, multiply, dy, WH_MAP(graph, cos, node->in[0]));
}

static void cos_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    dx[0] = WH_MAP(graph, negate, WH_MAP(graph, multiply, dy, WH_MAP(graph, sin, node->in[0])));
}

static void select_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    whet_value *zero = wh_number(graph, 0);
    dx[1] = WH_MAP(graph, select, node->in[0], dy, zero);
    dx[2] = WH_MAP(graph, select, node->in[0], zero, dy);
}

#define DEFINE(label, rule, expression) \
    {.name = #label, \
     .output_count = 1, \
     .infer = infer_broadcast, \
     .gradient = (rule), \
     .precision = \
         WH_FUNCTION_##label <= WH_FUNCTION_assign ? WH_PRECISION_KEEP : WH_PRECISION_FOLLOW, \
     .formula = #expression, \
     .function = WH_FUNCTION_##label, \
     .writes_state = WH_FUNCTION_##label == WH_FUNCTION_assign},

const wh_op wh_pointwise_ops[WH_FUNCTION_COUNT] = {WH_POINTWISE(DEFINE)};

whet_value *wh_convert(whet_graph *graph, whet_value *x, whet_dtype dtype, whet_layout layout)
{
    whet_value *copy = WH_MAP(graph, copy, x);
    if (copy) {
        copy->dtype = dtype;
        copy->layout = layout;
    }
    return copy;
}

static whet_status infer_integers(wh_node *node)
{
    node->out[0]->shape = node->in[0]->shape;
    node->out[0]->dtype = WHET_I32;
    return WHET_OK;
}

static bool lower_integers(whet_graph *graph, const wh_node *node, whet_value **out)
{
    out[0] = wh_convert(graph, node->in[0], WHET_I32, WHET_LAYOUT_AUTO);
    return true;
}

whet_value *wh_to_integers(whet_graph *graph, whet_value *x)
{
    static const wh_op to_integers = {
        .name = "to_integers", .output_count = 1, .infer = infer_integers, .lower = lower_integers};
    return WH_APPLY(graph, &to_integers, NULL, x);
}

whet_status wh_require_floats(const wh_node *node)
{
    for (int i = 0; i < node->in_count; i++)
        WH_REQUIRE(wh_is_float(node->in[i]->dtype),
                   "operand %d is %s, and %s takes floating-point values", i + 1,
                   wh_dtype_name(node->in[i]->dtype), node->op->name);
    return WHET_OK;
}

/* Users get no integer arithmetic, since it would silently be done in f32. */
static whet_value *on_floats(whet_graph *graph, whet_value *result)
{
    if (result)
        wh_graph_record(graph,
                        wh_in_context(wh_require_floats(result->producer), result->producer->name));
    return wh_graph_ok(graph) ? result : NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): these define functions */
#define UNARY(name) \
    whet_value *whet_op_##name(whet_graph *graph, whet_value *x) \
    { \
        return on_floats(graph, WH_MAP(graph, name, x)); \
    }

#define BINARY(name) \
    whet_value *whet_op_##name(whet_graph *graph, whet_value *a, whet_value *b) \
    { \
        return on_floats(graph, WH_MAP(graph, name, a, b)); \
    }

/* NOLINTEND(bugprone-macro-parentheses) */

BINARY(add)
BINARY(subtract)
BINARY(multiply)
BINARY(divide)
BINARY(maximum)
BINARY(minimum)
UNARY(negate)
UNARY(abs)
UNARY(exp)
UNARY(log)
UNARY(sqrt)
UNARY(relu)
UNARY(sigmoid)
UNARY(tanh)
UNARY(hard_sigmoid)
UNARY(hard_swish)
UNARY(silu)
UNARY(gelu)
UNARY(sin)
UNARY(cos)
UNARY(detach)

whet_value *whet_op_clamp(whet_graph *graph, whet_value *x, float low, float high)
{
    if (!(low <= high))
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT,
                             "clamp: the bounds %g and %g are out of order", low, high);
    return on_floats(graph, WH_MAP(graph, clamp, x, wh_number(graph, low), wh_number(graph, high)));
}
