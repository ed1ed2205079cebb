/* Turns a source graph into an ONNX document. Unknown sizes stay unknown. */
#include "onnx/export.h"

#include "onnx/edits/tidy.h"
#include "ops/ops.h"

#include <math.h>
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

static int resized(const step *at, int x, int scales, int sizes)
{
    static const char *const modes[] = {"linear", "nearest", "cubic"};
    const wh_resizing *how = at->node->attributes;
    x = wh_onnx_add_node(at->document, "Resize", sizes == WH_ABSENT ? 3 : 4,
                         (int[]){x, WH_ABSENT, scales, sizes});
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
        int front = with_int(at, NODE("Shape", x), "end", 2);
        int back = with_int(at, NODE("Shape", at->in[1]), "start", 2);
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

static int layer_norm(const step *at)
{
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
    bool by_operand = strcmp(at->op, "ReduceSum") == 0;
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
    {&wh_op_concat, concat, "Concat"},
    {&wh_op_broadcast_like, broadcast, ""},
    {&wh_op_max_pool, windowed, "MaxPool"},
    {&wh_op_average_pool, windowed, "AveragePool"},
    {&wh_op_layer_norm, layer_norm, "LayerNormalization"},
    {&wh_op_sum, reduce, "ReduceSum"},
    {&wh_op_max, reduce, "ReduceMax"},
    {&wh_op_argmax, argmax, "ArgMax"},
    {&wh_op_top_k, top_k, ""},
};

/* `values` has the document's value for each of the graph's. */
static whet_status write_node(wh_onnx *document, const wh_node *node, int *values)
{
    int *in = wh_onnx_allocate(document, (size_t)node->in_count, sizeof *in);
    for (int i = 0; in && i < node->in_count; i++)
        in[i] = values[node->in[i]->id];
    WH_TRY(document->status);
    for (size_t i = 0; i < WH_COUNT(rows); i++) {
        if (rows[i].source == node->op) {
            values[node->out[0]->id] =
                rows[i].write(&(step){document, node, rows[i].op, in,
                                      &values[node->out[node->op->output_count - 1]->id]});
            return document->status;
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
    return document->status;
}

/* Outputs that serve only training are left out, unless they come first. */
static bool is_exported(const whet_graph *graph, size_t output)
{
    const char *name = graph->outputs.items[output].name;
    return output == 0 || (strcmp(name, "loss") != 0 && strcmp(name, "aux_logits") != 0);
}

static whet_status write_graph(wh_onnx *document, const whet_graph *graph, wh_blob *const *weights,
                               int *values, bool *needed)
{
    for (size_t i = 0; i < graph->outputs.count; i++) {
        if (!is_exported(graph, i))
            continue;
        needed[graph->outputs.items[i].value->id] = true;
        int output = wh_onnx_add_value(document, graph->outputs.items[i].name);
        declare(document, output, graph->outputs.items[i].value);
        if (!WH_PUSH(document->main.outputs, output))
            return WHET_OUT_OF_MEMORY;
    }
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const wh_node *node = graph->nodes.items[i];
        needed[node->out[0]->id] |= needed[node->out[node->op->output_count - 1]->id];
        for (int j = 0; j < node->in_count; j++)
            needed[node->in[j]->id] |= needed[node->out[0]->id];
    }
    for (size_t i = 0; i < graph->values.count; i++) {
        const whet_value *value = graph->values.items[i];
        if (!value->producer &&
            (needed[i] || (value->kind == WH_INPUT && strcmp(value->name, "targets") != 0)))
            WH_TRY(write_leaf(document, value, weights, &values[i]));
    }
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (needed[graph->nodes.items[i]->out[0]->id])
            WH_TRY(write_node(document, graph->nodes.items[i], values));
    for (size_t i = 0, written = 0; i < graph->outputs.count; i++) {
        const whet_value *value = graph->outputs.items[i].value;
        if (!is_exported(graph, i))
            continue;
        WH_ONNX_NODE(document, wh_is_float(value->dtype) ? "Identity" : "Cast", values[value->id]);
        if (!wh_is_float(value->dtype))
            wh_onnx_put_int(document, "to", WH_ONNX_INT32);
        set_outputs(document, 1, &document->main.outputs.items[written++]);
    }
    return wh_onnx_tidy(document);
}

whet_status wh_onnx_from_graph(wh_onnx **out, const whet_graph *graph, wh_blob *const *weights)
{
    WH_TRY(wh_onnx_create(out));
    (*out)->opset = OPSET;
    (*out)->ir_version = IR_VERSION;
    int *values = wh_onnx_allocate(*out, graph->values.count, sizeof *values);
    bool *needed = wh_onnx_allocate(*out, graph->values.count, sizeof *needed);
    return values && needed ? write_graph(*out, graph, weights, values, needed)
                            : WHET_OUT_OF_MEMORY;
}
