/* Turns a source graph into an ONNX document. Unknown sizes stay unknown. */
#include "onnx/export.h"

#include "onnx/edits/opset.h"
#include "onnx/edits/tidy.h"
#include "ops/ops.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* The first opset with LayerNormalization, which every current runtime reads. */
enum { OPSET = 17, IR_VERSION = 8 };

/* One node that is being written. */
typedef struct step {
    wh_onnx *document;
    const wh_node *node;
    const char *op; /* from its row */
    const int *in;
    int *second; /* receives the second output, if the node has two */
} step;

#define NODE(...) WH_ONNX_NODE(at->document, __VA_ARGS__)

static int floats(const step *at, wh_shape shape, const float *numbers)
{
    wh_blob *blob = wh_blob_create(WHET_F32, &shape);
    if (blob)
        memcpy(blob->data, numbers, wh_bytes(WHET_F32, &shape));
    return wh_onnx_add_constant(at->document, "number", blob);
}

static int number(const step *at, double value)
{
    return floats(at, (wh_shape){0}, &(float){(float)value});
}

static int one_int(const step *at, int64_t value)
{
    return wh_onnx_add_ints(at->document, 1, &value);
}

static int same(const step *at)
{
    return wh_onnx_add_node(at->document, at->op, at->node->in_count, at->in);
}

static int with_int(const step *at, int output, const char *name, int64_t value)
{
    wh_onnx_put_int(at->document, name, value);
    return output;
}

static int transposed(const step *at, int x, int rank, const int *order)
{
    int64_t wide[WHET_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        wide[axis] = order[axis];
    x = NODE("Transpose", x);
    wh_onnx_put_ints(at->document, "perm", rank, wide);
    return x;
}

static int skip(const step *at)
{
    return at->in[0];
}

static int hard_sigmoid(const step *at)
{
    int y = same(at);
    wh_onnx_put_float(at->document, "alpha", 1.0F / 6);
    return y;
}

static int silu(const step *at)
{
    int gate = NODE("Sigmoid", at->in[0]);
    return NODE("Mul", at->in[0], gate);
}

/* Spelt as the runtimes expect, so that they fuse it. */
static int gelu(const step *at)
{
    int y = NODE("Div", at->in[0], number(at, M_SQRT2));
    y = NODE("Erf", y);
    y = NODE("Add", y, number(at, 1));
    y = NODE("Mul", at->in[0], y);
    return NODE("Mul", y, number(at, 0.5));
}

static int reshape(const step *at)
{
    const wh_shape *shape = at->node->attributes;
    return NODE("Reshape", at->in[0], wh_onnx_add_ints(at->document, shape->rank, shape->dim));
}

static int transpose(const step *at)
{
    const wh_axis_order *order = at->node->attributes;
    return transposed(at, at->in[0], order->rank, order->from);
}

static int concat(const step *at)
{
    return with_int(at, same(at), "axis", ((const wh_axis *)at->node->attributes)->axis);
}

static int slice(const step *at)
{
    const wh_slicing *kept = at->node->attributes;
    int start = one_int(at, kept->start);
    int end = one_int(at, kept->count < 0 ? INT64_MAX : kept->start + kept->count);
    return NODE("Slice", at->in[0], start, end, one_int(at, kept->axis));
}

static int broadcast(const step *at)
{
    int sizes = NODE("Shape", at->in[1]);
    return NODE("Expand", at->in[0], sizes);
}

static int reshape_like(const step *at)
{
    int sizes = NODE("Shape", at->in[1]);
    return NODE("Reshape", at->in[0], sizes);
}

/* The sizes of some of a value's axes. */
static int sizes_of(const step *at, int x, int first, int end)
{
    int sizes = NODE("Shape", x);
    int starts = one_int(at, first);
    return NODE("Slice", sizes, starts, one_int(at, end));
}

static int int_scalar(const step *at, int64_t value)
{
    wh_blob *blob = wh_blob_create(WHET_I64, &(wh_shape){0});
    if (blob)
        *(int64_t *)blob->data = value;
    return wh_onnx_add_constant(at->document, "number", blob);
}

static int positions(const step *at)
{
    int axis = *(const int *)at->node->attributes;
    wh_shape shape = at->node->out[0]->shape;
    shape.dim[axis] = -1;
    int sizes = NODE("Shape", at->in[0]);
    int size = NODE("Gather", sizes, int_scalar(at, axis));
    int start = int_scalar(at, 0);
    int y = NODE("Range", start, size, int_scalar(at, 1));
    y = with_int(at, NODE("Cast", y), "to", WH_ONNX_FLOAT);
    return NODE("Reshape", y, wh_onnx_add_ints(at->document, shape.rank, shape.dim));
}

static int resized(const step *at, int x, int scales, int sizes)
{
    static const char *const modes[] = {"linear", "nearest", "cubic"};
    const wh_resizing *how = at->node->attributes;
    /* Before opset 13, an operand that is not used is an empty tensor. */
    int unused = at->document->opset < 13 ? floats(at, WH_SHAPE(0), &(float){0}) : WH_ABSENT;
    x = wh_onnx_add_node(at->document, "Resize", sizes == WH_ABSENT ? 3 : 4,
                         (int[]){x, unused, scales == WH_ABSENT ? unused : scales, sizes});
    wh_onnx_put_text(at->document, "mode", modes[how->mode]);
    wh_onnx_put_text(at->document, "nearest_mode", "floor");
    wh_onnx_put_text(at->document, "coordinate_transformation_mode",
                     how->mode == WHET_RESIZE_NEAREST ? "asymmetric"
                     : how->align_corners             ? "align_corners"
                                                      : "half_pixel");
    return x;
}

static int resize(const step *at)
{
    const wh_resizing *how = at->node->attributes;
    int x = at->in[0];
    if (at->node->in_count == 2) {
        int front = sizes_of(at, x, 0, 2);
        int back = sizes_of(at, at->in[1], 2, 4);
        return resized(at, x, WH_ABSENT, with_int(at, NODE("Concat", front, back), "axis", 0));
    }
    float scales[] = {1, 1, how->size[0] ? 1 : (float)how->scale[0],
                      how->size[1] ? 1 : (float)how->scale[1]};
    if (!how->size[0] || !how->size[1])
        x = resized(at, x, floats(at, WH_SHAPE(4), scales), WH_ABSENT);
    if (!how->size[0] && !how->size[1])
        return x;
    return resized(at, x, WH_ABSENT,
                   wh_onnx_mix_sizes(at->document, NODE("Shape", x), 4,
                                     (int64_t[]){1, 1, !how->size[0], !how->size[1]},
                                     (int64_t[]){0, 0, how->size[0], how->size[1]}));
}

static int windowed(const step *at)
{
    const wh_window *window = at->node->attributes;
    bool convolves = at->node->op == &wh_op_conv;
    bool averages = strcmp(at->op, "AveragePool") == 0;
    int y = same(at);
    wh_onnx_put_ints(at->document, "kernel_shape", 2,
                     convolves ? &at->node->in[1]->shape.dim[2]
                               : (int64_t[]){window->size[0], window->size[1]});
    wh_onnx_put_ints(at->document, "strides", 2, (int64_t[]){window->stride[0], window->stride[1]});
    wh_onnx_put_ints(
        at->document, "pads", 4,
        (int64_t[]){window->before[0], window->before[1], window->after[0], window->after[1]});
    if (averages)
        wh_onnx_put_int(at->document, "count_include_pad", window->count_padding);
    else
        wh_onnx_put_ints(at->document, "dilations", 2,
                         (int64_t[]){window->dilation[0], window->dilation[1]});
    return convolves ? with_int(at, y, "group", window->groups)
                     : with_int(at, y, "ceil_mode", window->ceil_mode);
}

static int batch_norm(const step *at)
{
    const wh_batch_norm *how = at->node->attributes;
    int y = same(at);
    wh_onnx_put_float(at->document, "epsilon", how->epsilon);
    wh_onnx_put_float(at->document, "momentum", 1 - how->momentum);
    return y;
}

static int mean_of_rows(const step *at, int x)
{
    int mean = NODE("ReduceMean", x);
    wh_onnx_put_ints(at->document, "axes", 1, (int64_t[]){-1});
    return mean;
}

static int layer_norm(const step *at)
{
    if (at->document->opset < OPSET) {
        int centred = NODE("Sub", at->in[0], mean_of_rows(at, at->in[0]));
        int variance = mean_of_rows(at, NODE("Mul", centred, centred));
        int epsilon = floats(at, WH_SHAPE(1), at->node->attributes);
        int standard = NODE("Div", centred, NODE("Sqrt", NODE("Add", variance, epsilon)));
        return NODE("Add", NODE("Mul", standard, at->in[1]), at->in[2]);
    }
    int y = same(at);
    wh_onnx_put_float(at->document, "epsilon", *(const float *)at->node->attributes);
    return y;
}

static int linear(const step *at)
{
    if (at->node->in[0]->shape.rank == 2)
        return with_int(at, same(at), "transB", 1);
    int weight = transposed(at, at->in[1], 2, (int[]){1, 0});
    int y = NODE("MatMul", at->in[0], weight);
    return at->node->in_count == 3 ? NODE("Add", y, at->in[2]) : y;
}

static int attention(const step *at)
{
    static const int heads_first[] = {0, 2, 1, 3};
    int query = transposed(at, at->in[0], 4, heads_first);
    int key = transposed(at, at->in[1], 4, (int[]){0, 2, 3, 1});
    int value = transposed(at, at->in[2], 4, heads_first);
    int y = NODE("MatMul", query, key);
    y = NODE("Mul", y, number(at, ((const wh_attention *)at->node->attributes)->scale));
    y = NODE("Softmax", y);
    return transposed(at, NODE("MatMul", y, value), 4, heads_first);
}

static int reduce(const step *at)
{
    const wh_reducing *how = at->node->attributes;
    int64_t axes[WHET_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < WHET_MAX_RANK; axis++)
        if (how->axes >> axis & 1)
            axes[count++] = axis;
    if (count == 0)
        return at->in[0];
    bool by_operand = at->document->opset >= (strcmp(at->op, "ReduceSum") == 0 ? 13 : 18);
    int y = by_operand ? NODE(at->op, at->in[0], wh_onnx_add_ints(at->document, count, axes))
                       : same(at);
    if (!by_operand)
        wh_onnx_put_ints(at->document, "axes", count, axes);
    return with_int(at, y, "keepdims", how->keep_axes);
}

static int softmax(const step *at)
{
    return with_int(at, same(at), "axis",
                    __builtin_ctz(((const wh_axes *)at->node->attributes)->mask));
}

static int argmax(const step *at)
{
    int y = with_int(at, same(at), "axis", *(const int *)at->node->attributes);
    return with_int(at, y, "keepdims", 0);
}

/* Gives the latest node other outputs than the one that it was made with. */
static void set_outputs(wh_onnx *document, int count, const int *outputs)
{
    int *kept = wh_onnx_allocate(document, (size_t)count, sizeof *kept);
    if (!kept)
        return;
    wh_onnx_node *node = &document->main.nodes.items[document->main.nodes.count - 1];
    node->out = memcpy(kept, outputs, (size_t)count * sizeof *kept);
    node->out_count = count;
}

static int top_k(const step *at)
{
    const wh_top_k *top = at->node->attributes;
    int y = with_int(at, NODE("TopK", at->in[0], one_int(at, top->k)), "axis", top->axis);
    *at->second = wh_onnx_add_value(at->document, "indices");
    set_outputs(at->document, 2, (int[]){y, *at->second});
    return y;
}

static int gather(const step *at)
{
    int axis = ((const wh_axis *)at->node->attributes)->axis;
    int rank = at->node->in[0]->shape.rank;
    int64_t keep[WHET_MAX_RANK];
    int64_t others[WHET_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        keep[i] = i != axis;
        others[i] = i == axis;
    }
    int sizes = NODE("Shape", at->in[0]);
    int given = with_int(at, NODE("Cast", at->in[1]), "to", WH_ONNX_FLOAT);
    int size = NODE("Gather", sizes, int_scalar(at, axis));
    int last = with_int(at, NODE("Cast", size), "to", WH_ONNX_FLOAT);
    last = NODE("Sub", last, number(at, 1));
    int inside = NODE("Min", given, last);
    inside = NODE("Max", inside, number(at, 0));
    int indices = with_int(at, NODE("Cast", inside), "to", WH_ONNX_INT64);
    indices = NODE("Expand", indices, wh_onnx_mix_sizes(at->document, sizes, rank, keep, others));
    int y = with_int(at, NODE("GatherElements", at->in[0], indices), "axis", axis);
    int is_inside = NODE("Equal", given, inside);
    return NODE("Where", is_inside, y, number(at, 0));
}

static int reshaped(const step *at, int x, wh_shape shape)
{
    return NODE("Reshape", x, wh_onnx_add_ints(at->document, shape.rank, shape.dim));
}

static int sliced(const step *at, int x, int axis, int start, int end)
{
    return NODE("Slice", x, start, end, one_int(at, axis));
}

/* A GridSample for each level, with the heads among the samples. */
static int deformable_attention(const step *at)
{
    const wh_deformable *how = at->node->attributes;
    const int64_t *dim = at->node->in[1]->shape.dim;
    int64_t width = at->node->out[0]->shape.dim[2];
    int leading = wh_onnx_add_ints(at->document, 2, (int64_t[]){-1, width / dim[2]});
    int queries = sizes_of(at, at->in[1], 1, 2);
    int by_head =
        with_int(at, NODE("Concat", one_int(at, -1), queries, one_int(at, dim[3]), one_int(at, 2)),
                 "axis", 0);
    int grid = NODE("Reshape", transposed(at, at->in[1], 5, (int[]){0, 2, 1, 3, 4}), by_head);
    int tokens = transposed(at, at->in[0], 3, (int[]){0, 2, 1});
    int levels = at->node->in_count - WH_DEFORMABLE_MAPS;
    int samples[WH_MAX_DEFORMABLE_LEVELS];
    for (int i = 0, first = 0, start = one_int(at, 0); i < levels; first += how->points[i++]) {
        int sides = sizes_of(at, at->in[WH_DEFORMABLE_MAPS + i], 2, 4);
        int end = NODE("ReduceProd", sides);
        end = NODE("Add", start, end);
        int shape = with_int(at, NODE("Concat", leading, sides), "axis", 0);
        int map = NODE("Reshape", sliced(at, tokens, 2, start, end), shape);
        int from = one_int(at, first);
        samples[i] =
            NODE("GridSample", map, sliced(at, grid, 2, from, one_int(at, first + how->points[i])));
        start = end;
    }
    int y = with_int(at, wh_onnx_add_node(at->document, "Concat", levels, samples), "axis", 3);
    y = transposed(at, y, 4, (int[]){0, 2, 3, 1});
    by_head = with_int(at,
                       NODE("Concat", one_int(at, -1), one_int(at, dim[2]), queries,
                            one_int(at, dim[3]), one_int(at, width / dim[2])),
                       "axis", 0);
    y = transposed(at, NODE("Reshape", y, by_head), 5, (int[]){0, 2, 1, 3, 4});
    y = NODE("Mul", y, NODE("Unsqueeze", at->in[2], one_int(at, 4)));
    y = with_int(at, NODE("ReduceSum", y, one_int(at, 3)), "keepdims", 0);
    return reshaped(at, y, WH_SHAPE(0, 0, width));
}

static const struct {
    const wh_op *source;
    int (*write)(const step *at);
    const char *op; /* ONNX's */
} rows[] = {
    {WH_POINTWISE_OP(add), same, "Add"},
    {WH_POINTWISE_OP(subtract), same, "Sub"},
    {WH_POINTWISE_OP(multiply), same, "Mul"},
    {WH_POINTWISE_OP(divide), same, "Div"},
    {WH_POINTWISE_OP(maximum), same, "Max"},
    {WH_POINTWISE_OP(minimum), same, "Min"},
    {WH_POINTWISE_OP(negate), same, "Neg"},
    {WH_POINTWISE_OP(abs), same, "Abs"},
    {WH_POINTWISE_OP(exp), same, "Exp"},
    {WH_POINTWISE_OP(log), same, "Log"},
    {WH_POINTWISE_OP(sqrt), same, "Sqrt"},
    {WH_POINTWISE_OP(sin), same, "Sin"},
    {WH_POINTWISE_OP(cos), same, "Cos"},
    {WH_POINTWISE_OP(detach), skip, ""},
    {WH_POINTWISE_OP(relu), same, "Relu"},
    {WH_POINTWISE_OP(sigmoid), same, "Sigmoid"},
    {WH_POINTWISE_OP(tanh), same, "Tanh"},
    {WH_POINTWISE_OP(clamp), same, "Clip"},
    {WH_POINTWISE_OP(hard_swish), same, "HardSwish"},
    {WH_POINTWISE_OP(hard_sigmoid), hard_sigmoid, "HardSigmoid"},
    {WH_POINTWISE_OP(silu), silu, ""},
    {WH_POINTWISE_OP(gelu), gelu, ""},
    {&wh_op_dropout, skip, ""},
    {&wh_op_transpose, transpose, ""},
    {&wh_op_slice, slice, ""},
    {&wh_op_resize, resize, ""},
    {&wh_op_conv, windowed, "Conv"},
    {&wh_op_batch_norm, batch_norm, "BatchNormalization"},
    {&wh_op_linear, linear, "Gemm"},
    {&wh_op_matmul, same, "MatMul"},
    {&wh_op_attention, attention, ""},
    {&wh_op_mean, reduce, "ReduceMean"},
    {&wh_op_softmax, softmax, "Softmax"},
    {&wh_op_reshape, reshape, ""},
    {&wh_op_reshape_like, reshape_like, ""},
    {&wh_op_positions, positions, ""},
    {&wh_op_concat, concat, "Concat"},
    {&wh_op_broadcast_like, broadcast, ""},
    {&wh_op_max_pool, windowed, "MaxPool"},
    {&wh_op_average_pool, windowed, "AveragePool"},
    {&wh_op_layer_norm, layer_norm, "LayerNormalization"},
    {&wh_op_sum, reduce, "ReduceSum"},
    {&wh_op_max, reduce, "ReduceMax"},
    {&wh_op_argmax, argmax, "ArgMax"},
    {&wh_op_top_k, top_k, ""},
    {&wh_op_gather, gather, ""},
    {&wh_op_grid_sample, same, "GridSample"},
    {&wh_op_deformable_attention, deformable_attention, ""},
};

/* The last of the nodes from `first` gives the layer's result, and takes its name. ONNX wants names
 * to differ, so the others, and a layer that is used twice, add their operator and place. */
static whet_status name_nodes(wh_onnx *document, size_t first, const char *layer)
{
    wh_onnx_node *nodes = document->main.nodes.items;
    size_t count = document->main.nodes.count;
    for (size_t i = first; i < count; i++) {
        bool is_plain = i + 1 == count;
        for (size_t other = 0; is_plain && other < first; other++)
            is_plain = strcmp(nodes[other].name, layer) != 0;
        size_t size = strlen(layer) + strlen(nodes[i].op) + 24;
        char *name = wh_onnx_allocate(document, size, 1);
        if (!name)
            return WHET_OUT_OF_MEMORY;
        snprintf(name, size, is_plain ? "%s" : "%s/%s_%zu", layer, nodes[i].op, i);
        nodes[i].name = name;
    }
    return WHET_OK;
}

/* `values` has the document's value for each of the graph's. */
static whet_status write_node(wh_onnx *document, const wh_node *node, int *values)
{
    int *in = wh_onnx_allocate(document, (size_t)node->in_count, sizeof *in);
    for (int i = 0; in && i < node->in_count; i++)
        in[i] = values[node->in[i]->id];
    WH_TRY(document->status);
    for (size_t i = 0; i < WH_COUNT(rows); i++) {
        if (rows[i].source == node->op) {
            size_t first = document->main.nodes.count;
            values[node->out[0]->id] =
                rows[i].write(&(step){document, node, rows[i].op, in,
                                      &values[node->out[node->op->output_count - 1]->id]});
            WH_TRY(document->status);
            return name_nodes(document, first, node->name);
        }
    }
    return WH_FAIL(WHET_UNSUPPORTED, "the node '%s' is a %s, which whet does not export",
                   node->name, node->op->name);
}

static void declare(wh_onnx *document, int index, const whet_value *value)
{
    if (index == WH_ABSENT)
        return;
    document->values.items[index].type = wh_is_float(value->dtype) ? WH_ONNX_FLOAT : WH_ONNX_INT32;
    document->values.items[index].has_shape = true;
    document->values.items[index].shape = value->shape;
}

static whet_status write_leaf(wh_onnx *document, const whet_value *leaf, wh_blob *const *weights,
                              int *value)
{
    if (leaf->kind == WH_INPUT) {
        *value = wh_onnx_add_value(document, leaf->name);
        declare(document, *value, leaf);
        return WH_PUSH(document->inputs, *value) ? document->status : WHET_OUT_OF_MEMORY;
    }
    if (!wh_is_float(leaf->dtype))
        return WH_FAIL(WHET_UNSUPPORTED,
                       "the graph has an i32 constant, which whet does not export");
    *value = wh_onnx_add_constant(document, leaf->name ? leaf->name : "constant",
                                  wh_blob_retain(leaf->blob ? leaf->blob : weights[leaf->slot]));
    if (*value != WH_ABSENT && !leaf->blob)
        document->values.items[*value].role =
            leaf->kind == WH_BUFFER ? WH_ROLE_BUFFER : WH_ROLE_PARAMETER;
    return document->status;
}

/* A graph that is being written. Both lists go by the ids of its values. */
typedef struct writer {
    wh_onnx *document;
    const whet_graph *graph;
    wh_blob *const *weights;
    int *values;
    bool *needed;
} writer;

static whet_status start_writer(writer *to, wh_onnx *document, const whet_graph *graph,
                                wh_blob *const *weights)
{
    *to = (writer){document, graph, weights,
                   .values = wh_onnx_allocate(document, graph->values.count, sizeof(int))};
    to->needed = wh_onnx_allocate(document, graph->values.count, sizeof(bool));
    return to->values && to->needed ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* Writes all that the needed values come from. With `inputs`, those are in the document already. */
static whet_status write_needed(const writer *to, const int *inputs)
{
    const whet_graph *graph = to->graph;
    bool *needed = to->needed;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const wh_node *node = graph->nodes.items[i];
        needed[node->out[0]->id] |= needed[node->out[node->op->output_count - 1]->id];
        for (int j = 0; j < node->in_count; j++)
            needed[node->in[j]->id] |= needed[node->out[0]->id];
    }
    for (size_t i = 0; i < graph->values.count; i++) {
        const whet_value *value = graph->values.items[i];
        if (value->kind == WH_INPUT && inputs)
            to->values[i] = inputs[value->slot];
        else if (!value->producer &&
                 (needed[i] || (value->kind == WH_INPUT && strcmp(value->name, "targets") != 0)))
            WH_TRY(write_leaf(to->document, value, to->weights, &to->values[i]));
    }
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (needed[graph->nodes.items[i]->out[0]->id])
            WH_TRY(write_node(to->document, graph->nodes.items[i], to->values));
    return WHET_OK;
}

static void write_output(const writer *to, const whet_value *value, int output)
{
    WH_ONNX_NODE(to->document, wh_is_float(value->dtype) ? "Identity" : "Cast",
                 to->values[value->id]);
    if (!wh_is_float(value->dtype))
        wh_onnx_put_int(to->document, "to", WH_ONNX_INT32);
    set_outputs(to->document, 1, &output);
}

/* Outputs that serve only training are left out, unless they come first. */
static bool is_exported(const whet_graph *graph, size_t output, bool (*hides)(const char *name))
{
    const char *name = graph->outputs.items[output].name;
    return !(hides && hides(name)) &&
           (output == 0 || (strcmp(name, "loss") != 0 && strcmp(name, "aux_logits") != 0));
}

whet_status wh_onnx_from_graph(wh_onnx **out, const whet_graph *graph, wh_blob *const *weights,
                               bool (*hides)(const char *name))
{
    WH_TRY(wh_onnx_create(out));
    wh_onnx *document = *out;
    document->opset = OPSET;
    document->ir_version = IR_VERSION;
    writer to;
    WH_TRY(start_writer(&to, document, graph, weights));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        if (!is_exported(graph, i, hides))
            continue;
        to.needed[graph->outputs.items[i].value->id] = true;
        int output = wh_onnx_add_value(document, graph->outputs.items[i].name);
        declare(document, output, graph->outputs.items[i].value);
        if (!WH_PUSH(document->main.outputs, output))
            return WHET_OUT_OF_MEMORY;
    }
    WH_TRY(write_needed(&to, NULL));
    for (size_t i = 0, written = 0; i < graph->outputs.count; i++)
        if (is_exported(graph, i, hides))
            write_output(&to, graph->outputs.items[i].value,
                         document->main.outputs.items[written++]);
    return wh_onnx_tidy(document);
}

/* The node that gave an output gives a new value instead, which only its readers are told of. */
static void take_name_from(wh_onnx *document, int output, int *inputs, size_t count)
{
    int other = wh_onnx_add_value(document, "replaced");
    for (size_t i = 0; i < count; i++)
        inputs[i] = inputs[i] == output ? other : inputs[i];
    for (size_t i = 0; other != WH_ABSENT && i < document->main.nodes.count; i++) {
        wh_onnx_node *node = &document->main.nodes.items[i];
        for (int j = 0; j < node->in_count; j++)
            if (node->in[j] == output)
                wh_onnx_set_input(document, (int)i, j, other);
        for (int j = 0; j < node->out_count; j++) {
            int *outputs = node->out[j] == output
                               ? wh_onnx_allocate(document, (size_t)node->out_count, sizeof(int))
                               : NULL;
            if (!outputs)
                continue;
            node->out = memcpy(outputs, node->out, (size_t)node->out_count * sizeof(int));
            outputs[j] = other;
        }
    }
}

whet_status wh_onnx_replace_end(wh_onnx *document, const whet_graph *graph, wh_blob *const *weights,
                                const int *inputs)
{
    WH_TRY(wh_onnx_raise_opset(document));
    writer to;
    WH_TRY(start_writer(&to, document, graph, weights));
    int *given = wh_onnx_allocate(document, graph->inputs.count, sizeof *given);
    WH_TRY(document->status);
    memcpy(given, inputs, graph->inputs.count * sizeof *given);
    int first = document->main.outputs.items[0];
    take_name_from(document, first, given, graph->inputs.count);
    document->main.outputs.count = 0;
    document->values.items[first].has_shape = false;
    for (size_t i = 0; i < graph->outputs.count; i++)
        to.needed[graph->outputs.items[i].value->id] = true;
    WH_TRY(write_needed(&to, given));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const wh_named_value *own = &graph->outputs.items[i];
        int output = graph->outputs.count == 1 ? first : wh_onnx_add_value(document, own->name);
        WH_TRY(document->status);
        write_output(&to, own->value, output);
        if (!WH_PUSH(document->main.outputs, output))
            return WHET_OUT_OF_MEMORY;
    }
    return document->status;
}
