/* ONNX's operators that read or change shapes, make constants, and pick or move elements. */
#include "onnx/operators/operators.h"

#include <math.h>
#include <stdlib.h>

/* ---- Shapes and constants ---- */

static wh_term *shape_of(wh_call *call)
{
    const wh_shape *shape = &call->in[0]->shape;
    int64_t ends[] = {wh_onnx_int(call->node, "start", 0),
                      wh_onnx_int(call->node, "end", shape->rank)};
    for (int i = 0; i < 2; i++)
        ends[i] = ends[i] < 0 ? WH_MAX(ends[i] + shape->rank, 0) : WH_MIN(ends[i], shape->rank);
    wh_term *result = wh_term_known(call, WH_ONNX_INT64, WH_SHAPE(WH_MAX(ends[1] - ends[0], 0)));
    for (int64_t i = 0; i < wh_term_count(result); i++)
        result->numbers[i] = (double)shape->dim[ends[0] + i];
    return result;
}

static wh_term *size_of(wh_call *call)
{
    return wh_term_scalar(call, WH_ONNX_INT64, (double)wh_term_count(call->in[0]));
}

static wh_shape listed_shape(wh_call *call, const wh_term *list)
{
    wh_shape shape = {0};
    if (wh_term_count(list) > WHET_MAX_RANK)
        wh_graph_record(call->graph,
                        WH_FAIL(WHET_UNSUPPORTED, "it gives more than %d axes", WHET_MAX_RANK));
    for (; wh_graph_ok(call->graph) && shape.rank < wh_term_count(list); shape.rank++)
        shape.dim[shape.rank] = wh_term_int(list, shape.rank);
    return shape;
}

static wh_term *constant_of_shape(wh_call *call)
{
    const wh_onnx_attribute *given = wh_onnx_attribute_of(call->node, "value");
    const wh_onnx_value *value =
        given ? &call->translation->document->values.items[given->tensor] : NULL;
    wh_term *fill = value ? wh_term_of_blob(call, value->type, value->blob) : WH_FLOAT(call, 0);
    return wh_term_expand(call, wh_term_reshape(call, fill, (wh_shape){0}),
                          listed_shape(call, call->in[0]));
}

static wh_term *range(wh_call *call)
{
    for (int i = 0; i < 3; i++)
        WH_NEED(call, wh_term_count(call->in[i]) == 1,
                "its start, limit and step must each be one number");
    double start = call->in[0]->numbers[0];
    double step = call->in[2]->numbers[0];
    double count = ceil((call->in[1]->numbers[0] - start) / step);
    WH_NEED(call, count < 0x1p40, "it never ends");
    wh_term *result = wh_term_known(call, call->in[0]->type, WH_SHAPE((int64_t)fmax(count, 0)));
    for (int64_t i = 0; i < wh_term_count(result); i++)
        result->numbers[i] = start + (double)i * step;
    return result;
}

/* ---- Views ---- */

static wh_term *reshape(wh_call *call)
{
    wh_term *x = call->in[0];
    wh_shape shape = listed_shape(call, call->in[1]);
    int open = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dim[axis] == 0 && axis < x->shape.rank &&
            !wh_onnx_int(call->node, "allowzero", 0))
            shape.dim[axis] = x->shape.dim[axis];
        if (shape.dim[axis] == -1 && open < 0)
            shape.dim[open = axis] = 1;
    }
    int64_t others = wh_shape_count(&shape);
    if (open >= 0)
        shape.dim[open] =
            others > 0 && wh_term_count(x) % others == 0 ? wh_term_count(x) / others : -1;
    return wh_term_reshape(call, x, shape);
}

static wh_term *flatten(wh_call *call)
{
    const wh_shape *shape = &call->in[0]->shape;
    int64_t given = wh_onnx_int(call->node, "axis", 1);
    int axis = given == shape->rank ? shape->rank : wh_term_axis(call, given, shape->rank);
    return wh_term_reshape(
        call, call->in[0],
        WH_SHAPE(wh_shape_span(shape, 0, axis), wh_shape_span(shape, axis, shape->rank)));
}

static unsigned listed_axes(wh_call *call, const wh_term *axes, int rank)
{
    unsigned mask = 0;
    for (int64_t i = 0; i < wh_term_count(axes); i++)
        mask |= 1U << wh_term_axis(call, wh_term_int(axes, i), rank);
    return mask;
}

static wh_term *squeeze(wh_call *call)
{
    wh_term *x = call->in[0];
    wh_term *axes = wh_term_setting(call, 1, "axes");
    unsigned dropped = axes ? listed_axes(call, axes, x->shape.rank) : 0;
    wh_shape shape = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (dropped ? !(dropped >> axis & 1) : x->shape.dim[axis] != 1)
            shape.dim[shape.rank++] = x->shape.dim[axis];
    return wh_term_reshape(call, x, shape);
}

static wh_term *unsqueeze(wh_call *call)
{
    wh_term *x = call->in[0];
    wh_term *axes = wh_term_setting(call, 1, "axes");
    WH_NEED(call, axes, "it has no axes");
    if (x->shape.rank + wh_term_count(axes) > WHET_MAX_RANK)
        return WH_REFUSE(call, "it gives more than %d axes", WHET_MAX_RANK);
    wh_shape shape = {.rank = x->shape.rank + (int)wh_term_count(axes)};
    unsigned added = listed_axes(call, axes, shape.rank);
    WH_NEED(call, __builtin_popcount(added) == wh_term_count(axes), "it names an axis twice");
    for (int axis = 0, from = 0; axis < shape.rank; axis++)
        shape.dim[axis] = added >> axis & 1 ? 1 : x->shape.dim[from++];
    return wh_term_reshape(call, x, shape);
}

static wh_term *transpose(wh_call *call)
{
    int rank = call->in[0]->shape.rank;
    wh_term *listed = wh_term_setting(call, WH_ABSENT, "perm");
    WH_NEED(call,
            !listed || (wh_term_count(listed) == rank &&
                        listed_axes(call, listed, rank) == (1U << rank) - 1),
            "its order must name each of the %d axes once", rank);
    int order[WHET_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        order[axis] =
            listed ? wh_term_axis(call, wh_term_int(listed, axis), rank) : rank - 1 - axis;
    return wh_term_transpose(call, call->in[0], order);
}

static wh_term *expand(wh_call *call)
{
    const wh_shape *own = &call->in[0]->shape;
    wh_shape wanted = listed_shape(call, call->in[1]);
    wh_shape shape = {.rank = WH_MAX(own->rank, wanted.rank)};
    for (int back = 1; back <= shape.rank; back++) {
        int64_t have = back <= own->rank ? own->dim[own->rank - back] : 1;
        int64_t want = back <= wanted.rank ? wanted.dim[wanted.rank - back] : 1;
        shape.dim[shape.rank - back] = want == 1 ? have : want;
    }
    return wh_term_expand(call, call->in[0], shape);
}

static wh_term *tile(wh_call *call)
{
    wh_term *x = call->in[0];
    WH_NEED(call, wh_term_count(call->in[1]) == x->shape.rank,
            "it needs a count for each of %d axes", x->shape.rank);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        wh_shape shape = x->shape;
        int64_t repeats = wh_term_int(call->in[1], axis);
        WH_NEED(call, repeats >= 0 && repeats <= WH_MAX_ELEMENTS, "it repeats an axis %lld times",
                (long long)repeats);
        if (repeats == 1)
            continue;
        call->touched |= 1U << axis;
        wh_shape rows =
            WH_SHAPE(wh_shape_span(&shape, 0, axis), 1, wh_shape_span(&shape, axis, shape.rank));
        x = wh_term_expand(call, wh_term_reshape(call, x, rows),
                           WH_SHAPE(rows.dim[0], repeats, rows.dim[2]));
        shape.dim[axis] *= repeats;
        x = wh_term_reshape(call, x, shape);
    }
    return x;
}

/* DepthToSpace, or with a variant of 1 its inverse. */
static wh_term *exchange_depth(wh_call *call)
{
    const int64_t *dim = call->in[0]->shape.dim;
    int64_t block = wh_onnx_int(call->node, "blocksize", 0);
    WH_NEED(call, call->in[0]->shape.rank == 4 && block > 0 && block < 1 << 15,
            "it needs [N, C, H, W] and a block size");
    bool blocks_first = strcmp(wh_onnx_text(call->node, "mode", "DCR"), "DCR") == 0;
    call->touched = ~1U;
    if (call->variant) {
        wh_term *x =
            wh_term_reshape(call, call->in[0],
                            WH_SHAPE(dim[0], dim[1], dim[2] / block, block, dim[3] / block, block));
        x = wh_term_transpose(call, x,
                              blocks_first ? (int[]){0, 3, 5, 1, 2, 4} : (int[]){0, 1, 3, 5, 2, 4});
        return wh_term_reshape(
            call, x, WH_SHAPE(dim[0], dim[1] * block * block, dim[2] / block, dim[3] / block));
    }
    int64_t channels = dim[1] / (block * block);
    wh_term *x =
        wh_term_reshape(call, call->in[0],
                        blocks_first ? WH_SHAPE(dim[0], block, block, channels, dim[2], dim[3])
                                     : WH_SHAPE(dim[0], channels, block, block, dim[2], dim[3]));
    x = wh_term_transpose(call, x,
                          blocks_first ? (int[]){0, 3, 4, 1, 5, 2} : (int[]){0, 1, 4, 2, 5, 3});
    return wh_term_reshape(call, x, WH_SHAPE(dim[0], channels, dim[2] * block, dim[3] * block));
}

/* ---- Joining and picking ---- */

static int touch(wh_call *call, int64_t given)
{
    int axis = wh_term_axis(call, given, call->in[0]->shape.rank);
    call->touched |= 1U << axis;
    return axis;
}

static wh_term *concat(wh_call *call)
{
    return wh_term_concat(call, call->node->in_count, call->in,
                          touch(call, wh_onnx_int(call->node, "axis", 1)));
}

static wh_term *split(wh_call *call)
{
    wh_term *x = call->in[0];
    wh_term *sizes = wh_term_setting(call, 1, "split");
    int count = call->node->out_count;
    int axis = touch(call, wh_onnx_int(call->node, "axis", 0));
    int64_t length = x->shape.dim[axis];
    WH_NEED(call,
            (!sizes || wh_term_count(sizes) == count) &&
                wh_onnx_int(call->node, "num_outputs", count) == count,
            "it needs a size for each of its %d outputs", count);
    wh_term *first = x;
    for (int64_t i = 0, start = 0; i < count; i++) {
        int64_t size =
            sizes ? wh_term_int(sizes, i) : WH_MIN(wh_divide_up(length, count), length - start);
        WH_NEED(call,
                size >= 0 && (i + 1 < count ? start + size <= length : start + size == length),
                "its sizes do not add up to %lld", (long long)length);
        wh_term *part = wh_term_slice(call, x, axis, start, size, 1);
        wh_term_give(call, (int)i, part);
        first = i ? first : part;
        start += size;
    }
    return first;
}

static wh_term *slice(wh_call *call)
{
    wh_term *x = call->in[0];
    wh_term *lists[] = {wh_term_setting(call, 1, "starts"), wh_term_setting(call, 2, "ends"),
                        wh_term_setting(call, 3, "axes"), call->in[4]};
    for (int i = 0; i < 4; i++)
        WH_NEED(call, lists[i] ? wh_term_count(lists[i]) == wh_term_count(lists[0]) : i >= 2,
                "its starts, ends, axes and steps must be lists of one length");
    for (int64_t i = 0; i < wh_term_count(lists[0]); i++) {
        int64_t ends[] = {wh_term_int(lists[0], i), wh_term_int(lists[1], i)};
        int64_t step = lists[3] ? wh_term_int(lists[3], i) : 1;
        if (ends[0] == 0 && ends[1] >= INT32_MAX && step == 1)
            continue;
        int axis = touch(call, lists[2] ? wh_term_int(lists[2], i) : i);
        int64_t length = x->shape.dim[axis];
        WH_NEED(call, step != 0, "a step is 0");
        for (int j = 0; j < 2; j++) {
            ends[j] = WH_MAX(ends[j] + (ends[j] < 0 ? length : 0), step < 0 && j == 1 ? -1 : 0);
            ends[j] = WH_MIN(ends[j], length - (step < 0));
        }
        int64_t span = step > 0 ? ends[1] - ends[0] : ends[0] - ends[1];
        x = wh_term_slice(call, x, axis, ends[0], span > 0 ? wh_divide_up(span, llabs(step)) : 0,
                          step);
    }
    return x;
}

/* Where a position outside an axis reads from, or -1 for the constant. */
static int64_t padded_position(const char *mode, int64_t position, int64_t length)
{
    if (position >= 0 && position < length)
        return position;
    if (strcmp(mode, "constant") == 0 || length == 0)
        return -1;
    if (strcmp(mode, "edge") == 0 || length == 1)
        return position < 0 ? 0 : length - 1;
    int64_t period = strcmp(mode, "wrap") == 0 ? length : 2 * (length - 1);
    position = (position % period + period) % period;
    return position < length ? position : period - position;
}

static wh_term *pad(wh_call *call)
{
    wh_term *x = call->in[0];
    wh_term *pads = wh_term_setting(call, 1, "pads");
    wh_term *fill = wh_term_setting(call, 2, "value");
    const char *mode = wh_onnx_text(call->node, "mode", "constant");
    int64_t count = call->in[3] ? wh_term_count(call->in[3]) : x->shape.rank;
    bool fills = strcmp(mode, "constant") == 0 && fill && wh_term_count(fill) > 0 &&
                 (!fill->numbers || fill->numbers[0] != 0);
    WH_NEED(call, pads && wh_term_count(pads) == 2 * count,
            "it needs two amounts for each of %lld axes", (long long)count);
    for (int64_t i = 0; i < count; i++) {
        int64_t before = wh_term_int(pads, i);
        int64_t after = wh_term_int(pads, count + i);
        if (before == 0 && after == 0)
            continue;
        int axis = touch(call, call->in[3] ? wh_term_int(call->in[3], i) : i);
        /* What is cropped goes first, so that nothing is copied from it. */
        int64_t length = WH_MAX(x->shape.dim[axis] + WH_MIN(before, 0) + WH_MIN(after, 0), 0);
        wh_term *positions =
            wh_term_known(call, WH_ONNX_INT64, WH_SHAPE(x->shape.dim[axis] + before + after));
        for (int64_t j = 0; j < wh_term_count(positions); j++) {
            int64_t position = padded_position(mode, j - WH_MAX(before, 0), length);
            positions->numbers[j] = (double)(position < 0 ? -1 : position - WH_MIN(before, 0));
        }
        x = wh_term_take(call, x, axis, positions);
        x = fills ? wh_term_fill(call, x, axis, positions, fill) : x;
    }
    return x;
}

#define MOVES(family) WH_FAMILY_##family, WH_MOVES | WH_INTEGERS

/* clang-format off */
const wh_onnx_operator wh_onnx_movements[] = {
    {"Shape", shape_of, 1, 1, "start:i end:i", WH_FAMILY_SHAPE, .settings = 0},
    {"Size", size_of, 1, 1, "", WH_FAMILY_SHAPE, .settings = 0},
    {"ConstantOfShape", constant_of_shape, 1, 1, "value:t", WH_FAMILY_OTHER, .settings = 1},
    {"Range", range, 3, 3, "stash_type:i=1", WH_FAMILY_OTHER, .settings = 7},
    {"Reshape", reshape, 2, 2, "allowzero:i", MOVES(RESHAPE), .settings = 2},
    {"Flatten", flatten, 1, 1, "axis:i", MOVES(RESHAPE), .settings = 0},
    {"Squeeze", squeeze, 1, 2, "axes:I", MOVES(RESHAPE), .settings = 2},
    {"Unsqueeze", unsqueeze, 1, 2, "axes:I", MOVES(RESHAPE), .settings = 2},
    {"Transpose", transpose, 1, 1, "perm:I", MOVES(TRANSPOSE), .settings = 0},
    {"Expand", expand, 2, 2, "", MOVES(POINTWISE), .settings = 2},
    {"Tile", tile, 2, 2, "", MOVES(ALONG), .settings = 2},
    {"DepthToSpace", exchange_depth, 1, 1, "blocksize:i mode:s=DCR|CRD", MOVES(ALONG), .variant = 0},
    {"SpaceToDepth", exchange_depth, 1, 1, "blocksize:i mode:s=DCR|CRD", MOVES(ALONG), .variant = 1},
    {"Concat", concat, 1, WH_MANY, "axis:i", MOVES(ALONG), .settings = 0},
    {"Split", split, 1, 2, "axis:i split:I num_outputs:i", MOVES(ALONG), .settings = 2},
    {"Slice", slice, 1, 5, "starts:I ends:I axes:I", MOVES(ALONG), .settings = 30},
    {"Pad", pad, 1, 4, "pads:I value:f mode:s=constant|reflect|edge|wrap", MOVES(ALONG), .settings = 10},
    {.name = NULL},
};
/* clang-format on */
