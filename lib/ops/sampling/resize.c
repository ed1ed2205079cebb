/* Resizing images, as PyTorch does. Every mode lowers to the resampling kernel. */
#include "ops/ops.h"
#include "ops/sampling/resample.h"

#include <math.h>

void whet_resizing_init(whet_resizing *how, size_t size)
{
    wh_sized_write(how, size, &(whet_resizing){.scale = {1, 1}}, sizeof *how);
}

static double source_position(const wh_resizing *how, int axis, int64_t output, int64_t inputs,
                              int64_t outputs)
{
    double step = how->scale[axis] > 0 ? 1 / how->scale[axis] : (double)inputs / (double)outputs;
    /* PyTorch finds the nearest pixel in f32, and a rounding decides which that is. */
    if (how->mode == WHET_RESIZE_NEAREST)
        return floorf((float)output * (float)step);
    if (how->align_corners)
        return outputs > 1 ? (double)(output * (inputs - 1)) / (double)(outputs - 1) : 0;
    return ((double)output + 0.5) * step - 0.5;
}

/* A tap past an edge reads the pixel at that edge. */
static wh_table make_table(whet_graph *graph, const wh_resizing *how, int axis, int64_t inputs,
                           int64_t outputs)
{
    int taps = how->mode == WHET_RESIZE_NEAREST ? 1 : how->mode == WHET_RESIZE_BILINEAR ? 2 : 4;
    wh_table table = wh_new_table(graph, outputs, WH_MIN(taps, inputs));
    for (int64_t i = 0; table.rows && i < outputs; i++) {
        double position = source_position(how, axis, i, inputs, outputs);
        int64_t first = (int64_t)floor(position) - (taps == 4);
        wh_table_start(&table, i, WH_MAX(first, 0), inputs);
        for (int64_t at = first; at < first + taps; at++) {
            double distance = fabs(position - (double)at);
            wh_table_add(&table, i, WH_MIN(WH_MAX(at, 0), inputs - 1),
                         taps == 4 ? wh_cubic_weight(distance, -0.75) : 1 - distance);
        }
    }
    return table;
}

/* A second operand lends its size. */
static whet_status infer_resize(wh_node *node)
{
    const wh_resizing *how = node->attributes;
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
    const wh_resizing *how = node->attributes;
    out[0] = node->in[0];
    if (wh_shape_equal(&node->in[0]->shape, &node->out[0]->shape) && how->scale[0] == 0 &&
        how->scale[1] == 0)
        return true;
    wh_table tables[2];
    for (int axis = 0; axis < 2; axis++)
        tables[axis] = make_table(graph, how, axis, node->in[0]->shape.dim[2 + axis],
                                  node->out[0]->shape.dim[2 + axis]);
    out[0] = wh_resample_image(graph, node->in[0], &tables[0], &tables[1]);
    return true;
}

const wh_op wh_op_resize = {
    .name = "resize",
    .attribute_size = sizeof(wh_resizing),
    .output_count = 1,
    .infer = infer_resize,
    .lower = lower_resize,
};

static whet_status read_resizing(const whet_resizing *callers, wh_resizing *how, whet_value **like)
{
    WH_READ_OPTIONS(whet_resizing, given, callers);
    WH_REQUIRE((unsigned)given.mode <= WHET_RESIZE_BICUBIC, "resize: the mode %d is unknown",
               (int)given.mode);
    *how = (wh_resizing){.mode = given.mode, .align_corners = given.align_corners};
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
    wh_resizing checked = {0};
    whet_value *like = NULL;
    wh_graph_record(graph, read_resizing(how, &checked, &like));
    return wh_first_output(
        wh_emit(graph, &wh_op_resize, &checked, like ? 2 : 1, (whet_value *[]){x, like}));
}
