// A convolution or its input gradient as an implicit GEMM on Hopper's wgmma, fed by cp.async, with
// a fused epilogue. A tile is 64 or 128 pixels by 32, 64 or 128 channels, and 64 deep.
//
// The GEMM is [pixels, taps * channels] times [taps * channels, result channels]. A persistent
// block keeps TILE_COLUMNS result channels and walks over tiles of pixels. Slices of the depth
// arrive through a ring of STAGES slots, which runs on from one tile into the next, so loads stay
// in flight during an epilogue. A finished tile passes through the slot that was read last, which
// leaves each thread with the same 8 channels every time, as the region's macros expect.
//
// Where tiles are too few to fill the GPU, the depth is split (split-K) over a cluster of SPLITS
// blocks, and the first adds up their sums through distributed shared memory.
//
// More definitions: TYPE, WARPGROUPS, RESIDENT, WEIGHTS_EARLY, TRANSPOSED (the weights of a
// gradient), and POINTWISE (1x1, with no stride or padding).
#ifdef TILE_COLUMNS

constexpr int THREADS = 128 * WARPGROUPS;
constexpr int TILE_ROWS = 64 * WARPGROUPS;
constexpr int PACKS = TILE_COLUMNS / 8;
constexpr int IMAGE_BYTES = TILE_ROWS * LINE;
constexpr int SLOT_BYTES =
    IMAGE_BYTES + (TRANSPOSED && TILE_COLUMNS < 64 ? 64 : TILE_COLUMNS) * LINE;
constexpr int LINES_AT_ONCE = THREADS / 8;
constexpr int OWN_ROWS = TILE_ROWS / LINES_AT_ONCE;
// A small tile's time is latency, and it has registers to load its epilogue's operands ahead.
constexpr bool LOADS_EARLY = WARPGROUPS == 1 && UNROLL == TILE_COLUMNS / 16;
static_assert(TILE_ROWS * TILE_COLUMNS * 2 <= SLOT_BYTES, "a tile must fit a slot");

__device__ inline void copy_chunk(unsigned to, const TYPE *from, bool wanted)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(wanted ? 16 : 0));
}

// Neighbouring windows overlap, so these are worth the first-level cache.
__device__ inline void copy_shared_chunk(unsigned to, const TYPE *from, bool wanted)
{
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(wanted ? 16 : 0));
}

// Keeps the compiler from working out, ahead of a loop, more addresses than registers can hold.
__device__ inline int opaque(int number)
{
    return __shfl_sync(~0u, number, 0, 1);
}

// One thread's part of filling the ring: the same chunk of every LINES_AT_ONCE-th line.
struct Feeder {
    const Source &source;
    unsigned pixels;
    int thread;
    int depth; // the whole inner axis
    int share; // of it, for each block of the cluster
    int weights_to_copy;
    int weights_copied; // into slots that have yet to get their image
    unsigned tile;
    int slice;   // where the next one starts on the inner axis
    int channel; // these three are those of this thread's chunk of it
    int down;
    int across;
    Corner corners[OWN_ROWS];

    __device__ int first_slice() const
    {
        return SPLITS > 1 ? blockIdx.z * share : 0;
    }

    __device__ void wrap_channel()
    {
        for (; !POINTWISE && channel >= source.channels; channel -= source.channels)
            if (++across == source.taps[1]) {
                across = 0;
                down++;
            }
    }

    __device__ void start_tile(unsigned index)
    {
        tile = index;
        down = across = 0;
        slice = first_slice();
        channel = slice + 8 * (thread % 8);
        wrap_channel();
#pragma unroll
        for (int i = 0; i < OWN_ROWS && !POINTWISE; i++)
            corners[i] = find_corner(
                source, min(tile * TILE_ROWS + thread / 8 + i * LINES_AT_ONCE, pixels - 1));
    }

    __device__ void copy_image(unsigned to, int line, int chunk)
    {
        const bool in_depth = slice + 8 * chunk < depth;
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++, to += LINES_AT_ONCE * LINE) {
            if (POINTWISE) {
                const unsigned pixel = tile * TILE_ROWS + line + i * LINES_AT_ONCE;
                const bool wanted = in_depth && pixel < pixels;
                copy_chunk(to,
                           (const TYPE *)source.image +
                               (wanted ? pixel * source.channels + channel : 0),
                           wanted);
                continue;
            }
            int row = corners[i].row + down * source.step[0];
            int column = corners[i].column + across * source.step[1];
            bool wanted = in_depth;
            if (TRANSPOSED) {
                wanted &= !(row & source.spread_shift[0]) && !(column & source.spread_shift[1]);
                row >>= source.spread_shift[0];
                column >>= source.spread_shift[1];
            }
            wanted &= is_inside(row, source.size[0]) && is_inside(column, source.size[1]);
            const int at =
                ((corners[i].first_row + row) * source.size[1] + column) * source.channels +
                channel;
            copy_shared_chunk(to, (const TYPE *)source.image + (wanted ? at : 0), wanted);
        }
    }

    // Weights are [filters, taps, channels]. Forward, a line is a filter. Transposed, it is one tap
    // of one filter, across 64 of the channels that are being made.
    __device__ void copy_weights(unsigned to, int line, int chunk)
    {
        const TYPE *weights = (const TYPE *)source.other;
        const int first = blockIdx.x * TILE_COLUMNS;
        if (!TRANSPOSED) {
#pragma unroll
            for (int i = 0; i < TILE_COLUMNS / LINES_AT_ONCE; i++) {
                const int filter = first + line + i * LINES_AT_ONCE;
                const bool wanted = slice + 8 * chunk < depth && filter < source.result_channels;
                copy_chunk(to + i * LINES_AT_ONCE * LINE,
                           weights + (wanted ? filter * depth + slice + 8 * chunk : 0), wanted);
            }
            return;
        }
#pragma unroll
        for (int i = 0; i < 64 / LINES_AT_ONCE; i++) {
            const int inner = slice + line + i * LINES_AT_ONCE;
            const int tap = POINTWISE ? 0 : source.channel_divisor.divide(inner);
            const int row =
                POINTWISE ? inner
                          : (inner - tap * source.channels) * source.taps[0] * source.taps[1] + tap;
#pragma unroll
            for (int panel = 0; panel * 64 < TILE_COLUMNS; panel++) {
                const int column = first + 64 * panel + 8 * chunk;
                const bool wanted = inner < depth && column < source.result_channels;
                if (TILE_COLUMNS >= 64 || chunk < PACKS)
                    copy_chunk(to + (64 * panel + i * LINES_AT_ONCE) * LINE,
                               weights + (wanted ? row * source.result_channels + column : 0),
                               wanted);
            }
        }
    }

    __device__ unsigned own_chunk(unsigned slot, int line) const
    {
        return slot + line * LINE + (thread % 8 ^ (line & 7)) * 16;
    }

    // Constant weights need not wait for earlier kernels. They join the first slot's group.
    __device__ void copy_first_weights(unsigned ring)
    {
        weights_copied = min(STAGES - 1, (share + 63) / 64);
#pragma unroll 1
        for (int i = 0; i < weights_copied; i++, slice += 64)
            copy_weights(own_chunk(ring + i * SLOT_BYTES + IMAGE_BYTES, thread / 8), thread / 8,
                         thread % 8);
        slice = first_slice();
    }

    // This may come ahead of the wait for earlier kernels, since it reads nothing.
    __device__ void prefetch_weights() const
    {
        const int filter = blockIdx.x * TILE_COLUMNS + thread % TILE_COLUMNS;
        const int end = min(first_slice() + share, depth);
        for (int inner = first_slice() + thread / TILE_COLUMNS * 64;
             filter < source.result_channels && inner < end; inner += THREADS / TILE_COLUMNS * 64)
            prefetch((const TYPE *)source.other + filter * depth + inner);
    }

    __device__ void fill(unsigned slot)
    {
        if (tile * TILE_ROWS < pixels) {
            const int line = opaque(thread) / 8;
            const int chunk = thread % 8;
            const unsigned own = own_chunk(slot, line);
            copy_image(own, line, chunk);
            if (weights_to_copy-- > 0 && !(WEIGHTS_EARLY && weights_copied-- > 0))
                copy_weights(own + IMAGE_BYTES, line, chunk);
            slice += 64;
            channel += 64;
            wrap_channel();
            if (slice >= first_slice() + share)
                start_tile(tile + gridDim.y);
        }
        asm volatile("cp.async.commit_group;");
    }
};

// Where a pack of a finished tile lies, such that neither rows nor columns collide in a bank.
__device__ inline int staged_at(int row, int pack)
{
    return row * PACKS + (pack ^ (PACKS >= 8 ? row & 7 : row >> 1 & 3));
}

// The others leave their sums in a slot that they have done with. All then arrive at the cluster's
// barrier again, and must wait there before that slot is refilled or gone.
__device__ inline void add_up_cluster(float (&sums)[TILE_COLUMNS / 2], unsigned own)
{
    static_assert(SPLITS == 1 || THREADS * TILE_COLUMNS * 2 <= IMAGE_BYTES, "weights may stay");
#pragma unroll
    for (int i = 0; i < TILE_COLUMNS / 2 && blockIdx.z > 0; i += 4)
        *(float4 *)__cvta_shared_to_generic(own + i * 4 * THREADS) = {sums[i], sums[i + 1],
                                                                      sums[i + 2], sums[i + 3]};
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
#pragma unroll
    for (int block = 1; block < SPLITS && blockIdx.z == 0; block++) {
        unsigned theirs;
        asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(own), "r"(block));
#pragma unroll
        for (int i = 0; i < TILE_COLUMNS / 2; i += 4) {
            float part[4];
            asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
                         : "=f"(part[0]), "=f"(part[1]), "=f"(part[2]), "=f"(part[3])
                         : "r"(theirs + i * 4 * THREADS));
#pragma unroll
            for (int j = 0; j < 4; j++)
                sums[i + j] += part[j];
        }
    }
    asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
}

#if SPLITS > 1
#define CLUSTER __cluster_dims__(1, 1, SPLITS)
#else
#define CLUSTER
#endif

extern "C" __global__ void CLUSTER __launch_bounds__(THREADS, RESIDENT)
    region(const Addresses addresses, const Geometry geometry, float *partials,
           const __grid_constant__ Source source)
{
    extern __shared__ char memory[];
    const unsigned ring = align_lines(memory);
    char *const ring_start = memory + (ring - (unsigned)__cvta_generic_to_shared(memory));
    const int thread = threadIdx.y * PACKS + threadIdx.x;
    const unsigned pixels = geometry.looped_count;
    // Loads past the last pixel or channel read the last, since a conditional one would hold its
    // registers all through the GEMM.
    const bool leads = SPLITS == 1 || blockIdx.z == 0;
    const bool active = leads && blockIdx.x * PACKS + threadIdx.x < geometry.fixed_count;
    const unsigned own_pack = min(blockIdx.x * PACKS + threadIdx.x, geometry.fixed_count - 1);
    // A warp finishes the 16 rows that it has multiplied, 32 / PACKS at a time.
    constexpr int ROWS_APART = 32 / PACKS;

    Feeder feeder = {source, pixels, thread, source.taps[0] * source.taps[1] * source.channels};
    feeder.share =
        SPLITS > 1 ? (feeder.depth + 64 * SPLITS - 1) / (64 * SPLITS) * 64 : feeder.depth;
    // Where each slot always takes the same slice, and a tile leaves its weights alone, they stay.
    const bool stay = TILE_COLUMNS <= 64 && STAGES % ((feeder.share + 63) / 64) == 0;
    feeder.weights_to_copy = stay ? STAGES : 0x7fffffff;
    feeder.start_tile(blockIdx.y);
    if (WEIGHTS_EARLY)
        feeder.copy_first_weights(ring);
    if (WARPGROUPS == 1 && !TRANSPOSED)
        feeder.prefetch_weights();
    await_earlier_kernels();
#pragma unroll 1
    for (int i = 0; i < STAGES - 1; i++)
        feeder.fill(ring + i * SLOT_BYTES);
    TOTALS(START_TOTAL)

    int slot = STAGES - 1;
    for (unsigned first = blockIdx.y * TILE_ROWS; first < pixels; first += gridDim.y * TILE_ROWS) {
        if (!LOADS_EARLY) {
            const unsigned index = first + opaque(thread) / 2;
            const unsigned fixed = blockIdx.x * PACKS + opaque(thread) % 2 * 8;
            if (index < pixels && fixed < min(geometry.fixed_count, (blockIdx.x + 1) * PACKS)) {
                LOADS(PREFETCH)
            }
        }

        LOADS(DECLARE_LOAD)
        if (LOADS_EARLY && leads) {
            const unsigned fixed = own_pack;
            LOADS(LOAD_ONCE)
#pragma unroll
            for (int u = 0; u < UNROLL; u++) {
                const unsigned index = min(
                    first + thread / 32 * 16 + thread % 32 / PACKS + u * ROWS_APART, pixels - 1);
                LOADS(LOAD_EACH)
            }
        }

        float sums[TILE_COLUMNS / 2];
#pragma unroll
        for (int i = 0; i < TILE_COLUMNS / 2; i++)
            sums[i] = 0;
#pragma unroll 1
        for (int slice = 0; slice < feeder.share; slice += 64) {
            const int spent = slot;
            slot = slot + 1 == STAGES ? 0 : slot + 1;
            asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            __syncthreads();
            const unsigned long long image =
                describe(ring + slot * SLOT_BYTES + thread / 128 * 64 * LINE, false);
            const unsigned long long weights =
                describe(ring + slot * SLOT_BYTES + IMAGE_BYTES, TRANSPOSED && TILE_COLUMNS > 64);
            begin_wgmma();
#pragma unroll
            for (int i = 0; i < 4; i++)
                MULTIPLY(sums, image + 2 * i, weights + (TRANSPOSED ? 16 * LINE / 16 : 2) * i, 1);
            commit_wgmma();
            feeder.fill(ring + spent * SLOT_BYTES);
            await_wgmma<0>();
            settle(sums);
        }

        const int place = opaque(thread);
        const unsigned fixed = opaque(own_pack);
        const int warp_row = place / 32 * 16;
        Pack<TYPE, 8> *const staged = (Pack<TYPE, 8> *)(ring_start + slot * SLOT_BYTES);
        __syncthreads();
        if (SPLITS > 1)
            add_up_cluster(sums, ring + slot * SLOT_BYTES + 16 * place);
        if (!leads) {
            asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
            continue;
        }
#pragma unroll
        for (int i = 0; i < TILE_COLUMNS / 2; i += 2)
            ((unsigned *)&staged[staged_at(warp_row + place % 32 / 4 + i % 4 * 4, i / 4)])[place %
                                                                                           4] =
                narrow_pair(sums[i], sums[i + 1], TYPE());
        __syncwarp();

        if (!LOADS_EARLY) {
            LOADS(LOAD_ONCE)
        }
#pragma unroll 1
        for (int row = warp_row + place % 32 / PACKS; row < warp_row + 16;
             row += UNROLL * ROWS_APART) {
            Pack<TYPE, 8> produced[UNROLL];
#pragma unroll
            for (int u = 0; u < UNROLL && !LOADS_EARLY; u++) {
                const unsigned index = min(first + row + u * ROWS_APART, pixels - 1);
                LOADS(LOAD_EACH)
            }
#pragma unroll
            for (int u = 0; u < UNROLL; u++) {
                const unsigned index = first + row + u * ROWS_APART;
                produced[u] = staged[staged_at(row + u * ROWS_APART, place % PACKS)];
                if (active && index < pixels)
                    RUN_STEPS
            }
        }
        if (SPLITS > 1)
            asm volatile("barrier.cluster.wait;" ::: "memory");
    }
#if TOTAL_COUNT > 0
    Pack<float, 8> *const shared = (Pack<float, 8> *)ring_start;
    const unsigned fixed = own_pack;
    const unsigned walker = threadIdx.y;
    const unsigned walkers = blockDim.y;
    __syncthreads();
    TOTALS(WRITE_PARTIAL)
#endif
}

#endif
