// Folds a stem's pixels, as conv/stem.h describes, and unfolds a weight gradient. It is a plain
// copy, with a thread for each pack of 8 channels. FOLDS is PAIRS or PATCHES.
#ifdef FOLDS

enum { PAIRS, PATCHES };

// Lines of `width` pixels become lines of `columns` folded ones. Whatever they lack is zero.
struct Folding {
    u16 *lines;
    Pack<u16, 8> *packs;
    unsigned count; // of packs
    Divisor columns;
    int width;
    int channels;
    int before; // pairs start this many pixels ahead of the line
    // The rest is for patches.
    int height;
    int patch_height;
    Divisor rows;
    Divisor patch_line; // elements
    Divisor patch_packs;
};

// These two find a pack's elements among the lines. One that is not there gets -1.
__device__ inline void find_pair(const Folding &folding, unsigned index, int (&places)[8])
{
    const int line = folding.columns.divide(index);
    const int first = 2 * (int)(index - line * folding.columns.value) - folding.before;
#pragma unroll
    for (int lane = 0; lane < 8; lane++)
        places[lane] = is_inside(first + lane / 4, folding.width) && lane % 4 < folding.channels
                           ? (line * folding.width + first + lane / 4) * folding.channels + lane % 4
                           : -1;
}

__device__ inline void find_patch(const Folding &folding, unsigned index, int (&places)[8])
{
    const unsigned patch = folding.patch_packs.divide(index);
    const unsigned line = folding.columns.divide(patch);
    const unsigned image = folding.rows.divide(line);
    const int top =
        image * folding.height + (line - image * folding.rows.value) * folding.patch_height;
    const int left = (patch - line * folding.columns.value) * folding.patch_line.value;
#pragma unroll
    for (int lane = 0; lane < 8; lane++) {
        const unsigned inner = (index - patch * folding.patch_packs.value) * 8 + lane;
        const int down = folding.patch_line.divide(inner);
        places[lane] = down < folding.patch_height
                           ? (top + down) * folding.width * folding.channels + left + inner -
                                 down * folding.patch_line.value
                           : -1;
    }
}

template <bool BACK> __device__ inline void move(const Folding &folding, unsigned index)
{
    int places[8];
    if (FOLDS == PAIRS)
        find_pair(folding, index, places);
    else
        find_patch(folding, index, places);
    await_earlier_kernels();
    if (index >= folding.count)
        return;
    Pack<u16, 8> pack = BACK ? folding.packs[index] : Pack<u16, 8>{};
#pragma unroll
    for (int lane = 0; lane < 8; lane++) {
        if (places[lane] >= 0 && BACK)
            folding.lines[places[lane]] = pack.lane[lane];
        else if (places[lane] >= 0)
            pack.lane[lane] = folding.lines[places[lane]];
    }
    if (!BACK)
        folding.packs[index] = pack;
}

// The blocks that the image leaves over take the weights.
extern "C" __global__ void fold(const Folding image, const Folding weights)
{
    const unsigned blocks = (image.count + blockDim.x - 1) / blockDim.x;
    if (blockIdx.x < blocks)
        move<false>(image, blockIdx.x * blockDim.x + threadIdx.x);
    else
        move<false>(weights, (blockIdx.x - blocks) * blockDim.x + threadIdx.x);
}

extern "C" __global__ void unfold(const Folding weights)
{
    move<true>(weights, blockIdx.x * blockDim.x + threadIdx.x);
}
#endif
