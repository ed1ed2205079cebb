/* Finds the feature maps of a graph from its structure.
 *
 * Strides are followed from the image through every node. The map of a stride is the last value
 * that carries all that the network knows at that stride: when it is made, no other value of that
 * stride or a coarser one is still to be read. That picks the end of a stage, and passes over a
 * residual block's inside and a detector's side branches. Whatever follows the head, or a layer
 * that enlarges a map, is not part of the backbone. */
#include "model/adapt/feature_maps.h"

#include "ops/ops.h"

enum {
    MAX_STRIDE = 1 << 12,
    LEVEL_COUNT = 25,    /* see level_of */
    MAX_EXTRA_TOKENS = 8 /* class, distillation and register tokens */
};

/* What is known of a value. */
typedef struct trace {
    int stride[2];      /* 0 for a value that does not depend on the image */
    int channel_axis;   /* 0 until the first convolution */
    bool past_backbone; /* it follows the head, or a decoder's upsampling */
    size_t last_reader; /* a place among the nodes. An output is read after them all */
} trace;

typedef struct search {
    const whet_model *model;
    const wh_shape *images;
    trace *traces;                    /* by value */
    size_t last_readers[LEVEL_COUNT]; /* of all values so far */
    wh_feature_map maps[LEVEL_COUNT];
} search;

/* Orders strides by the base-2 logarithm of their area, since the two axes may differ. */
static int level_of(const trace *value)
{
    return 31 - __builtin_clz((unsigned)(value->stride[0] * value->stride[1]));
}

/* ---- Following strides ---- */

/* A pool that leaves one position sums up a map, and makes no coarser one. */
static bool slides_window(const wh_node *node)
{
    const wh_shape *out = &node->out[0]->shape;
    bool pools = node->op == &wh_op_max_pool || node->op == &wh_op_average_pool;
    return node->op == &wh_op_conv || (pools && out->dim[2] * out->dim[3] > 1);
}

/* `axis` is 0 for the height and 1 for the width. YOLO's first layer strides with slices. */
static int own_stride(const wh_node *node, int axis)
{
    if (slides_window(node))
        return ((const wh_window *)node->attributes)->stride[axis];
    const wh_slicing *slicing = node->op == &wh_op_slice ? node->attributes : NULL;
    bool skips_pixels = slicing && node->out[0]->shape.rank == 4 && slicing->axis == 2 + axis;
    return skips_pixels ? (int)WH_MIN(slicing->step, MAX_STRIDE) : 1;
}

/* Several operators upsample, so this goes by shapes. Broadcasting does not count. */
static bool upsamples(const wh_node *node)
{
    const wh_shape *in = &node->in[0]->shape;
    const wh_shape *out = &node->out[0]->shape;
    bool grows = in->rank == 4 && out->rank == 4 && !node->op->view && !node->op->formula;
    for (int axis = 2; grows && axis < 4; axis++)
        grows = out->dim[axis] > in->dim[axis] && out->dim[axis] >= 2 * in->dim[axis] - 1;
    return grows;
}

static int channel_axis_after(const wh_node *node, int before)
{
    const wh_axis_order *order = node->op == &wh_op_transpose ? node->attributes : NULL;
    if (node->op == &wh_op_conv)
        return 1;
    /* Other ranks come from reshapes. These are taken to put the channels back, as a shuffle does.
     */
    if (!order || order->rank != 4 || before == 0)
        return before;
    int axis = 0;
    while (order->from[axis] != before)
        axis++;
    return axis;
}

static bool is_head_weight(const search *at, const whet_value *value)
{
    return value->kind == WH_PARAMETER &&
           wh_is_in_head(at->model, at->model->graph->weights.items[value->slot]);
}

/* A result takes after the coarsest of its operands. */
static trace follow(const search *at, const wh_node *node)
{
    trace result = {0};
    bool past_backbone = false;
    for (int i = 0; i < node->in_count; i++) {
        const trace *operand = &at->traces[node->in[i]->id];
        past_backbone |= operand->past_backbone || is_head_weight(at, node->in[i]);
        if (operand->stride[0] && (!result.stride[0] || level_of(operand) > level_of(&result)))
            result = *operand;
    }
    for (int axis = 0; axis < 2; axis++)
        result.stride[axis] =
            (int)WH_MIN((int64_t)result.stride[axis] * own_stride(node, axis), MAX_STRIDE);
    result.channel_axis = channel_axis_after(node, result.channel_axis);
    result.past_backbone =
        past_backbone || (result.channel_axis && result.stride[0] && upsamples(node));
    return result;
}

/* ---- Picking maps ---- */

/* Padding, or the lack of it, moves a map's size a little from the image's over the stride. */
static bool is_map(const search *at, const whet_value *value)
{
    const trace *known = &at->traces[value->id];
    bool fits = value->shape.rank == 4 && known->channel_axis == 1;
    for (int axis = 0; fits && axis < 2; axis++) {
        int64_t covered = value->shape.dim[2 + axis] * known->stride[axis];
        int64_t side = at->images->dim[2 + axis];
        fits = 2 * covered > side && covered < side + 2 * known->stride[axis];
    }
    return fits;
}

/* Whether a value is [N, T, C], with a token for each position of the map. */
static bool is_tokens_of(const whet_value *value, const wh_feature_map *map)
{
    const whet_value *grid = map->patches ? map->patches : map->value;
    if (!grid || value->shape.rank != 3 || value->shape.dim[0] != grid->shape.dim[0] ||
        value->shape.dim[2] != map->channels)
        return false;
    int64_t extra = value->shape.dim[1] - grid->shape.dim[2] * grid->shape.dim[3];
    return extra >= 0 && extra <= MAX_EXTRA_TOKENS;
}

static void consider(search *at, whet_value *value, size_t place)
{
    const trace *known = &at->traces[value->id];
    for (int level = level_of(known); level < LEVEL_COUNT; level++)
        if (at->last_readers[level] > place)
            return;
    wh_feature_map *map = &at->maps[level_of(known)];
    if (is_tokens_of(value, map)) {
        map->patches = map->patches ? map->patches : map->value;
        map->extra_tokens = (int)(value->shape.dim[1] - wh_shape_span(&map->patches->shape, 2, 4));
    } else if (is_map(at, value)) {
        *map = (wh_feature_map){.stride = {known->stride[0], known->stride[1]},
                                .channels = value->shape.dim[1]};
    } else {
        return;
    }
    map->name = wh_make_name("%s", value->producer->name);
    map->value = value;
}

static void find_last_readers(search *at, const whet_graph *graph)
{
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (int j = 0; j < graph->nodes.items[i]->in_count; j++)
            at->traces[graph->nodes.items[i]->in[j]->id].last_reader = i;
    for (size_t i = 0; i < graph->outputs.count; i++)
        at->traces[graph->outputs.items[i].value->id].last_reader = graph->nodes.count;
}

static void search_graph(search *at, const whet_graph *graph)
{
    find_last_readers(at, graph);
    trace *image = &at->traces[graph->inputs.items[0]->id];
    image->stride[0] = image->stride[1] = 1;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        whet_value *value = graph->nodes.items[i]->out[0];
        trace result = follow(at, graph->nodes.items[i]);
        result.last_reader = at->traces[value->id].last_reader;
        at->traces[value->id] = result;
        if (!result.stride[0])
            continue;
        if (!result.past_backbone)
            consider(at, value, i);
        size_t *last_reader = &at->last_readers[level_of(&result)];
        *last_reader = WH_MAX(*last_reader, result.last_reader);
    }
}

whet_status wh_find_backbone(whet_graph **out, wh_backbone *backbone, const whet_model *model,
                             const wh_shape *images)
{
    *backbone = (wh_backbone){0};
    WH_TRY(model->kind->sized_graph(out, model, images));
    whet_graph *graph = *out;
    search at = {model, images,
                 .traces = wh_graph_allocate(graph, graph->values.count, sizeof(trace))};
    if (!at.traces)
        return WHET_OUT_OF_MEMORY;
    if (graph->inputs.count > 0 && graph->inputs.items[0]->shape.rank == 4)
        search_graph(&at, graph);
    for (int level = 0; level < LEVEL_COUNT; level++)
        if (at.maps[level].value)
            wh_add_map(backbone, &at.maps[level]);
    if (backbone->count == 0)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "the graph has no feature map for a head to stand on; its first input must "
                       "be an image that goes through a convolution");
    return WHET_OK;
}
