// A folded stem's weight gradient as a GEMM over the pixels, on Hopper's wgmma and fed by TMA. A
// tile is 64 filters by STRIP_PIXELS (up to 112) pixels of one line, and a block takes a share of
// the tiles. The image is described in place, as in implicit_gemm_tma.cuh, with one wgmma for each
// tap across. Partial sums are [blocks, filters, taps, 8].
#ifdef STRIP_PIXELS

constexpr int GRADIENT_BYTES = STRIP_PIXELS * LINE;
constexpr int COPIED_BYTES = GRADIENT_BYTES + STEM_DOWN * STEM_PITCH;
constexpr int SLOT_BYTES = (COPIED_BYTES + 1023) / 1024 * 1024;

extern "C" __global__ void __launch_bounds__(160, 2)
    region(const __grid_constant__ TensorMap gradient, const __grid_constant__ TensorMap image,
           const Source source, unsigned tiles, float *partials)
{
    extern __shared__ char memory[];
    const unsigned start = align_lines(memory);
    Ring ring = {start + SLOTS * SLOT_BYTES, SLOTS};
    if (threadIdx.x == 0)
        ring.start(1, 128);
    __syncthreads();
    await_earlier_kernels();
    if (__shfl_sync(~0u, threadIdx.x / 128, 0) == 1) {
        for (unsigned tile = blockIdx.y; threadIdx.x == 128 && tile < tiles;
             tile += gridDim.y, ring.advance()) {
            const unsigned slot = start + ring.slot * SLOT_BYTES;
            const StemTile at = find_stem_tile(source, tile, STRIP_PIXELS);
            const int index = source.result_size[0].divide(at.line);
            const int row = at.line - index * source.result_size[0].value;
            ring.free().await(ring.lap - 1);
            ring.full().expect(COPIED_BYTES);
            copy_box(slot, gradient, ring.full(), blockIdx.x * 64, at.column, at.line);
            copy_box(slot + GRADIENT_BYTES, image, ring.full(), 2 * (at.column + source.origin[1]),
                     row * source.stride[0] + source.origin[0], index);
        }
        return;
    }

    float sums[STEM_ACROSS][4 * STEM_DOWN] = {};
    for (unsigned tile = blockIdx.y; tile < tiles; tile += gridDim.y, ring.advance()) {
        const unsigned slot = start + ring.slot * SLOT_BYTES;
        const unsigned long long left = describe(slot, false);
        const unsigned long long right = describe_blocks(slot + GRADIENT_BYTES, 128, STEM_PITCH);
        ring.full().await(ring.lap);
        begin_wgmma();
#pragma unroll
        for (int i = 0; i < STRIP_PIXELS / 16 * STEM_ACROSS; i++)
            MULTIPLY(sums[i % STEM_ACROSS], left + i / STEM_ACROSS * LINE,
                     right + i / STEM_ACROSS * 16 + i % STEM_ACROSS, 1);
        commit_wgmma();
        await_wgmma<0>();
        ring.free().arrive();
    }
#pragma unroll
    for (int across = 0; across < STEM_ACROSS; across++) {
        settle(sums[across]);
#pragma unroll
        for (int i = 0; i < 4 * STEM_DOWN; i += 2) {
            const int filter =
                blockIdx.x * 64 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + i % 4 * 4;
            const int tap =
                ((blockIdx.y * source.result_channels + filter) * STEM_DOWN + i / 4) * STEM_ACROSS +
                across;
            if (filter < source.result_channels)
                ((Pack<float, 2> *)partials)[tap * 4 + threadIdx.x % 4] = {sums[across][i],
                                                                           sums[across][i + 1]};
        }
    }
}

#endif
