/* A pair costs its class's misfit, 5 times the boxes' L1 distance, and -2 times their generalised
 * IoU. Each coordinate is a value of the costs' own shape, so that all of it fuses. */
#include "tasks/detect/matching_costs.h"

#include "tasks/detect/boxes.h"
#include "tasks/detect/nodes.h"

/* -log(share), times the rest of 1 squared. */
static whet_value *focal_term(whet_graph *graph, whet_value *share, whet_value *rest)
{
    whet_value *log = WH_MAP(graph, log, WH_MAP(graph, add, share, wh_number(graph, 1e-8)));
    return WH_MAP(graph, negate, WH_MAP(graph, multiply, WH_MAP(graph, multiply, rest, rest), log));
}

/* DETR's is the class's share. The other is the focal loss of calling it the class, less that of
 * not. */
static whet_value *class_costs(whet_graph *graph, whet_value *logits, whet_value *classes,
                               const wh_matching *how)
{
    whet_value *x = how->softmax ? whet_op_softmax(graph, logits, 3) : logits;
    x = whet_op_transpose(graph, whet_op_gather(graph, x, 3, classes), 4, (int[]){0, 1, 3, 2});
    if (how->softmax)
        return WH_MAP(graph, negate, x);
    whet_value *score = WH_MAP(graph, sigmoid, x);
    whet_value *rest = WH_MAP(graph, subtract, wh_number(graph, 1), score);
    whet_value *called = wh_scaled(graph, focal_term(graph, score, rest), 2 * 0.25);
    return WH_MAP(graph, subtract, called,
                  wh_scaled(graph, focal_term(graph, rest, score), 2 * 0.75));
}

/* A pair of boxes along one axis. */
typedef struct spans {
    whet_value *sizes[2];
    whet_value *shared;
    whet_value *hull;
    whet_value *distance;
} spans;

static spans spans_along(whet_graph *graph, whet_value *boxes, whet_value *objects, int axis,
                         int side)
{
    const int64_t *dim = boxes->shape.dim;
    wh_shape all = WH_SHAPE(dim[0], dim[1], objects->shape.dim[2], dim[3]);
    whet_value *centre = wh_broadcast(graph, wh_slice(graph, boxes, 2, axis, 1), all);
    whet_value *size = wh_broadcast(graph, wh_slice(graph, boxes, 2, 2 + axis, 1), all);
    whet_value *half = wh_scaled(graph, size, 0.5);
    whet_value *low[2] = {WH_MAP(graph, subtract, centre, half)};
    whet_value *high[2] = {WH_MAP(graph, add, centre, half)};
    low[1] = wh_broadcast(graph, wh_columns(graph, objects, axis, 1), all);
    low[1] = wh_scaled(graph, low[1], 1.0 / side);
    high[1] = wh_broadcast(graph, wh_columns(graph, objects, 2 + axis, 1), all);
    high[1] = wh_scaled(graph, high[1], 1.0 / side);
    spans found = {.sizes = {size, WH_MAP(graph, subtract, high[1], low[1])}};
    found.shared = WH_MAP(graph, relu,
                          WH_MAP(graph, subtract, WH_MAP(graph, minimum, high[0], high[1]),
                                 WH_MAP(graph, maximum, low[0], low[1])));
    found.hull = WH_MAP(graph, subtract, WH_MAP(graph, maximum, high[0], high[1]),
                        WH_MAP(graph, minimum, low[0], low[1]));
    whet_value *middle = wh_scaled(graph, WH_MAP(graph, add, low[1], high[1]), 0.5);
    whet_value *apart = WH_MAP(graph, abs, WH_MAP(graph, subtract, centre, middle));
    found.distance = WH_MAP(graph, add, apart,
                            WH_MAP(graph, abs, WH_MAP(graph, subtract, size, found.sizes[1])));
    return found;
}

whet_value *wh_matching_costs(whet_graph *graph, whet_value *logits, whet_value *boxes,
                              whet_value *objects, const wh_matching *how)
{
    const int64_t *dim = objects->shape.dim;
    whet_value *classes = wh_reshape(graph, wh_columns(graph, objects, WH_OBJECT_CLASS, 1),
                                     WH_SHAPE(dim[0], 1, 1, dim[1]));
    whet_value *costs = class_costs(graph, logits, classes, how);
    objects = wh_reshape(graph, objects, WH_SHAPE(dim[0], 1, dim[1], dim[2]));
    boxes = whet_op_transpose(graph, boxes, 4, (int[]){0, 1, 3, 2});
    if (!wh_graph_ok(graph))
        return NULL;
    spans across = spans_along(graph, boxes, objects, 0, how->width);
    spans down = spans_along(graph, boxes, objects, 1, how->height);
    whet_value *shared = WH_MAP(graph, multiply, across.shared, down.shared);
    whet_value *either = WH_MAP(graph, negate, shared);
    for (int i = 0; i < 2; i++)
        either =
            WH_MAP(graph, add, either, WH_MAP(graph, multiply, across.sizes[i], down.sizes[i]));
    whet_value *hull = WH_MAP(graph, multiply, across.hull, down.hull);
    /* The generalised IoU is 1 less, which moves no match. */
    whet_value *overlap = WH_MAP(graph, divide, shared, either);
    overlap = WH_MAP(graph, add, overlap, WH_MAP(graph, divide, either, hull));
    whet_value *distance = WH_MAP(graph, add, across.distance, down.distance);
    costs = WH_MAP(graph, add, costs, wh_scaled(graph, distance, 5));
    return WH_MAP(graph, subtract, costs, wh_scaled(graph, overlap, 2));
}
