// A region that runs by row, such as LayerNorm or softmax. SHARERS neighbouring threads of a warp
// hold a row between them, UNROLL packs each, and find its totals by shuffles. So memory is read
// once, however many reductions follow one another.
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
        r##i[held] = widen(loaded##i[once ? 0 : held / WIDTH].lane[N > 1 ? held % WIDTH : 0]); \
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

// Threads past the last row or pack work on the last, since all of a warp must shuffle.
extern "C" __global__ void __launch_bounds__(128)
    region(const Addresses addresses, const Geometry geometry, float *)
{
    const unsigned row = blockIdx.x * blockDim.y + threadIdx.y;
    const unsigned fixed = min(row, geometry.fixed_count - 1);
    const unsigned packs = geometry.looped_count;
    await_earlier_kernels();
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
        }
    }
}

#endif
