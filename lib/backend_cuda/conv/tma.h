/* Tensor maps: the descriptions of memory from which Hopper's TMA copies tiles. */
#ifndef WH_BACKEND_CUDA_CONV_TMA_H
#define WH_BACKEND_CUDA_CONV_TMA_H

#include "backend_cuda/conv/source.h"

enum { WH_TMA_SHARED_BYTES = 227 << 10 }; /* what a block of the GEMM takes */

/* Whether TMA's im2col mode can follow the source's window. */
bool wh_tma_can_copy(const wh_source *source);
/* Restates the window as that mode takes it: from its first pixel in memory, in rising steps. */
void wh_tma_normalise(wh_source *source);

/* Whether it is a folded stem, whose lines the tensor cores can read in place. */
bool wh_tma_is_stem(const wh_source *source);
/* Cuts a stem's lines into tiles, and gives their length. */
int wh_cut_stem(wh_source *source);

/* The bytes of a stem's line that a tile reads: 16 a pixel, and 8 more pixels for the last window.
 */
static inline int wh_stem_pitch(int tile_pixels)
{
    return (tile_pixels + 8) * 16;
}

/* Making a map reads no memory. So a kernel tries its maps with this address when it is prepared,
 * to find out whether the driver takes its sizes. */
#define WH_TRIAL_ADDRESS ((void *)WH_ALIGNMENT)

/* Each fills in a CUtensorMap. The first is of 16-bit elements, in boxes of 64 by `middle` by
 * `outer`. The others are of the source's image, which must have its address. */
whet_status wh_map_lines(void *map, const void *address, const int64_t size[3], int middle,
                         int outer);
whet_status wh_map_stem(void *map, const wh_source *source, int64_t images, int tile_pixels);
whet_status wh_map_windows(void *map, const wh_source *source, int64_t images, int tile_pixels);

#endif
