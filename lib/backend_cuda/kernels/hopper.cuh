// What the kernels share that use Hopper's tensor cores (wgmma) and its TMA.
//
// MULTIPLY(sums, left, right, adding) is their wgmma instruction, on two matrices in shared memory.
// Addresses in shared memory are plain numbers here.
#ifdef MULTIPLY

constexpr int LINE = 128; // bytes: 64 elements, whose 16-byte chunks are swizzled by line

// The swizzle follows address bits, so lines start at a multiple of 8 of them.
__device__ inline unsigned align_lines(const char *memory)
{
    return ((unsigned)__cvta_generic_to_shared(memory) + 8 * LINE - 1) & ~(8u * LINE - 1);
}

// Where a stem's tile starts, among the lines of all the result's images.
struct StemTile {
    unsigned line;
    unsigned column;
};

__device__ inline StemTile find_stem_tile(const Source &source, unsigned tile, int length)
{
    const unsigned line = source.strips.divide(tile);
    return {line, (tile - line * source.strips.value) * length};
}

// A matrix of lines. Groups of 8 lie 1024 bytes apart, and transposed panels of 64 lines 8192. With
// one panel, that field is unused, and by convention 1.
__device__ inline unsigned long long describe(unsigned address, bool panels)
{
    return 1ull << 62 | 64ull << 32 | (panels ? 512u : 1u) << 16 | (address & 0x3ffff) >> 4;
}

// A matrix of blocks, each 8 by 8 elements in 128 bytes. Blocks may overlap.
__device__ inline unsigned long long describe_blocks(unsigned address, unsigned inner_bytes,
                                                     unsigned outer_bytes)
{
    return (unsigned long long)(outer_bytes >> 4) << 32 | inner_bytes >> 4 << 16 |
           (address & 0x3ffff) >> 4;
}

__device__ inline void begin_wgmma()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void commit_wgmma()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int LEFT_RUNNING> __device__ inline void await_wgmma()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT_RUNNING) : "memory");
}

// Keeps the compiler from reading sums ahead of the wait for them.
template <int N> __device__ inline void settle(float (&sums)[N])
{
#pragma unroll
    for (int i = 0; i < N; i++)
        asm volatile("" : "+f"(sums[i])::"memory");
}

template <typename T, int N> __device__ inline void settle(T (&words)[N])
{
#pragma unroll
    for (int i = 0; i < N; i++)
        asm volatile("" : "+r"(words[i])::"memory");
}

__device__ inline unsigned narrow_pair(float low, float high, f16)
{
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ inline unsigned narrow_pair(float low, float high, bf16)
{
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// The driver's CUtensorMap.
struct alignas(64) TensorMap {
    char bytes[128];
};

struct Barrier {
    unsigned address;

    __device__ void start(int arrivals) const
    {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                     : "memory");
    }

    __device__ void arrive() const
    {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
    }

    // Arrives, and leaves the barrier shut until copies have brought this much.
    __device__ void expect(unsigned bytes) const
    {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                     "r"(bytes)
                     : "memory");
    }

    // Only the lap's parity counts, so lap -1 is over from the start.
    __device__ void await(int lap) const
    {
        for (unsigned open = 0; !open;) {
            asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
                         "selp.u32 %0, 1, 0, p;}"
                         : "=r"(open)
                         : "r"(address), "r"(lap & 1)
                         : "memory");
        }
    }
};

// A place in a ring of slots, each of which has a barrier for being full and one for being free.
struct Ring {
    unsigned barriers;
    int count;
    int slot;
    int lap;

    __device__ Barrier full() const
    {
        return {barriers + 16 * slot};
    }

    __device__ Barrier free() const
    {
        return {barriers + 16 * slot + 8};
    }

    __device__ void advance()
    {
        if (++slot == count) {
            slot = 0;
            lap++;
        }
    }

    __device__ void start(int fillers, int users) const
    {
        for (Ring at = *this; at.lap == 0; at.advance()) {
            at.full().start(fillers);
            at.free().start(users);
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
};

__device__ inline void prefetch_map(const TensorMap &map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ inline void copy_bytes(unsigned to, const void *from, int bytes, Barrier done)
{
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, "
        "[%3];" ::"r"(to),
        "l"(from), "r"(bytes), "r"(done.address)
        : "memory");
}

// Copies the map's box from a corner, innermost axis first. What lies outside the tensor is zero.
__device__ inline void copy_box(unsigned to, const TensorMap &map, Barrier done, int x, int y,
                                int z)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to),
                 "l"(&map), "r"(done.address), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

// Copies one tap of a run of windows, from the first one's corner.
__device__ inline void copy_tap(unsigned to, const TensorMap &map, Barrier done, int channel,
                                int column, int row, int image, u16 across, u16 down)
{
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
        "l"(&map), "r"(done.address), "r"(channel), "r"(column), "r"(row), "r"(image), "h"(across),
        "h"(down)
        : "memory");
}

#endif
