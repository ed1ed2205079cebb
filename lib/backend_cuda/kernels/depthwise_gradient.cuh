// A depthwise convolution's weight gradient, computed directly and summed in f32. A thread's tile
// is 4 channels by a strip of 2 to 8 pixels. Blocks write partial sums, which `finish` adds up.

#ifdef ROWS_AT_ONCE
// A thread keeps 4 channels and ROWS_AT_ONCE rows of taps, and walks over a run of strips, each of
// STRIP pixels. Here `other` is the gradient of the result. Partial sums are [blocks, taps,
// channels].
constexpr int SPAN = (STRIP - 1) * STRIDE + (TAPS_ACROSS - 1) * STEP + 1;

extern "C" __global__ void __launch_bounds__(256, 2)
    region(const Source source, unsigned strips, float *partials)
{
    const int channel = (blockIdx.x * blockDim.x + threadIdx.x) * 4;
    const bool active = channel < source.channels;
    const int width = source.result_size[1].value;
    // The blocks that read the same pixels for different rows of taps start together.
    const unsigned share = (strips + gridDim.z - 1) / gridDim.z;
    const unsigned end = min((blockIdx.z + 1) * share, strips);
    Pack<float, 4> sums[ROWS_AT_ONCE][TAPS_ACROSS] = {};
    await_earlier_kernels();
    for (unsigned at = blockIdx.z * share + threadIdx.y; active && at < end; at += blockDim.y) {
        const unsigned line = source.strips.divide(at);
        const int x = (at - line * source.strips.value) * STRIP;
        const Corner corner = find_corner(source, line * width + x);
        Pack<TYPE, 4> gradients[STRIP];
#pragma unroll
        for (int u = 0; u < STRIP; u++)
            gradients[u] = load_or_zero<4>((const TYPE *)source.other +
                                               (line * width + x + u) * source.channels + channel,
                                           x + u < width);
#pragma unroll
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
            const int row = corner.row + (blockIdx.y * ROWS_AT_ONCE + i) * source.step[0];
            const int start =
                ((corner.first_row + row) * source.size[1] + corner.column) * source.channels +
                channel;
            Pack<TYPE, 4> values[SPAN];
#pragma unroll
            for (int column = 0; column < SPAN; column++)
                values[column] =
                    load_or_zero<4>((const TYPE *)source.image + (start + column * source.channels),
                                    is_inside(row, source.size[0]) &
                                        is_inside(corner.column + column, source.size[1]));
#pragma unroll
            for (int k = 0; k < STRIP * TAPS_ACROSS * 4; k++) {
                const int u = k / 4 / TAPS_ACROSS;
                const int j = k / 4 % TAPS_ACROSS;
                sums[i][j].lane[k % 4] += widen(values[u * STRIDE + j * STEP].lane[k % 4]) *
                                          widen(gradients[u].lane[k % 4]);
            }
        }
    }
    __shared__ Pack<float, 4> shared[256];
#pragma unroll
    for (int i = 0; i < ROWS_AT_ONCE * TAPS_ACROSS; i++) {
        const Pack<float, 4> total = combine_threads(SUM, sums[i / TAPS_ACROSS][i % TAPS_ACROSS],
                                                     shared, threadIdx.y, blockDim.y, blockDim.x);
        const int tap = (blockIdx.z * gridDim.y + blockIdx.y) * ROWS_AT_ONCE * TAPS_ACROSS + i;
        if (active && threadIdx.y == 0)
            *(Pack<float, 4> *)&partials[tap * source.channels + channel] = total;
    }
}

#endif

#if defined(ROWS_AT_ONCE) || defined(STRIP_PIXELS)
// From partial sums of [blocks, taps, channels] to a gradient of [channels, taps].
extern "C" __global__ void finish(const float *partials, unsigned blocks, unsigned taps,
                                  unsigned channels, TYPE *gradient)
{
    __shared__ float shared[256];
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    float total = 0;
    await_earlier_kernels();
    for (unsigned block = threadIdx.y; index < taps * channels && block < blocks;
         block += blockDim.y)
        total += partials[block * taps * channels + index];
    total = combine_threads(SUM, total, shared, threadIdx.y, blockDim.y, blockDim.x);
    if (index < taps * channels && threadIdx.y == 0)
        gradient[index % channels * taps + index / channels] = narrow<TYPE>(total);
}
#endif
