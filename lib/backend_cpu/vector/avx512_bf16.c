/* The inner loops for AVX-512 with bf16. */
#include "backend_cpu/vector/loops.h"

#ifdef __x86_64__
#define TARGET __attribute__((target("avx512f,avx512vl,avx512bw,avx512dq,avx512bf16,fma,bmi2")))
#include "backend_cpu/vector/avx512.h"

enum { HALVES = 1 };

INLINE vec multiply_add_words(vec a, vec b, vec c, bool pairs)
{
    return pairs ? _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b) : multiply_add(a, b, c);
}

INLINE vec widen(__m256i halves)
{
    return (vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16);
}

INLINE vec round_to_half(vec a)
{
    return widen((__m256i)_mm512_cvtneps_pbh(a));
}

INLINE vec load_some(const void *from, int count, bool half)
{
    __mmask16 lanes = (__mmask16)_bzhi_u32(~0U, (unsigned)count);
    return half ? widen(_mm256_maskz_loadu_epi16(lanes, from)) : _mm512_maskz_loadu_ps(lanes, from);
}

INLINE void store_some(void *to, vec a, int count, bool half)
{
    __mmask16 lanes = (__mmask16)_bzhi_u32(~0U, (unsigned)count);
    if (half)
        _mm256_mask_storeu_epi16(to, lanes, (__m256i)_mm512_cvtneps_pbh(a));
    else
        _mm512_mask_storeu_ps(to, lanes, a);
}

INLINE void stream(void *to, vec a, bool half)
{
    if (half)
        _mm256_stream_si256(to, (__m256i)_mm512_cvtneps_pbh(a));
    else
        _mm512_stream_ps(to, a);
}

INLINE vec load_pairs(const void *from, int halves)
{
    return (vec)_mm512_maskz_loadu_epi16(_bzhi_u32(~0U, (unsigned)halves), from);
}

#include "backend_cpu/vector/table.h"

const wh_loops wh_avx512_bf16_loops = {"AVX-512 with bf16", LANES, true, LOOPS};
#endif
