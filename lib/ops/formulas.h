/* The pointwise operators. One row here gives an operator its kernel on every backend. */
#ifndef WH_OPS_FORMULAS_H
#define WH_OPS_FORMULAS_H

#include "graph/graph.h"

#include <math.h>

#define WH_MAX_ARITY 6

/* A GPU has its own forms of these. The first two are for GELU: the normal distribution below x,
 * and its density's shape. */
static inline float wh_normal_share(float x)
{
    return 0.5F + 0.5F * erff(x * 0.70710678F);
}

static inline float wh_bell(float x)
{
    return expf(-0.5F * x * x);
}

static inline float wh_gelu(float x)
{
    return x * wh_normal_share(x);
}

static inline float wh_rectify(float x)
{
    return x < 0 ? 0.0F : x;
}

static inline float wh_times_sigmoid(float factor, float x)
{
    return factor / (1 + expf(-x));
}

/* `zero` is a whole number. */
static inline float wh_round_to_byte(float x, float zero)
{
    return fminf(fmaxf(rintf(x) + zero, 0.0F), 255.0F);
}

/* X(name, gradient rule in pointwise.c, formula). Operands broadcast, and are read as f32 from any
 * type, so integers are exact up to 2^24. Comparisons are ordered so that a NaN passes through. */
/* clang-format off */
#define WH_POINTWISE(X) \
    X(copy,            pass_gradient,     a) \
    X(assign,          NULL,              b) \
    X(detach,          NULL,              a) \
    X(add,             add_gradient,      a + b) \
    X(subtract,        subtract_gradient, a - b) \
    X(multiply,        multiply_gradient, a * b) \
    X(divide,          divide_gradient,   a / b) \
    X(maximum,         extreme_gradient,  a > b || a != a ? a : b) \
    X(minimum,         extreme_gradient,  a < b || a != a ? a : b) \
    X(negate,          negate_gradient,   -a) \
    X(abs,             abs_gradient,      fabsf(a)) \
    X(exp,             exp_gradient,      expf(a)) \
    X(expm1,           expm1_gradient,    expm1f(a)) \
    X(log,             log_gradient,      logf(a)) \
    X(sqrt,            sqrt_gradient,     sqrtf(a)) \
    X(relu,            relu_gradient,     wh_rectify(a)) \
    X(sigmoid,         sigmoid_gradient,  wh_times_sigmoid(1.0F, a)) \
    X(tanh,            tanh_gradient,     tanhf(a)) \
    X(softplus,        softplus_gradient, (a < 0 ? 0.0F : a) + log1pf(expf(-fabsf(a)))) \
    X(clamp,           clamp_gradient,    a < b ? b : a > c ? c : a) \
    X(hard_sigmoid,    hard_sigmoid_gradient, a <= -3 ? 0.0F : a >= 3 ? 1.0F : a * (1.0F / 6) + 0.5F) \
    X(hard_swish,      hard_swish_gradient, a <= -3 ? 0.0F : a >= 3 ? a : a * (a * (1.0F / 6) + 0.5F)) \
    X(silu,            silu_gradient,     wh_times_sigmoid(a, a)) \
    X(gelu,            gelu_gradient,     wh_gelu(a)) \
    X(gelu_backward,   NULL,              a * (wh_normal_share(b) + 0.39894228F * b * wh_bell(b))) \
    X(erf,             erf_gradient,      erff(a)) \
    X(power,           power_gradient,    powf(a, b)) \
    X(sin,             sin_gradient,      sinf(a)) \
    X(cos,             cos_gradient,      cosf(a)) \
    X(floor,           NULL,              floorf(a)) \
    X(round,           NULL,              rintf(a)) \
    X(quantize,        scaling_gradient,  wh_round_to_byte(a * b, c)) \
    X(dequantize,      scaling_gradient,  (a - c) * b) \
    X(standardise,     wh_standardise_gradient, (a - b) * c) \
    X(where_between,   NULL,              b <= c || b >= d ? 0.0F : a) \
    X(hard_swish_backward, NULL,          b <= -3 ? 0.0F : b >= 3 ? a : a * (b * (1.0F / 3) + 0.5F)) \
    X(silu_backward,   NULL,              a * c * (1 + b * (1 - c))) \
    X(equal,           NULL,              a == b ? 1.0F : 0.0F) \
    X(less,            NULL,              a < b ? 1.0F : 0.0F) \
    X(is_finite,       NULL,              fabsf(a) <= 3.40282347e38F ? 1.0F : 0.0F) \
    X(select,          select_gradient,   a != 0 ? b : c) \
    X(where_positive,  NULL,              b <= 0 ? 0.0F : a) \
    X(normalise,       wh_fixed_norm_gradient, (a - b) * (c * d) + e) \
    X(normalise_batch, wh_batch_norm_gradient, (a - b) * (c * d) + e) \
    X(normalise_shared, wh_batch_norm_gradient, (a - b) * (c * d) + e) \
    X(centred_product, NULL,              a * (b - c)) \
    X(norm_backward,   NULL,              a * d + (b - c) * e + f)
/* clang-format on */

#define WH_POINTWISE_ENUM(name, gradient, formula) WH_FUNCTION_##name,
enum { WH_POINTWISE(WH_POINTWISE_ENUM) WH_FUNCTION_COUNT };

extern const wh_op wh_pointwise_ops[WH_FUNCTION_COUNT];

#define WH_POINTWISE_OP(name) (&wh_pointwise_ops[WH_FUNCTION_##name])

#endif
