// FlashAttention on Hopper, for heads of 64 elements, which are one line each. A warpgroup owns 64
// tokens of one head, and TMA streams all of that head's tokens past them, 64 at a time, for the
// ATTENDING (1 or 2) warpgroups of a block to share. Scores never leave the registers.
//
// The backward pass is two launches, so that nothing is added atomically: one owns queries, and the
// other owns keys and values. Each works the softmax out again from the saved log-sum-exp.
//
// MULTIPLY has 32 columns. Of a matrix of sums, a thread has two neighbouring columns of every 8,
// in two rows that lie 8 apart. More definitions: BACKWARD, TYPE, and TYPE_NAME as a string.
#ifdef ATTENDING

enum { QUERY, KEY, VALUE, GRADIENT };
constexpr int TILE = 64;
constexpr int HALF = TILE / 2;
constexpr int TILE_BYTES = TILE * LINE;
constexpr int SLOTS = 4;

// attention/attention.c's plan.
struct Plan {
    TensorMap maps[4];
    TYPE *result;
    float *statistics;
    const TYPE *gradient;
    // For each query, in whole tiles: its log-sum-exp in base 2, and its result times the gradient.
    float2 *facts;
    TYPE *slopes[3];
    int apart; // how far the key's heads lie from the query's, if one tensor has them all
    int tokens;
    float scale;
};

__device__ inline int head_index()
{
    return blockIdx.z * gridDim.y + blockIdx.y;
}

// Shared memory holds two owned tiles for each warpgroup, the ring's pairs of tiles, their facts,
// and the barriers.
template <int OWNED, int ALSO_OWNED, int STREAMED, int ALSO_STREAMED> struct Stream {
    static constexpr int FACT_BYTES = STREAMED == QUERY ? TILE * sizeof(float2) : 0;
    const Plan &plan;
    const unsigned start;
    const int warpgroup = __shfl_sync(~0u, threadIdx.x / 128, 0);
    const int tiles = (plan.tokens + TILE - 1) / TILE;
    const int own_tile = blockIdx.x * ATTENDING + warpgroup;

    __device__ unsigned owned(int index, int owner) const
    {
        return start + (2 * owner + index) * TILE_BYTES;
    }

    __device__ unsigned owned(int index) const
    {
        return owned(index, warpgroup);
    }

    __device__ unsigned slot(int index) const
    {
        return owned(0, ATTENDING + index);
    }

    __device__ unsigned facts(int index) const
    {
        return slot(SLOTS) + index * FACT_BYTES;
    }

    __device__ Barrier owned_arrived() const
    {
        return {facts(SLOTS) + 16 * SLOTS};
    }

    // The first of this thread's two.
    __device__ int own_token() const
    {
        return own_tile * TILE + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
    }

    __device__ void copy_tile(unsigned to, int which, Barrier done, int tile) const
    {
        copy_box(to, plan.maps[which], done, which % GRADIENT * plan.apart + blockIdx.y * 64,
                 tile * TILE, blockIdx.z);
    }

    __device__ void fill(const Ring &at, int tile) const
    {
        at.full().expect(2 * TILE_BYTES + FACT_BYTES);
        copy_tile(slot(at.slot), STREAMED, at.full(), tile);
        copy_tile(slot(at.slot) + TILE_BYTES, ALSO_STREAMED, at.full(), tile);
        if (FACT_BYTES)
            copy_bytes(facts(at.slot), plan.facts + (head_index() * tiles + tile) * TILE,
                       FACT_BYTES, at.full());
    }

    // False for a warpgroup that has no tokens.
    __device__ bool begin() const
    {
        const int owners = min(tiles - (int)blockIdx.x * ATTENDING, ATTENDING);
        Ring ring = {facts(SLOTS), SLOTS};
        if (threadIdx.x == 0) {
            owned_arrived().start(1);
            ring.start(1, 4 * owners);
#pragma unroll
            for (int i = 0; i < 3 + BACKWARD; i++)
                prefetch_map(plan.maps[i]);
        }
        __syncthreads();
        await_earlier_kernels();
        if (threadIdx.x == 0) {
            owned_arrived().expect(owners * (1 + BACKWARD) * TILE_BYTES);
            for (int i = 0; i < owners; i++) {
                copy_tile(owned(0, i), OWNED, owned_arrived(), own_tile + i);
                if (BACKWARD)
                    copy_tile(owned(1, i), ALSO_OWNED, owned_arrived(), own_tile + i);
            }
            for (; ring.lap == 0 && ring.slot < tiles; ring.advance())
                fill(ring, ring.slot);
        }
        __syncwarp();
        return warpgroup < owners;
    }

    // `take` gets each slot's index, and how many tokens are left. A slot is refilled a turn late,
    // when the other warpgroup has most likely done with it.
    template <typename Take> __device__ void run(Take take) const
    {
        Ring ring = {facts(SLOTS), SLOTS};
        Ring previous = ring;
        owned_arrived().await(0);
#pragma unroll 1
        for (int tile = 0; tile < tiles; tile++, previous = ring, ring.advance()) {
            ring.full().await(ring.lap);
            take(ring.slot, plan.tokens - tile * TILE);
            if (threadIdx.x % 32 == 0)
                ring.free().arrive();
            if (threadIdx.x == 0 && tile > 0 && tile - 1 + SLOTS < tiles) {
                previous.free().await(previous.lap);
                fill(previous, tile - 1 + SLOTS);
            }
            __syncwarp();
        }
        asm volatile("bar.sync %0, 128;" ::"r"(1 + warpgroup) : "memory");
    }

    // Writes the owned tokens' sums, with a factor for each of a thread's two. They pass through an
    // owned tile, so that each store is 16 bytes.
    __device__ void store(TYPE *to, int pitch, const float (&sums)[32], const float (&factors)[2],
                          int through) const
    {
        const int lane = threadIdx.x % 32;
        const int first = threadIdx.x % 128 / 32 * 16;
        char *const lines = (char *)__cvta_shared_to_generic(owned(through) + first * LINE);
#pragma unroll
        for (int i = 0; i < 32; i += 2)
            *(unsigned *)(lines + (lane / 4 + i % 4 * 4) * LINE + (i / 4 ^ lane / 4) * 16 +
                          lane % 4 * 4) =
                narrow_pair(sums[i] * factors[i / 2 % 2], sums[i + 1] * factors[i / 2 % 2], TYPE());
        __syncwarp();
#pragma unroll
        for (int line = lane / 8, i = 0; i < 4; line += 4, i++) {
            const int token = own_tile * TILE + first + line;
            if (token < plan.tokens)
                ((uint4 *)(to + (blockIdx.z * plan.tokens + token) * pitch +
                           blockIdx.y * 64))[lane % 8] =
                    *(const uint4 *)(lines + line * LINE + (lane % 8 ^ line % 8) * 16);
        }
    }
};

// Starts the products of 64 tokens with 32 others.
__device__ inline void start_scores(float (&scores)[16], unsigned owned, unsigned others)
{
#pragma unroll
    for (int i = 0; i < 4; i++)
        MULTIPLY(scores, describe(owned, false) + 2 * i, describe(others, false) + 2 * i,
                 (int)(i > 0));
}

#define EIGHT_SUMS(i) \
    "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), "+f"(sums[i + 4]), \
        "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])

// Starts adding 32 tokens to the sums, with weights that lie as their scores did.
__device__ inline void start_adding(float (&sums)[32], const unsigned (&weights)[8],
                                    unsigned tokens)
{
#pragma unroll
    for (int i = 0; i < 8; i += 4)
        asm volatile("{.reg .pred p; setp.eq.u32 p, 0, 0; "
                     "wgmma.mma_async.sync.aligned.m64n64k16.f32." TYPE_NAME "." TYPE_NAME
                     " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, "
                     "%17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
                     "{%32, %33, %34, %35}, %36, p, 1, 1, 1;}"
                     : EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24)
                     : "r"(weights[i]), "r"(weights[i + 1]), "r"(weights[i + 2]),
                       "r"(weights[i + 3]), "l"(describe(tokens + 4 * i * LINE, false)));
}

__device__ inline void narrow_weights(unsigned (&weights)[8], const float (&numbers)[16])
{
#pragma unroll
    for (int i = 0; i < 8; i++)
        weights[i] = narrow_pair(numbers[2 * i], numbers[2 * i + 1], TYPE());
    settle(weights);
}

__device__ inline void finish_wgmma()
{
    commit_wgmma();
    await_wgmma<0>();
}

// Tokens past the last are zeros, and must get no weight.
__device__ inline void mask(float (&scores)[16], int left)
{
#pragma unroll
    for (int i = 0; i < 16; i++)
        if (i / 4 * 8 + i % 2 >= left - (int)threadIdx.x % 4 * 2)
            scores[i] = NEGATIVE_INFINITY;
}

// Over the four threads that share a row.
__device__ inline float add_up_row(float part)
{
    part += __shfl_xor_sync(~0u, part, 1);
    return part + __shfl_xor_sync(~0u, part, 2);
}

#if !BACKWARD
// The online softmax of a thread's two rows, in base 2.
struct Softmax {
    float scale;
    float largest[2] = {NEGATIVE_INFINITY, NEGATIVE_INFINITY};
    float totals[2] = {};
    float sums[32] = {};

    template <int HALVES> __device__ void weigh(float (&scores)[HALVES][16], int row)
    {
        float most = NEGATIVE_INFINITY;
#pragma unroll
        for (int i = 0; i < 8 * HALVES; i++)
            most = fmaxf(most, scores[i / 8][i % 8 / 2 * 4 + 2 * row + i % 2]);
        most = fmaxf(most, __shfl_xor_sync(~0u, most, 1));
        most = fmaxf(fmaxf(most, __shfl_xor_sync(~0u, most, 2)) * scale, largest[row]);
        const float kept = power_of_two(largest[row] - most);
        largest[row] = most;
        totals[row] *= kept;
#pragma unroll
        for (int i = 0; i < 16; i++)
            sums[i / 2 * 4 + 2 * row + i % 2] *= kept;
#pragma unroll
        for (int i = 0; i < 8 * HALVES; i++) {
            float &score = scores[i / 8][i % 8 / 2 * 4 + 2 * row + i % 2];
            totals[row] += score = power_of_two(score * scale - most);
        }
    }

    // A whole tile of keys, or half of one that has only `left`. Their values lie a tile further.
    template <int HALVES> __device__ void take(unsigned queries, unsigned keys, int left)
    {
        float scores[HALVES][16];
        unsigned weights[HALVES][8];
        begin_wgmma();
#pragma unroll
        for (int half = 0; half < HALVES; half++)
            start_scores(scores[half], queries, keys + half * HALF * LINE);
        finish_wgmma();
#pragma unroll
        for (int half = 0; half < HALVES; half++)
            settle(scores[half]);
        if (HALVES == 1)
            mask(scores[0], left);
        weigh(scores, 0);
        weigh(scores, 1);
#pragma unroll
        for (int half = 0; half < HALVES; half++)
            narrow_weights(weights[half], scores[half]);
        settle(sums);
        begin_wgmma();
#pragma unroll
        for (int half = 0; half < HALVES; half++)
            start_adding(sums, weights[half], keys + TILE_BYTES + half * HALF * LINE);
        finish_wgmma();
        settle(sums);
    }
};

extern "C" __global__ void __launch_bounds__(128 * ATTENDING, 2)
    attend(const __grid_constant__ Plan plan)
{
    extern __shared__ char memory[];
    const Stream<QUERY, QUERY, KEY, VALUE> stream = {plan, align_lines(memory)};
    if (!stream.begin())
        return;
    Softmax softmax = {plan.scale * LOG2_E};
    stream.run([&](int slot, int left) {
        if (left >= TILE)
            return softmax.take<2>(stream.owned(0), stream.slot(slot), left);
#pragma unroll 1
        for (int first = 0; first < left; first += HALF)
            softmax.take<1>(stream.owned(0), stream.slot(slot) + first * LINE, left - first);
    });
    float factors[2];
#pragma unroll
    for (int row = 0; row < 2; row++) {
        const float total = add_up_row(softmax.totals[row]);
        const int token = stream.own_token() + 8 * row;
        factors[row] = reciprocal(total);
        if (threadIdx.x % 4 == 0 && token < plan.tokens)
            plan.statistics[head_index() * plan.tokens + token] =
                (softmax.largest[row] + __log2f(total)) * (1 / LOG2_E);
    }
    stream.store(plan.result, gridDim.y * 64, softmax.sums, factors, 0);
}
#else
// A query past the last gets a log-sum-exp that leaves it no weight.
__device__ inline float2 find_facts(const Plan &plan, int token)
{
    const int last = min(token, plan.tokens - 1);
    const int at =
        ((blockIdx.z * plan.tokens + last) * gridDim.y + blockIdx.y) * 64 + threadIdx.x % 4 * 16;
    const Pack<TYPE, 16> result = *(const Pack<TYPE, 16> *)(plan.result + at);
    const Pack<TYPE, 16> gradient = *(const Pack<TYPE, 16> *)(plan.gradient + at);
    const float statistic = plan.statistics[head_index() * plan.tokens + last];
    float product = 0;
#pragma unroll
    for (int i = 0; i < 16; i++)
        product += widen(result.lane[i]) * widen(gradient.lane[i]);
    product = add_up_row(product);
    return token < plan.tokens ? float2{statistic * LOG2_E, product}
                               : float2{-NEGATIVE_INFINITY, 0};
}

// Gives the scores, and the gradients of their softmax, for 32 streamed tokens.
template <typename Tiles>
__device__ inline void multiply_both(const Tiles &stream, unsigned streamed, float (&scores)[16],
                                     float (&slopes)[16])
{
    begin_wgmma();
    start_scores(scores, stream.owned(0), streamed);
    start_scores(slopes, stream.owned(1), streamed + TILE_BYTES);
    finish_wgmma();
    settle(scores);
    settle(slopes);
}

extern "C" __global__ void __launch_bounds__(128 * ATTENDING, 2)
    query_gradient(const __grid_constant__ Plan plan)
{
    extern __shared__ char memory[];
    const Stream<QUERY, GRADIENT, KEY, VALUE> stream = {plan, align_lines(memory)};
    if (!stream.begin())
        return;
    const float2 facts[] = {find_facts(plan, stream.own_token()),
                            find_facts(plan, stream.own_token() + 8)};
    if (threadIdx.x % 4 < 2)
        plan.facts[head_index() * stream.tiles * TILE + stream.own_token() + threadIdx.x % 4 * 8] =
            threadIdx.x % 4 ? facts[1] : facts[0];
    float sums[32] = {};
    stream.run([&](int slot, int left) {
#pragma unroll 1
        for (int first = 0; first < min(left, TILE); first += HALF) {
            const unsigned keys = stream.slot(slot) + first * LINE;
            float scores[16];
            float slopes[16];
            unsigned weights[8];
            multiply_both(stream, keys, scores, slopes);
            if (left - first < HALF)
                mask(scores, left - first);
#pragma unroll
            for (int i = 0; i < 16; i++)
                slopes[i] = (slopes[i] - facts[i / 2 % 2].y) *
                            power_of_two(scores[i] * (plan.scale * LOG2_E) - facts[i / 2 % 2].x);
            narrow_weights(weights, slopes);
            settle(sums);
            begin_wgmma();
            start_adding(sums, weights, keys);
            finish_wgmma();
            settle(sums);
        }
    });
    stream.store(plan.slopes[QUERY], gridDim.y * 64 + 2 * plan.apart, sums,
                 {plan.scale, plan.scale}, 0);
}

// Here a row is a key, and a column a query.
extern "C" __global__ void __launch_bounds__(128 * ATTENDING, 2)
    key_gradient(const __grid_constant__ Plan plan)
{
    extern __shared__ char memory[];
    const Stream<KEY, VALUE, QUERY, GRADIENT> stream = {plan, align_lines(memory)};
    if (!stream.begin())
        return;
    float of_keys[32] = {};
    float of_values[32] = {};
    stream.run([&](int slot, int left) {
#pragma unroll 1
        for (int first = 0; first < min(left, TILE); first += HALF) {
            const unsigned queries = stream.slot(slot) + first * LINE;
            const float2 *const facts =
                (const float2 *)__cvta_shared_to_generic(stream.facts(slot)) + first +
                threadIdx.x % 4 * 2;
            float scores[16];
            float slopes[16];
            unsigned weights[2][8];
            multiply_both(stream, queries, scores, slopes);
#pragma unroll
            for (int i = 0; i < 16; i++) {
                const float2 own = ((const Pack<float2, 2> *)(facts + i / 4 * 8))->lane[i % 2];
                scores[i] = power_of_two(scores[i] * (plan.scale * LOG2_E) - own.x);
                slopes[i] = (slopes[i] - own.y) * scores[i];
            }
            narrow_weights(weights[0], slopes);
            narrow_weights(weights[1], scores);
            settle(of_keys);
            settle(of_values);
            begin_wgmma();
            start_adding(of_keys, weights[0], queries);
            start_adding(of_values, weights[1], queries + TILE_BYTES);
            finish_wgmma();
            settle(of_keys);
            settle(of_values);
        }
    });
    const int pitch = gridDim.y * 64 + 2 * plan.apart;
    stream.store(plan.slopes[KEY], pitch, of_keys, {plan.scale, plan.scale}, 0);
    stream.store(plan.slopes[VALUE], pitch, of_values, {1.0F, 1.0F}, 1);
}
#endif

#endif
