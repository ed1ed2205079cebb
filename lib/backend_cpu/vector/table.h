/* Compiles every inner loop over the vector operations of the file that includes this one. */

#define UNROLLED _Pragma("GCC unroll 36")

/* For scratch memory, whose rows are aligned and padded. */
INLINE vec load(const float *from)
{
    return *(const vec *)from;
}

INLINE void store(float *to, vec a)
{
    *(vec *)to = a;
}

INLINE void fetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE void issue_prefetches(wh_prefetch_queue *prefetches, int count)
{
    int end = WH_MIN(prefetches->count, prefetches->issued + count);
    for (int i = prefetches->issued; i < end; i++)
        fetch(prefetches->lines[i]);
    prefetches->issued = end;
}

/* How many of `count` columns the vector at `column` holds. */
INLINE int lanes_at(int64_t column, int64_t count)
{
    return (int)WH_MAX(0, WH_MIN(LANES, count - column));
}

/* A place in a batch's grid. */
typedef struct cell {
    int64_t image;
    int row;
    int column;
} cell;

INLINE cell find_cell(const int *grid, int64_t index)
{
    return (cell){index / grid[1] / grid[0], (int)(index / grid[1] % grid[0]),
                  (int)(index % grid[1])};
}

INLINE void next_cell(const int *grid, cell *at)
{
    if (++at->column < grid[1])
        return;
    at->column = 0;
    if (++at->row < grid[0])
        return;
    at->row = 0;
    at->image++;
}

/* NULL in the padding. */
INLINE const char *find_pixel(const wh_patches *from, int64_t image, int row, int column)
{
    const int *size = from->window.input;
    if (row < 0 || row >= size[0] || column < 0 || column >= size[1])
        return NULL;
    return from->pixels.at + ((image * size[0] + row) * size[1] + column) * from->pixels.stride;
}

#include "backend_cpu/vector/activations.h"
#include "backend_cpu/vector/bytes.h"
#include "backend_cpu/vector/register_epilogue.h"

#include "backend_cpu/vector/depthwise.h"
#include "backend_cpu/vector/formulas.h"
#include "backend_cpu/vector/integer_winograd.h"
#include "backend_cpu/vector/interpreter.h"
#include "backend_cpu/vector/microkernel.h"
#include "backend_cpu/vector/pool.h"
#include "backend_cpu/vector/requantize.h"
#include "backend_cpu/vector/rows.h"
#include "backend_cpu/vector/winograd.h"

#define LOOPS \
    formulas, interpret, copy_rows, transpose_rows, reduce_rows, reduce_columns, spread_rows, \
        blend_pixels, exponentiate, multiply, has_vnni, requantize, pack, pack_transposed, gather, \
        widen_bytes, store_row, transform_inputs, transform_outputs, untransform_outputs, \
        transform_filters, untransform_filters, transform_bytes, untransform_integers, depthwise, \
        depthwise_gradient, maximum, maximum_of_bytes, maximum_gradient
