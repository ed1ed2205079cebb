/* Activations of a vector, for the interpreter and the register epilogue alike. */

typedef uint32_t words __attribute__((vector_size(sizeof(vec))));

INLINE vec hard_swish(vec a)
{
    vec gate = multiply_add(a, splat(1.0F / 6), splat(0.5F));
    return at_least(a, splat(-3)) * at_most(at_least(gate, splat(0)), splat(1));
}

/* The highest power comes first. */
INLINE vec horner(vec x, const float *terms, size_t count)
{
    vec sum = splat(terms[0]);
    UNROLLED
    for (size_t i = 1; i < count; i++)
        sum = multiply_add(sum, x, splat(terms[i]));
    return sum;
}

/* To 1e-7, for powers from -126 to 127. */
INLINE vec two_to_the(vec power)
{
    static const float terms[] = {0.00132186773F, 0.00967170722F, 0.0555089306F,
                                  0.240222379F,   0.693146856F,   1};
    const vec rounder = splat(0x1.8p23F + 127); /* leaves the biased exponent in the low bits */
    vec shifted = power + rounder;
    return horner(power - (shifted - rounder), terms, WH_COUNT(terms)) *
           (vec)((words)shifted << 23);
}

/* ReLU, less |a| times the normal distribution's tail beyond |a|. It is within 1e-7 of that. */
INLINE vec gelu(vec a)
{
    /* The tail's binary logarithm, from 0 to 6. */
    static const float terms[] = {4.66914662e-06F, -1.71092652e-05F, -0.000557321357F,
                                  0.00763199525F,  -0.0529072732F,   -0.459064066F,
                                  -1.15112424F,    -0.999999583F};
    vec size = at_most(at_least(a, -a), splat(6));
    return multiply_add(-size, two_to_the(horner(size, terms, WH_COUNT(terms))),
                        at_least(a, splat(0)));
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
    return multiply_add(horner(minus_r, terms, WH_COUNT(terms)), (vec)((words)shifted << 23),
                        splat(1));
}

INLINE vec sigmoid(vec a)
{
    return splat(1) / sigmoid_divisor(a);
}

INLINE vec silu(vec a)
{
    return a / sigmoid_divisor(a);
}
