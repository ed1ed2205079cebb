// Gathering and scattering, for prebuilt.cu. ops/indexing.h says what each computes.

// `inner` counts packs.
template <typename P>
__device__ void gather(const wh_indexing &how, const P *x, const float *indices, P *y)
{
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= (unsigned)(how.outer * how.count * how.inner))
        return;
    const int row = index / how.inner;
    const int column = index % how.inner;
    const int at = wh_index_at(&how, indices, row, column);
    y[index] = at < 0 ? P{} : x[(row / how.count * how.size + at) * how.inner + column];
}

// WH_TAP_SHARERS neighbouring threads share out a pack's taps.
template <typename T, int N>
__device__ void gather_sum(const wh_indexing &how, const Pack<T, N> *x, const float *indices,
                           const float *weights, Pack<T, N> *y)
{
    const unsigned count = how.outer * how.count * how.inner;
    const unsigned wanted =
        blockIdx.x * (blockDim.x / WH_TAP_SHARERS) + threadIdx.x / WH_TAP_SHARERS;
    const int index = min(wanted, count - 1);
    const int row = index / how.inner;
    float sums[N] = {};
#pragma unroll 4
    for (int tap = threadIdx.x % WH_TAP_SHARERS; tap < how.taps; tap += WH_TAP_SHARERS) {
        const int at = wh_tapped_row(&how, indices, row, tap);
        const float weight = weights[row * how.taps + tap];
        const Pack<T, N> values = x[max(at, 0) * how.inner + index % how.inner];
#pragma unroll
        for (int lane = 0; lane < N; lane++)
            sums[lane] += at < 0 ? 0 : weight * widen(values.lane[lane]);
    }
#pragma unroll
    for (int gap = 1; gap < WH_TAP_SHARERS; gap *= 2)
#pragma unroll
        for (int lane = 0; lane < N; lane++)
            sums[lane] += __shfl_xor_sync(~0u, sums[lane], gap);
    if (wanted < count && threadIdx.x % WH_TAP_SHARERS == 0)
        y[index] = narrow_pack<T>(sums);
}

template <typename T, int N>
__device__ void gather_dot(const wh_indexing &how, const Pack<T, N> *x, const float *indices,
                           const Pack<float, N> *dy, float *products)
{
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= (unsigned)(how.outer * how.count * how.taps))
        return;
    const int row = index / how.taps;
    const int at = wh_tapped_row(&how, indices, row, index % how.taps);
    float sum = 0;
#pragma unroll 2
    for (int column = 0; at >= 0 && column < how.inner; column++) {
        const Pack<T, N> values = x[at * how.inner + column];
        const Pack<float, N> slopes = dy[row * how.inner + column];
#pragma unroll
        for (int lane = 0; lane < N; lane++)
            sum += widen(values.lane[lane]) * slopes.lane[lane];
    }
    products[index] = sum;
}

// A thread owns one column of a band of the axis, and goes through all updates in order. So it
// needs no atomics, and its sums are the same on every run.
struct Band {
    int column;
    int first;
    int end;
    int plane;
    int start; // of its column in the plane

    __device__ Band(const wh_scatter_arguments &arguments)
    {
        const wh_indexing &how = arguments.how;
        unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
        column = index % how.inner;
        first = index / how.inner % arguments.bands * arguments.rows;
        end = min(first + arguments.rows, how.size);
        plane = index / how.inner / arguments.bands;
        start = plane * how.size * how.inner + column;
    }
};

extern "C" __global__ void scatter_f32_1(const __grid_constant__ wh_scatter_arguments arguments,
                                         const float *indices, const float *updates, const float *x,
                                         float *y)
{
    const wh_indexing &how = arguments.how;
    const Band own(arguments);
    await_earlier_kernels();
    if (own.plane >= how.outer)
        return;
    for (int at = own.first; at < own.end; at++)
        y[own.start + at * how.inner] = x ? x[own.start + at * how.inner] : 0;
    // The indices of several rows are read before any store, which might otherwise hold them up.
    constexpr int AHEAD = 8;
    const int end = (own.plane + 1) * how.count;
    for (int first = own.plane * how.count; first < end; first += AHEAD) {
        int places[AHEAD];
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            places[i] = wh_index_at(&how, indices, min(first + i, end - 1), own.column);
#pragma unroll
        for (int i = 0; i < AHEAD; i++) {
            float *to = y + own.start + places[i] * how.inner;
            if (first + i < end && places[i] >= own.first && places[i] < own.end)
                *to =
                    wh_scattered(how.reduction, *to, updates[(first + i) * how.inner + own.column]);
        }
    }
}

// These add to a result that starts as zeros.
extern "C" __global__ void
scatter_sum_in_order_f32_1(const __grid_constant__ wh_scatter_arguments arguments, const float *dy,
                           const float *indices, const float *weights, float *dx)
{
    const wh_indexing &how = arguments.how;
    const Band own(arguments);
    const int taps = how.count * how.taps;
    await_earlier_kernels();
    for (int i = own.plane * taps; own.plane < how.outer && i < (own.plane + 1) * taps; i++) {
        const int at = wh_index_at(&how, indices, i, 0);
        if (at >= own.first && at < own.end)
            dx[own.start + at * how.inner] +=
                weights[i] * dy[i / how.taps * how.inner + own.column];
    }
}

template <int N>
__device__ void scatter_sum(const wh_indexing &how, const Pack<float, N> *dy, const float *indices,
                            const float *weights, Pack<float, N> *dx)
{
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    await_earlier_kernels();
    if (index >= (unsigned)(how.outer * how.count * how.inner))
        return;
    const int row = index / how.inner;
    const Pack<float, N> slopes = dy[index];
#pragma unroll 4
    for (int tap = 0; tap < how.taps; tap++) {
        const int at = wh_tapped_row(&how, indices, row, tap);
        const float weight = weights[row * how.taps + tap];
        if (at < 0)
            continue;
        float *to = dx[at * how.inner + index % how.inner].lane;
        const float *from = slopes.lane;
#if __CUDA_ARCH__ >= 900 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1201
        if constexpr (N == 4)
            atomicAdd((float4 *)to, make_float4(weight * from[0], weight * from[1],
                                                weight * from[2], weight * from[3]));
        else
#endif
#pragma unroll
            for (int lane = 0; lane < N; lane++)
                atomicAdd(to + lane, weight * from[lane]);
    }
}

#define SCATTER_SUM(N) \
    extern "C" __global__ void scatter_sum_f32_##N(const __grid_constant__ wh_indexing how, \
                                                   const Pack<float, N> *dy, const float *indices, \
                                                   const float *weights, Pack<float, N> *dx) \
    { \
        scatter_sum(how, dy, indices, weights, dx); \
    }

SCATTER_SUM(1)
SCATTER_SUM(4)
