// A large convolution or its input gradient as a warp-specialised implicit GEMM on Hopper, fed by
// TMA in im2col mode, with a fused epilogue. A tile is 64 channels by TILE_PIXELS (up to 192)
// pixels, and 64 deep.
//
// The producer, one thread, has TMA fill a ring with slices of the depth. Two consumers each make a
// tile: a warpgroup multiplies and stages it, and EPILOGUE_WARPS other warps run the epilogue on it
// meanwhile. In a WIDE block the consumers share their pixels, and otherwise their channels. The
// weights are wgmma's left matrix, since only the right one can be wider than 64, and staging
// transposes the tile back.
//
// A stem has 8 channels, so a line of its image is already the matrix of a line of windows: it is
// copied once, and described with blocks that overlap. Its tiles end with their line.
//
// With a halo, the TAPS_AT_ONCE taps of a window's line share one copy of the image, which each
// reads HALO_STEP pixels further on. Tiles then count pixels in lines that are wider by the
// window's reach, and the epilogue drops the added ones.
//
// Bytes are copied as if each pair were one element. Their sums are staged as f32, which is then
// the TYPE, and FOR_BYTES is 1, or 2 if they have a zero point other than 0.
//
// More definitions: DEPTH_STEPS (of 32 bytes, that a slice can fill), TRANSPOSED (the weights of a
// gradient), POINTWISE (1x1, with no stride or padding), STEM_PITCH, and STEM_DOWN and STEM_ACROSS,
// a stem's taps, which are otherwise 0.
#ifdef TILE_PIXELS

// conv/tma_gemm.c's tma_plan.
struct Plan {
    TensorMap image;
    TensorMap weights;
    unsigned tiles;
    int slices; // of a tile
    int slots;
    int slot_bytes;
    int stages;         // tiles that a consumer can have staged
    int staying_bytes;  // of the weights, if they are all copied once
    const int *offsets; // what a zero point adds to each filter's sums
};

#if FOR_BYTES
typedef int Sum;
#else
typedef float Sum;
#endif

constexpr int TILES = WIDE ? 1 : 2; // runs of pixels that a block works on at once
constexpr int PANELS = WIDE ? 2 : 1;
constexpr int PANEL_BYTES = 64 * LINE;
constexpr int SLICE_BYTES = TAPS_AT_ONCE * PANELS * PANEL_BYTES; // of the weights
constexpr int HALO = (TAPS_AT_ONCE - 1) * HALO_STEP;
constexpr int TILE_BYTES = TILE_PIXELS * LINE;
constexpr int STAGE_BYTES = TILE_PIXELS * 64 * sizeof(TYPE);
constexpr int IMAGE_BYTES = STEM_DOWN ? STEM_DOWN * STEM_PITCH : TILE_BYTES + (HALO ? 8 * LINE : 0);
constexpr int THREADS = 384 + 64 * EPILOGUE_WARPS;
constexpr int WALKERS = 4 * EPILOGUE_WARPS;

// Shared memory holds the staged tiles, the weights that stay, the ring, and the barriers.
struct Block {
    const Plan &plan;
    const Source &source;
    unsigned start;

    __device__ unsigned stage(int consumer, int index) const
    {
        return start + (2 * index + consumer) * STAGE_BYTES;
    }

    __device__ unsigned staying() const
    {
        return stage(0, plan.stages);
    }

    __device__ unsigned slot(int index) const
    {
        return staying() + plan.staying_bytes + index * plan.slot_bytes;
    }

    __device__ Ring staging(int consumer) const
    {
        return {slot(plan.slots) + 32 * consumer, plan.stages};
    }

    __device__ Barrier weights_arrived() const
    {
        return {slot(plan.slots) + 64};
    }

    __device__ Ring ring() const
    {
        return {slot(plan.slots) + 80, plan.slots};
    }
};

#define EACH_TURN(tile) \
    for (unsigned tile = blockIdx.y * TILES; tile < block.plan.tiles; tile += gridDim.y * TILES)

// Weights are [filters, taps, channels]. Forward, a line is a filter. Transposed, it is one tap of
// one filter, across 64 of the channels that are being made, and the window is mirrored.
__device__ inline void copy_weights(const Block &block, unsigned to, Barrier done, int first_tap,
                                    int channel)
{
#pragma unroll
    for (int i = 0; i < TAPS_AT_ONCE * PANELS; i++, to += PANEL_BYTES) {
        const int made = (blockIdx.x * PANELS + i % PANELS) * 64;
        const int tap = first_tap + i / PANELS;
        if (TRANSPOSED)
            copy_box(to, block.plan.weights, done, made,
                     block.source.taps[0] * block.source.taps[1] - 1 - tap, channel);
        else
            copy_box(to, block.plan.weights, done, channel, tap, made);
    }
}

__device__ inline void copy_staying_weights(const Block &block)
{
    int tap = 0;
    int channel = 0;
    block.weights_arrived().expect(block.plan.staying_bytes);
    for (int at = 0; at < block.plan.staying_bytes; at += SLICE_BYTES) {
        copy_weights(block, block.staying() + at, block.weights_arrived(), tap, channel);
        channel += 64;
        if (!STEM_DOWN && channel >= block.source.channels) {
            channel = 0;
            tap += TAPS_AT_ONCE;
        }
    }
}

// Its first_row is the image's index. A consumer that has no tile left repeats the last.
__device__ inline Corner find_tile(const Block &block, unsigned tile)
{
    Source source = block.source;
    source.size[0] = 1;
    tile = min(tile, block.plan.tiles - 1);
    if (POINTWISE)
        return {0, 0, (int)tile * TILE_PIXELS};
    if (!STEM_DOWN)
        return find_corner(source, tile * TILE_PIXELS);
    const StemTile at = find_stem_tile(source, tile, TILE_PIXELS);
    return find_corner(source, at.line * source.result_size[1].value + at.column);
}

__device__ inline void feed(const Block &block)
{
    const Plan &plan = block.plan;
    const Source &source = block.source;
    Ring ring = block.ring();
    if (plan.staying_bytes)
        copy_staying_weights(block);
    EACH_TURN(tile)
    {
        const Corner corners[2] = {find_tile(block, tile), find_tile(block, tile + 1)};
        int down = 0;
        int across = 0;
        int channel = 0;
        for (int slice = 0; slice < plan.slices; slice++, ring.advance()) {
            unsigned to = block.slot(ring.slot);
            ring.free().await(ring.lap - 1);
            ring.full().expect(plan.slot_bytes);
#pragma unroll
            for (int i = 0; i < TILES; i++, to += IMAGE_BYTES) {
                const Corner &at = corners[i];
                if (POINTWISE)
                    copy_box(to, plan.image, ring.full(), channel, at.column, 0);
                else if (STEM_DOWN)
                    copy_box(to, plan.image, ring.full(), 2 * at.column, at.row, at.first_row);
                else
                    copy_tap(to, plan.image, ring.full(), channel, at.column, at.row, at.first_row,
                             across * source.step[1], down * source.step[0]);
            }
            if (!plan.staying_bytes)
                copy_weights(block, to, ring.full(), down * source.taps[1] + across, channel);
            channel += 64;
            if (channel < source.channels)
                continue;
            channel = 0;
            if ((across += TAPS_AT_ONCE) == source.taps[1]) {
                across = 0;
                down++;
            }
        }
    }
}

__device__ inline void multiply_slice(Sum (&sums)[TILE_PIXELS / 2], unsigned weights,
                                      unsigned image, bool adding)
{
    constexpr int PAIRS = STEM_DOWN ? STEM_ACROSS / 2 : 1; // of taps, in a line of the window
    const unsigned long long left = describe(weights, false);
    const unsigned long long right =
        STEM_DOWN ? describe_blocks(image, 16, 128) : describe(image, false);
    begin_wgmma();
#pragma unroll
    for (int i = 0; i < (STEM_DOWN ? STEM_DOWN * PAIRS : DEPTH_STEPS); i++)
        MULTIPLY(sums,
                 left + (i / 4 * PANELS * PANEL_BYTES + i % 4 * (TRANSPOSED ? 16 * LINE : 32)) / 16,
                 right + (STEM_DOWN ? i / PAIRS * STEM_PITCH + i % PAIRS * 32 : 32 * i) / 16,
                 (int)(i > 0 || adding));
#pragma unroll
    for (int i = DEPTH_STEPS; i < TAPS_AT_ONCE * DEPTH_STEPS; i++) {
        const int tap = i / DEPTH_STEPS;
        const int step = i % DEPTH_STEPS;
        MULTIPLY(sums,
                 left + (tap * PANELS * PANEL_BYTES + step * (TRANSPOSED ? 16 * LINE : 32)) / 16,
                 right + (tap * HALO_STEP * LINE + 32 * step) / 16, 1);
    }
    commit_wgmma();
}

#if FOR_BYTES
// A staged pixel has a line for the first halves of its packs, and one for the second. They are
// swizzled so that neither a warp's stores nor its loads collide in a bank.
__device__ inline unsigned staged_at(int pixel, int pack, int half)
{
    return (2 * pixel + half) * LINE + (pack ^ (pixel & 6) ^ half) * 16;
}

__device__ inline void stage_tile(const int (&sums)[TILE_PIXELS / 2], unsigned to,
                                  const int (&offsets)[2])
{
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < TILE_PIXELS / 2; i++)
        asm volatile(
            "st.shared.f32 [%0], %1;" ::"r"(
                to + staged_at(lane % 4 * 2, threadIdx.x % 128 / 32 * 2 + i / 2 % 2, lane / 16) +
                lane / 4 % 4 * 4 + (i / 4 * 8 + i % 2) * 2 * LINE),
            "f"((float)(sums[i] + offsets[i / 2 % 2]))
            : "memory");
}

// `walker` is the pixel, less a multiple of 8.
__device__ inline Pack<float, 8> read_staged(unsigned from, int pixel, int walker, int pack)
{
    Pack<float, 8> both;
#pragma unroll
    for (int half = 0; half < 2; half++)
        ((float4 *)&both)[half] = *(const float4 *)__cvta_shared_to_generic(
            from + staged_at(walker, pack, half) + (pixel - walker) * 2 * LINE);
    return both;
}

// The weights, which come with a zero point of 128, as signed bytes. A warp takes a filter.
extern "C" __global__ void sign_weights(const unsigned *weights, int words, int zero,
                                        unsigned *signed_weights, int *offsets)
{
    const unsigned first = (blockIdx.x * blockDim.y + threadIdx.y) * words;
    int total = 0;
    await_earlier_kernels();
    for (int i = threadIdx.x; i < words; i += 32) {
        const unsigned word = signed_weights[first + i] = weights[first + i] ^ 0x80808080u;
        asm("dp4a.s32.s32 %0, %1, 0x01010101, %0;" : "+r"(total) : "r"(word));
    }
    total = __reduce_add_sync(~0u, total);
    if (threadIdx.x == 0)
        offsets[blockIdx.x * blockDim.y + threadIdx.y] = -zero * total;
}
#else
// A staged tile has a line for each pixel, swizzled like the others.
__device__ inline void stage_tile(const float (&sums)[TILE_PIXELS / 2], unsigned to,
                                  const int (&)[2])
{
    const int lane = threadIdx.x % 32;
    const int chunk = threadIdx.x % 128 / 32 * 2 + lane / 8 % 2;
    to += (lane / 16 * 8 + lane % 8) * LINE + (chunk ^ lane % 8) * 16;
#pragma unroll
    for (int i = 0; i < TILE_PIXELS / 2; i += 8)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         to + 2 * i * LINE),
                     "r"(narrow_pair(sums[i], sums[i + 1], TYPE())),
                     "r"(narrow_pair(sums[i + 2], sums[i + 3], TYPE())),
                     "r"(narrow_pair(sums[i + 4], sums[i + 5], TYPE())),
                     "r"(narrow_pair(sums[i + 6], sums[i + 7], TYPE()))
                     : "memory");
}

__device__ inline Pack<TYPE, 8> read_staged(unsigned from, int pixel, int walker, int pack)
{
    return ((const Pack<TYPE, 8> *)__cvta_shared_to_generic(from) + (pack ^ walker % 8))[pixel * 8];
}
#endif

__device__ inline void multiply_tiles(const Block &block, int consumer)
{
    const Plan &plan = block.plan;
    const bool speaks = threadIdx.x % 32 == 0; // for its warp
    Ring ring = block.ring();
    Ring staging = block.staging(consumer);
    Sum sums[TILE_PIXELS / 2];
    int offsets[2] = {};
#pragma unroll
    for (int i = 0; i < 2 && FOR_BYTES == 2; i++)
        offsets[i] =
            plan.offsets[min((blockIdx.x * PANELS + WIDE * consumer) * 64 +
                                 threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4 + 8 * i,
                             block.source.result_channels - 1)];
    if (plan.staying_bytes)
        block.weights_arrived().await(0);
    EACH_TURN(tile)
    {
        Barrier previous = {};
#pragma unroll 1
        for (int slice = 0; slice < plan.slices; slice++, ring.advance()) {
            const unsigned slot = block.slot(ring.slot);
            const unsigned weights = plan.staying_bytes ? block.staying() + slice * SLICE_BYTES
                                                        : slot + TILES * IMAGE_BYTES;
            ring.full().await(ring.lap);
            multiply_slice(sums, weights + WIDE * consumer * PANEL_BYTES,
                           slot + !WIDE * consumer * IMAGE_BYTES, slice > 0);
            await_wgmma<1>();
            if (slice > 0 && speaks)
                previous.arrive();
            previous = ring.free();
        }
        await_wgmma<0>();
        settle(sums);
        if (speaks)
            previous.arrive();
        staging.free().await(staging.lap - 1);
        stage_tile(sums, block.stage(consumer, staging.slot), offsets);
        staging.full().arrive();
        staging.advance();
    }
}

struct Run {
    unsigned first;
    int count;
};

__device__ inline Run find_pixels(const Block &block, unsigned tile, unsigned pixels)
{
    if (tile >= block.plan.tiles)
        return {0, 0};
    if (HALO)
        return {tile * TILE_PIXELS, TILE_PIXELS};
    if (!STEM_DOWN)
        return {tile * TILE_PIXELS, (int)min(pixels - tile * TILE_PIXELS, TILE_PIXELS)};
    const unsigned width = block.source.result_size[1].value;
    const StemTile at = find_stem_tile(block.source, tile, TILE_PIXELS);
    return {at.line * width + at.column, (int)min(width - at.column, TILE_PIXELS)};
}

// The result's pixel for a place in the tiles. One that a halo adds gets a pixel past the last.
__device__ inline unsigned drop_halo(const Source &source, unsigned place)
{
    if (!HALO)
        return place;
    const unsigned line = source.result_size[1].divide(place);
    const unsigned width = source.result_size[1].value;
    return place - line * width < width - HALO ? place - line * HALO : ~0u;
}

// The block's other warps have left, so these meet at a barrier of their own.
__device__ inline void join_epilogue_warps()
{
    asm volatile("bar.sync 1, %0;" ::"n"(64 * EPILOGUE_WARPS) : "memory");
}

// Thread k adds up the walkers of the block's k-th channel.
#define MERGE_WALKERS(t, operand, kind, source, pivot, PivotType) \
    { \
        join_epilogue_warps(); \
        _Pragma("unroll") for (int lane = 0; lane < 8; lane++) \
            merged[(consumer * WALKERS + walker) * 64 + thread % 8 * 8 + lane] = total##t[lane]; \
        join_epilogue_warps(); \
        const unsigned channel = blockIdx.x * PANELS * 64 + thread; \
        if (thread < PANELS * 64 && channel < geometry.fixed_count * 8) { \
            const float *own = merged + thread / 64 * WALKERS * 64 + thread % 64; \
            float total = own[0]; \
            for (int i = 1; i < TILES * WALKERS; i++) \
                total = combine(kind, total, own[i * 64]); \
            partials[((size_t)blockIdx.y * TOTAL_COUNT + t) * geometry.fixed_count * 8 + \
                     channel] = total; \
        } \
    }

// A tile's first loads go out before it is staged. Prefetching the next tile's pays only for bytes,
// of which few are in flight.
__device__ inline void finish_tiles(const Block &block, const Addresses &addresses,
                                    const Geometry &geometry, float *partials, int thread)
{
    const int consumer = thread / (32 * EPILOGUE_WARPS);
    const int walker = thread / 8 % WALKERS;
    const unsigned pack = (blockIdx.x * PANELS + WIDE * consumer) * 8 + thread % 8;
    const bool active = pack < geometry.fixed_count;
    const unsigned fixed = min(pack, geometry.fixed_count - 1);
    Ring staging = block.staging(consumer);
    TOTALS(START_TOTAL)
    LOADS(DECLARE_LOAD)
    LOADS(LOAD_ONCE)
    EACH_TURN(tile)
    {
        const Run run = find_pixels(block, tile + !WIDE * consumer, geometry.looped_count);
        const unsigned staged = block.stage(consumer, staging.slot);
#if FOR_BYTES && TAPS_AT_ONCE == 1
        {
            const unsigned index =
                run.first + gridDim.y * TILES * TILE_PIXELS + thread % (32 * EPILOGUE_WARPS);
            const unsigned fixed = min(pack & ~7u, geometry.fixed_count - 1);
            if (index < geometry.looped_count) {
                LOADS(PREFETCH)
            }
        }
#endif
#pragma unroll 1
        for (int row = walker; row < TILE_PIXELS; row += UNROLL * WALKERS) {
            Pack<TYPE, 8> produced[UNROLL];
#pragma unroll
            for (int u = 0; u < UNROLL; u++) {
                const unsigned index = min(drop_halo(block.source, run.first + row + u * WALKERS),
                                           geometry.looped_count - 1);
                LOADS(LOAD_EACH)
            }
            if (row == walker)
                staging.full().await(staging.lap);
#pragma unroll
            for (int u = 0; u < UNROLL; u++) {
                const int own_row = row + u * WALKERS;
                const unsigned index = drop_halo(block.source, run.first + own_row);
                produced[u] = read_staged(staged,
                                          TILE_PIXELS % (UNROLL * WALKERS)
                                              ? min(own_row, TILE_PIXELS - WALKERS + walker)
                                              : own_row,
                                          walker, thread % 8);
                const bool wanted =
                    active && own_row < run.count && (!HALO || index < geometry.looped_count);
                if (TOTAL_COUNT == 0 && FOR_BYTES)
                    RUN_STEPS_THEN(STORE_IF_WANTED)
                else if (wanted)
                    RUN_STEPS
            }
        }
        staging.free().arrive();
        staging.advance();
    }
#if TOTAL_COUNT > 0
    float *const merged = (float *)__cvta_shared_to_generic(block.start);
    TOTALS(MERGE_WALKERS)
#endif
}

// The epilogue's warps take the registers that the producer's warpgroup does not need. The sums
// must fit those that a thread starts with, which is what bounds a tile.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    region(const __grid_constant__ Addresses addresses, const __grid_constant__ Geometry geometry,
           float *partials, const __grid_constant__ Source source,
           const __grid_constant__ Plan plan)
{
    extern __shared__ char memory[];
    const Block block = {plan, source, align_lines(memory)};
    const int warpgroup = __shfl_sync(~0u, threadIdx.x / 128, 0);
    if (threadIdx.x == 0) {
        prefetch_map(plan.image);
        prefetch_map(plan.weights);
        block.weights_arrived().start(1);
        block.ring().start(1, 8);
        block.staging(0).start(128, 32 * EPILOGUE_WARPS);
        block.staging(1).start(128, 32 * EPILOGUE_WARPS);
    }
    __syncthreads();
    await_earlier_kernels();
    if (warpgroup == 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
        if (threadIdx.x == 0)
            feed(block);
    } else if (warpgroup <= 2) {
        multiply_tiles(block, warpgroup - 1);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(EPILOGUE_WARPS == 4 ? 128 : 224));
        finish_tiles(block, addresses, geometry, partials, threadIdx.x - 384);
    }
}

#endif
