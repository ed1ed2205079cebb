/* What the kernels that gather and scatter share, on the host and on a GPU.
 *
 * "gather" takes x [outer, size, inner] and f32 indices [outer, count, 1 or inner], and gives
 * [outer, count, inner]. "scatter" takes such indices, f32 updates of that shape and perhaps an f32
 * x, without which it starts from zeros, and applies the updates in order. Both pass over an index
 * outside the axis, for which "gather" gives 0.
 *
 * "gather_sum" is a weighted sum of the rows that a list of taps picks, as in PyTorch's
 * EmbeddingBag. It takes x, and f32 indices and weights [outer, count, taps]. Its gradients are in
 * f32: "scatter_sum" gives x's from dy, the indices and the weights, and "gather_dot" gives
 * the weights' from x, the indices and dy. */
#ifndef WH_OPS_INDEXING_H
#define WH_OPS_INDEXING_H

#include "core/portable.h"

enum { WH_SCATTER_ADD, WH_SCATTER_ASSIGN, WH_SCATTER_MULTIPLY, WH_SCATTER_MAX, WH_SCATTER_MIN };

typedef struct wh_indexing {
    int outer;
    int size;
    int inner;
    int count;
    int index_step; /* along `inner`: 0 where an index picks a whole row, else 1 */
    int reduction;
    int taps;
} wh_indexing;

/* The place on the axis for one of the `outer * count` rows, or -1. */
WH_PORTABLE int wh_index_at(const wh_indexing *how, const float *indices, int row, int column)
{
    float index = indices[how->index_step ? row * how->inner + column : row];
    return index >= 0 && index < (float)how->size ? (int)index : -1;
}

/* The one of the `outer * size` rows that a tap picks, or -1. */
WH_PORTABLE int wh_tapped_row(const wh_indexing *how, const float *indices, int row, int tap)
{
    int at = wh_index_at(how, indices, row * how->taps + tap, 0);
    return at < 0 ? -1 : row / how->count * how->size + at;
}

WH_PORTABLE float wh_scattered(int reduction, float held, float update)
{
    if (reduction == WH_SCATTER_ADD)
        return held + update;
    if (reduction == WH_SCATTER_MULTIPLY)
        return held * update;
    if (reduction == WH_SCATTER_MAX)
        return held > update ? held : update;
    return reduction == WH_SCATTER_MIN && held < update ? held : update;
}

#endif
