// Folds a stem's pixels in pairs, as conv/stem.h describes, and unfolds a weight gradient. It is a
// plain copy, with a thread for each pack of 8 channels.
#ifdef FOLDS
// Lines of `width` pixels become lines of `pairs` packs, each of two pixels with 4 channels, from
// `before` pixels ahead of the line. Whatever the line does not have is zero.
struct Folding {
    Divisor pairs;
    unsigned count; // of packs
    int width;
    int channels;
    int before;
};

template <bool BACK>
__device__ inline void move(const Folding &folding, u16 *lines, Pack<u16, 8> *packs)
{
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    await_earlier_kernels();
    if (index >= folding.count)
        return;
    const int line = folding.pairs.divide(index);
    const int first = 2 * (int)(index - line * folding.pairs.value) - folding.before;
    Pack<u16, 8> pack = BACK ? packs[index] : Pack<u16, 8>{};
#pragma unroll
    for (int lane = 0; lane < 8; lane++) {
        if (!is_inside(first + lane / 4, folding.width) || lane % 4 >= folding.channels)
            continue;
        u16 &element =
            lines[(line * folding.width + first + lane / 4) * folding.channels + lane % 4];
        if (BACK)
            element = pack.lane[lane];
        else
            pack.lane[lane] = element;
    }
    if (!BACK)
        packs[index] = pack;
}

extern "C" __global__ void fold(const Folding folding, u16 *lines, Pack<u16, 8> *packs)
{
    move<false>(folding, lines, packs);
}

extern "C" __global__ void unfold(const Folding folding, u16 *lines, Pack<u16, 8> *packs)
{
    move<true>(folding, lines, packs);
}
#endif
