/* Convolutions and matmuls of bytes. Each gives, as f32, the exact sums of
 * (x - zero) * (weight - WH_WEIGHT_ZERO). A convolution's padding counts as `zero`. */
#ifndef WH_OPS_INTEGER_H
#define WH_OPS_INTEGER_H

#include "graph/graph.h"
#include "ops/attributes.h"

/* The most products whose sum is sure to fit in 32 bits. */
enum { WH_WEIGHT_ZERO = 128, WH_MOST_PRODUCTS = 1 << 16 };

/* A node's attributes, which start as those of the same operator on floats. */
typedef struct wh_integer_product {
    union {
        wh_window window;
        wh_matmul matmul;
    };
    int zero;
} wh_integer_product;

static inline int wh_input_zero(const wh_node *node)
{
    return ((const wh_integer_product *)node->attributes)->zero;
}

/* The like of a node on floats. A matmul's weight must be [outputs, inputs]. */
whet_value *wh_integer_product_like(whet_graph *graph, const wh_node *node, whet_value *x, int zero,
                                    whet_value *weight);

#endif
