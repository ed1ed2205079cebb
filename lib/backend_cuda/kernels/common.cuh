// What all kernels that are compiled at run time share.

__device__ inline float wh_bell(float x)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(-0.72134752F * x * x));
    return power;
}

// Abramowitz and Stegun's 7.1.26, good to 1e-7. With erff, GELU is bound by arithmetic.
__device__ inline float wh_normal_share(float x)
{
    float t;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(t) : "f"(1 + 0.23164189F * fabsf(x)));
    const float tail =
        wh_bell(x) * t *
        (0.127414796F +
         t * (-0.142248368F + t * (0.710706871F + t * (-0.726576014F + t * 0.530702715F))));
    return x < 0 ? tail : 1 - tail;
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
