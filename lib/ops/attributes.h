/* The attributes of the operators that have kernels. Backends see these and nothing else of ops/.
 */
#ifndef WH_OPS_ATTRIBUTES_H
#define WH_OPS_ATTRIBUTES_H

#include "ops/window.h"

/* Reductions. */
typedef struct wh_axes {
    unsigned mask; /* bit i: axis i is reduced */
} wh_axes;

/* [rows, inner] times [inner, columns], each optionally stored transposed. */
typedef struct wh_matmul {
    int transpose_a;
    int transpose_b;
} wh_matmul;

typedef struct wh_top_k {
    int axis;
    int k;
} wh_top_k;

#endif
