/* Element types: the table that describes them, and conversion to and from f32. */
#ifndef WH_CORE_DTYPE_H
#define WH_CORE_DTYPE_H

#include <math.h>
#include <string.h>
#include <whet/tensor.h>

#define WH_DTYPE_COUNT 8

typedef struct wh_dtype_row {
    const char *name;
    size_t size;
    bool is_float;
} wh_dtype_row;

static const wh_dtype_row wh_dtypes[WH_DTYPE_COUNT] = {
    [WHET_F32] = {"f32", 4, true}, [WHET_F16] = {"f16", 2, true},  [WHET_BF16] = {"bf16", 2, true},
    [WHET_F64] = {"f64", 8, true}, [WHET_I32] = {"i32", 4, false}, [WHET_I64] = {"i64", 8, false},
    [WHET_U8] = {"u8", 1, false},  [WHET_U16] = {"u16", 2, false},
};

static inline size_t wh_dtype_size(whet_dtype dtype)
{
    return wh_dtypes[dtype].size;
}

static inline const char *wh_dtype_name(whet_dtype dtype)
{
    return wh_dtypes[dtype].name;
}

static inline bool wh_is_float(whet_dtype dtype)
{
    return wh_dtypes[dtype].is_float;
}

static inline bool wh_is_half(whet_dtype dtype)
{
    return wh_is_float(dtype) && wh_dtype_size(dtype) == 2;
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
