// A depthwise convolution, a maximum pool, or the gradient of either's input, with a region as its
// epilogue. A thread keeps WIDTH channels, and makes a strip of UNROLL pixels of one row at a time,
// so that it reads and widens each pixel under the strip once.
//
// More definitions: GATHER, TYPE, and the window: TAPS_DOWN, TAPS_ACROSS, SPREAD (1 or 2), and its
// STRIDE, ORIGIN and STEP along a row.
#ifdef GATHER

enum { DEPTHWISE, POOL, POOL_WITH_WINNERS, POOL_GRADIENT };
constexpr int TAP_COUNT = TAPS_DOWN * TAPS_ACROSS;
constexpr int MAX_OWNERS = 32;
constexpr bool POOLS = GATHER == POOL || GATHER == POOL_WITH_WINNERS;

// The spread columns that a strip reaches, from its own start.
constexpr int REACH = (TAPS_ACROSS - 1) * STEP;
constexpr int LEFTMOST = ORIGIN + (REACH < 0 ? REACH : 0);
constexpr int RIGHTMOST = ORIGIN + (UNROLL - 1) * STRIDE + (REACH > 0 ? REACH : 0);
static_assert(UNROLL * STRIDE % SPREAD == 0, "every strip must meet the pixels alike");

__device__ constexpr bool is_met(int column)
{
    bool met = false;
    for (int i = 0; i < UNROLL * TAPS_ACROSS; i++)
        met |= i / TAPS_ACROSS * STRIDE + ORIGIN + i % TAPS_ACROSS * STEP == column;
    return met && column % SPREAD == 0;
}

struct Strip {
    float values[UNROLL][WIDTH];
    int winners[UNROLL][WIDTH];
};

// Adds one row of taps. `start` is the element where the strip would start in that row.
__device__ inline void add_row(Strip &strip, const Source &source, int start, int left,
                               int first_tap, const Pack<float, WIDTH> (*weights)[MAX_OWNERS + 1])
{
    Pack<TYPE, WIDTH> loaded[RIGHTMOST - LEFTMOST + 1];
    Pack<u8, WIDTH> won[RIGHTMOST - LEFTMOST + 1];
#pragma unroll
    for (int column = LEFTMOST; column <= RIGHTMOST; column++) {
        if (!is_met(column))
            continue;
        const bool inside = is_inside(left + column / SPREAD, source.size[1]);
        const int at = start + column / SPREAD * source.channels;
        loaded[column - LEFTMOST] = load_or_zero<WIDTH>((const TYPE *)source.image + at, inside);
        if (GATHER == POOL_GRADIENT)
            won[column - LEFTMOST] = load_or_zero<WIDTH>((const u8 *)source.other + at, inside);
    }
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
        const float value = widen(loaded[column - LEFTMOST].lane[lane]);
        float &result = strip.values[u][lane];
        if (GATHER == DEPTHWISE) {
            result += value * factors[j].lane[lane];
        } else if (GATHER == POOL_GRADIENT) {
            result += won[column - LEFTMOST].lane[lane] == first_tap + j ? value : 0;
        } else if (is_inside(left + column, source.size[1]) & (value > result | value != value)) {
            result = value;
            strip.winners[u][lane] = first_tap + j;
        }
    }
}

// Blocks along x share out the channels, and, where each image has totals of its own, the images.
// One along y keeps to a run of strips, whose windows overlap in its own cache.
extern "C" __global__ void __launch_bounds__(256, 2)
    region(const Addresses addresses, const Geometry geometry, float *partials, const Source source)
{
    const unsigned packs = geometry.size[RANK - 1];
    const unsigned parts = (packs + blockDim.x - 1) / blockDim.x;
    const unsigned first_pack = blockIdx.x % parts * blockDim.x;
    const bool active = first_pack + threadIdx.x < packs;
    const unsigned fixed = blockIdx.x / parts * packs + first_pack + threadIdx.x;
    const int channel = (first_pack + threadIdx.x) * WIDTH;
    const unsigned walker = threadIdx.y;
    const unsigned walkers = blockDim.y;
    await_earlier_kernels();

    __shared__ Pack<float, WIDTH> weights[GATHER == DEPTHWISE ? TAP_COUNT : 1][MAX_OWNERS + 1];
    if (GATHER == DEPTHWISE) {
        const TYPE *own = (const TYPE *)source.other + first_pack * WIDTH * TAP_COUNT;
        const unsigned count = min(blockDim.x, packs - first_pack) * WIDTH * TAP_COUNT;
#pragma unroll 4
        for (unsigned i = walker * blockDim.x + threadIdx.x; i < count; i += walkers * blockDim.x)
            ((float *)weights[i % TAP_COUNT])[i / TAP_COUNT] = widen(own[i]);
        __syncthreads();
    }

    const int width = source.result_size[1].value;
    const unsigned lines = source.result_size[1].divide(geometry.looped_count);
    const unsigned strips = lines * source.strips.value;
    const unsigned share = (strips + gridDim.y - 1) / gridDim.y;
    const unsigned end = min((blockIdx.y + 1) * share, strips);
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

            const unsigned pixel = (blockIdx.x / parts * lines + line) * width;
            const Corner corner = find_corner(source, pixel);
            const int left = x * STRIDE / SPREAD;
            Strip strip = {};
#pragma unroll
            for (int i = 0; i < UNROLL * WIDTH && POOLS; i++)
                strip.values[i / WIDTH][i % WIDTH] = NEGATIVE_INFINITY;
#pragma unroll 1
            for (int down = corner.row & (SPREAD - 1); down < TAPS_DOWN; down += SPREAD) {
                const int row = (corner.row + down * source.step[0]) >> (SPREAD - 1);
                if (is_inside(row, source.size[0]))
                    add_row(strip, source,
                            ((corner.first_row + row) * source.size[1] + left) * source.channels +
                                channel,
                            left, down * TAPS_ACROSS, weights);
            }

            Pack<TYPE, WIDTH> produced[UNROLL];
#pragma unroll
            for (int u = 0; u < UNROLL; u++) {
                const unsigned index = line * width + x + u;
                Pack<u8, WIDTH> winners;
#pragma unroll
                for (int lane = 0; lane < WIDTH; lane++) {
                    produced[u].lane[lane] = narrow<TYPE>(strip.values[u][lane]);
                    winners.lane[lane] = strip.winners[u][lane];
                }
                if (GATHER == POOL_WITH_WINNERS && x + u < width)
                    *(Pack<u8, WIDTH> *)((u8 *)source.other + (pixel + x + u) * source.channels +
                                         channel) = winners;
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

#endif
