// A region on its own: pointwise steps and reductions in one pass over memory, as a grid-stride
// loop. A thread's tile is UNROLL (1 to 4) packs of WIDTH (1, 4 or 8) elements.
#if defined(RANK) && !defined(PRODUCED) && !defined(SHARERS)

// threadIdx.x always runs along the innermost axis, so that a warp's accesses are adjacent.
extern "C" __global__ void __launch_bounds__(256, 2)
    region(const Addresses addresses, const Geometry geometry, float *partials)
{
    const unsigned fixed = INNER_IS_LOOPED ? blockIdx.x * blockDim.y + threadIdx.y
                                           : blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned walker = INNER_IS_LOOPED ? threadIdx.x : threadIdx.y;
    const unsigned walkers = INNER_IS_LOOPED ? blockDim.x : blockDim.y;
    const bool active = fixed < geometry.fixed_count;
    await_earlier_kernels();
    TOTALS(START_TOTAL)

    if (active) {
        LOADS(DECLARE_LOAD)
        LOADS(LOAD_ONCE)
        for (unsigned first = blockIdx.y * walkers * UNROLL + walker; first < geometry.looped_count;
             first += gridDim.y * walkers * UNROLL) {
// Outputs may overwrite inputs, so the compiler would not move these loads up itself.
#pragma unroll
            for (int u = 0; u < UNROLL; u++) {
                const unsigned index = min(first + u * walkers, geometry.looped_count - 1);
                LOADS(LOAD_EACH)
            }
#pragma unroll
            for (int u = 0; u < UNROLL; u++) {
                const unsigned index = first + u * walkers;
                if (index < geometry.looped_count)
                    RUN_STEPS
            }
        }
    }
#if TOTAL_COUNT > 0
    __shared__ Pack<float, KEPT_LANES> shared[256];
    TOTALS(WRITE_PARTIAL)
#endif
}

#endif
