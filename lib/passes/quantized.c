/* Turns a quantized graph's arithmetic into integers. As ONNX's QDQ form has it, such a graph
 * rounds a value to bytes, turns those back into floats, and goes on in floats. Here a convolution
 * or matmul of two such values reads the bytes instead, and scales its sums. Views, maximum pools
 * and concatenations pass bytes on as they are. Any other reader converts them for itself. */
#include "ops/layers/integer.h"
#include "passes/passes.h"

#include <stdlib.h>

typedef struct facts {
    whet_value *replacement;
    bool is_bytes;
    /* Unless `bytes` is NULL, the value is (bytes - zero) * scale. The other two are one number. */
    whet_value *bytes;
    whet_value *scale;
    whet_value *zero;
    size_t
        product; /* the last that it follows from pointwise, as a place among the nodes, from 1 */
} facts;

typedef struct folding {
    whet_graph *graph;
    const wh_backend *backend;
    void *device;
    whet_layout layout;
    facts *of;           /* by the id of a value that was there before the pass */
    wh_value_list bytes; /* they get their type last, since operators ask for floats */
} folding;

static bool is_number(const whet_value *value)
{
    return value->kind == WH_CONSTANT && value->shape.rank == 0 && value->dtype == WHET_F32;
}

static float number_in(const whet_value *value)
{
    return *(const float *)value->blob->data;
}

static bool is_byte(const whet_value *value)
{
    float number = is_number(value) ? number_in(value) : -1;
    return number >= 0 && number <= 255 && number == rintf(number);
}

static whet_value *as_bytes(folding *pass, whet_value *value)
{
    if (value && !WH_PUSH(pass->bytes, value))
        wh_graph_record(pass->graph, WHET_OUT_OF_MEMORY);
    return value;
}

static whet_value *current(const folding *pass, whet_value *value)
{
    return pass->of[value->id].replacement ? pass->of[value->id].replacement : value;
}

static bool have_one_grid(const facts *a, const facts *b)
{
    return a->bytes && b->bytes && number_in(a->scale) == number_in(b->scale) &&
           number_in(a->zero) == number_in(b->zero);
}

/* Quantizing again onto the same grid gives the bytes that were there. */
static bool fold_requantizing(folding *pass, const wh_node *node)
{
    const facts *in = &pass->of[node->in[0]->id];
    facts *out = &pass->of[node->out[0]->id];
    out->is_bytes = is_byte(node->in[2]);
    if (in->bytes && is_number(node->in[1]) && out->is_bytes &&
        number_in(node->in[1]) == 1 / number_in(in->scale) &&
        number_in(node->in[2]) == number_in(in->zero))
        out->replacement = in->bytes;
    else if (out->is_bytes)
        as_bytes(pass, node->out[0]);
    return out->replacement != NULL;
}

static bool note_dequantizing(const folding *pass, const wh_node *node)
{
    facts *out = &pass->of[node->out[0]->id];
    if (!pass->of[node->in[0]->id].is_bytes || !is_number(node->in[1]) || !is_byte(node->in[2]) ||
        !(number_in(node->in[1]) > 0))
        return false;
    out->bytes = current(pass, node->in[0]);
    out->scale = node->in[1];
    out->zero = node->in[2];
    return true;
}

static bool pass_bytes_on(folding *pass, const wh_node *node)
{
    wh_opcode code = node->op->code;
    if (!node->op->view && code != WH_OP_CONCAT &&
        !(code == WH_OP_MAX_POOL && node->op->output_count == 1))
        return false;
    const facts *first = &pass->of[node->in[0]->id];
    const facts *last = &pass->of[node->in[node->in_count - 1]->id];
    if (!have_one_grid(first, last))
        return false;
    wh_node *moved = wh_emit(pass->graph, node->op, node->attributes, node->in_count,
                             (whet_value *[]){first->bytes, last->bytes});
    pass->of[node->out[0]->id] = (facts){.bytes = as_bytes(pass, wh_first_output(moved)),
                                         .scale = first->scale,
                                         .zero = first->zero};
    return true;
}

/* The node that dequantizes a product's weight, if it has at most a scale for each output. */
static const wh_node *find_weight(const folding *pass, const wh_node *node, int output_axis)
{
    const whet_value *weight = node->in[1];
    const wh_node *made = weight->producer;
    if (!weight->constant || !made || made->op != WH_POINTWISE_OP(dequantize) ||
        !pass->of[made->in[0]->id].is_bytes || !is_number(made->in[2]) ||
        number_in(made->in[2]) != WH_WEIGHT_ZERO)
        return NULL;
    const wh_shape *scales = &made->in[1]->shape;
    bool per_output =
        scales->rank == weight->shape.rank && wh_shape_count(scales) == scales->dim[output_axis];
    return (scales->rank == 0 || per_output) &&
                   wh_shape_count(&weight->shape) / weight->shape.dim[output_axis] <=
                       WH_MOST_PRODUCTS
               ? made
               : NULL;
}

/* The axis of a weight's outputs, or -1 for a node that has no integer kernel. */
static int output_axis_of(const wh_node *node)
{
    if (node->op->code == WH_OP_MATMUL) {
        const wh_matmul *how = node->attributes;
        return node->out[0]->shape.rank == 2 && !how->transpose_a ? !how->transpose_b : -1;
    }
    if (node->op->code != WH_OP_CONV_FORWARD)
        return -1;
    int groups = ((const wh_window *)node->attributes)->groups;
    bool is_depthwise = groups == node->in[0]->shape.dim[1] && groups == node->out[0]->shape.dim[1];
    return groups == 1 || is_depthwise ? 0 : -1;
}

static bool prefers_bytes(const folding *pass, const wh_node *node, int zero)
{
    return output_axis_of(node) >= 0 && (!pass->backend->prefers_bytes ||
                                         pass->backend->prefers_bytes(pass->device, node, zero));
}

static bool fold_product(folding *pass, const wh_node *node, size_t place)
{
    whet_graph *graph = pass->graph;
    const facts *x = &pass->of[node->in[0]->id];
    int axis = output_axis_of(node);
    const wh_node *weight = x->bytes && prefers_bytes(pass, node, (int)number_in(x->zero))
                                ? find_weight(pass, node, axis)
                                : NULL;
    if (!weight)
        return false;
    whet_value *bytes = weight->in[0];
    if (axis == 1)
        bytes = as_bytes(pass, whet_op_transpose(graph, bytes, 2, (int[]){1, 0}));
    /* An image that comes in another layout is then turned as it is rounded. */
    if (x->bytes->shape.rank == 4 && x->bytes->producer->op == WH_POINTWISE_OP(quantize))
        x->bytes->layout = pass->layout;
    whet_value *scales = wh_reshape(graph, WH_MAP(graph, multiply, weight->in[1], x->scale),
                                    WH_SHAPE(wh_shape_count(&weight->in[1]->shape)));
    scales = wh_per_channel(graph, scales, node->out[0]->shape.rank);
    whet_value *sums =
        wh_integer_product_like(graph, node, x->bytes, (int)number_in(x->zero), bytes);
    pass->of[node->out[0]->id] =
        (facts){WH_MAP(graph, multiply, sums, scales), .product = place + 1};
    return true;
}

/* Only one product can have a region as its epilogue. What follows from an earlier one is read
 * through a view, which makes that product store it, and keeps it out of this region. */
static void keep_in_floats(folding *pass, wh_node *node)
{
    whet_graph *graph = pass->graph;
    size_t last = 0;
    for (int i = 0; i < node->in_count; i++)
        last = WH_MAX(last, pass->of[node->in[i]->id].product);
    for (int i = 0; i < node->in_count; i++) {
        const facts *in = &pass->of[node->in[i]->id];
        whet_value *x = in->bytes ? in->bytes : current(pass, node->in[i]);
        if (node->op->formula && in->product && in->product < last) {
            x = WH_APPLY(graph, &wh_op_reshape, &x->shape, x);
            x = in->bytes || in->is_bytes ? as_bytes(pass, x) : x;
        }
        node->in[i] = in->bytes ? WH_MAP(graph, dequantize, x, in->scale, in->zero)
                      : in->is_bytes && !node->op->formula
                          ? wh_convert(graph, x, WHET_F32, WHET_LAYOUT_AUTO)
                          : x;
    }
    wh_graph_append(graph, node);
}

static void fold_node(folding *pass, wh_node *node, size_t place)
{
    facts *out = &pass->of[node->out[0]->id];
    bool quantizes = node->op == WH_POINTWISE_OP(quantize);
    bool dequantizes = node->op == WH_POINTWISE_OP(dequantize);
    if (node->out[0]->constant) {
        out->is_bytes = quantizes && is_byte(node->in[2]);
        if (out->is_bytes)
            as_bytes(pass, node->out[0]);
        wh_graph_append(pass->graph, node);
        return;
    }
    for (int i = 0; node->op->formula && i < node->in_count; i++)
        out->product = WH_MAX(out->product, pass->of[node->in[i]->id].product);
    bool folded = quantizes     ? fold_requantizing(pass, node)
                  : dequantizes ? note_dequantizing(pass, node)
                                : pass_bytes_on(pass, node) || fold_product(pass, node, place);
    if (!folded)
        keep_in_floats(pass, node);
}

/* Where no product would read bytes, storing them only costs conversions. */
static bool pays(const folding *pass)
{
    bool quantizes = false;
    bool multiplies = !pass->backend->prefers_bytes;
    const wh_node_list *nodes = &pass->graph->nodes;
    for (size_t i = 0; i < nodes->count; i++) {
        quantizes |= nodes->items[i]->op == WH_POINTWISE_OP(quantize);
        multiplies = multiplies || (quantizes && prefers_bytes(pass, nodes->items[i], 0));
    }
    return quantizes && multiplies;
}

void wh_fold_quantization(whet_graph *graph, const wh_backend *backend, void *device,
                          whet_layout layout)
{
    folding pass = {graph, backend, device, .layout = layout};
    if (!wh_graph_ok(graph) || !pays(&pass))
        return;
    pass.of = wh_graph_allocate(graph, graph->values.count, sizeof(facts));
    if (!wh_graph_ok(graph))
        return;
    wh_node_list nodes = wh_graph_take_nodes(graph);
    for (size_t i = 0; wh_graph_ok(graph) && i < nodes.count; i++) {
        graph->origin = nodes.items[i]->name;
        fold_node(&pass, nodes.items[i], i);
    }
    for (size_t i = 0; i < pass.bytes.count; i++)
        pass.bytes.items[i]->dtype = WHET_U8;
    free(pass.bytes.items);
    free(nodes.items);
}
