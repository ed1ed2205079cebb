/* Frees the sizes that an exporter has built into a graph.
 *
 * With a batch of 1, nothing marks the axis of samples, and exporters merge it with heads or
 * windows and write it into every Reshape. So the place where further samples would go is followed
 * from the inputs through each node. If no node mixes elements along it, and it ends as each
 * output's first axis, the nodes that name sizes are rewritten to leave it open. */
#include "onnx/edits/batch.h"

#include "onnx/edits/tidy.h"
#include "onnx/operators/operators.h"
#include "onnx/translation/sizes.h"

#include <stdlib.h>

/* Where a value would hold further samples. With n of them, `axis` would split into [outer, n, the
 * rest], because a reshape may have merged the samples with other axes. */
typedef struct place {
    bool is_data;
    int axis;
    int64_t outer;
} place;

typedef struct follower {
    wh_onnx *document;
    const wh_translation *sample;
    place *places;    /* by value */
    bool sizes_fixed; /* otherwise the sample's shapes are not the only ones */
    bool editing;
    int index;
    wh_onnx_node node;
} follower;

static const wh_shape *shape_of(const follower *at, int value)
{
    return &at->sample->terms[value]->shape;
}

static const wh_shape *result_shape(const follower *at)
{
    return shape_of(at, at->node.out[0]);
}

static bool is_data(const follower *at, int operand)
{
    int value = wh_onnx_input(&at->node, operand);
    return value != WH_ABSENT && at->places[value].is_data;
}

/* Whether each operand from `first` to before `end` lines up with the result, or is the same for
 * every sample. Shapes are aligned at their ends. */
static bool line_up(const follower *at, int first, int end, place *result)
{
    int rank = result_shape(at)->rank;
    for (int i = first; i < end; i++) {
        if (!is_data(at, i) || result->is_data)
            continue;
        *result = at->places[at->node.in[i]];
        result->axis += rank - shape_of(at, at->node.in[i])->rank;
    }
    for (int i = first; i < end; i++) {
        if (at->node.in[i] == WH_ABSENT)
            continue;
        const wh_shape *shape = shape_of(at, at->node.in[i]);
        const place *own = &at->places[at->node.in[i]];
        int axis = result->axis - (rank - shape->rank);
        if (own->is_data ? own->axis != axis || own->outer != result->outer ||
                               shape->dim[axis] != result_shape(at)->dim[result->axis]
                         : axis >= 0 && shape->dim[axis] != 1)
            return false;
    }
    return true;
}

static bool follow_product(const follower *at, place *result)
{
    int rank = result_shape(at)->rank;
    if (shape_of(at, at->node.in[0])->rank < 2 || shape_of(at, at->node.in[1])->rank < 2)
        return false;
    place left = at->places[at->node.in[0]];
    if (!is_data(at, 1) && left.axis == shape_of(at, at->node.in[0])->rank - 2) {
        *result = (place){true, rank - 2, left.outer};
        return true;
    }
    return line_up(at, 0, 2, result) && result->axis < rank - 2;
}

static bool follow_transpose(const follower *at, place *result)
{
    const wh_onnx_attribute *order = wh_onnx_attribute_of(&at->node, "perm");
    int rank = result_shape(at)->rank;
    *result = at->places[at->node.in[0]];
    int from = result->axis;
    for (int axis = 0; axis < rank; axis++)
        if ((order ? (order->ints[axis] + rank) % rank : rank - 1 - axis) == from)
            result->axis = axis;
    return true;
}

/* A reshape keeps the order of elements, so the samples lie where the sizes before them have the
 * same product as they had. That may be the end of one axis or the start of the next. If the next
 * is the last, it holds features, and the samples are kept out of it. */
static bool follow_reshape(const follower *at, place *result)
{
    const place *from = &at->places[at->node.in[0]];
    wh_shape shape = *result_shape(at);
    int64_t before = wh_shape_span(shape_of(at, at->node.in[0]), 0, from->axis) * from->outer;
    for (int axis = 0; axis < shape.rank && !result->is_data; axis++) {
        int64_t start = wh_shape_span(&shape, 0, axis);
        int64_t end = start * shape.dim[axis];
        bool next_is_features = axis + 2 == shape.rank && shape.dim[axis + 1] > 1;
        if (before < end ||
            (before == end && (start == end || next_is_features || axis + 1 == shape.rank))) {
            if (before % start != 0 || end % before != 0)
                return false;
            *result = (place){true, axis, before / start};
        }
    }
    if (wh_onnx_is(&at->node, "Flatten") && from->axis == 0 && result->axis == 0 &&
        wh_onnx_int(&at->node, "axis", 1) > 0)
        return result->is_data;
    shape.dim[result->axis] = -1;
    if (at->editing)
        wh_onnx_rewrite(
            at->document, at->index, "Reshape", 2,
            (int[]){at->node.in[0], wh_onnx_add_ints(at->document, shape.rank, shape.dim)});
    return result->is_data && at->sizes_fixed;
}

/* PyTorch's as_strided can be a Gather of every element in order. */
static bool gathers_in_order(const follower *at)
{
    const wh_term *indices = at->sample->terms[at->node.in[1]];
    for (int64_t i = 0; i < wh_term_count(indices); i++)
        if (!indices->numbers || indices->numbers[i] != (double)i)
            return false;
    return wh_shape_count(result_shape(at)) == wh_shape_count(shape_of(at, at->node.in[0]));
}

/* A list of sizes with a value's own along one axis. */
static int sizes_after(const follower *at, int value, int axis, wh_shape others)
{
    int64_t keep[WHET_MAX_RANK] = {0};
    keep[axis] = 1;
    others.dim[axis] = 0;
    return wh_onnx_mix_sizes(at->document, WH_ONNX_NODE(at->document, "Shape", value), others.rank,
                             keep, others.dim);
}

/* A part that is the same for every sample, such as a class token, is repeated for each. */
static bool follow_concat(const follower *at, place *result)
{
    enum { FIRST_WITH_EXPAND = 8 };
    int leader = 0;
    while (!is_data(at, leader))
        leader++;
    if (!line_up(at, 0, at->node.in_count, result))
        return false;
    for (int i = 0; i < at->node.in_count; i++) {
        if (is_data(at, i))
            continue;
        if (at->document->opset < FIRST_WITH_EXPAND || !at->sizes_fixed)
            return false;
        if (at->editing) {
            int sizes =
                sizes_after(at, at->node.in[leader], result->axis, *shape_of(at, at->node.in[i]));
            wh_onnx_set_input(at->document, at->index, i,
                              WH_ONNX_NODE(at->document, "Expand", at->node.in[i], sizes));
        }
    }
    return !(at->sample->touched[at->index] >> result->axis & 1);
}

/* A size of 1 leaves an axis as it is. */
static bool follow_expand(const follower *at, place *result)
{
    if (!line_up(at, 0, 1, result))
        return false;
    wh_shape shape = *result_shape(at);
    shape.dim[result->axis] = 1;
    if (at->editing)
        wh_onnx_set_input(at->document, at->index, 1,
                          wh_onnx_add_ints(at->document, shape.rank, shape.dim));
    return at->sizes_fixed;
}

static bool follow_along(const follower *at, place *result)
{
    const wh_onnx_node *node = &at->node;
    if (wh_onnx_is(node, "Concat"))
        return follow_concat(at, result);
    if (wh_onnx_is(node, "Gather") && gathers_in_order(at))
        return follow_reshape(at, result);
    if (wh_onnx_is(node, "Attention"))
        return line_up(at, 0, node->in_count, result) && result->axis == 0;
    for (int i = 1; i < node->read_count; i++)
        if (is_data(at, i))
            return false;
    int rank = shape_of(at, node->in[0])->rank;
    unsigned touched = at->sample->touched[at->index] & ((1U << rank) - 1);
    *result = at->places[node->in[0]];
    if (touched >> result->axis & 1)
        return false;
    /* The node may drop the axes that it works along, or as a Gather replace one by several. Those
     * before the samples' axis then move it. */
    int earlier = __builtin_popcount(touched & ((1U << result->axis) - 1));
    if (earlier)
        result->axis += (result_shape(at)->rank - rank) / __builtin_popcount(touched) * earlier;

    int sizes = wh_onnx_is(node, "Resize") ? wh_onnx_input(node, 3) : WH_ABSENT;
    if (sizes == WH_ABSENT || wh_shape_count(shape_of(at, sizes)) == 0)
        return true;
    if (wh_onnx_attribute_of(node, "axes"))
        return touched == (1U << rank) - 4 && wh_shape_count(shape_of(at, sizes)) == rank - 2;
    if (at->editing)
        wh_onnx_set_input(at->document, at->index, 3,
                          sizes_after(at, node->in[0], result->axis, *result_shape(at)));
    return !wh_onnx_attribute_of(node, "keep_aspect_ratio_policy") ||
           strcmp(wh_onnx_text(node, "keep_aspect_ratio_policy", ""), "stretch") == 0;
}

static bool follow_indexed(const follower *at, place *result)
{
    *result = at->places[at->node.in[0]];
    bool agree = !(at->sample->touched[at->index] >> result->axis & 1);
    for (int i = 0; i < at->node.in_count; i++)
        agree &= is_data(at, i) && at->places[at->node.in[i]].axis == result->axis &&
                 at->places[at->node.in[i]].outer == result->outer;
    return agree;
}

/* Turns a Shape node's result into a constant, so that sizes which are worked out from it stay
 * those of one sample. */
static bool fix_shape(const follower *at)
{
    const wh_term *sizes = at->sample->terms[at->node.out[0]];
    if (!at->editing)
        return at->sizes_fixed;
    wh_blob *blob = wh_blob_create(WHET_I64, &sizes->shape);
    for (int64_t i = 0; blob && i < wh_term_count(sizes); i++)
        ((int64_t *)blob->data)[i] = wh_term_int(sizes, i);
    wh_onnx_set_blob(at->document, at->node.out[0], blob);
    at->document->values.items[at->node.out[0]].type = WH_ONNX_INT64;
    return true;
}

static bool follow_node(const follower *at, place *result)
{
    switch (wh_onnx_find_operator(at->node.op)->family) {
    case WH_FAMILY_POINTWISE:
        if (wh_onnx_is(&at->node, "Expand"))
            return follow_expand(at, result);
        if (wh_onnx_is(&at->node, "CastLike"))
            return is_data(at, 0) && line_up(at, 0, 1, result);
        return line_up(at, 0, at->node.in_count, result);
    case WH_FAMILY_ALONG:
        return follow_along(at, result);
    case WH_FAMILY_INDEXED:
        return follow_indexed(at, result);
    case WH_FAMILY_PRODUCT:
        return follow_product(at, result);
    case WH_FAMILY_RESHAPE:
        return follow_reshape(at, result);
    case WH_FAMILY_TRANSPOSE:
        return follow_transpose(at, result);
    case WH_FAMILY_SHAPE:
        return fix_shape(at);
    default:
        return false;
    }
}

static bool follow_all(follower *at, size_t nodes)
{
    for (at->index = 0; (size_t)at->index < nodes; at->index++) {
        at->node = at->document->main.nodes.items[at->index];
        bool reads_data = false;
        for (int i = 0; i < at->node.read_count; i++)
            reads_data |= at->node.in[i] != WH_ABSENT && at->places[at->node.in[i]].is_data;
        place result = {0};
        if (reads_data && (wh_shape_count(result_shape(at)) == 0 || !follow_node(at, &result)))
            return false;
        for (int i = 0; i < at->node.out_count; i++)
            if (at->node.out[i] != WH_ABSENT && at->sample->terms[at->node.out[i]])
                at->places[at->node.out[i]] = result;
    }
    for (size_t i = 0; i < at->document->main.outputs.count; i++) {
        int output = at->document->main.outputs.items[i];
        if (at->places[output].axis != 0 ||
            (at->places[output].is_data && shape_of(at, output)->dim[0] != 1))
            return false;
    }
    return true;
}

whet_status wh_onnx_free_batch(wh_onnx *document, const wh_translation *sample)
{
    follower at = {document, sample, .sizes_fixed = true};
    size_t nodes = document->main.nodes.count;
    size_t values = document->values.count;
    bool declares_one = document->inputs.count > 0;
    for (size_t i = 0; i < document->inputs.count; i++) {
        const wh_shape *shape = &document->values.items[document->inputs.items[i]].shape;
        declares_one &= shape->rank > 1 && shape->dim[0] == 1;
        at.sizes_fixed &= wh_shape_count(shape) > 0;
    }
    if (!declares_one)
        return WHET_OK;
    WH_NEW(at.places, values);
    for (size_t i = 0; i < document->inputs.count; i++)
        at.places[document->inputs.items[i]] = (place){true, 0, 1};
    at.editing = follow_all(&at, nodes);
    if (at.editing)
        follow_all(&at, nodes);
    for (size_t i = 0; at.editing && i < values; i++)
        if (at.places[i].is_data && document->values.items[i].has_shape)
            document->values.items[i].shape.dim[0] = WHET_UNKNOWN;
    free(at.places);
    return wh_onnx_tidy(document);
}

static int long_axes(const wh_shape *shape)
{
    int count = 0;
    for (int axis = 1; axis < shape->rank; axis++)
        count += shape->dim[axis] > 1;
    return count;
}

bool wh_onnx_size_is_free(const wh_translation *sample)
{
    const wh_onnx *document = sample->document;
    bool is_free =
        document->inputs.count == 1 && sample->terms[document->inputs.items[0]]->shape.rank == 4;
    for (size_t i = 0; is_free && i < document->main.nodes.count; i++) {
        const wh_onnx_node *node = &document->main.nodes.items[i];
        const wh_term *in = sample->terms[node->in[0]];
        const wh_term *out = sample->terms[node->out[0]];
        if (out->numbers)
            continue;
        if (wh_onnx_is(node, "Reshape Flatten Expand"))
            is_free = long_axes(&in->shape) <= 1 && long_axes(&out->shape) <= 1;
        else if (wh_onnx_is(node, "AveragePool MaxPool"))
            is_free = long_axes(&out->shape) > 1;
        else if (wh_onnx_is(node, "Slice Split Gather"))
            is_free = sample->touched[i] < 4 && !wh_onnx_is_channels_last(document);
        else if (wh_onnx_is(node, "Resize Upsample"))
            is_free = wh_onnx_input(node, 3) == WH_ABSENT;
        else
            is_free = !wh_onnx_is(node, "If");
    }
    return is_free;
}
