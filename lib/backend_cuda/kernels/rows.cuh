// A region that runs by row, such as LayerNorm or softmax. SHARERS neighbouring threads of a warp
// hold a row between them, UNROLL packs each, and find its totals by shuffles. So memory is read
// once, however many reductions follow one another.
//
// Totals are sums down the columns, such as the gradients of LayerNorm's scale. Each thread keeps
// its own in shared memory, and `finish` adds up the blocks'.
//
// One more definition: TOTAL_STORES has a bit for each register that is stored once for a row.
#ifdef SHARERS

constexpr int HELD = UNROLL * WIDTH;

#define EACH_HELD _Pragma("unroll") for (int held = 0; held < HELD; held++)

__device__ inline void reduce_row(Kind kind, float (&totals)[HELD], const float (&x)[HELD],
                                  unsigned packs)
{
    float total = kind == MAX ? NEGATIVE_INFINITY : 0;
    EACH_HELD
    {
        if (threadIdx.x + held / WIDTH * SHARERS < packs)
            total = combine(kind, x[held], total);
    }
#pragma unroll
    for (int gap = SHARERS / 2; gap > 0; gap /= 2)
        total = combine(kind, total, __shfl_xor_sync(~0u, total, gap));
    if (kind == MEAN)
        total /= packs * WIDTH;
    EACH_HELD
    {
        totals[held] = total;
    }
}

#define HOLD(i, T, N, once) \
    float r##i[HELD]; \
    EACH_HELD \
    { \
        r##i[held] = loaded##i[once ? 0 : held / WIDTH][held % WIDTH]; \
    }

#define STORE_ROW(i, T, source) \
    if ((TOTAL_STORES) >> source & 1) { \
        if (index == 0) \
            *ELEMENT(i, T, 0) = narrow<T>(r##source[0]); \
    } else { \
        Pack<T, WIDTH> stored; \
        _Pragma("unroll") for (int lane = 0; lane < WIDTH; lane++) stored.lane[lane] = \
            narrow<T>(r##source[u * WIDTH + lane]); \
        *(Pack<T, WIDTH> *)ELEMENT(i, T, index) = stored; \
    }

__device__ inline Pack<float, WIDTH> &column_sums(int total, int u, int row)
{
    extern __shared__ char memory[];
    return ((Pack<float, WIDTH> *)
                memory)[((total * UNROLL + u) * blockDim.y + row) * SHARERS + threadIdx.x];
}

#define ADD_TO_COLUMNS(t, operand, kind, source, pivot, PivotType) \
    { \
        Pack<float, WIDTH> sums = column_sums(t, u, threadIdx.y); \
        _Pragma("unroll") for (int lane = 0; lane < WIDTH; lane++) sums.lane[lane] += \
            r##source[u * WIDTH + lane]; \
        column_sums(t, u, threadIdx.y) = sums; \
    }

// Threads past the last row or pack work on the last, since all of a warp must shuffle.
__device__ inline void run_row(const Addresses &addresses, const Geometry &geometry, unsigned row)
{
    const unsigned fixed = min(row, geometry.fixed_count - 1);
    const unsigned packs = geometry.looped_count;
    LOADS(DECLARE_LOAD)
    LOADS(LOAD_ONCE)
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
        const unsigned index = min(threadIdx.x + u * SHARERS, packs - 1);
        LOADS(LOAD_EACH)
    }
    LOADS(HOLD)
    STEPS
    // An output may overwrite an input that another thread of the row reads.
    __syncwarp();
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
        const unsigned index = threadIdx.x + u * SHARERS;
        if (row < geometry.fixed_count && index < packs) {
            STORES(STORE_ROW)
            TOTALS(ADD_TO_COLUMNS)
        }
    }
}

extern "C" __global__ void __launch_bounds__(128)
    region(const Addresses addresses, const Geometry geometry, Pack<float, WIDTH> *partials)
{
    for (int i = 0; i < TOTAL_COUNT * UNROLL; i++)
        column_sums(0, i, threadIdx.y) = {};
    await_earlier_kernels();
#pragma unroll 1
    for (unsigned first = blockIdx.y * blockDim.y; first < geometry.fixed_count;
         first += gridDim.y * blockDim.y)
        run_row(addresses, geometry, first + threadIdx.y);
#if TOTAL_COUNT > 0
    __syncthreads();
    for (int i = threadIdx.y; i < TOTAL_COUNT * UNROLL; i += blockDim.y) {
        const unsigned index = threadIdx.x + i % UNROLL * SHARERS;
        Pack<float, WIDTH> sums = {};
        for (int row = 0; row < blockDim.y; row++)
            sums = combine(SUM, sums, column_sums(0, i, row));
        if (index < geometry.looped_count)
            partials[(blockIdx.y * TOTAL_COUNT + i / UNROLL) * geometry.looped_count + index] =
                sums;
    }
#endif
}

#define FINISH_COLUMNS(t, operand, kind, source, pivot, PivotType) \
    { \
        float total = 0; \
        _Pragma("unroll 4") for (unsigned block = threadIdx.y; column < columns && block < blocks; \
                                 block += blockDim.y) total += \
            partials[(block * TOTAL_COUNT + t) * columns + column]; \
        total = combine_threads(SUM, total, shared, threadIdx.y, blockDim.y, blockDim.x); \
        if (column < columns && threadIdx.y == 0) \
            ((float *)addresses.at[operand])[column] = total; \
    }

#if TOTAL_COUNT > 0
extern "C" __global__ void __launch_bounds__(1024)
    finish(const Addresses addresses, const Geometry geometry, const float *partials,
           unsigned blocks)
{
    __shared__ float shared[1024];
    const unsigned columns = geometry.looped_count * WIDTH;
    const unsigned column = blockIdx.x * blockDim.x + threadIdx.x;
    await_earlier_kernels();
    TOTALS(FINISH_COLUMNS)
}
#endif

#endif
