/* A region, a tile at a time. A tile spans two axes, and each register is one tile of
 * floats that stays in the nearest caches, so memory is crossed once however many steps there are.
 */
#ifndef WH_BACKEND_CPU_FUSED_TILE_H
#define WH_BACKEND_CPU_FUSED_TILE_H

#include "backend_cpu/kernels.h"

enum {
    WH_TILE = 512,     /* floats in a usual tile, and the most rows of any */
    WH_GRAIN = 1 << 14 /* elements below which another thread costs more than it saves */
};

typedef struct wh_tiles {
    const wh_region *region;
    const wh_loops *loops;
    int row_axis; /* -1 in a region of one axis */
    int column_axis;
    int64_t rows;
    int64_t columns;
    /* wh_count_tiles sets the rest. */
    int64_t floats; /* in a register */
    int64_t along[WHET_MAX_RANK];
    int64_t count;
} wh_tiles;

void wh_count_tiles(wh_tiles *tiles);

/* If a load jumps along the innermost axis, the one along which it is dense; or -1. A tile that
 * spans both is read as a transpose. */
int wh_transposed_axis(const wh_region *region);

typedef struct wh_tile {
    int64_t start[WHET_MAX_RANK];
    int64_t rows;
    int64_t columns;
} wh_tile;

wh_tile wh_find_tile(const wh_tiles *tiles, int64_t index);

/* One thread's registers. Set the first three fields, and zero the rest. */
typedef struct wh_tile_registers {
    const wh_tiles *tiles;
    void *const *addresses;
    float *storage;
    const float *values[WH_MAX_REGISTERS];
    /* What each load's storage holds, so that a per-channel operand is spread only once. */
    struct {
        int64_t offset;
        int64_t rows;
        int64_t columns;
    } held[WH_MAX_REGISTERS];
} wh_tile_registers;

/* A register may then point straight at memory that a store overwrites. */
void wh_load_tile(wh_tile_registers *work, int index, const wh_tile *at);
void wh_store_tile(const wh_tile_registers *work, const wh_operand *operand, const float *values,
                   const wh_tile *at);

static inline int64_t wh_tile_offset(const wh_region *region, const int64_t *strides,
                                     const wh_tile *at)
{
    int64_t offset = 0;
    for (int axis = 0; axis < region->rank; axis++)
        offset += at->start[axis] * strides[axis];
    return offset;
}

static inline int64_t wh_row_stride(const wh_tiles *tiles, const int64_t *strides)
{
    return tiles->row_axis < 0 ? 0 : strides[tiles->row_axis];
}

static inline int64_t wh_region_elements(const wh_region *region)
{
    wh_shape shape = wh_shape_make(region->rank, region->size);
    return wh_shape_count(&shape);
}

#endif
