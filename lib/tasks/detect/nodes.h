/* The pieces of graph that the detection heads' losses share. */
#ifndef WH_TASKS_DETECT_NODES_H
#define WH_TASKS_DETECT_NODES_H

#include "ops/ops.h"

static inline whet_value *wh_columns(whet_graph *graph, whet_value *x, int64_t first, int64_t count)
{
    return whet_op_slice(graph, x, -1, first, count);
}

static inline whet_value *wh_scaled(whet_graph *graph, whet_value *x, double factor)
{
    return WH_MAP(graph, multiply, x, wh_number(graph, factor));
}

static inline whet_value *wh_sum_by_sample(whet_graph *graph, whet_value *x)
{
    return x ? wh_sum(graph, x, wh_all_axes(x) & ~1U) : NULL;
}

/* The cross-entropy of each logit's sigmoid against an aim from 0 to 1. */
static inline whet_value *wh_binary_entropies(whet_graph *graph, whet_value *logits,
                                              whet_value *aims)
{
    return WH_MAP(graph, subtract, WH_MAP(graph, softplus, logits),
                  WH_MAP(graph, multiply, logits, aims));
}

static inline bool wh_has_shape(const whet_value *value, wh_shape shape)
{
    return value && wh_is_float(value->dtype) && wh_shape_equal(&value->shape, &shape);
}

/* Of two boxes [..., 4], as [..., 1]. The second is that of Rezatofighi et al., 2019. */
whet_value *wh_plain_iou(whet_graph *graph, whet_value *a, whet_value *b);
whet_value *wh_generalised_iou(whet_graph *graph, whet_value *a, whet_value *b);

/* The cross-entropy of logits against shares that add up to 1 along the last axis, which stays. */
whet_value *wh_entropy_against(whet_graph *graph, whet_value *logits, whet_value *shares);

#endif
