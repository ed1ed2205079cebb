/* Dropout and stochastic depth. Both keep their input unless the graph has draws to make. */
#include "core/random.h"
#include "ops/ops.h"

typedef struct dropping {
    float probability;
    int whole_samples;
} dropping;

static whet_status infer_mask(wh_node *node)
{
    node->out[0]->shape = ((const wh_random_mask *)node->attributes)->shape;
    node->out[0]->dtype = WHET_U8;
    return WHET_OK;
}

#define MASK_OP(rule) \
    { \
        .name = "random_mask", .code = WH_OP_RANDOM_MASK, \
        .attribute_size = sizeof(wh_random_mask), .output_count = 1, .infer = infer_mask, \
        .precision = WH_PRECISION_KEEP, .layout = (rule) \
    }

static const wh_op image_mask = MASK_OP(WH_LAYOUT_IMAGE);
static const wh_op plain_mask = MASK_OP(WH_LAYOUT_PLAIN);

static whet_status infer_dropping(wh_node *node)
{
    WH_REQUIRE(node->in[0]->shape.rank > 0, "the input needs an axis of samples");
    node->out[0]->shape = node->in[0]->shape;
    return wh_require_floats(node);
}

static bool lower_dropping(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const dropping *how = node->attributes;
    whet_value *x = node->in[0];
    out[0] = x;
    if (!graph->draws || how->probability == 0)
        return true;
    wh_random_mask draw = {wh_hash_text(0, node->name), (uint64_t)(how->probability * 0x1p64),
                           x->shape};
    for (int axis = 1; how->whole_samples && axis < x->shape.rank; axis++)
        draw.shape.dim[axis] = 1;
    whet_value *keeps =
        WH_APPLY(graph, x->shape.rank == 4 ? &image_mask : &plain_mask, &draw, graph->draws);
    whet_value *scaled = WH_MAP(graph, multiply, x, wh_number(graph, 1 / (1.0 - how->probability)));
    out[0] = WH_MAP(graph, select, keeps, scaled, wh_number(graph, 0));
    return true;
}

const wh_op wh_op_dropout = {
    .name = "dropout",
    .attribute_size = sizeof(dropping),
    .output_count = 1,
    .infer = infer_dropping,
    .lower = lower_dropping,
};

static whet_value *drop(whet_graph *graph, whet_value *x, dropping how)
{
    if (!(how.probability >= 0 && how.probability < 1))
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT,
                             "dropout: the probability is %g; it must be at least 0 and below 1",
                             how.probability);
    return WH_APPLY(graph, &wh_op_dropout, &how, x);
}

whet_value *whet_op_dropout(whet_graph *graph, whet_value *x, float probability)
{
    return drop(graph, x, (dropping){probability, false});
}

whet_value *whet_op_stochastic_depth(whet_graph *graph, whet_value *x, float probability)
{
    return drop(graph, x, (dropping){probability, true});
}
