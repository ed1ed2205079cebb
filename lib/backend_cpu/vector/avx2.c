/* The inner loops for AVX2 with FMA. */
#include "backend_cpu/copy.h"
#include "backend_cpu/vector/loops.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma")))
#define INLINE TARGET __attribute__((always_inline)) static inline

enum { LANES = 8, TILE_VECTORS = 2 };
typedef __m256 vec;

INLINE vec splat(float number)
{
    return _mm256_set1_ps(number);
}

INLINE vec multiply_add(vec a, vec b, vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE float multiply_add_one(float a, float b, float c)
{
    return fmaf(a, b, c);
}

INLINE vec at_least(vec a, vec low)
{
    return _mm256_max_ps(low, a);
}

INLINE vec at_most(vec a, vec high)
{
    return _mm256_min_ps(high, a);
}

INLINE vec if_at_most(vec a, vec limit, vec then, vec otherwise)
{
    return _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, limit, _CMP_LE_OQ));
}

INLINE vec zip(vec a, vec b, int half)
{
    vec low = _mm256_unpacklo_ps(a, b);
    vec high = _mm256_unpackhi_ps(a, b);
    return half ? _mm256_permute2f128_ps(low, high, 0x31) : _mm256_permute2f128_ps(low, high, 0x20);
}

INLINE vec load_bytes(const char *from, int count)
{
    char bytes[LANES] = {0};
    const void *whole = count == LANES ? from : memcpy(bytes, from, (size_t)count);
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(whole)));
}

INLINE void store_low_bytes(char *to, vec a, int count)
{
    __m256i low = _mm256_shuffle_epi8((__m256i)a, _mm256_set1_epi32(0x0c080400));
    int64_t bytes = _mm_cvtsi128_si64(
        _mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
    if (count == LANES)
        memcpy(to, &bytes, LANES);
    for (int i = 0; count < LANES && i < count; i++)
        to[i] = (char)(bytes >> 8 * i);
}

static bool has_vnni(void)
{
    enum { AVX_VNNI = 1 << 4 };
    unsigned registers[4] = {0};
    __get_cpuid_count(7, 1, &registers[0], &registers[1], &registers[2], &registers[3]);
    return registers[0] & AVX_VNNI;
}

/* The assembly is volatile, so that the compiler keeps it in its branch. A product and its
 * addition are one statement, because the microkernel has only one register to spare for it. */
INLINE vec add_integer_products(vec a, vec b, vec sums, bool vnni)
{
    vec products;
    if (vnni)
        __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    else
        __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                         : "+x"(sums), "=&x"(products)
                         : "x"(a), "x"(b));
    return sums;
}

INLINE vec load_widened(const char *from)
{
    return (vec)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)from));
}

INLINE __m256i first_lanes(int count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vec load_some(const void *from, int count, bool half)
{
    return count == LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(count));
}

INLINE void store_some(void *to, vec a, int count, bool half)
{
    if (count == LANES)
        _mm256_storeu_ps(to, a);
    else
        _mm256_maskstore_ps(to, first_lanes(count), a);
}

INLINE void copy_bytes(char *to, const char *from, int64_t size)
{
    wh_copy_run(to, from, (size_t)size);
}

INLINE void stream(void *to, vec a)
{
    _mm256_stream_ps(to, a);
}

#include "backend_cpu/vector/f32_only.h"
#include "backend_cpu/vector/table.h"

const wh_loops wh_avx2_loops = {"AVX2", LANES, false, LOOPS};
#endif
