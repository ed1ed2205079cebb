/* The inner loops for AVX-512 without bf16. */
#include "backend_cpu/vector/loops.h"

#ifdef __x86_64__
#define TARGET __attribute__((target("avx512f,avx512vl,avx512bw,avx512dq,fma,bmi2")))
#include "backend_cpu/vector/avx512.h"

INLINE vec load_some(const void *from, int count, bool half)
{
    return _mm512_maskz_loadu_ps((__mmask16)_bzhi_u32(~0U, (unsigned)count), from);
}

INLINE void store_some(void *to, vec a, int count, bool half)
{
    _mm512_mask_storeu_ps(to, (__mmask16)_bzhi_u32(~0U, (unsigned)count), a);
}

INLINE void stream(void *to, vec a, bool half)
{
    _mm512_stream_ps(to, a);
}

#include "backend_cpu/vector/f32_only.h"
#include "backend_cpu/vector/table.h"

const wh_loops wh_avx512_loops = {"AVX-512", LANES, false, LOOPS};
#endif
