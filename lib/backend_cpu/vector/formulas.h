/* A loop for each pointwise operator. The exponential and the error function have no calls or
 * branches here, so that their loops become vector code too. Both are within 3 units in the last
 * place. The polynomials are least-squares fits at Chebyshev's nodes, highest power first. */

INLINE float polynomial(float x, const float *terms, int count)
{
    float sum = terms[0];
    UNROLLED
    for (int i = 1; i < count; i++)
        sum = multiply_add_one(sum, x, terms[i]);
    return sum;
}

INLINE float power_of_two(uint32_t exponent)
{
    return wh_bits_float((exponent + 127) << 23);
}

/* e^x is 2^n e^r, with n whole and r at most half of ln 2. */
INLINE float exponential(float x)
{
    /* (e^r - 1 - r) / r^2 */
    static const float curve[] = {0.00139336509F, 0.00836317986F, 0.0416664667F, 0.166665763F,
                                  0.5F};
    const float rounder = 0x1.8p23F; /* leaves a whole number in the low bits of a sum */
    x = x < -104 ? -104 : x;
    x = x > 89 ? 89 : x;
    float shifted = x * 1.44269504F + rounder;
    float n = shifted - rounder;
    float r = x - n * 0.693359375F + n * 2.12194440e-4F;
    /* In two factors, since 2^n itself may be out of range. */
    uint32_t whole = wh_float_bits(shifted);
    uint32_t half = whole >> 1;
    return (1 + (r + r * r * polynomial(r, curve, WH_COUNT(curve)))) * power_of_two(half) *
           power_of_two(whole - half);
}

INLINE float error_function(float x)
{
    /* erf(x) / x, in x^2 up to 1 */
    static const float near[] = {7.88249672e-05F, -0.000801885501F, 0.00518931216F, -0.0268543288F,
                                 0.112835974F,    -0.37612626F,     1.12837911F};
    /* ln erfc(x), from 1 to 4 */
    static const float far[] = {0.000167904422F, -0.00277249399F, 0.0211605094F,   -0.101737127F,
                                -0.639672041F,   -1.1261977F,     -0.000554553117F};
    float size = fabsf(x);
    float tail = exponential(polynomial(size > 4 ? 4 : size, far, WH_COUNT(far)));
    float inner = x * polynomial(x * x, near, WH_COUNT(near));
    return size < 1 ? inner : copysignf(1 - tail, x);
}

#define expf exponential
#define erff error_function
#define wh_normal_share(x) (0.5F + 0.5F * error_function((x)*0.70710678F))
#define wh_bell(x) exponential(-0.5F * (x) * (x))
#define wh_times_sigmoid(factor, x) ((factor) / (1 + exponential(-(x))))
#define wh_rectify(x) ((x) < 0 ? 0.0F : (x))
#define wh_gelu(x) ((x)*wh_normal_share(x))
#define AT_LEAST(x, low) ((x) > (low) ? (x) : (low))
#define AT_MOST(x, high) ((x) < (high) ? (x) : (high))
#define wh_round_to_byte(x, zero) AT_MOST(AT_LEAST(rintf(x) + (zero), 0.0F), 255.0F)

#define DEFINE_FORMULA(name, gradient, formula) \
    TARGET static void formula_##name(float *out, const float *const *in, int64_t count) \
    { \
        const float *in_a = in[0], *in_b = in[1], *in_c = in[2], *in_d = in[3], *in_e = in[4], \
                    *in_f = in[5]; \
        INDEPENDENT for (int64_t i = 0; i < count; i++) \
        { \
            __attribute__((unused)) float a = in_a[i], b = in_b[i], c = in_c[i], d = in_d[i], \
                                          e = in_e[i], f = in_f[i]; \
            out[i] = formula; \
        } \
    }
/* clang warns of each marked loop that it cannot vectorise, such as one that calls logf. */
#ifdef __clang__
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("omp simd")
#endif
WH_POINTWISE(DEFINE_FORMULA)

#define LIST_FORMULA(name, gradient, formula) formula_##name,
static const wh_formula_loop formulas[] = {WH_POINTWISE(LIST_FORMULA)};
