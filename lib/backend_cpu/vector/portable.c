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

/* Each lane of a holds four u8, and of b four s8. Their products are added to an i32. Two products
 * may not fit in 16 bits, but each does. */
INLINE vec add_byte_products(vec a, vec b, vec sums, bool vnni)
{
    typedef int16_t pairs __attribute__((vector_size(16)));
    typedef uint16_t unsigned_pairs __attribute__((vector_size(16)));
    typedef uint32_t unsigned_words __attribute__((vector_size(16)));
    truths even = (truths)(((pairs)a & 0xff) * ((pairs)((unsigned_pairs)b << 8) >> 8));
    truths odd = (truths)((pairs)((unsigned_pairs)a >> 8) * ((pairs)b >> 8));
    truths low =
        ((truths)((unsigned_words)even << 16) >> 16) + ((truths)((unsigned_words)odd << 16) >> 16);
    return (vec)((unsigned_words)sums + (unsigned_words)(low + (even >> 16) + (odd >> 16)));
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
