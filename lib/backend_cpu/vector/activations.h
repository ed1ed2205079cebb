/* Activations of a vector, for the interpreter and the register epilogue alike. */

typedef uint32_t words __attribute__((vector_size(sizeof(vec))));

INLINE vec hard_swish(vec a)
{
    vec gate = multiply_add(a, splat(1.0F / 6), splat(0.5F));
    return at_least(a, splat(-3)) * at_most(at_least(gate, splat(0)), splat(1));
}

/* 1 + e^-a, where e^-a is 2^n e^r as in formulas.h. Added to 1, its smallest values do not matter,
 * so one factor 2^n is enough. That is infinite from n = 128 on. */
INLINE vec sigmoid_divisor(vec a)
{
    /* e^r in -r, to 1e-7 */
    static const float terms[] = {-0.00826153066F, 0.0418987311F, -0.166681141F,
                                  0.499991417F,    -0.999999523F, 1};
    const vec rounder = splat(0x1.8p23F + 127); /* leaves n's biased exponent in the low bits */
    vec x = at_most(at_least(a, splat(-89)), splat(80));
    vec shifted = multiply_add(x, splat(-1.44269504F), rounder);
    vec minus_r = multiply_add(shifted - rounder, splat(0.693147181F), x);
    vec power = splat(terms[0]);
    UNROLLED
    for (size_t i = 1; i < WH_COUNT(terms); i++)
        power = multiply_add(power, minus_r, splat(terms[i]));
    return multiply_add(power, (vec)((words)shifted << 23), splat(1));
}

INLINE vec sigmoid(vec a)
{
    return splat(1) / sigmoid_divisor(a);
}

INLINE vec silu(vec a)
{
    return a / sigmoid_divisor(a);
}
