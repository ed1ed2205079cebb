/* Products of matrices that one thread has to itself, such as those of an attention head. They are
 * computed in f32. */
#ifndef WH_BACKEND_CPU_MATMUL_PRODUCT_H
#define WH_BACKEND_CPU_MATMUL_PRODUCT_H

#include "backend_cpu/fused/threaded.h"

enum { WH_PRODUCT_ROWS = 48, WH_PRODUCT_SCRATCH = WH_PRODUCT_ROWS * WH_PANEL /* floats */ };

/* A right-hand side, as panels of `depth` by `columns` floats in all, with the columns padded. */
typedef struct wh_panels {
    float *at;
    int depth;
    int columns;
} wh_panels;

static inline int64_t wh_panel_floats(int64_t depth, int64_t columns)
{
    return depth * wh_padded(columns);
}

/* The source has a row for each step of depth, or if it is transposed, for each column. */
void wh_pack_panels(const wh_worker *worker, wh_panels to, wh_rows from, bool transposed);

/* A left-hand side. Its strides count floats. */
typedef struct wh_matrix {
    const float *at;
    int rows;
    int64_t row_stride;
    int64_t depth_stride;
} wh_matrix;

/* Stores a b, or adds it. It uses the start of the worker's scratch memory. */
void wh_multiply_panels(const wh_worker *worker, wh_rows to, wh_matrix a, wh_panels b, bool adds);

#endif
