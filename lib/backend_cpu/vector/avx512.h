/* The vector operations that AVX-512 has with or without bf16. */
#include <immintrin.h>

#define INLINE TARGET __attribute__((always_inline)) static inline

enum { LANES = 16, TILE_VECTORS = 4 };
typedef __m512 vec;

INLINE vec splat(float number)
{
    return _mm512_set1_ps(number);
}

INLINE vec multiply_add(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec at_least(vec a, vec low)
{
    return _mm512_max_ps(low, a);
}

INLINE vec at_most(vec a, vec high)
{
    return _mm512_min_ps(high, a);
}

INLINE vec if_at_most(vec a, vec limit, vec then, vec otherwise)
{
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, limit, _CMP_LE_OQ), otherwise, then);
}

INLINE vec zip(vec a, vec b, int half)
{
    __m512i order = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    return _mm512_permutex2var_ps(a, _mm512_add_epi32(order, _mm512_set1_epi32(8 * half)), b);
}

INLINE vec widen_bytes(const char *from)
{
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from)));
}

INLINE void copy_bytes(char *to, const char *from, int64_t size)
{
    for (; size > 64; size -= 64, to += 64, from += 64)
        _mm512_storeu_si512(to, _mm512_loadu_si512(from));
    __mmask64 bytes = _bzhi_u64(~0ULL, (unsigned)size);
    _mm512_mask_storeu_epi8(to, bytes, _mm512_maskz_loadu_epi8(bytes, from));
}
