// Element types, named as wh_dtype_name names them, and packs of them for wide loads and stores.
// Every kernel starts from this file. NVRTC compiles it too, where no CUDA header is at hand.

struct f16 {
    unsigned short bits;
};
struct bf16 {
    unsigned short bits;
};
typedef float f32;
typedef double f64;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;

#define NEGATIVE_INFINITY __int_as_float(0xff800000)

template <typename T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
    T lane[N];
};

// Adding this rounds a small number, and leaves it in the lowest bits. Conversions between floats
// and integers are eight times slower.
constexpr float WHOLE = 0x1.8p23F;

template <typename T> __device__ inline float widen(T element)
{
    return (float)element;
}

template <> __device__ inline float widen(f16 element)
{
    float number;
    asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(element.bits));
    return number;
}

template <> __device__ inline float widen(bf16 element)
{
    return __uint_as_float((unsigned)element.bits << 16);
}

template <> __device__ inline float widen(u8 element)
{
    return __uint_as_float(__float_as_uint(WHOLE) | element) - WHOLE;
}

template <typename T> __device__ inline T narrow(float number)
{
    return (T)number;
}

// Only whole numbers are stored as bytes, and they saturate.
template <> __device__ inline u8 narrow(float number)
{
    return __float_as_uint(__fadd_rn(fminf(fmaxf(number, 0.0F), 255.0F), WHOLE));
}

template <> __device__ inline f16 narrow(float number)
{
    f16 element;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(element.bits) : "f"(number));
    return element;
}

template <> __device__ inline bf16 narrow(float number)
{
    bf16 element;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(element.bits) : "f"(number));
#else
    unsigned bits = __float_as_uint(number);
    element.bits = number != number ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    return element;
}

template <typename T, int N> __device__ inline Pack<T, N> narrow_pack(const float (&numbers)[N])
{
    Pack<T, N> pack;
#pragma unroll
    for (int lane = 0; lane < N; lane++)
        pack.lane[lane] = narrow<T>(numbers[lane]);
    return pack;
}

// A launch may start before the one ahead of it has ended, and must come here before it touches
// memory. It then lets the next one start in turn.
__device__ inline void await_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
