// The kernels that are built ahead of time: pools, padding, resampling, concatenation, masks and
// histograms, and those of the files that this one includes. A thread's tile is one pack of 1
// or 8 channels. It gathers all that it needs, so results are the same on every run.
#include "backend_cuda/kernels/elements.cuh"
#include "backend_cuda/kernels/prebuilt_arguments.h"
#include "core/random.h"

#include "backend_cuda/kernels/indexing.cuh"
#include "backend_cuda/kernels/top_k.cuh"
#include "backend_cuda/kernels/upsampled_loss.cuh"

struct Place {
    unsigned index;
    int pack;
    int column;
    int row;
    int image;

    __device__ Place(const wh_window_arguments &arguments)
    {
        index = blockIdx.x * blockDim.x + threadIdx.x;
        unsigned pixel = index / arguments.packs;
        unsigned line = pixel / arguments.written[1];
        pack = index % arguments.packs;
        column = pixel % arguments.written[1];
        row = line % arguments.written[0];
        image = line / arguments.written[0];
    }

    // The index of this thread's pack at a pixel of the input, or -1 outside it.
    __device__ int input_at(const wh_window_arguments &arguments, int y, int x) const
    {
        bool inside = y >= 0 && y < arguments.read[0] && x >= 0 && x < arguments.read[1];
        return inside
                   ? ((image * arguments.read[0] + y) * arguments.read[1] + x) * arguments.packs +
                         pack
                   : -1;
    }
};

__device__ inline float share_of(const wh_window *window, const int *image, int row, int column)
{
    return 1.0f / (wh_counted_taps(window, 0, row, image[0]) *
                   wh_counted_taps(window, 1, column, image[1]));
}

#if __CUDA_ARCH__ >= 800
__device__ inline unsigned larger_pair(unsigned a, unsigned b, f16)
{
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

__device__ inline unsigned larger_pair(unsigned a, unsigned b, bf16)
{
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

__device__ inline unsigned larger_pair(unsigned a, unsigned b, u8)
{
    return __vmaxu4(a, b);
}

// All ones in each half where the two are equal.
__device__ inline unsigned equal_pair(unsigned a, unsigned b, f16)
{
    asm("set.eq.u32.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

__device__ inline unsigned equal_pair(unsigned a, unsigned b, bf16)
{
#if __CUDA_ARCH__ >= 900
    asm("set.eq.u32.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    return (__uint_as_float(a << 16) == __uint_as_float(b << 16) ? 0xffff : 0) |
           (__uint_as_float(a & ~0xffff) == __uint_as_float(b & ~0xffff) ? ~0xffff : 0);
#endif
}

// The usual stem's pool, with all nine loads in flight, and two elements an instruction. It gives
// up where a winner is wanted and is a NaN, which equals nothing.
template <typename T>
__device__ inline bool pool_nine(const wh_window_arguments &arguments, const Place &at,
                                 const Pack<unsigned, 4> *x, Pack<unsigned, 4> *y, uint2 *winners)
{
    unsigned lowest = 0;
    if constexpr (sizeof(T) == 2)
        lowest = narrow<T>(NEGATIVE_INFINITY).bits * 0x10001u;
    Pack<unsigned, 4> taps[9];
#pragma unroll
    for (int i = 0; i < 9; i++) {
        int source = at.input_at(arguments, wh_tap_position(&arguments.window, 0, at.row, i / 3),
                                 wh_tap_position(&arguments.window, 1, at.column, i % 3));
        const uint4 tap = source < 0 ? make_uint4(lowest, lowest, lowest, lowest)
                                     : __ldg((const uint4 *)x + source);
        taps[i] = {tap.x, tap.y, tap.z, tap.w};
    }
    Pack<unsigned, 4> largest = taps[0];
#pragma unroll
    for (int i = 4; i < 36; i++)
        largest.lane[i % 4] = larger_pair(largest.lane[i % 4], taps[i / 4].lane[i % 4], T());
    y[at.index] = largest;
    if (!winners)
        return true;
    unsigned first[4] = {~0u, ~0u, ~0u, ~0u};
    if constexpr (sizeof(T) == 2) {
#pragma unroll
        for (int i = 35; i >= 0; i--) {
            const unsigned wins = equal_pair(taps[i / 4].lane[i % 4], largest.lane[i % 4], T());
            first[i % 4] = (wins & i / 4 * 0x10001u) | (~wins & first[i % 4]);
        }
    }
    winners[at.index] = make_uint2(__byte_perm(first[0], first[1], 0x6420),
                                   __byte_perm(first[2], first[3], 0x6420));
    return ((first[0] | first[1] | first[2] | first[3]) & 0x80008000) == 0;
}
#endif

// `taps`, unless null, gets the tap that won each maximum.
template <typename T, int N>
__device__ void pool(const wh_window_arguments &arguments, const Pack<T, N> *x, Pack<T, N> *y,
                     Pack<u8, N> *taps)
{
    const Place at(arguments);
    const wh_window *window = &arguments.window;
    if (at.index >= arguments.count)
        return;
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(T) * N == 16) {
        if (arguments.maximum && window->size[0] == 3 && window->size[1] == 3 &&
            pool_nine<T>(arguments, at, (const Pack<unsigned, 4> *)x, (Pack<unsigned, 4> *)y,
                         (uint2 *)taps))
            return;
    }
#endif
    const float share = arguments.maximum ? 0 : share_of(window, arguments.read, at.row, at.column);
    float result[N];
    Pack<u8, N> winners = {};
#pragma unroll
    for (int lane = 0; lane < N; lane++)
        result[lane] = arguments.maximum ? NEGATIVE_INFINITY : 0;
    for (int down = 0; down < window->size[0]; down++) {
        for (int across = 0; across < window->size[1]; across++) {
            int source = at.input_at(arguments, wh_tap_position(window, 0, at.row, down),
                                     wh_tap_position(window, 1, at.column, across));
            if (source < 0)
                continue;
            const Pack<T, N> values = x[source];
#pragma unroll
            for (int lane = 0; lane < N; lane++) {
                float value = widen(values.lane[lane]);
                if (!arguments.maximum) {
                    result[lane] += value * share;
                } else if (value > result[lane] || value != value) {
                    result[lane] = value;
                    winners.lane[lane] = down * window->size[1] + across;
                }
            }
        }
    }
    y[at.index] = narrow_pack<T>(result);
    if (taps)
        taps[at.index] = winners;
}

template <typename T, int N>
__device__ void pool_gradient(const wh_window_arguments &arguments, const Pack<T, N> *dy,
                              Pack<T, N> *dx, Pack<u8, N> *taps)
{
    const Place at(arguments);
    const wh_window *window = &arguments.window;
    if (at.index >= arguments.count)
        return;
    // Without dilation, the taps that can fall on a pixel lie a stride apart.
    const int gaps[] = {window->dilation[0] == 1 ? window->stride[0] : 1,
                        window->dilation[1] == 1 ? window->stride[1] : 1};
    float result[N] = {};
    for (int down = (at.row + window->before[0]) % gaps[0]; down < window->size[0];
         down += gaps[0]) {
        int row = wh_tap_output(window, 0, at.row, down, arguments.read[0]);
        for (int across = (at.column + window->before[1]) % gaps[1];
             row >= 0 && across < window->size[1]; across += gaps[1]) {
            int column = wh_tap_output(window, 1, at.column, across, arguments.read[1]);
            if (column < 0)
                continue;
            int source = at.input_at(arguments, row, column);
            const Pack<T, N> values = dy[source];
            const Pack<u8, N> winners = arguments.maximum ? taps[source] : Pack<u8, N>{};
            const float share =
                arguments.maximum ? 1 : share_of(window, arguments.written, row, column);
#pragma unroll
            for (int lane = 0; lane < N; lane++)
                if (!arguments.maximum || winners.lane[lane] == down * window->size[1] + across)
                    result[lane] += widen(values.lane[lane]) * share;
        }
    }
    dx[at.index] = narrow_pack<T>(result);
}

template <typename T, int N>
__device__ void pad(const wh_window_arguments &arguments, const Pack<T, N> *x, Pack<T, N> *y,
                    Pack<u8, N> *)
{
    const Place at(arguments);
    if (at.index >= arguments.count)
        return;
    int source = at.input_at(arguments, at.row - arguments.window.before[0],
                             at.column - arguments.window.before[1]);
    y[at.index] = source < 0 ? Pack<T, N>{} : x[source];
}

// A weight of zero leaves its element out, whatever that is.
template <typename T, int N>
__device__ void resample(const wh_window_arguments &arguments, const Pack<T, N> *x,
                         const float *down, const float *across, Pack<T, N> *y)
{
    const Place at(arguments);
    const int *taps = arguments.window.size;
    if (at.index >= arguments.count)
        return;
    down += at.row * (1 + taps[0]);
    across += at.column * (1 + taps[1]);
    x += at.input_at(arguments, (int)down[0], (int)across[0]);
    float result[N] = {};
    for (int row = 0; row < taps[0]; row++) {
        for (int column = 0; column < taps[1]; column++) {
            const float weight = down[1 + row] * across[1 + column];
            if (weight == 0)
                continue;
            const Pack<T, N> values = x[(row * arguments.read[1] + column) * arguments.packs];
#pragma unroll
            for (int lane = 0; lane < N; lane++)
                result[lane] += widen(values.lane[lane]) * weight;
        }
    }
    y[at.index] = narrow_pack<T>(result);
}

// TAPS is their number across, or 0 for any. Where it is known, several elements are in flight.
template <int TAPS, typename T>
__device__ inline void resample_across(const wh_window_arguments &arguments, const float *line,
                                       const float *__restrict__ across, T *__restrict__ y)
{
    const int taps = TAPS ? TAPS : arguments.window.size[1];
    const int channels = arguments.packs;
    int column = threadIdx.x / channels;
    int channel = threadIdx.x % channels;
#pragma unroll 4
    for (int i = threadIdx.x; i < arguments.written[1] * channels; i += WH_ROW_THREADS) {
        const float *weights = across + column * (1 + taps);
        const float *from = line + (int)__ldg(weights) * channels + channel;
        float sum = 0;
#pragma unroll 2
        for (int tap = 0; tap < taps; tap++) {
            const float weight = __ldg(weights + 1 + tap);
            const float term = from[tap * channels] * weight;
            sum += weight == 0 ? 0 : term;
        }
        y[i] = narrow<T>(sum);
        channel += WH_ROW_THREADS % channels;
        column += WH_ROW_THREADS / channels + (channel >= channels);
        channel -= channel >= channels ? channels : 0;
    }
}

// For channels that make no packs. A block makes one row: down into shared memory, then across.
template <typename T>
__device__ void resample_row(const wh_window_arguments &arguments, const T *__restrict__ x,
                             const float *__restrict__ down, const float *__restrict__ across,
                             T *__restrict__ y)
{
    extern __shared__ float line[];
    const int *taps = arguments.window.size;
    const int channels = arguments.packs;
    const int length = arguments.read[1] * channels;
    down += blockIdx.x % arguments.written[0] * (1 + taps[0]);
    x += (blockIdx.x / arguments.written[0] * arguments.read[0] + (int)down[0]) * length;
    for (int i = threadIdx.x; i < length; i += WH_ROW_THREADS)
        line[i] = 0;
    for (int tap = 1; tap <= taps[0]; tap++, x += length) {
        const float weight = down[tap];
        for (int first = threadIdx.x; weight != 0 && first < length; first += 8 * WH_ROW_THREADS) {
            T values[8];
#pragma unroll
            for (int i = 0; i < 8; i++)
                values[i] = x[min(first + i * WH_ROW_THREADS, length - 1)];
#pragma unroll
            for (int i = 0; i < 8; i++)
                if (first + i * WH_ROW_THREADS < length)
                    line[first + i * WH_ROW_THREADS] += widen(values[i]) * weight;
        }
    }
    __syncthreads();
    y += blockIdx.x * arguments.written[1] * channels;
    if (taps[1] == 2)
        resample_across<2>(arguments, line, across, y);
    else
        resample_across<0>(arguments, line, across, y);
}

template <typename P>
__device__ void concat(const wh_concat_arguments &parts, const P *a, const P *b, P *y)
{
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned row = index / parts.row;
    unsigned place = index % parts.row;
    if (index < parts.count)
        y[index] =
            place < parts.first ? a[row * parts.first + place] : b[index - (row + 1) * parts.first];
}

// A pack lies within one pixel, or within one sample that is not interleaved.
template <int N>
__device__ void random_mask(const wh_mask_arguments &mask, const float *draws, Pack<u8, N> *keeps)
{
    await_earlier_kernels();
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= mask.count)
        return;
    const unsigned place = index * N % mask.size;
    const unsigned pixels = mask.size / mask.interleaved;
    const unsigned first = place % mask.interleaved * pixels + place / mask.interleaved;
    const unsigned step = mask.interleaved > 1 ? pixels : 1;
    const uint64_t key = wh_sample_key(draws, mask.key, index * N / mask.size);
    Pack<u8, N> pack;
#pragma unroll
    for (int lane = 0; lane < N; lane++)
        pack.lane[lane] = wh_mix(key, first + lane * step) >= mask.threshold;
    keeps[index] = pack;
}

extern "C" __global__ void random_mask_u8_1(const wh_mask_arguments mask, const float *draws,
                                            Pack<u8, 1> *keeps)
{
    random_mask(mask, draws, keeps);
}

extern "C" __global__ void random_mask_u8_8(const wh_mask_arguments mask, const float *draws,
                                            Pack<u8, 8> *keeps)
{
    random_mask(mask, draws, keeps);
}

// Whole numbers add up exactly in any order. Neighbouring pixels mostly share a bin, so a thread
// counts each run before it adds it.
extern "C" __global__ void histogram_f32_1(const wh_histogram_arguments sizes, const float *x,
                                           float *counts)
{
    await_earlier_kernels();
    unsigned first = (blockIdx.x * blockDim.x + threadIdx.x) * WH_HISTOGRAM_RUN;
    unsigned end = min(first + WH_HISTOGRAM_RUN, sizes.count);
    for (unsigned i = first, start = first; i < end; i++) {
        if (i + 1 < end && x[i + 1] == x[i])
            continue;
        if (x[i] >= 0 && x[i] < sizes.bins)
            atomicAdd(&counts[(unsigned)x[i]], i + 1 - start);
        start = i + 1;
    }
}

// Zeros draw less power than real data, and so would flatter a kernel that is being timed.
template <typename T> __device__ void noise(T *x, unsigned count)
{
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned bits = index * 0x9e3779b1u;
    if (index < count)
        x[index] = narrow<T>((int)((bits ^ bits >> 15) * 0x85ebca6bu) * 0x1p-33f);
}

#define WINDOW_KERNEL(name, T, N) \
    extern "C" __global__ void name##_##T##_##N( \
        const __grid_constant__ wh_window_arguments arguments, const Pack<T, N> *in, \
        Pack<T, N> *out, Pack<u8, N> *taps) \
    { \
        await_earlier_kernels(); \
        name(arguments, in, out, taps); \
    }

// Quantized values pass through these two as bytes.
#define BYTE_KERNELS(T, N) \
    WINDOW_KERNEL(pool, T, N) \
    extern "C" __global__ void concat_##T##_##N( \
        const wh_concat_arguments parts, const Pack<T, N> *a, const Pack<T, N> *b, Pack<T, N> *y) \
    { \
        await_earlier_kernels(); \
        concat(parts, a, b, y); \
    }

#define PACKED_KERNELS(T, N) \
    BYTE_KERNELS(T, N) \
    WINDOW_KERNEL(pool_gradient, T, N) \
    WINDOW_KERNEL(pad, T, N) \
    extern "C" __global__ void resample_##T##_##N( \
        const __grid_constant__ wh_window_arguments arguments, const Pack<T, N> *x, \
        const float *down, const float *across, Pack<T, N> *y) \
    { \
        await_earlier_kernels(); \
        resample(arguments, x, down, across, y); \
    } \
    extern "C" __global__ void gather_##T##_##N(const __grid_constant__ wh_indexing how, \
                                                const Pack<T, N> *x, const float *indices, \
                                                Pack<T, N> *y) \
    { \
        await_earlier_kernels(); \
        gather(how, x, indices, y); \
    } \
    extern "C" __global__ void gather_sum_##T##_##N(const __grid_constant__ wh_indexing how, \
                                                    const Pack<T, N> *x, const float *indices, \
                                                    const float *weights, Pack<T, N> *y) \
    { \
        await_earlier_kernels(); \
        gather_sum(how, x, indices, weights, y); \
    } \
    extern "C" __global__ void gather_dot_##T##_##N(const __grid_constant__ wh_indexing how, \
                                                    const Pack<T, N> *x, const float *indices, \
                                                    const Pack<float, N> *dy, float *products) \
    { \
        await_earlier_kernels(); \
        gather_dot(how, x, indices, dy, products); \
    }

#define KERNELS(T) \
    PACKED_KERNELS(T, 1) \
    PACKED_KERNELS(T, 8) \
    extern "C" __global__ void resample_row_##T##_1( \
        const __grid_constant__ wh_window_arguments arguments, const T *x, const float *down, \
        const float *across, T *y) \
    { \
        await_earlier_kernels(); \
        resample_row(arguments, x, down, across, y); \
    } \
    extern "C" __global__ void top_k_##T##_1(const wh_top_k_arguments top, const T *x, \
                                             float *values, int *indices) \
    { \
        await_earlier_kernels(); \
        top_k(top, x, values, indices); \
    } \
    extern "C" __global__ void top_k_by_rank_##T##_1(const wh_top_k_arguments top, const T *x, \
                                                     float *values, int *indices) \
    { \
        await_earlier_kernels(); \
        top_k_by_rank(top, x, values, indices); \
    } \
    extern "C" __global__ void __launch_bounds__(WH_SELECT_THREADS) top_k_by_selection_##T##_1( \
        const wh_top_k_arguments top, const T *x, float *values, int *indices) \
    { \
        await_earlier_kernels(); \
        top_k_by_selection(top, x, values, indices); \
    } \
    extern "C" __global__ void upsampled_loss_##T##_1( \
        const __grid_constant__ wh_loss_arguments sizes, const T *x, const float *across, \
        const float *labels, float *losses, float *log_sums) \
    { \
        await_earlier_kernels(); \
        upsampled_loss(sizes, x, across, labels, losses, log_sums); \
    } \
    extern "C" __global__ void upsampled_loss_gradient_##T##_1( \
        const __grid_constant__ wh_loss_arguments sizes, const T *x, const float *across, \
        const float *labels, const float *log_sums, const float *dy, const float *back, float *dx) \
    { \
        await_earlier_kernels(); \
        upsampled_loss_gradient(sizes, x, across, labels, log_sums, dy, back, dx); \
    } \
    extern "C" __global__ void noise_##T##_1(T *x, unsigned count) \
    { \
        await_earlier_kernels(); \
        noise(x, count); \
    }

KERNELS(f32)
KERNELS(f16)
KERNELS(bf16)
BYTE_KERNELS(u8, 1)
BYTE_KERNELS(u8, 16)
