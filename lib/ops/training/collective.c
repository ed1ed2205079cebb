/* Sums over replicas. */
#include "ops/training/collective.h"

#include "ops/ops.h"

static whet_status infer_sum(wh_node *node)
{
    node->out[0]->shape = *(const wh_shape *)node->attributes;
    return WHET_OK;
}

#define SUM_OP(label, in_place) \
    { \
        .name = (label), .attribute_size = sizeof(wh_shape), .output_count = 1, \
        .infer = infer_sum, .precision = WH_PRECISION_KEEP, .layout = WH_LAYOUT_PLAIN, \
        .writes_state = (in_place), .collective = true \
    }

static const wh_op all_reduce = SUM_OP("all_reduce", false);
static const wh_op start_all_reduce = SUM_OP("start_all_reduce", true);

whet_value *wh_all_reduce(whet_graph *graph, whet_value *x, wh_shape shape)
{
    whet_value *dense = x ? wh_convert(graph, x, WHET_F32, WHET_LAYOUT_PLAIN) : NULL;
    return wh_first_output(wh_emit(graph, &all_reduce, &shape, x != NULL, &dense));
}

void wh_start_all_reduce(whet_graph *graph, int count, whet_value *const *inputs)
{
    if (inputs[0])
        wh_emit(graph, &start_all_reduce, &inputs[0]->shape, count, inputs);
}

whet_value *wh_stack(whet_graph *graph, int count, whet_value *const *rows, int64_t width)
{
    whet_value *positions =
        wh_broadcast(graph, wh_positions(graph, count, 0, 2), WH_SHAPE(count, width));
    whet_value *stacked = NULL;
    for (int i = 0; i < count; i++) {
        whet_value *row = whet_op_reshape(graph, rows[i], 2, (int64_t[]){1, -1});
        stacked = i ? WH_MAP(graph, select, WH_MAP(graph, equal, positions, wh_number(graph, i)),
                             row, stacked)
                    : row;
    }
    return stacked;
}
