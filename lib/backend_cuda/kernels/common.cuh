// What all kernels that are compiled at run time share.

// These two are one instruction each, and good to 2e-7.
__device__ inline float power_of_two(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline float reciprocal(float x)
{
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

constexpr float LOG2_E = 1.44269504F;

__device__ inline float wh_bell(float x)
{
    return power_of_two(-0.5F * LOG2_E * x * x);
}

// The normal distribution above a size, which is at most NORMAL_REACH. Its logarithm is a minimax
// fit, which leaves it good to 2e-7. With erff, GELU is bound by arithmetic.
constexpr float NORMAL_REACH = 6.5F;

__device__ inline float normal_tail(float size)
{
    float power = 2.38614357e-5F * size - 6.89339766e-4F;
    power = (power * size + 7.82349892e-3F) * size - 5.30276559e-2F;
    return power_of_two(((power * size - 0.459041536F) * size - 1.15112185F) * size - 1);
}

__device__ inline float wh_normal_share(float x)
{
    const float tail = normal_tail(fminf(fabsf(x), NORMAL_REACH));
    return x < 0 ? tail : 1 - tail;
}

// An exact division has a branch, which keeps the lanes of a pack from overlapping.
__device__ inline float wh_times_sigmoid(float factor, float x)
{
    return factor * reciprocal(1 + power_of_two(-LOG2_E * x));
}

__device__ inline float wh_rectify(float x)
{
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
    return x;
#else
    return x < 0 ? 0.0F : x;
#endif
}

__device__ inline float wh_gelu(float x)
{
    const float size = fminf(fabsf(x), NORMAL_REACH);
    return wh_rectify(x) - size * normal_tail(size);
}

// Exact wherever the result is within a byte's range, and outside that range otherwise.
__device__ inline float round_with_zero(float x, float zero)
{
    return __fadd_rn(x, WHOLE) - (WHOLE - zero);
}

__device__ inline float wh_round_to_byte(float x, float zero)
{
    return fminf(fmaxf(round_with_zero(x, zero), 0.0F), 255.0F);
}

// A pack as it is loaded. Bytes stay in their words, or the compiler would take several
// instructions to part each.
template <typename T, int N, bool IN_WORDS = sizeof(T) == 1 && N % 4 == 0> struct Loaded {
    Pack<T, N> pack;

    __device__ float operator[](int lane) const
    {
        return widen(pack.lane[N > 1 ? lane : 0]);
    }
};

template <typename T, int N> struct Loaded<T, N, true> {
    Pack<unsigned, N / 4> words;

    __device__ float operator[](int lane) const
    {
        return __uint_as_float(
                   __byte_perm(words.lane[lane / 4], __float_as_uint(WHOLE), 0x7640 + lane % 4)) -
               WHOLE;
    }
};

// Whole numbers as bytes, which saturate.
template <int N> __device__ inline Pack<unsigned, N / 4> pack_bytes(const float (&numbers)[N])
{
    Pack<unsigned, N / 4> words = {};
#pragma unroll
    for (int i = N - 2; i >= 0; i -= 2)
        asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
            : "+r"(words.lane[i / 4])
            : "r"((int)numbers[i + 1]), "r"((int)numbers[i]));
    return words;
}

template <typename T, int N> __device__ inline auto pack_for_store(const float (&numbers)[N])
{
    if constexpr (sizeof(T) == 1 && N % 4 == 0)
        return pack_bytes(numbers);
    else
        return narrow_pack<T>(numbers);
}

template <typename P> __device__ inline void store_pack(void *address, const P &pack)
{
    *(P *)address = pack;
}

// As a predicated instruction. A branch would keep the work on several packs from overlapping.
template <typename P>
__device__ inline void store_pack_if(bool wanted, void *address, const P &pack)
{
    if constexpr (sizeof(P) == 8 || sizeof(P) == 16) {
        union {
            P pack;
            unsigned words[4];
        } own = {pack};
        if (sizeof(P) == 8)
            asm volatile(
                "{.reg .pred p; setp.ne.u32 p, %3, 0; @p st.global.v2.u32 [%0], {%1, %2};}" ::"l"(
                    address),
                "r"(own.words[0]), "r"(own.words[1]), "r"((unsigned)wanted));
        else
            asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.v4.u32 [%0], {%1, %2, "
                         "%3, %4};}" ::"l"(address),
                         "r"(own.words[0]), "r"(own.words[1]), "r"(own.words[2]), "r"(own.words[3]),
                         "r"((unsigned)wanted));
    } else if (wanted) {
        store_pack(address, pack);
    }
}

enum Kind { SUM, MAX, MEAN, VARIANCE };

template <typename T> __device__ inline T combine(Kind kind, T a, T b)
{
    return kind != MAX ? a + b : a > b || a != a ? a : b;
}

template <int N>
__device__ inline Pack<float, N> combine(Kind kind, Pack<float, N> a, Pack<float, N> b)
{
#pragma unroll
    for (int lane = 0; lane < N; lane++)
        a.lane[lane] = combine(kind, a.lane[lane], b.lane[lane]);
    return a;
}

// Combines one value from each of `count` threads that lie `spacing` apart. The first gets the
// result.
template <typename T>
__device__ inline T combine_threads(Kind kind, T value, T *shared, unsigned rank, unsigned count,
                                    unsigned spacing)
{
    T *own = shared + threadIdx.y * blockDim.x + threadIdx.x;
    *own = value;
    for (unsigned half = (1u << (32 - __clz(count - 1))) / 2; half > 0; half /= 2) {
        __syncthreads();
        if (rank < half && rank + half < count)
            *own = value = combine(kind, value, own[half * spacing]);
    }
    __syncthreads();
    return value;
}

// Division of numbers below 2^31 by a multiplication.
struct Divisor {
    unsigned value;
    unsigned multiplier;
    unsigned shift;

    __device__ unsigned divide(unsigned number) const
    {
        return (__umulhi(number, multiplier) + number) >> shift;
    }
};

// A sliding window over a channels-last image, from which a kernel makes each pixel of its result.
// Tap k of pixel p lies at p * stride + origin + k * step, in an image that has been stretched by
// `spread`. So the gradient of a strided window is a window too.
struct Source {
    const void *image;
    const void *other; // the weights, or a pool's winning taps
    int size[2];
    int channels;
    Divisor channel_divisor;
    Divisor result_size[2];
    Divisor strips; // in a row of the result
    int result_channels;
    int taps[2];
    int stride[2];
    int origin[2];
    int step[2];
    int spread_shift[2];
};

struct Corner {
    int first_row; // of its image, among those of all images
    int row;
    int column;
};

__device__ inline Corner find_corner(const Source &source, unsigned pixel)
{
    const unsigned line = source.result_size[1].divide(pixel);
    const unsigned image = source.result_size[0].divide(line);
    const int row = line - image * source.result_size[0].value;
    const int column = pixel - line * source.result_size[1].value;
    return {(int)image * source.size[0], row * source.stride[0] + source.origin[0],
            column * source.stride[1] + source.origin[1]};
}

__device__ inline bool is_inside(int position, int size)
{
    return (unsigned)position < (unsigned)size;
}

__device__ inline void prefetch(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Through whole registers, so that the load is one predicated instruction and not a branch.
template <int N, typename T>
__device__ inline Pack<T, N> load_or_zero(const T *address, bool wanted)
{
    static_assert(N * sizeof(T) == 4 || N * sizeof(T) == 8 || N * sizeof(T) == 16, "");
    union {
        unsigned words[4];
        Pack<T, N> pack;
    } loaded = {};
    if (N * sizeof(T) == 16)
        asm volatile(
            "{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4];}"
            : "+r"(loaded.words[0]), "+r"(loaded.words[1]), "+r"(loaded.words[2]),
              "+r"(loaded.words[3])
            : "l"(address), "r"((unsigned)wanted));
    else if (N * sizeof(T) == 8)
        asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; @p ld.global.v2.u32 {%0, %1}, [%2];}"
                     : "+r"(loaded.words[0]), "+r"(loaded.words[1])
                     : "l"(address), "r"((unsigned)wanted));
    else
        asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u32 %0, [%1];}"
                     : "+r"(loaded.words[0])
                     : "l"(address), "r"((unsigned)wanted));
    return loaded.pack;
}
