// What the kernels that run a region share. region/source.c puts these definitions in front:
//   RANK, OPERANDS, TOTAL_COUNT   sizes
//   WIDTH                         elements per pack, along the innermost axis
//   UNROLL                        packs that a thread has in flight per operand
//   LOOPED                        a bit per axis that a thread loops over; the others are "fixed"
//   LOADS(X), STORES(X), TOTALS(X), STEPS
//   PRODUCED                      in an epilogue, the register that takes the convolution's result
//
// A thread keeps one place on the fixed axes and strides through the looped ones. So what varies
// only with the fixed axes, such as BatchNorm's scale, is loaded once, and a reduction over the
// looped axes adds up in registers. Blocks write partial totals, and `finish` merges them in a
// fixed order. Sizes and strides are arguments, so one compilation serves every batch size.
#ifdef RANK

struct Addresses {
    void *at[OPERANDS];
};

struct Geometry {
    unsigned fixed_count;
    unsigned looped_count;

    unsigned size[RANK]; // the innermost counts packs, and its strides are a pack's
    int stride[OPERANDS][RANK];
};

constexpr unsigned FIXED = ((1u << RANK) - 1) & ~LOOPED;
constexpr bool INNER_IS_LOOPED = LOOPED >> (RANK - 1) & 1;
constexpr int KEPT_LANES = INNER_IS_LOOPED ? 1 : WIDTH;

template <unsigned AXES>
__device__ inline int offset_of(const Geometry &geometry, int operand, unsigned index)
{
    int offset = 0;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--) {
        if (AXES >> axis & 1) {
            bool outermost = (AXES & ((1u << axis) - 1)) == 0;
            offset +=
                (outermost ? index : index % geometry.size[axis]) * geometry.stride[operand][axis];
            index /= geometry.size[axis];
        }
    }
    return offset;
}

#define ELEMENT(operand, T, index) \
    ((T *)addresses.at[operand] + offset_of<FIXED>(geometry, operand, fixed) + \
     offset_of<LOOPED>(geometry, operand, index))

#define DECLARE_LOAD(i, T, N, once) Loaded<T, N> loaded##i[once ? 1 : UNROLL];
#define LOAD_ONCE(i, T, N, once) \
    if (once) \
        loaded##i[0] = *(const Loaded<T, N> *)ELEMENT(i, T, 0);
#define LOAD_EACH(i, T, N, once) \
    if (!once) \
        loaded##i[once ? 0 : u] = *(const Loaded<T, N> *)ELEMENT(i, T, index);
#define PREFETCH(i, T, N, once) \
    if (!once && N > 1) \
        prefetch(ELEMENT(i, T, index));
#define READ_LANE(i, T, N, once) const float r##i = loaded##i[once ? 0 : u][lane];

#define DECLARE_STORE(i, T, source) float stored##i[WIDTH];
#define WRITE_LANE(i, T, source) stored##i[lane] = r##source;
#define STORE(i, T, source) store_pack(ELEMENT(i, T, index), pack_for_store<T>(stored##i));
#define STORE_IF_WANTED(i, T, source) \
    store_pack_if(wanted, ELEMENT(i, T, index), pack_for_store<T>(stored##i));

#define START_TOTAL(t, operand, kind, source, pivot, PivotType) \
    float total##t[KEPT_LANES]; \
    for (int lane = 0; lane < KEPT_LANES; lane++) \
        total##t[lane] = kind == MAX ? NEGATIVE_INFINITY : 0;
#define ADD_LANE(t, operand, kind, source, pivot, PivotType) \
    total##t[lane % KEPT_LANES] = combine(kind, r##source, total##t[lane % KEPT_LANES]);
#define WRITE_PARTIAL(t, operand, kind, source, pivot, PivotType) \
    { \
        Pack<float, KEPT_LANES> own; \
        _Pragma("unroll") for (int lane = 0; lane < KEPT_LANES; lane++) own.lane[lane] = \
            total##t[lane]; \
        own = \
            combine_threads(kind, own, shared, walker, walkers, INNER_IS_LOOPED ? 1 : blockDim.x); \
        if (active && walker == 0) \
            ((Pack<float, KEPT_LANES> *) \
                 partials)[((size_t)blockIdx.y * TOTAL_COUNT + t) * geometry.fixed_count + \
                           fixed] = own; \
    }

#ifdef PRODUCED
#define READ_PRODUCED const float PRODUCED = widen(produced[u].lane[lane]);
#else
#define READ_PRODUCED
#endif

// Runs the steps on the packs that were loaded for `u`, and stores the results at `index`.
#define RUN_STEPS RUN_STEPS_THEN(STORE)
#define RUN_STEPS_THEN(HOW_TO_STORE) \
    { \
        STORES(DECLARE_STORE) \
        _Pragma("unroll") for (int lane = 0; lane < WIDTH; lane++) \
        { \
            LOADS(READ_LANE) \
            READ_PRODUCED \
            STEPS \
            STORES(WRITE_LANE) \
            TOTALS(ADD_LANE) \
        } \
        STORES(HOW_TO_STORE) \
    }

#if TOTAL_COUNT > 0 && !defined(SHARERS)
#define KEPT(operand, T) \
    (ELEMENT(operand, T, 0)[kept % KEPT_LANES * geometry.stride[operand][RANK - 1] / WIDTH])

#define FINISH_TOTAL(t, operand, kind, source, pivot, PivotType) \
    { \
        double total = kind == MAX ? NEGATIVE_INFINITY : 0; \
        _Pragma("unroll 4") for (unsigned block = threadIdx.y; active && block < blocks; \
                                 block += blockDim.y) total = \
            combine<double>(kind, partials[((size_t)block * TOTAL_COUNT + t) * kept_count + kept], \
                            total); \
        total = combine_threads(kind, total, shared, threadIdx.y, blockDim.y, blockDim.x); \
        if (active && threadIdx.y == 0) { \
            double result = total; \
            if (kind == MEAN) \
                result = (pivot < 0 ? 0 : widen(KEPT(pivot < 0 ? 0 : pivot, PivotType))) + \
                         total * share; \
            if (kind == VARIANCE) \
                result = \
                    combine<double>(MAX, total * share - previous * share * previous * share, 0); \
            KEPT(operand, float) = result; \
        } \
        previous = total; \
    }

// threadIdx.x picks a result, and threadIdx.y shares out the blocks' partial totals.
extern "C" __global__ void __launch_bounds__(1024)
    finish(const Addresses addresses, const Geometry geometry, const float *partials,
           unsigned blocks)
{
    __shared__ double shared[1024];
    await_earlier_kernels();
    const unsigned kept_count = geometry.fixed_count * KEPT_LANES;
    const unsigned kept = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned fixed = kept / KEPT_LANES;
    const bool active = kept < kept_count;
    const double share = 1 / ((double)geometry.looped_count * (WIDTH / KEPT_LANES));
    double previous = 0;
    TOTALS(FINISH_TOTAL)
}
#endif
#endif
