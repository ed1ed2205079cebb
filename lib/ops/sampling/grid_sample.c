/* Sampling an image at points that the graph computes, as a weighted sum of the pixels around each
 * point. The gradients of both then follow. */
#include "ops/ops.h"

/* The axes of the taps, after the samples' and the points'. */
enum { DOWN = 2, ACROSS = 3 };

typedef struct taps {
    whet_value *places; /* negative outside the image */
    whet_value *weights;
} taps;

static whet_value *line(whet_graph *graph, whet_value *x, double slope, double offset)
{
    return WH_MAP(graph, add, WH_MAP(graph, multiply, x, wh_number(graph, slope)),
                  wh_number(graph, offset));
}

static whet_value *padded(whet_graph *graph, whet_value *at, double size, const wh_sampling *how)
{
    double low = how->units == WH_GRID_EDGES ? -0.5 : 0;
    double span = size - 1 - 2 * low;
    if (how->padding == WH_PAD_REFLECTION && span > 0) {
        /* The distance to the nearest copy of the low edge. */
        at = line(graph, at, 1, -low);
        whet_value *copy = WH_MAP(graph, round, line(graph, at, 0.5 / span, 0));
        at = WH_MAP(graph, abs, WH_MAP(graph, subtract, at, line(graph, copy, 2 * span, 0)));
        at = line(graph, at, 1, low);
    }
    return how->padding == WH_PAD_ZEROS ? at : whet_op_clamp(graph, at, 0, (float)size - 1);
}

/* Keys' kernel with a = -0.75, for a tap that is nearer than 1 or else nearer than 2. */
static whet_value *cubic_weight(whet_graph *graph, whet_value *distance, whet_value *is_inner)
{
    whet_value *square = WH_MAP(graph, multiply, distance, distance);
    whet_value *inner =
        line(graph, WH_MAP(graph, multiply, square, line(graph, distance, 1.25, -2.25)), 1, 1);
    whet_value *outer =
        WH_MAP(graph, add, WH_MAP(graph, multiply, square, line(graph, distance, -0.75, 3.75)),
               line(graph, distance, -6, 3));
    return WH_MAP(graph, select, is_inner, inner, outer);
}

static int taps_of(const wh_sampling *how)
{
    return how->mode == WHET_RESIZE_NEAREST ? 1 : how->mode == WHET_RESIZE_BILINEAR ? 2 : 4;
}

static taps taps_along(whet_graph *graph, whet_value *at, int64_t length, int axis,
                       const wh_sampling *how)
{
    double size = (double)length;
    int count = taps_of(how);
    if (how->units != WH_GRID_PIXELS)
        at = line(graph, at, (size - (how->units == WH_GRID_CORNERS)) / 2, (size - 1) / 2);
    if (count < 4)
        at = padded(graph, at, size, how);
    whet_value *base = count == 1 ? WH_MAP(graph, round, at) : WH_MAP(graph, floor, at);
    whet_value *offsets = line(graph, wh_positions(graph, count, axis, 4), 1, count == 4 ? -1 : 0);
    whet_value *places = WH_MAP(graph, add, base, offsets);
    /* The sign is each tap's own, so that a point on a pixel's centre still has a gradient. */
    whet_value *signs = line(graph, WH_MAP(graph, less, wh_number(graph, 0), offsets), 2, -1);
    whet_value *distances = WH_MAP(graph, multiply, WH_MAP(graph, subtract, places, at), signs);
    whet_value *weights = count == 1 ? wh_number(graph, 1) : line(graph, distances, -1, 1);
    if (count == 4) {
        whet_value *from_middle = WH_MAP(graph, abs, line(graph, offsets, 1, -0.5));
        weights =
            cubic_weight(graph, distances, WH_MAP(graph, less, from_middle, wh_number(graph, 1)));
        places = WH_MAP(graph, round, padded(graph, places, size, how));
    }
    whet_value *is_inside =
        WH_MAP(graph, equal, places, whet_op_clamp(graph, places, 0, (float)size - 1));
    return (taps){WH_MAP(graph, select, is_inside, places, wh_number(graph, -0x1p30)), weights};
}

static bool lower_grid_sample(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const wh_sampling *how = node->attributes;
    const int64_t *in = node->in[0]->shape.dim;
    const int64_t *made = node->out[0]->shape.dim;
    int64_t points = made[2] * made[3];
    int64_t count = taps_of(how);
    bool keep_f32 = whet_graph_keep_f32(graph, true);
    whet_value *grid = wh_reshape(graph, node->in[1], WH_SHAPE(in[0], points, 1, 2));
    /* With one shape throughout, all of this is one launch. */
    whet_value *at[2];
    for (int i = 0; i < 2; i++)
        at[i] = wh_broadcast(graph, wh_slice(graph, grid, 3, i, 1),
                             WH_SHAPE(in[0], points, count, count));
    taps across = taps_along(graph, at[0], in[3], ACROSS, how);
    taps down = taps_along(graph, at[1], in[2], DOWN, how);
    whet_value *places =
        WH_MAP(graph, add, line(graph, down.places, (double)in[3], 0), across.places);
    whet_value *weights = WH_MAP(graph, multiply, down.weights, across.weights);
    whet_graph_keep_f32(graph, keep_f32);
    whet_value *pixels = whet_op_transpose(graph, node->in[0], 4, (int[]){0, 2, 3, 1});
    pixels = wh_reshape(graph, pixels, WH_SHAPE(in[0], in[2] * in[3], in[1]));
    wh_shape listed = WH_SHAPE(in[0], points, count * count);
    places = wh_reshape(graph, places, listed);
    pixels = count == 1 ? whet_op_gather(graph, pixels, 1, places)
                        : wh_gather_sum(graph, pixels, places, wh_reshape(graph, weights, listed));
    pixels = wh_reshape(graph, pixels, WH_SHAPE(in[0], made[2], made[3], in[1]));
    out[0] = whet_op_transpose(graph, pixels, 4, (int[]){0, 3, 1, 2});
    return true;
}

static whet_status infer_grid_sample(wh_node *node)
{
    const wh_shape *x = &node->in[0]->shape;
    const wh_shape *grid = &node->in[1]->shape;
    WH_REQUIRE(x->rank == 4 && grid->rank == 4 && grid->dim[3] == 2 &&
                   wh_sizes_agree(x->dim[0], grid->dim[0]),
               "the image %s must be [N, C, H, W], and the grid %s [N, height, width, 2]",
               wh_show(x).text, wh_show(grid).text);
    node->out[0]->shape = WH_SHAPE(x->dim[0], x->dim[1], grid->dim[1], grid->dim[2]);
    return wh_require_floats(node);
}

const wh_op wh_op_grid_sample = {
    .name = "grid_sample",
    .attribute_size = sizeof(wh_sampling),
    .output_count = 1,
    .infer = infer_grid_sample,
    .lower = lower_grid_sample,
};

whet_value *wh_grid_sample(whet_graph *graph, whet_value *x, whet_value *grid,
                           const wh_sampling *how)
{
    return WH_APPLY(graph, &wh_op_grid_sample, how, x, grid);
}

whet_value *whet_op_grid_sample(whet_graph *graph, whet_value *x, whet_value *grid)
{
    return wh_grid_sample(graph, x, grid,
                          &(wh_sampling){WHET_RESIZE_BILINEAR, WH_PAD_ZEROS, WH_GRID_EDGES});
}
