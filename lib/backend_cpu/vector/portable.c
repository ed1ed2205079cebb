/* The inner loops for any CPU, on the compiler's own vectors. This file also says what each vector
 * operation means. */
#include "backend_cpu/vector/loops.h"

#define TARGET
#define INLINE __attribute__((always_inline)) static inline

/* The microkernel's tile is six rows of TILE_VECTORS, and must fit in the registers. */
#ifdef __aarch64__
enum { LANES = 4, TILE_VECTORS = 4 };
#else
enum { LANES = 4, TILE_VECTORS = 2 };
#endif
typedef float vec __attribute__((vector_size(16), may_alias));
typedef int32_t truths __attribute__((vector_size(16)));

INLINE vec splat(float number)
{
    return (vec){number, number, number, number};
}

INLINE vec multiply_add(vec a, vec b, vec c)
{
#ifdef __aarch64__
    return (vec){fmaf(a[0], b[0], c[0]), fmaf(a[1], b[1], c[1]), fmaf(a[2], b[2], c[2]),
                 fmaf(a[3], b[3], c[3])};
#else
    return a * b + c;
#endif
}

INLINE float multiply_add_one(float a, float b, float c)
{
    return a * b + c;
}

INLINE vec choose(truths which, vec then, vec otherwise)
{
    return (vec)(((truths)then & which) | ((truths)otherwise & ~which));
}

/* Both keep a NaN in `a`. */
INLINE vec at_least(vec a, vec low)
{
    return choose(a < low, low, a);
}

INLINE vec at_most(vec a, vec high)
{
    return choose(a > high, high, a);
}

INLINE vec if_at_most(vec a, vec limit, vec then, vec otherwise)
{
    return choose(a <= limit, then, otherwise);
}

/* The first or the second half of each, interleaved. */
INLINE vec zip(vec a, vec b, int half)
{
    return (vec){a[2 * half], b[2 * half], a[2 * half + 1], b[2 * half + 1]};
}

/* These two are between the first `count` lanes and bytes. The second takes each lane's lowest. */
INLINE vec load_bytes(const char *from, int count)
{
    truths whole = {0};
    for (int i = 0; i < count; i++)
        whole[i] = (uint8_t)from[i];
    return __builtin_convertvector(whole, vec);
}

INLINE void store_low_bytes(char *to, vec a, int count)
{
    for (int i = 0; i < count; i++)
        to[i] = (char)((truths)a)[i];
}

static bool has_vnni(void)
{
    return false;
}

/* Each lane of a and of b holds two i16, whose products are added to an i32, which may wrap. With
 * VNNI, a lane of a holds four u8, and one of b four s8. */
INLINE vec add_integer_products(vec a, vec b, vec sums, bool vnni)
{
    typedef uint32_t unsigned_words __attribute__((vector_size(16)));
    truths even =
        ((truths)((unsigned_words)a << 16) >> 16) * ((truths)((unsigned_words)b << 16) >> 16);
    truths odd = ((truths)a >> 16) * ((truths)b >> 16);
    return (vec)((unsigned_words)sums + (unsigned_words)(even + odd));
}

/* Two u8 for each lane, as i16. */
INLINE vec load_widened(const char *from)
{
    typedef uint8_t narrow __attribute__((vector_size(8)));
    typedef int16_t wide __attribute__((vector_size(16)));
    narrow bytes;
    memcpy(&bytes, from, sizeof bytes);
    return (vec) __builtin_convertvector(bytes, wide);
}

/* These two are rare, and would be much of the code if they were inlined. */
__attribute__((noinline)) static vec load_part(const void *from, int count)
{
    vec a = {0};
    memcpy(&a, from, (size_t)count * sizeof(float));
    return a;
}

__attribute__((noinline)) static void store_part(void *to, vec a, int count)
{
    memcpy(to, &a, (size_t)count * sizeof(float));
}

/* These touch only the first `count` elements, which are bf16 if `half`. Other lanes load as 0. */
INLINE vec load_some(const void *from, int count, bool half)
{
    if (count < LANES)
        return load_part(from, count);
    vec a;
    memcpy(&a, from, sizeof a);
    return a;
}

INLINE void store_some(void *to, vec a, int count, bool half)
{
    if (count == LANES)
        memcpy(to, &a, sizeof a);
    else
        store_part(to, a, count);
}

/* Stores a whole, aligned vector, past the caches if the instruction set can. */
INLINE void stream(void *to, vec a)
{
    store_some(to, a, LANES, false);
}

INLINE void copy_bytes(char *to, const char *from, int64_t size)
{
    memcpy(to, from, (size_t)size);
}

#include "backend_cpu/vector/f32_only.h"
#include "backend_cpu/vector/table.h"

const wh_loops wh_portable_loops = {"portable loops", LANES, false, LOOPS};
