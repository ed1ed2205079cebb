/* Finds the layers that can be quantized, and quantizes them. */
#include "onnx/edits/qdq.h"

#include "onnx/edits/fold.h"
#include "onnx/edits/grids.h"
#include "ops/layers/integer.h"

#include <math.h>
#include <stdlib.h>

static wh_onnx_node *node_at(const wh_onnx *document, int index)
{
    return &document->main.nodes.items[index];
}

static const wh_blob *blob_of(const wh_onnx *document, int value)
{
    return value == WH_ABSENT ? NULL : document->values.items[value].blob;
}

/* ---- Finding ---- */

static bool is_list(const wh_onnx *document, int value, int64_t count)
{
    const wh_blob *blob = blob_of(document, value);
    return blob && blob->dtype == WHET_F32 && wh_shape_equal(&blob->shape, &WH_SHAPE(count));
}

/* What is added to a node's result by the one node that reads it, or WH_ABSENT. */
static int find_added(const wh_onnx *document, int index, const int *readers)
{
    int sums = node_at(document, index)->out[0];
    for (int i = index + 1; readers[sums] == 1 && i < (int)document->main.nodes.count; i++) {
        const wh_onnx_node *node = node_at(document, i);
        if (wh_onnx_is(node, "Add") && (node->in[0] == sums || node->in[1] == sums))
            return node->in[node->in[0] == sums];
    }
    return WH_ABSENT;
}

/* The axis of the weight's outputs, or -1 for a node that has no integer kernel. */
static int output_axis_of(const wh_onnx_node *node, const wh_shape *weight)
{
    int64_t groups = wh_onnx_int(node, "group", 1);
    if (wh_onnx_is(node, "Conv"))
        return weight->rank == 4 &&
                       (groups == 1 || (groups == weight->dim[0] && weight->dim[1] == 1))
                   ? 0
                   : -1;
    bool is_plain = !wh_onnx_int(node, "transA", 0) && wh_onnx_float(node, "alpha", 1) == 1 &&
                    wh_onnx_float(node, "beta", 1) == 1;
    return weight->rank == 2 && is_plain ? !wh_onnx_int(node, "transB", 0) : -1;
}

/* Errors in where a box lies do not show in the scores, by which layers are judged. */
static bool places_boxes(const wh_onnx *document, int index)
{
    for (int i = 0; i < document->detector.count; i++)
        if (document->detector.levels[i].boxes == index)
            return true;
    return false;
}

static bool describe_layer(wh_onnx_layer *layer, const wh_translation *sample, const int *readers)
{
    enum { WORK_OF_A_RESULT = 16 };
    const wh_onnx *document = sample->document;
    const wh_onnx_node *node = node_at(document, layer->node);
    if (!wh_onnx_is(node, "Conv Gemm MatMul") || places_boxes(document, layer->node) ||
        document->values.items[node->in[1]].role != WH_ROLE_PARAMETER || readers[node->in[1]] > 1)
        return false;
    const wh_term *x = sample->terms[node->in[0]];
    const wh_shape *weight = &blob_of(document, node->in[1])->shape;
    layer->output_axis = output_axis_of(node, weight);
    if (layer->output_axis < 0 || x->numbers || blob_of(document, node->in[0]) || x->count ||
        x->type != WH_ONNX_FLOAT || x->shape.rank < 2)
        return false;
    int64_t outputs = weight->dim[layer->output_axis];
    int64_t products = wh_shape_count(weight) / outputs;
    layer->input = node->in[0];
    layer->input_axis = weight->rank == 4 ? 1 : x->shape.rank - 1;
    int added = find_added(document, layer->node, readers);
    int later = added == WH_ABSENT ? WH_ABSENT : document->values.items[added].producer;
    layer->shortcut = later > layer->node && wh_onnx_is(node_at(document, later), "Conv")
                          ? node->out[0]
                          : WH_ABSENT;
    layer->bias = !wh_onnx_is(node, "MatMul") ? wh_onnx_input(node, 2)
                  : is_list(document, added, outputs) && readers[added] == 1 ? added
                                                                             : WH_ABSENT;
    layer->work =
        (double)wh_term_count(sample->terms[node->out[0]]) * (double)(products + WORK_OF_A_RESULT);
    return products <= WH_MOST_PRODUCTS &&
           (layer->bias == WH_ABSENT || is_list(document, layer->bias, outputs));
}

whet_status wh_onnx_find_layers(wh_onnx_layers *layers, const wh_translation *sample)
{
    int *readers;
    WH_TRY(wh_onnx_count_readers(&readers, sample->document));
    bool fits = true;
    for (size_t i = 0; fits && i < sample->document->main.nodes.count; i++) {
        wh_onnx_layer layer = {.node = (int)i};
        if (describe_layer(&layer, sample, readers))
            fits = WH_PUSH(*layers, layer);
    }
    free(readers);
    return fits ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* ---- Weights ---- */

static float step_of(const wh_input_statistics *input)
{
    float step = (input->high - input->low) / 255;
    return step > 1e-12F ? step : 1;
}

static wh_onnx_grid *create_grid(wh_onnx *document, int type, int axis, int64_t count)
{
    wh_onnx_grid *grid = wh_onnx_allocate(document, 1, sizeof *grid);
    float *scales = wh_onnx_allocate(document, (size_t)count, sizeof *scales);
    int64_t *zeros = wh_onnx_allocate(document, (size_t)count, sizeof *zeros);
    if (!grid || !scales || !zeros)
        return NULL;
    *grid = (wh_onnx_grid){type, axis, count, scales, zeros};
    return grid;
}

/* An output's largest weight becomes 127, unless its bias would then not fit in 32 bits. */
static void choose_scales(wh_onnx_grid *grid, const wh_blob *weight, const float *bias, float step)
{
    int64_t inner = wh_grid_inner(grid, &weight->shape);
    for (int64_t i = 0; i < grid->count; i++)
        grid->scales[i] = fmaxf(fabsf(bias[i]) / step * 0x1p-23F, 1e-16F);
    for (int64_t i = 0, count = wh_shape_count(&weight->shape); i < count; i++) {
        float *scale = &grid->scales[wh_grid_place(grid, inner, i)];
        *scale = WH_MAX(*scale, fabsf(((const float *)weight->data)[i]) / 127);
    }
}

/* Rounding shifts each output's mean, by its weights' errors times their inputs' means. That is
 * taken out of the bias, as in Nagel et al., "Data-free quantization" (2019). */
static void round_weight(float *to, float *bias, const wh_blob *weight, const wh_onnx_grid *grid,
                         const wh_onnx_layer *layer)
{
    const wh_input_statistics *input = layer->statistics;
    const wh_shape *shape = &weight->shape;
    int other = !grid->axis;
    int64_t inner = wh_grid_inner(grid, shape);
    int64_t between = wh_shape_span(shape, other + 1, shape->rank);
    bool is_depthwise = shape->dim[other] != input->channels;
    for (int64_t i = 0, count = wh_shape_count(shape); i < count; i++) {
        int64_t output = wh_grid_place(grid, inner, i);
        float exact = ((const float *)weight->data)[i];
        to[i] = rintf(exact / grid->scales[output]) * grid->scales[output];
        if (input->axis == layer->input_axis)
            bias[output] -=
                (to[i] - exact) *
                (float)input->means[is_depthwise ? output : i / between % shape->dim[other]];
    }
}

/* Other runtimes add a Conv's or Gemm's bias to the sums, so it must be on the grid of those. */
static void place_bias(wh_onnx *document, const wh_onnx_layer *layer, wh_blob *bias,
                       const wh_onnx_grid *weights)
{
    if (wh_onnx_is(node_at(document, layer->node), "MatMul")) {
        if (layer->bias == WH_ABSENT)
            wh_blob_release(bias);
        else
            wh_onnx_set_blob(document, layer->bias, bias);
        return;
    }
    wh_onnx_grid *grid = create_grid(document, WH_ONNX_INT32, 0, weights->count);
    float *numbers = bias->data;
    for (int64_t i = 0; grid && i < grid->count; i++) {
        grid->scales[i] = weights->scales[i] * step_of(layer->statistics);
        numbers[i] = rintf(numbers[i] / grid->scales[i]) * grid->scales[i];
    }
    int value = wh_onnx_set_bias(document, layer->node, bias);
    if (value != WH_ABSENT)
        document->values.items[value].grid = grid;
}

static whet_status quantize_weight(wh_onnx *document, const wh_onnx_layer *layer)
{
    int value = node_at(document, layer->node)->in[1];
    const wh_blob *weight = blob_of(document, value);
    int64_t outputs = weight->shape.dim[layer->output_axis];
    wh_onnx_grid *grid = create_grid(document, WH_ONNX_INT8, layer->output_axis, outputs);
    wh_blob *rounded = wh_blob_create(WHET_F32, &weight->shape);
    wh_blob *bias = wh_blob_create(WHET_F32, &WH_SHAPE(outputs));
    if (!grid || !rounded || !bias) {
        wh_blob_release(rounded);
        wh_blob_release(bias);
        return WHET_OUT_OF_MEMORY;
    }
    const wh_blob *old_bias = blob_of(document, layer->bias);
    for (int64_t i = 0; i < outputs; i++)
        ((float *)bias->data)[i] = old_bias ? ((const float *)old_bias->data)[i] : 0;
    choose_scales(grid, weight, bias->data, step_of(layer->statistics));
    round_weight(rounded->data, bias->data, weight, grid, layer);
    wh_onnx_set_blob(document, value, rounded);
    document->values.items[value].grid = grid;
    place_bias(document, layer, bias, grid);
    return document->status;
}

/* ---- Inputs ---- */

typedef struct rounding {
    const wh_input_statistics *own; /* if a chosen layer reads the value */
    int scale;                      /* of its latest rounding, */
    int result;                     /* and that */
} rounding;

typedef struct editing {
    wh_onnx *document;
    rounding *of;   /* by a value that was there before */
    bool *is_exact; /* by node: it reads its operands as they are */
    int values;
    int nodes;
} editing;

/* A Concat or a MaxPool gives the same whether it is rounded after or before. Before is better,
 * since it then moves bytes, and the layer that leads to it stores them. */
/* NOLINTNEXTLINE(misc-no-recursion): it stops at DEEPEST */
static int add_rounding(const editing *edit, int value, int scale, int zero, int depth)
{
    enum { DEEPEST = 4 };
    wh_onnx *document = edit->document;
    if (edit->of[value].result && edit->of[value].scale == scale)
        return edit->of[value].result;
    int producer = document->values.items[value].producer;
    bool passes = producer >= 0 && depth < DEEPEST && (depth == 0 || !edit->of[value].own) &&
                  wh_onnx_is(node_at(document, producer), "Concat MaxPool");
    for (int i = 0; passes && i < node_at(document, producer)->in_count; i++) {
        int part = node_at(document, producer)->in[i];
        if (part >= 0 && part < edit->values && !blob_of(document, part))
            wh_onnx_set_input(document, producer, i,
                              add_rounding(edit, part, scale, zero, depth + 1));
    }
    int bytes = WH_ONNX_NODE(document, "QuantizeLinear", value, scale, zero);
    edit->of[value].scale = scale;
    return edit->of[value].result = WH_ONNX_NODE(document, "DequantizeLinear", bytes, scale, zero);
}

/* A residual sum then reads the bytes too, so that no floats need be stored beside them. */
static void round_input(const editing *edit, int value)
{
    wh_onnx *document = edit->document;
    const wh_input_statistics *input = edit->of[value].own;
    float step = step_of(input);
    int64_t steps = WH_MIN(lrintf(-input->low / step), 255);
    int scale = wh_onnx_add_tensor(document, "scale", WH_ONNX_FLOAT, (wh_shape){0}, &step);
    int zero = wh_onnx_add_tensor(document, "zero_point", WH_ONNX_UINT8, (wh_shape){0}, &steps);
    int rounded = add_rounding(edit, value, scale, zero, 0);
    for (int i = 0; i < edit->nodes; i++)
        for (int j = 0; !edit->is_exact[i] && j < node_at(document, i)->in_count; j++)
            if (node_at(document, i)->in[j] == value)
                wh_onnx_set_input(document, i, j, rounded);
}

static whet_status edit_layers(const editing *edit, const wh_onnx_layers *layers)
{
    for (int i = 0; i < edit->nodes; i++)
        edit->is_exact[i] = !wh_onnx_is(node_at(edit->document, i), "Add Mul Concat MaxPool");
    for (size_t i = 0; i < layers->count; i++) {
        const wh_onnx_layer *layer = &layers->items[i];
        if (!layer->is_chosen)
            continue;
        edit->is_exact[layer->node] = false;
        edit->of[layer->input].own = layer->statistics;
        if (layer->shortcut != WH_ABSENT) {
            edit->of[layer->shortcut].own = layer->shortcut_statistics;
            round_input(edit, layer->shortcut);
        }
        WH_TRY(quantize_weight(edit->document, layer));
    }
    /* From the end, so that a Concat gets its parts before they are rounded for other readers. */
    for (size_t i = layers->count; i-- > 0;) {
        const wh_onnx_layer *layer = &layers->items[i];
        if (layer->is_chosen && node_at(edit->document, layer->node)->in[0] == layer->input)
            round_input(edit, layer->input);
    }
    return edit->document->status;
}

whet_status wh_onnx_quantize(wh_onnx *document, const wh_onnx_layers *layers)
{
    editing edit = {document, wh_allocate(document->values.count, sizeof(rounding)),
                    wh_allocate(document->main.nodes.count, sizeof(bool)),
                    (int)document->values.count, (int)document->main.nodes.count};
    whet_status status = edit.of && edit.is_exact ? edit_layers(&edit, layers) : WHET_OUT_OF_MEMORY;
    free(edit.of);
    free(edit.is_exact);
    return status;
}
