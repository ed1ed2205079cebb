/* Element types: their sizes and names, and conversion to and from f32. */
#ifndef WH_CORE_DTYPE_H
#define WH_CORE_DTYPE_H

#include <math.h>
#include <string.h>
#include <whet/tensor.h>

#define WH_DTYPE_COUNT 8

static inline size_t wh_dtype_size(whet_dtype dtype)
{
    static const size_t sizes[WH_DTYPE_COUNT] = {4, 2, 2, 4, 8, 1, 2, 8};
    return sizes[dtype];
}

static inline const char *wh_dtype_name(whet_dtype dtype)
{
    static const char *const names[WH_DTYPE_COUNT] = {"f32", "f16", "bf16", "i32",
                                                      "i64", "u8",  "u16",  "f64"};
    return names[dtype];
}

static inline bool wh_is_half(whet_dtype dtype)
{
    return dtype == WHET_F16 || dtype == WHET_BF16;
}

static inline bool wh_is_float(whet_dtype dtype)
{
    return dtype == WHET_F32 || dtype == WHET_F64 || wh_is_half(dtype);
}

static inline uint32_t wh_float_bits(float number)
{
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

static inline float wh_bits_float(uint32_t bits)
{
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

/* Vector loops are built once per instruction set and chosen when the library loads. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define WH_VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define WH_VECTORISED
#endif

/* Convert `count` elements that lie `stride` elements apart, from `offset` elements into `base`.
 * Floats round to nearest even. */
void wh_load_floats(float *to, const void *base, whet_dtype dtype, int64_t offset, int64_t stride,
                    int64_t count);
void wh_store_floats(void *base, whet_dtype dtype, int64_t offset, int64_t stride,
                     const float *from, int64_t count);

bool wh_all_finite(const float *values, size_t count);

#endif
