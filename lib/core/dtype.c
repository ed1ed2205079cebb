/* Conversion of runs of elements to and from f32. */
#include "core/dtype.h"

static inline float from_bf16(uint16_t half)
{
    return wh_bits_float((uint32_t)half << 16);
}

static inline uint16_t to_bf16(float number)
{
    uint32_t bits = wh_float_bits(number);
    uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return (uint16_t)(number != number ? 0x7fc0 : rounded);
}

static inline float from_f16(uint16_t half)
{
    uint32_t magnitude = (uint32_t)(half & 0x7fff) << 13;
    uint32_t bits = magnitude + ((127U - 15) << 23);
    if (magnitude >= 0x1fU << 23)
        bits |= 0xffU << 23;
    else if (magnitude < 1U << 23)
        bits = wh_float_bits((float)(half & 0x3ff) * 0x1p-24F);
    return wh_bits_float(bits | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t to_f16(float number)
{
    uint32_t sign = wh_float_bits(number) >> 16 & 0x8000;
    float magnitude = fabsf(number);
    if (!(magnitude < 65520))
        return (uint16_t)(sign | (number != number ? 0x7e00 : 0x7c00));
    if (magnitude < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)rintf(magnitude * 0x1p24F));
    uint32_t bits = wh_float_bits(magnitude) - ((127U - 15) << 23);
    return (uint16_t)(sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13);
}

#define TYPES(X) \
    X(WHET_F32, float, (float), (float)) \
    X(WHET_F16, uint16_t, from_f16, to_f16) \
    X(WHET_BF16, uint16_t, from_bf16, to_bf16) \
    X(WHET_I32, int32_t, (float), (int32_t)) \
    X(WHET_I64, int64_t, (float), (int64_t)) \
    X(WHET_U8, uint8_t, (float), (uint8_t)) \
    X(WHET_U16, uint16_t, (float), (uint16_t)) \
    X(WHET_F64, double, (float), (double))

#define UNROLLED_FOR _Pragma("GCC unroll 8") for

/* Each has a loop of its own for a stride of 1, which the compiler turns into vector code. */
#define LOAD(dtype, type, widen, narrow) \
    case dtype: \
        if (stride == 1) \
            for (int64_t i = 0; i < count; i++) \
                to[i] = widen(((const type *)base)[offset + i]); \
        else \
            UNROLLED_FOR (int64_t i = 0; i < count; i++) \
                to[i] = widen(((const type *)base)[offset + i * stride]); \
        break;

#define STORE(dtype, type, widen, narrow) \
    case dtype: \
        if (stride == 1) \
            for (int64_t i = 0; i < count; i++) \
                ((type *)base)[offset + i] = narrow(from[i]); \
        else \
            for (int64_t i = 0; i < count; i++) \
                ((type *)base)[offset + i * stride] = narrow(from[i]); \
        break;

WH_VECTORISED static void load(float *to, const void *base, whet_dtype dtype, int64_t offset,
                               int64_t stride, int64_t count)
{
    switch (dtype) {
        TYPES(LOAD)
    }
}

WH_VECTORISED static void store(void *base, whet_dtype dtype, int64_t offset, int64_t stride,
                                const float *from, int64_t count)
{
    switch (dtype) {
        TYPES(STORE)
    }
}

/* gcc exports any cloned function that is not static, whatever its visibility. */
void wh_load_floats(float *to, const void *base, whet_dtype dtype, int64_t offset, int64_t stride,
                    int64_t count)
{
    load(to, base, dtype, offset, stride, count);
}

void wh_store_floats(void *base, whet_dtype dtype, int64_t offset, int64_t stride,
                     const float *from, int64_t count)
{
    store(base, dtype, offset, stride, from, count);
}

bool wh_all_finite(const float *values, size_t count)
{
    /* Infinity times 0 is NaN, as is NaN times anything. */
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += 0 * values[i];
    return sum == 0;
}
