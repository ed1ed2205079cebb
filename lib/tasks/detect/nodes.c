/* Overlaps of boxes, and cross-entropy against a distribution, as nodes. */
#include "tasks/detect/nodes.h"

/* Of a box whose corners are [..., 2] each. One that is inside out has none. */
static whet_value *area_between(whet_graph *graph, whet_value *low, whet_value *high)
{
    whet_value *sides = WH_MAP(graph, relu, WH_MAP(graph, subtract, high, low));
    return WH_MAP(graph, multiply, wh_columns(graph, sides, 0, 1), wh_columns(graph, sides, 1, 1));
}

typedef struct areas {
    whet_value *shared;
    whet_value *either;
    whet_value *hull;
} areas;

static areas areas_of(whet_graph *graph, whet_value *a, whet_value *b)
{
    whet_value *low[] = {wh_columns(graph, a, 0, 2), wh_columns(graph, b, 0, 2)};
    whet_value *high[] = {wh_columns(graph, a, 2, 2), wh_columns(graph, b, 2, 2)};
    areas found = {.shared = area_between(graph, WH_MAP(graph, maximum, low[0], low[1]),
                                          WH_MAP(graph, minimum, high[0], high[1]))};
    found.hull = area_between(graph, WH_MAP(graph, minimum, low[0], low[1]),
                              WH_MAP(graph, maximum, high[0], high[1]));
    whet_value *both = WH_MAP(graph, add, area_between(graph, low[0], high[0]),
                              area_between(graph, low[1], high[1]));
    found.either = WH_MAP(graph, subtract, both, found.shared);
    return found;
}

whet_value *wh_plain_iou(whet_graph *graph, whet_value *a, whet_value *b)
{
    areas found = areas_of(graph, a, b);
    return WH_MAP(graph, divide, found.shared, found.either);
}

whet_value *wh_generalised_iou(whet_graph *graph, whet_value *a, whet_value *b)
{
    areas found = areas_of(graph, a, b);
    whet_value *empty =
        WH_MAP(graph, divide, WH_MAP(graph, subtract, found.hull, found.either), found.hull);
    return WH_MAP(graph, subtract, WH_MAP(graph, divide, found.shared, found.either), empty);
}

whet_value *wh_entropy_against(whet_graph *graph, whet_value *logits, whet_value *shares)
{
    unsigned last = logits ? 1U << (logits->shape.rank - 1) : 0;
    whet_value *shifted =
        WH_MAP(graph, subtract, logits, WH_MAP(graph, detach, wh_max(graph, logits, last)));
    whet_value *partition = WH_MAP(graph, log, wh_sum(graph, WH_MAP(graph, exp, shifted), last));
    return WH_MAP(graph, subtract, partition,
                  wh_sum(graph, WH_MAP(graph, multiply, shifted, shares), last));
}
