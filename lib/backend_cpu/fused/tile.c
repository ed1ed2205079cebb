/* Moves a region's tiles between memory and registers. */
#include "backend_cpu/fused/tile.h"

enum { FEW_COLUMNS = 4 };

void wh_count_tiles(wh_tiles *tiles)
{
    tiles->floats = wh_padded(tiles->rows * tiles->columns);
    tiles->count = 1;
    for (int axis = 0; axis < tiles->region->rank; axis++) {
        int64_t extent = axis == tiles->column_axis ? tiles->columns
                         : axis == tiles->row_axis  ? tiles->rows
                                                    : 1;
        tiles->along[axis] = wh_divide_up(tiles->region->size[axis], extent);
        tiles->count *= tiles->along[axis];
    }
}

int wh_transposed_axis(const wh_region *region)
{
    for (int i = 0; i < region->load_count; i++) {
        const int64_t *strides = region->loads[i].strides;
        for (int axis = 0; strides[region->rank - 1] > 1 && axis < region->rank; axis++)
            if (strides[axis] == 1)
                return axis;
    }
    return -1;
}

wh_tile wh_find_tile(const wh_tiles *tiles, int64_t index)
{
    const wh_region *region = tiles->region;
    wh_tile at = {.rows = 1};
    for (int axis = region->rank - 1; axis >= 0; axis--) {
        at.start[axis] = index % tiles->along[axis];
        index /= tiles->along[axis];
        if (axis == tiles->column_axis) {
            at.start[axis] *= tiles->columns;
            at.columns = WH_MIN(tiles->columns, region->size[axis] - at.start[axis]);
        } else if (axis == tiles->row_axis) {
            at.start[axis] *= tiles->rows;
            at.rows = WH_MIN(tiles->rows, region->size[axis] - at.start[axis]);
        }
    }
    return at;
}

/* An operand's part of a tile. */
typedef struct place {
    void *memory;
    whet_dtype dtype;
    int64_t offset;
    int64_t row_stride;
    int64_t stride;
    bool is_one_run;  /* `stride` leads through all the rows */
    bool has_vectors; /* the vector loops can read and write its type */
} place;

static place find_place(const wh_tile_registers *work, const wh_operand *operand, const wh_tile *at)
{
    const wh_tiles *tiles = work->tiles;
    int64_t row_stride = wh_row_stride(tiles, operand->strides);
    int64_t stride = at->columns == 1 ? row_stride : operand->strides[tiles->column_axis];
    return (place){work->addresses[operand->address],
                   operand->dtype,
                   operand->offset + wh_tile_offset(tiles->region, operand->strides, at),
                   row_stride,
                   stride,
                   at->rows == 1 || row_stride == at->columns * stride,
                   operand->dtype == WHET_F32 ||
                       (operand->dtype == WHET_BF16 && tiles->loops->halves)};
}

static wh_rows as_rows(const place *where, int64_t stride)
{
    return wh_rows_from(wh_dense_rows(where->memory, stride, where->dtype == WHET_BF16), 0,
                        where->offset);
}

WH_VECTORISED static void interleave_colours(float *to, float (*colours)[WH_TILE], int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        to[3 * i] = colours[0][i];
        to[3 * i + 1] = colours[1][i];
        to[3 * i + 2] = colours[2][i];
    }
}

/* For rows as short as an image's colours, which would each cost more to start than to copy. */
static void load_by_columns(float *to, const place *from, const wh_tile *at)
{
    float values[FEW_COLUMNS][WH_TILE];
    for (int64_t i = 0; i < at->columns; i++) {
        wh_load_floats(values[i], from->memory, from->dtype, from->offset + i * from->stride,
                       from->row_stride, at->rows);
        for (int64_t row = 0; at->columns != 3 && row < at->rows; row++)
            to[row * at->columns + i] = values[i][row];
    }
    if (at->columns == 3)
        interleave_colours(to, values, at->rows);
}

static void load_rows(const wh_loops *loops, float *to, const place *from, const wh_tile *at)
{
    wh_rows dense = wh_dense_rows(to, at->columns, false);
    if (from->is_one_run)
        wh_load_floats(to, from->memory, from->dtype, from->offset, from->stride,
                       at->rows * at->columns);
    else if (from->has_vectors && from->stride == 1)
        loops->copy_rows(dense, as_rows(from, from->row_stride), (int)at->rows, (int)at->columns);
    else if (at->columns <= FEW_COLUMNS)
        load_by_columns(to, from, at);
    else if (from->has_vectors && from->row_stride == 1 && from->stride > 1)
        loops->transpose_rows(dense, as_rows(from, from->stride), (int)at->rows, (int)at->columns);
    else
        for (int64_t row = 0; row < at->rows; row++)
            wh_load_floats(to + row * at->columns, from->memory, from->dtype,
                           from->offset + row * from->row_stride, from->stride, at->columns);
}

void wh_load_tile(wh_tile_registers *work, int index, const wh_tile *at)
{
    place from = find_place(work, &work->tiles->region->loads[index], at);
    if (from.is_one_run && from.stride == 1 && from.dtype == WHET_F32) {
        work->values[index] = (const float *)from.memory + from.offset;
        return;
    }
    float *storage = work->storage + index * work->tiles->floats;
    work->values[index] = storage;
    if (work->held[index].offset == from.offset && work->held[index].rows >= at->rows &&
        work->held[index].columns == at->columns)
        return;
    work->held[index].offset = from.offset;
    work->held[index].rows = at->rows;
    work->held[index].columns = at->columns;
    load_rows(work->tiles->loops, storage, &from, at);
}

void wh_store_tile(const wh_tile_registers *work, const wh_operand *operand, const float *values,
                   const wh_tile *at)
{
    const wh_loops *loops = work->tiles->loops;
    place to = find_place(work, operand, at);
    wh_rows dense = wh_dense_rows((float *)values, at->columns, false);
    if (to.is_one_run)
        wh_store_floats(to.memory, to.dtype, to.offset, to.stride, values, at->rows * at->columns);
    else if (to.has_vectors && to.stride == 1)
        loops->copy_rows(as_rows(&to, to.row_stride), dense, (int)at->rows, (int)at->columns);
    else if (to.has_vectors && to.row_stride == 1)
        loops->transpose_rows(as_rows(&to, to.stride), dense, (int)at->columns, (int)at->rows);
    else
        for (int64_t row = 0; row < at->rows; row++)
            wh_store_floats(to.memory, to.dtype, to.offset + row * to.row_stride, to.stride,
                            values + row * at->columns, at->columns);
}
