/* The inner loops for AVX2 with FMA. */
#include "backend_cpu/copy.h"
#include "backend_cpu/vector/loops.h"

#ifdef __x86_64__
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

INLINE vec widen_bytes(const char *from)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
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
