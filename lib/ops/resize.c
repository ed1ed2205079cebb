/* Resizing. Every mode lowers to one kernel, a separable weighted sum that two constant tables
 * describe (see attributes.h). Its gradient is the same kernel with the tables transposed. */
#include "ops/ops.h"

#include <math.h>

typedef struct resizing {
    double scale[2];
    int size[2];
    int mode;
    int align_corners;
} resizing;

void whet_resizing_init(whet_resizing *how, size_t size)
{
    wh_sized_write(how, size, &(whet_resizing){.scale = {1, 1}}, sizeof *how);
}

/* ---- Tables ---- */

typedef struct table {
    float *rows;
    int64_t outputs;
    int64_t taps;
} table;

static table new_table(whet_graph *graph, int64_t outputs, int64_t taps)
{
    return (table){wh_graph_allocate(graph, (size_t)(outputs * (1 + taps)), sizeof(float)), outputs,
                   taps};
}

static float *row_of(const table *weights, int64_t output)
{
    return weights->rows + output * (1 + weights->taps);
}

/* A row's taps must start at or before its first input, and stay inside the axis. */
static void start_row(const table *weights, int64_t output, int64_t first, int64_t inputs)
{
    row_of(weights, output)[0] = (float)WH_MIN(first, inputs - weights->taps);
}

static void add_weight(const table *weights, int64_t output, int64_t input, double weight)
{
    float *row = row_of(weights, output);
    row[1 + input - (int64_t)row[0]] += (float)weight;
}

static whet_value *table_constant(whet_graph *graph, const table *weights)
{
    whet_tensor tensor =
        wh_tensor_over(weights->rows, WHET_F32, &WH_SHAPE(weights->outputs, 1 + weights->taps));
    return whet_graph_constant(graph, &tensor);
}

static double source_position(const resizing *how, int axis, int64_t output, int64_t inputs,
                              int64_t outputs)
{
    double step = how->scale[axis] > 0 ? 1 / how->scale[axis] : (double)inputs / (double)outputs;
    /* PyTorch finds the nearest pixel in f32, and a rounding decides which that is. */
    if (how->mode == WHET_RESIZE_NEAREST)
        return floorf((float)output * (float)step);
    if (how->align_corners)
        return outputs > 1 ? (double)(output * (inputs - 1)) / (double)(outputs - 1) : 0;
    return fmax(((double)output + 0.5) * step - 0.5, 0);
}

static whet_value *make_table(whet_graph *graph, const resizing *how, int axis, int64_t inputs,
                              int64_t outputs)
{
    table weights =
        new_table(graph, outputs, how->mode == WHET_RESIZE_NEAREST ? 1 : WH_MIN(2, inputs));
    for (int64_t i = 0; weights.rows && i < outputs; i++) {
        double position =
            fmin(source_position(how, axis, i, inputs, outputs), (double)(inputs - 1));
        int64_t first = (int64_t)position;
        start_row(&weights, i, first, inputs);
        add_weight(&weights, i, first, 1 - (position - (double)first));
        if (position > (double)first)
            add_weight(&weights, i, first + 1, position - (double)first);
    }
    return table_constant(graph, &weights);
}

static whet_value *transpose_table(whet_graph *graph, const whet_value *constant, int64_t inputs)
{
    const table forward = {constant->blob->data, constant->shape.dim[0],
                           constant->shape.dim[1] - 1};
    /* For each input, the first output that it goes into, plus 1. */
    int64_t *firsts = wh_graph_allocate(graph, (size_t)inputs, sizeof *firsts);
    int64_t taps = 1;
    for (int64_t i = 0; firsts && i < forward.outputs * forward.taps; i++) {
        const float *row = row_of(&forward, i / forward.taps);
        int64_t *first = &firsts[(int64_t)row[0] + i % forward.taps];
        if (row[1 + i % forward.taps] != 0) {
            *first = *first ? *first : i / forward.taps + 1;
            taps = WH_MAX(taps, i / forward.taps + 2 - *first);
        }
    }
    table backward = new_table(graph, inputs, taps);
    if (!firsts || !backward.rows)
        return NULL;
    for (int64_t i = 0; i < inputs; i++)
        start_row(&backward, i, WH_MAX(firsts[i] - 1, 0), forward.outputs);
    for (int64_t i = 0; i < forward.outputs; i++) {
        const float *row = row_of(&forward, i);
        for (int64_t tap = 0; tap < forward.taps; tap++)
            if (row[1 + tap] != 0)
                add_weight(&backward, (int64_t)row[0] + tap, i, row[1 + tap]);
    }
    return table_constant(graph, &backward);
}

/* ---- The kernel's form ---- */

static whet_status infer_resample(wh_node *node)
{
    const wh_shape *x = &node->in[0]->shape;
    node->out[0]->shape =
        WH_SHAPE(x->dim[0], x->dim[1], node->in[1]->shape.dim[0], node->in[2]->shape.dim[0]);
    return WHET_OK;
}

static void resample_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                              whet_value **dx)
{
    whet_value *down = transpose_table(graph, node->in[1], node->in[0]->shape.dim[2]);
    whet_value *across = transpose_table(graph, node->in[2], node->in[0]->shape.dim[3]);
    dx[0] = WH_APPLY(graph, node->op, NULL, dy, down, across);
}

static const wh_op resample = {
    .name = "resample",
    .output_count = 1,
    .infer = infer_resample,
    .gradient = resample_gradient,
    .layout = WH_LAYOUT_IMAGE,
};

/* ---- The public form. A second operand lends its size. ---- */

static whet_status infer_resize(wh_node *node)
{
    const resizing *how = node->attributes;
    const wh_shape *x = &node->in[0]->shape;
    const wh_shape *like = &node->in[node->in_count - 1]->shape;
    WH_REQUIRE(x->rank == 4 && like->rank == 4, "shapes %s and %s must be [N, C, H, W]",
               wh_show(x).text, wh_show(like).text);
    node->out[0]->shape = *x;
    for (int axis = 0; axis < 2; axis++) {
        int64_t size = how->size[axis] ? how->size[axis] : like->dim[2 + axis];
        if (how->scale[axis] > 0 && size != WHET_UNKNOWN)
            size = (int64_t)((double)size * how->scale[axis]);
        WH_REQUIRE(size != 0 && WH_MAX(size, x->dim[2 + axis]) <= 1 << 24,
                   "resizing %s gives a side of %lld; sides run from 1 to 2^24", wh_show(x).text,
                   (long long)size);
        node->out[0]->shape.dim[2 + axis] = size;
    }
    return wh_require_floats(node);
}

static bool lower_resize(whet_graph *graph, const wh_node *node, whet_value **out)
{
    whet_value *tables[2];
    for (int axis = 0; axis < 2; axis++)
        tables[axis] = make_table(graph, node->attributes, axis, node->in[0]->shape.dim[2 + axis],
                                  node->out[0]->shape.dim[2 + axis]);
    out[0] = WH_APPLY(graph, &resample, NULL, node->in[0], tables[0], tables[1]);
    return true;
}

const wh_op wh_op_resize = {
    .name = "resize",
    .attribute_size = sizeof(resizing),
    .output_count = 1,
    .infer = infer_resize,
    .lower = lower_resize,
};

static whet_status read_resizing(const whet_resizing *callers, resizing *how, whet_value **like)
{
    WH_READ_OPTIONS(whet_resizing, given, callers);
    WH_REQUIRE((unsigned)given.mode <= WHET_RESIZE_NEAREST, "resize: the mode %d is unknown",
               (int)given.mode);
    *how = (resizing){.mode = given.mode, .align_corners = given.align_corners};
    *like = given.like;
    for (int axis = 0; axis < 2 && !given.like; axis++) {
        WH_REQUIRE(given.size[axis] > 0 || (given.size[axis] == 0 && given.scale[axis] > 0 &&
                                            given.scale[axis] <= 4096),
                   "resize needs a size above 0, or a scale above 0 and at most 4096");
        how->size[axis] = given.size[axis];
        how->scale[axis] = given.size[axis] ? 0 : given.scale[axis];
    }
    return WHET_OK;
}

whet_value *whet_op_resize(whet_graph *graph, whet_value *x, const whet_resizing *how)
{
    resizing checked = {0};
    whet_value *like = NULL;
    wh_graph_record(graph, read_resizing(how, &checked, &like));
    return wh_first_output(
        wh_emit(graph, &wh_op_resize, &checked, like ? 2 : 1, (whet_value *[]){x, like}));
}
