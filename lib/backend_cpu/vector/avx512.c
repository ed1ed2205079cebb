/* The inner loops for AVX-512, with and without bf16. */
#include "backend_cpu/vector/loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512vl,avx512bw,avx512dq,fma,bmi2")))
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

INLINE float multiply_add_one(float a, float b, float c)
{
    return fmaf(a, b, c);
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

INLINE vec load_bytes(const char *from, int count)
{
    __mmask16 lanes = (__mmask16)_bzhi_u32(~0U, (unsigned)count);
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(lanes, from)));
}

INLINE void store_low_bytes(char *to, vec a, int count)
{
    __mmask16 lanes = (__mmask16)_bzhi_u32(~0U, (unsigned)count);
    _mm_mask_storeu_epi8(to, lanes, _mm512_cvtepi32_epi8((__m512i)a));
}

static bool has_vnni(void)
{
    return __builtin_cpu_supports("avx512vnni");
}

/* VNNI's instruction is volatile assembly, as those for bf16 are below. */
INLINE vec add_integer_products(vec a, vec b, vec sums, bool vnni)
{
    if (vnni) {
        __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
        return sums;
    }
    return (vec)_mm512_add_epi32((__m512i)sums, _mm512_madd_epi16((__m512i)a, (__m512i)b));
}

INLINE vec load_widened(const char *from)
{
    return (vec)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)from));
}

INLINE void copy_bytes(char *to, const char *from, int64_t size)
{
    for (; size > 64; size -= 64, to += 64, from += 64)
        _mm512_storeu_si512(to, _mm512_loadu_si512(from));
    __mmask64 bytes = _bzhi_u64(~0ULL, (unsigned)size);
    _mm512_mask_storeu_epi8(to, bytes, _mm512_maskz_loadu_epi8(bytes, from));
}

INLINE void fill_bytes(char *to, int byte, int64_t size)
{
    __m512i same = _mm512_set1_epi8((char)byte);
    for (; size > 64; size -= 64, to += 64)
        _mm512_storeu_si512(to, same);
    _mm512_mask_storeu_epi8(to, _bzhi_u64(~0ULL, (unsigned)size), same);
}

/* The two bf16 instructions are volatile assembly, so that the compiler neither adds one nor moves
 * one out of its branch. The same code then serves CPUs without them, which never see a half. */
enum { HALVES = 1 };

INLINE __m256i narrow(vec a)
{
    __m256i halves;
    __asm__ volatile("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(a));
    return halves;
}

INLINE vec multiply_add_words(vec a, vec b, vec c, bool pairs)
{
    if (!pairs)
        return multiply_add(a, b, c);
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
}

INLINE vec widen(__m256i halves)
{
    return (vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16);
}

/* Faster than narrowing and widening. It keeps a NaN only if that came from bf16 operands. */
INLINE vec round_to_half(vec a)
{
    __m512i bits = (__m512i)a;
    __mmask16 odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x10000));
    __m512i raised = _mm512_mask_add_epi32(_mm512_add_epi32(bits, _mm512_set1_epi32(0x7fff)), odd,
                                           bits, _mm512_set1_epi32(0x8000));
    return (vec)_mm512_and_si512(raised, _mm512_set1_epi32(~0xffff));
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
        _mm256_mask_storeu_epi16(to, lanes, narrow(a));
    else
        _mm512_mask_storeu_ps(to, lanes, a);
}

INLINE void stream(void *to, vec a)
{
    _mm512_stream_ps(to, a);
}

INLINE vec load_pairs(const void *from, int halves)
{
    return (vec)_mm512_maskz_loadu_epi16(_bzhi_u32(~0U, (unsigned)halves), from);
}

#include "backend_cpu/vector/table.h"

const wh_loops wh_avx512_loops = {"AVX-512", LANES, false, LOOPS};
const wh_loops wh_avx512_bf16_loops = {"AVX-512 with bf16", LANES, true, LOOPS};
#endif
