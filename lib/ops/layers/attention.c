/* Scaled dot-product attention: two matmuls around a softmax, or a pair of kernels that never
 * store the scores. */
#include "ops/ops.h"

#include <math.h>

enum { QUERY, KEY, VALUE };
enum { SAMPLES, TOKENS, HEADS, SIZE };

/* What a GPU's fused kernels take. */
enum { SIZE_MULTIPLE = 8, MAX_FUSED_SIZE = 128, LEAST_FUSED_TOKENS = 2 };

static whet_status infer_attention(wh_node *node)
{
    const wh_shape *query = &node->in[QUERY]->shape;
    const wh_shape *key = &node->in[KEY]->shape;
    const wh_shape *value = &node->in[VALUE]->shape;
    bool fits = query->rank == 4 && key->rank == 4 && value->rank == 4;
    for (int axis = 0; fits && axis < 4; axis++)
        fits = (axis == TOKENS || wh_sizes_agree(query->dim[axis], key->dim[axis])) &&
               (axis == SIZE || wh_sizes_agree(key->dim[axis], value->dim[axis]));
    WH_REQUIRE(fits,
               "the query %s, key %s and value %s must be [N, tokens, heads, size], and agree",
               wh_show(query).text, wh_show(key).text, wh_show(value).text);
    node->out[0]->shape = *query;
    node->out[0]->shape.dim[SIZE] = value->dim[SIZE];
    if (((const wh_attention *)node->attributes)->packed)
        node->out[0]->shape.dim[HEADS] /= 3;
    if (node->op->output_count == 2)
        node->out[1]->shape =
            WH_SHAPE(query->dim[SAMPLES], node->out[0]->shape.dim[HEADS], query->dim[TOKENS], 1);
    return wh_require_floats(node);
}

static bool lower_apart(whet_graph *graph, const wh_node *node, whet_value **out)
{
    static const int heads_first[] = {SAMPLES, HEADS, TOKENS, SIZE};
    const wh_attention *how = node->attributes;
    whet_value *query = WH_MAP(graph, multiply, node->in[QUERY], wh_number(graph, how->scale));
    query = whet_op_transpose(graph, query, 4, heads_first);
    whet_value *key =
        whet_op_transpose(graph, node->in[KEY], 4, (int[]){SAMPLES, HEADS, SIZE, TOKENS});
    whet_value *shares = whet_op_softmax(graph, whet_op_matmul(graph, query, key), -1);
    whet_value *value = whet_op_transpose(graph, node->in[VALUE], 4, heads_first);
    out[0] = whet_op_transpose(graph, whet_op_matmul(graph, shares, value), 4, heads_first);
    return true;
}

#define ATTENTION_OP(label, outputs, infer_rule) \
    .name = (label), .attribute_size = sizeof(wh_attention), .output_count = (outputs), \
    .infer = (infer_rule)

static whet_status infer_backward(wh_node *node)
{
    const int64_t *dim = node->in[QUERY]->shape.dim;
    node->out[0]->shape = ((const wh_attention *)node->attributes)->packed
                              ? node->in[QUERY]->shape
                              : WH_SHAPE(3, dim[SAMPLES], dim[TOKENS], dim[HEADS], dim[SIZE]);
    return WHET_OK;
}

static const wh_op backward = {ATTENTION_OP("attention_backward", 1, infer_backward),
                               .code = WH_OP_ATTENTION_BACKWARD, .precision = WH_PRECISION_LOW,
                               .layout = WH_LAYOUT_PLAIN};

static void attention_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                               whet_value **dx)
{
    whet_value *all = WH_APPLY(graph, &backward, node->attributes, node->in[QUERY], node->in[KEY],
                               node->in[VALUE], node->out[0], node->out[1], dy);
    if (((const wh_attention *)node->attributes)->packed) {
        dx[QUERY] = all;
        return;
    }
    for (int i = QUERY; i <= VALUE; i++)
        dx[i] = wh_reshape(graph, wh_slice(graph, all, 0, i, 1), node->in[i]->shape);
}

static const wh_op forward = {ATTENTION_OP("attention_forward", 2, infer_attention),
                              .code = WH_OP_ATTENTION_FORWARD, .gradient = attention_gradient,
                              .precision = WH_PRECISION_LOW, .layout = WH_LAYOUT_PLAIN};

/* The value whose last axis holds the query, the key and the value in turn, or NULL. */
static whet_value *find_joint(const wh_node *node)
{
    const wh_shape *shape = &node->in[QUERY]->shape;
    int64_t width = shape->dim[HEADS] * shape->dim[SIZE];
    whet_value *joint = NULL;
    for (int i = QUERY; i <= VALUE; i++) {
        const whet_value *in = node->in[i];
        const wh_node *slice =
            wh_is_made_by(in, WH_OP_RESHAPE) ? in->producer->in[0]->producer : NULL;
        if (!slice || slice->op != &wh_op_slice || (joint && slice->in[0] != joint))
            return NULL;
        const wh_slicing *kept = slice->attributes;
        joint = slice->in[0];
        if (kept->axis != joint->shape.rank - 1 || joint->shape.dim[kept->axis] != 3 * width ||
            kept->start != i * width || kept->step != 1 ||
            whet_value_size(slice->out[0], -1) != width)
            return NULL;
    }
    return joint;
}

static bool lower_attention(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const wh_shape *shape = &node->in[QUERY]->shape;
    const wh_lowering *place = graph->lowering;
    wh_attention how = *(const wh_attention *)node->attributes;
    bool fits = place->any_head_size ||
                (shape->dim[SIZE] % SIZE_MULTIPLE == 0 && shape->dim[SIZE] <= MAX_FUSED_SIZE);
    if (!place->fused_attention || !wh_shape_equal(shape, &node->in[VALUE]->shape) || !fits ||
        shape->dim[TOKENS] < LEAST_FUSED_TOKENS ||
        (place->fuses_attention && !place->fuses_attention(place->device, shape, how.scale)))
        return lower_apart(graph, node, out);
    whet_value *joint = find_joint(node);
    how.packed = joint != NULL;
    if (joint)
        joint = wh_reshape(graph, joint,
                           WH_SHAPE(shape->dim[SAMPLES], shape->dim[TOKENS], 3 * shape->dim[HEADS],
                                    shape->dim[SIZE]));
    out[0] = how.packed ? WH_APPLY(graph, &forward, &how, joint, joint, joint)
                        : wh_first_output(wh_emit(graph, &forward, &how, node->in_count, node->in));
    return true;
}

const wh_op wh_op_attention = {ATTENTION_OP("attention", 1, infer_attention),
                               .lower = lower_attention};

whet_value *whet_op_attention(whet_graph *graph, whet_value *query, whet_value *key,
                              whet_value *value, float scale)
{
    if (!isfinite(scale))
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT,
                             "attention: the scale is %g; it must be finite", scale);
    return WH_APPLY(graph, &wh_op_attention, &(wh_attention){.scale = scale}, query, key, value);
}
