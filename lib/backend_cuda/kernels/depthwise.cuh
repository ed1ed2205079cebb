// A depthwise convolution, its input gradient, or the gradient of a maximum pool, computed
// directly, with a fused epilogue. A thread's tile is WIDTH (4) channels by a strip of UNROLL (2 to
// 8) pixels of one row, so that it reads and widens each pixel under the strip once.
//
// More definitions: GATHER, TYPE, and the window: TAPS_DOWN, TAPS_ACROSS, SPREAD (1 or 2), and its
// STRIDE, ORIGIN and STEP along a row.
#ifdef GATHER

enum { DEPTHWISE, POOL_GRADIENT };
constexpr int TAP_COUNT = TAPS_DOWN * TAPS_ACROSS;
constexpr int MAX_OWNERS = 32;

// The spread columns that a strip reaches, from its own start.
constexpr int REACH = (TAPS_ACROSS - 1) * STEP;
constexpr int LEFTMOST = ORIGIN + (REACH < 0 ? REACH : 0);
constexpr int RIGHTMOST = ORIGIN + (UNROLL - 1) * STRIDE + (REACH > 0 ? REACH : 0);
constexpr int SPAN = RIGHTMOST - LEFTMOST + 1;
static_assert(UNROLL * STRIDE % SPREAD == 0, "every strip must meet the pixels alike");

// Where the registers allow it, a row is loaded while the one before it is added.
#define COUNT_STREAM(i, T, N, once) +!once
constexpr bool LOADS_AHEAD = SPREAD == 1 && SPAN <= 12 && TAPS_DOWN <= 5 && 0 LOADS(COUNT_STREAM)
== 0;

__device__ constexpr bool is_met(int column)
{
    bool met = false;
    for (int i = 0; i < UNROLL * TAPS_ACROSS; i++)
        met |= i / TAPS_ACROSS * STRIDE + ORIGIN + i % TAPS_ACROSS * STEP == column;
    return met && column % SPREAD == 0;
}

typedef Pack<float, WIDTH> Weights[MAX_OWNERS + 1];

struct Row {
    Pack<TYPE, WIDTH> values[SPAN];
    Pack<u8, WIDTH> winners[SPAN];
};

struct Strip {
    const Source &source;
    Corner corner;
    int left;
    int channel;
    float sums[UNROLL][WIDTH];

    __device__ int row_at(int down) const
    {
        return (corner.row + down * source.step[0]) >> (SPREAD - 1);
    }

    __device__ Row load(int row, bool wanted) const
    {
        const int start =
            ((corner.first_row + row) * source.size[1] + left) * source.channels + channel;
        Row loaded;
#pragma unroll
        for (int column = LEFTMOST; column <= RIGHTMOST; column++) {
            if (!is_met(column))
                continue;
            const bool inside = wanted & is_inside(left + column / SPREAD, source.size[1]);
            const int at = start + column / SPREAD * source.channels;
            loaded.values[column - LEFTMOST] =
                load_or_zero<WIDTH>((const TYPE *)source.image + at, inside);
            if (GATHER == POOL_GRADIENT)
                loaded.winners[column - LEFTMOST] =
                    load_or_zero<WIDTH>((const u8 *)source.other + at, inside);
        }
        return loaded;
    }

    __device__ void add(const Row &row, int first_tap, const Weights *weights)
    {
        Pack<float, WIDTH> factors[TAPS_ACROSS];
#pragma unroll
        for (int j = 0; j < TAPS_ACROSS && GATHER == DEPTHWISE; j++)
            factors[j] = weights[first_tap + j][threadIdx.x];
#pragma unroll
        for (int i = 0; i < UNROLL * TAPS_ACROSS * WIDTH; i++) {
            const int u = i / WIDTH / TAPS_ACROSS;
            const int j = i / WIDTH % TAPS_ACROSS;
            const int lane = i % WIDTH;
            const int column = u * STRIDE + ORIGIN + j * STEP;
            if (column % SPREAD != 0)
                continue;
            const float value = widen(row.values[column - LEFTMOST].lane[lane]);
            if (GATHER == DEPTHWISE)
                sums[u][lane] += value * factors[j].lane[lane];
            else
                sums[u][lane] +=
                    row.winners[column - LEFTMOST].lane[lane] == first_tap + j ? value : 0;
        }
    }

    __device__ void add_rows(const Weights *weights)
    {
        if (!LOADS_AHEAD) {
#pragma unroll 1
            for (int down = corner.row & (SPREAD - 1); down < TAPS_DOWN; down += SPREAD)
                if (is_inside(row_at(down), source.size[0]))
                    add(load(row_at(down), true), down * TAPS_ACROSS, weights);
            return;
        }
        Row rows[2];
#pragma unroll
        for (int down = 0; down <= TAPS_DOWN; down++) {
            if (down < TAPS_DOWN)
                rows[down % 2] = load(row_at(down), is_inside(row_at(down), source.size[0]));
            if (down > 0 && is_inside(row_at(down - 1), source.size[0]))
                add(rows[(down - 1) % 2], (down - 1) * TAPS_ACROSS, weights);
        }
    }

    // The threads of a strip share out the rows that the one `lines` further down adds.
    __device__ void prefetch_below(int lines, int row_count) const
    {
        const int row = corner.first_row + corner.row + max((TAPS_DOWN - 1) * source.step[0], 0) +
                        lines * source.stride[0];
        const int across = min(left * source.channels + channel * UNROLL * STRIDE,
                               source.size[1] * source.channels - 1);
#pragma unroll
        for (int i = 0; i < STRIDE && SPREAD == 1; i++)
            if (is_inside(row - i, row_count))
                prefetch((const TYPE *)source.image + (row - i) * source.size[1] * source.channels +
                         across);
    }
};

__device__ inline void load_weights(Weights *weights, const Source &source, unsigned first_pack,
                                    unsigned packs)
{
    const TYPE *own = (const TYPE *)source.other + first_pack * WIDTH * TAP_COUNT;
    const unsigned count = min(blockDim.x, packs - first_pack) * WIDTH * TAP_COUNT;
#pragma unroll 4
    for (unsigned i = threadIdx.y * blockDim.x + threadIdx.x; i < count;
         i += blockDim.y * blockDim.x)
        ((float *)weights[i % TAP_COUNT])[i / TAP_COUNT] = widen(own[i]);
    __syncthreads();
}

// Blocks along x share out the channels, and, where each image has totals of its own, the images.
// One along y keeps to a run of strips, whose windows overlap in its own cache.
extern "C" __global__ void __launch_bounds__(256, 2)
    region(const Addresses addresses, const Geometry geometry, float *partials,
           const __grid_constant__ Source source)
{
    __shared__ Weights weights[GATHER == DEPTHWISE ? TAP_COUNT : 1];
    const unsigned packs = geometry.size[RANK - 1];
    const unsigned parts = (packs + blockDim.x - 1) / blockDim.x;
    const unsigned first_pack = blockIdx.x % parts * blockDim.x;
    const bool active = first_pack + threadIdx.x < packs;
    const unsigned walker = threadIdx.y;
    const unsigned walkers = blockDim.y;
    await_earlier_kernels();
    if (GATHER == DEPTHWISE)
        load_weights(weights, source, first_pack, packs);

    const int width = source.result_size[1].value;
    const unsigned lines = source.result_size[1].divide(geometry.looped_count);
    const unsigned strips = lines * source.strips.value;
    const unsigned share = (strips + gridDim.y - 1) / gridDim.y;
    const unsigned end = min((blockIdx.y + 1) * share, strips);
    constexpr bool BY_IMAGE = RANK > 1 && !(LOOPED & 1);
    const unsigned images = BY_IMAGE ? geometry.size[0] : 1;
    const unsigned own_images = BY_IMAGE ? (images - 1) / (gridDim.x / parts) + 1 : 1;
    const int row_count = source.result_size[0].divide(images * lines) * source.size[0];
    for (unsigned i = 0, image = BY_IMAGE ? blockIdx.x / parts * own_images : 0;
         i < own_images && image < images; i++, image++) {
        const unsigned fixed = image * packs + first_pack + threadIdx.x;
        TOTALS(START_TOTAL)
        if (active) {
            LOADS(DECLARE_LOAD)
            LOADS(LOAD_ONCE)
            for (unsigned at = blockIdx.y * share + walker; at < end; at += walkers) {
                const unsigned line = source.strips.divide(at);
                const int x = (at - line * source.strips.value) * UNROLL;
#pragma unroll
                for (int u = 0; u < UNROLL; u++) {
                    const unsigned index = line * width + min(x + u, width - 1);
                    LOADS(LOAD_EACH)
                }
                Strip strip = {source, find_corner(source, (image * lines + line) * width),
                               x * STRIDE / SPREAD, (int)(first_pack + threadIdx.x) * WIDTH};
                strip.prefetch_below(source.strips.divide(walkers - 1) + 1, row_count);
                strip.add_rows(weights);

                Pack<TYPE, WIDTH> produced[UNROLL];
#pragma unroll
                for (int u = 0; u < UNROLL; u++) {
                    const unsigned index = line * width + x + u;
#pragma unroll
                    for (int lane = 0; lane < WIDTH; lane++)
                        produced[u].lane[lane] = narrow<TYPE>(strip.sums[u][lane]);
                    if (x + u < width)
                        RUN_STEPS
                }
            }
        }
#if TOTAL_COUNT > 0
        __shared__ Pack<float, KEPT_LANES> shared[256];
        TOTALS(WRITE_PARTIAL)
#endif
    }
}

#endif
