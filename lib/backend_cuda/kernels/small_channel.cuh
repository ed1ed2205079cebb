// A small-channel convolution, or its input gradient, as an implicit GEMM on mma.m16n8k16, with a
// fused epilogue. A warp's tile is 16 or 32 pixels by 16 or 32 channels. It is bound by memory, so
// the image goes straight from there into mma's registers, and no warp waits for another.
//
// A GEMM does not care in what order its depth comes, nor which filter is which column. Both are
// chosen so that a thread reads 8 neighbouring channels of a pixel at once, and ends with WIDTH
// neighbouring result channels of UNROLL pixels, as the region's macros expect. Four threads share
// a pixel, and a block has a warp along x for each four packs.
//
// More definitions: TYPE, SLICES_AT_ONCE (of 32 steps of depth), TRANSPOSED (the weights of a
// gradient), and TAPS_ACROSS: 0 for a 1x1 window, or else the width of one over 8 channels.
#ifdef SLICES_AT_ONCE

constexpr int TILES = WIDTH / 2; // of 8 columns, 2 for each thread
constexpr int WARP_ROWS = 8 * UNROLL;

union Chunk {
    Pack<TYPE, 8> pack;
    unsigned words[4];
};

#define MMA(type) \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, " \
                 "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
                 : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(weights[0]), \
                   "r"(weights[1]))

__device__ inline void multiply(float *sums, const unsigned *upper, const unsigned *lower,
                                const unsigned *weights, f16)
{
    MMA("f16");
}

__device__ inline void multiply(float *sums, const unsigned *upper, const unsigned *lower,
                                const unsigned *weights, bf16)
{
    MMA("bf16");
}

__device__ inline Pack<TYPE, 8> load_weights(const Source &source, int depth, int column, int inner)
{
    const TYPE *weights = (const TYPE *)source.other;
    const bool wanted = column < source.result_channels && inner < depth;
    if (!TRANSPOSED)
        return load_or_zero<8>(weights + column * depth + inner, wanted);
    Pack<TYPE, 8> pack = {};
#pragma unroll
    for (int i = 0; i < 8; i++)
        if (wanted)
            pack.lane[i] = weights[(inner + i) * source.result_channels + column];
    return pack;
}

__device__ inline Pack<TYPE, 8> load_image(const Source &source, int depth, unsigned pixel,
                                           const Corner &corner, int inner)
{
    const TYPE *image = (const TYPE *)source.image;
    if (!TAPS_ACROSS)
        return load_or_zero<8>(image + pixel * depth + inner, inner < depth);
    constexpr unsigned ACROSS = TAPS_ACROSS ? TAPS_ACROSS : 1;
    const int row = corner.row + inner / 8u / ACROSS * source.step[0];
    const int column = corner.column + inner / 8u % ACROSS * source.step[1];
    return load_or_zero<8>(image + ((corner.first_row + row) * source.size[1] + column) * 8,
                           inner < depth & is_inside(row, source.size[0]) &
                               is_inside(column, source.size[1]));
}

// Asks for what this warp's next tile will read. A window's last rows are all that it adds.
__device__ inline void prefetch_image(const Source &source, int depth, unsigned pixel)
{
    const TYPE *image = (const TYPE *)source.image;
#pragma unroll 1
    for (int inner = 0; !TAPS_ACROSS && inner < depth; inner += 64)
        prefetch(image + pixel * depth + inner);
    if (!TAPS_ACROSS)
        return;
    const Corner corner = find_corner(source, pixel);
    const int row = corner.row + (source.taps[0] - 1) * source.step[0] - threadIdx.x % 2;
    if (is_inside(row, source.size[0]) & is_inside(corner.column, source.size[1]))
        prefetch(image + ((corner.first_row + row) * source.size[1] + corner.column) * 8);
}

#define ADD_ACROSS_ROWS(t, operand, kind, source, pivot, PivotType) \
    _Pragma("unroll") for (int i = 0; i < 3 * WIDTH; i++) total##t[i % WIDTH] = combine( \
        kind, total##t[i % WIDTH], __shfl_xor_sync(~0u, total##t[i % WIDTH], 4 << i / WIDTH));

// A block along y keeps to a run of pixels, whose windows overlap in its own cache.
extern "C" __global__ void __launch_bounds__(256, 2)
    region(const Addresses addresses, const Geometry geometry, float *partials, const Source source)
{
    extern __shared__ Chunk weights[]; // [warps along x, slices, TILES, 32]
    const int quarter = threadIdx.x % 4;
    const int own_row = threadIdx.x % 32 / 4;
    const int depth = source.taps[0] * source.taps[1] * source.channels;
    const int slices = (depth + 31) / 32;
    const unsigned first_pack = (blockIdx.x * blockDim.x + threadIdx.x) / 32 * 4;
    const bool owns = first_pack + quarter < geometry.fixed_count;
    const unsigned fixed = min(first_pack + quarter, geometry.fixed_count - 1);
    Chunk *const own_weights = weights + threadIdx.x / 32 * slices * TILES * 32 + threadIdx.x % 32;
    await_earlier_kernels();
#pragma unroll 4
    for (int i = threadIdx.y; i < slices * TILES; i += blockDim.y)
        own_weights[i * 32].pack = load_weights(
            source, depth, (first_pack + own_row / 2) * WIDTH + i % TILES * 2 + own_row % 2,
            i / TILES * 32 + quarter * 8);
    TOTALS(START_TOTAL)
    LOADS(DECLARE_LOAD)
    LOADS(LOAD_ONCE)
    __syncthreads();

    const unsigned step = blockDim.y * WARP_ROWS;
    const unsigned share = ((geometry.looped_count - 1) / (gridDim.y * WARP_ROWS) + 1) * WARP_ROWS;
    const unsigned end = min((blockIdx.y + 1) * share, geometry.looped_count);
    for (unsigned first = blockIdx.y * share + threadIdx.y * WARP_ROWS; first < end;
         first += step) {
        unsigned pixels[UNROLL];
        Corner corners[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const unsigned index = pixels[u] = min(first + 8 * u + own_row, end - 1);
            corners[u] = find_corner(source, index);
            LOADS(LOAD_EACH)
        }
        const unsigned index = first + step + threadIdx.x % WARP_ROWS;
        if (index < end) {
            LOADS(PREFETCH)
            if (threadIdx.x < 32)
                prefetch_image(source, depth, index);
        }

        float sums[UNROLL / 2][TILES][4] = {};
#pragma unroll 1
        for (int slice = 0; slice < slices; slice += SLICES_AT_ONCE) {
            Chunk image[SLICES_AT_ONCE][UNROLL];
#pragma unroll
            for (int i = 0; i < SLICES_AT_ONCE * UNROLL; i++)
                image[i / UNROLL][i % UNROLL].pack =
                    load_image(source, depth, pixels[i % UNROLL], corners[i % UNROLL],
                               (slice + i / UNROLL) * 32 + quarter * 8);
#pragma unroll
            for (int i = 0; i < SLICES_AT_ONCE * TILES; i++) {
                if (i >= TILES && slice + i / TILES >= slices)
                    break;
                const Chunk *rows = image[i / TILES];
                Chunk columns;
                columns.pack = own_weights[(slice * TILES + i) * 32].pack;
#pragma unroll
                for (int j = 0; j < UNROLL; j++) {
                    const int pair = j % (UNROLL / 2);
                    const int word = j / (UNROLL / 2) * 2;
                    multiply(sums[pair][i % TILES], rows[2 * pair].words + word,
                             rows[2 * pair + 1].words + word, columns.words + word, TYPE());
                }
            }
        }

        Pack<TYPE, WIDTH> produced[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const unsigned index = first + 8 * u + own_row;
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                produced[u].lane[lane] = narrow<TYPE>(sums[u / 2][lane / 2][u % 2 * 2 + lane % 2]);
            if (owns && index < end)
                RUN_STEPS
        }
    }
#if TOTAL_COUNT > 0
    Pack<float, WIDTH> *const shared = (Pack<float, WIDTH> *)weights;
    const bool active = owns && own_row == 0;
    const unsigned walker = threadIdx.y;
    const unsigned walkers = blockDim.y;
    __syncthreads();
    TOTALS(ADD_ACROSS_ROWS)
    TOTALS(WRITE_PARTIAL)
#endif
}

#endif
