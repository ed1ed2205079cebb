/* ONNX's operators that detectors use on points and boxes: sampling, pooling and suppression. */
#include "onnx/operators/operators.h"

static bool is_set(const wh_call *call, const char *name, const char *otherwise, const char *value)
{
    return strstr(wh_onnx_text(call->node, name, otherwise), value) != NULL;
}

static wh_term *grid_sample(wh_call *call)
{
    if (call->in[0]->shape.rank != 4)
        return WH_REFUSE(call, "whet samples only images [N, C, H, W], not %s",
                         wh_show(&call->in[0]->shape).text);
    wh_sampling how = {is_set(call, "mode", "", "cubic")     ? WHET_RESIZE_BICUBIC
                       : is_set(call, "mode", "", "nearest") ? WHET_RESIZE_NEAREST
                                                             : WHET_RESIZE_BILINEAR,
                       is_set(call, "padding_mode", "", "border")       ? WH_PAD_BORDER
                       : is_set(call, "padding_mode", "", "reflection") ? WH_PAD_REFLECTION
                                                                        : WH_PAD_ZEROS,
                       wh_onnx_int(call->node, "align_corners", 0) ? WH_GRID_CORNERS
                                                                   : WH_GRID_EDGES};
    call->touched = ~1U;
    whet_value *x = wh_term_value(call, call->in[0]);
    return wh_term_of(call, WH_ONNX_FLOAT,
                      wh_grid_sample(call->graph, x, wh_term_value(call, call->in[1]), &how));
}

/* The points of every region's bins along one axis, as [regions, bins, points]. */
typedef struct bin_points {
    wh_term *places;
    wh_term *weights;
} bin_points;

static wh_term *counting(wh_call *call, wh_shape shape, double first)
{
    wh_term *numbers = wh_term_known(call, WH_ONNX_FLOAT, shape);
    for (int64_t i = 0; wh_graph_ok(call->graph) && i < wh_term_count(numbers); i++)
        numbers->numbers[i] = first + (double)i;
    return numbers;
}

/* With a ratio of 0, a bin takes a point for each pixel. There is then room for a region of twice
 * the image's size, and a larger one gives NaN. */
static bin_points place_points(wh_call *call, wh_term *corners, int axis, int64_t bins)
{
    int64_t size = call->in[0]->shape.dim[3 - axis];
    int64_t ratio = wh_onnx_int(call->node, "sampling_ratio", 0);
    int64_t room = ratio > 0 ? ratio : wh_divide_up(2 * size, bins);
    bool is_old =
        is_set(call, "coordinate_transformation_mode", call->opset < 16 ? "output" : "", "output");
    wh_term *start = wh_term_slice(call, corners, 2, axis, 1, 1);
    wh_term *length =
        WH_TERM(call, subtract, wh_term_slice(call, corners, 2, axis + 2, 1, 1), start);
    length = is_old ? WH_TERM(call, maximum, length, WH_FLOAT(call, 1)) : length;
    wh_term *bin = WH_TERM(call, divide, length, WH_FLOAT(call, bins));
    wh_term *count = ratio > 0
                         ? WH_FLOAT(call, ratio)
                         : WH_TERM(call, negate, WH_TERM(call, floor, WH_TERM(call, negate, bin)));
    wh_term *divisor = WH_TERM(call, maximum, count, WH_FLOAT(call, 1));
    wh_term *points = counting(call, WH_SHAPE(1, 1, room), 0.5);
    wh_term *steps = WH_TERM(call, add, counting(call, WH_SHAPE(1, bins, 1), 0),
                             WH_TERM(call, divide, points, divisor));
    wh_term *places =
        WH_TERM(call, add, WH_TERM(call, subtract, start, WH_FLOAT(call, is_old ? 0 : 0.5)),
                WH_TERM(call, multiply, steps, bin));
    wh_term *is_near =
        WH_TERM(call, equal, places,
                WH_TERM(call, clamp, places, WH_FLOAT(call, -1), WH_FLOAT(call, size)));
    wh_term *weights =
        WH_TERM(call, divide, WH_TERM(call, multiply, is_near, WH_TERM(call, less, points, count)),
                divisor);
    weights = WH_TERM(call, select, WH_TERM(call, less, WH_FLOAT(call, room), count),
                      WH_FLOAT(call, NAN), weights);
    return (bin_points){WH_TERM(call, clamp, places, WH_FLOAT(call, 0), WH_FLOAT(call, size - 1)),
                        weights};
}

/* The images are stacked into one, which is sampled at every region's points. */
static wh_term *roi_align(wh_call *call)
{
    const int64_t *dim = call->in[0]->shape.dim;
    int64_t regions = call->in[1]->shape.dim[0];
    int64_t bins[] = {wh_onnx_int(call->node, "output_width", 1),
                      wh_onnx_int(call->node, "output_height", 1)};
    WH_NEED(call,
            call->in[0]->shape.rank == 4 &&
                wh_shape_equal(&call->in[1]->shape, &WH_SHAPE(regions, 4)) &&
                WH_MIN(bins[0], bins[1]) > 0 && WH_MAX(bins[0], bins[1]) < 1 << 15,
            "it needs images [N, C, H, W], regions [count, 4] and an output's size");
    call->touched = ~0U;
    call->graph->keep_f32 = true;
    wh_term *corners =
        WH_TERM(call, multiply, wh_term_reshape(call, call->in[1], WH_SHAPE(regions, 1, 4)),
                WH_FLOAT(call, wh_onnx_float(call->node, "spatial_scale", 1)));
    corners = WH_TERM(call, detach, corners);
    bin_points across = place_points(call, corners, 0, bins[0]);
    bin_points down = place_points(call, corners, 1, bins[1]);
    wh_term *tops =
        WH_TERM(call, multiply, wh_term_reshape(call, call->in[2], WH_SHAPE(regions, 1, 1)),
                WH_FLOAT(call, dim[2]));
    wh_shape wide = WH_SHAPE(regions, 1, 1, bins[0], across.places->shape.dim[2], 1);
    wh_shape tall = WH_SHAPE(regions, bins[1], down.places->shape.dim[2], 1, 1, 1);
    wh_shape all = WH_SHAPE(regions, tall.dim[1], tall.dim[2], wide.dim[3], wide.dim[4], 1);
    wh_term *places[2] = {wh_term_expand(call, wh_term_reshape(call, across.places, wide), all)};
    places[1] = wh_term_expand(
        call, wh_term_reshape(call, WH_TERM(call, add, down.places, tops), tall), all);
    wh_term *grid = wh_term_reshape(call, wh_term_concat(call, 2, places, 5),
                                    WH_SHAPE(1, regions, wh_shape_span(&all, 1, 5), 2));
    wh_term *weights = wh_term_reshape(call, across.weights, wide);
    weights = WH_TERM(call, multiply, weights, wh_term_reshape(call, down.weights, tall));
    call->graph->keep_f32 = false;

    wh_term *x = wh_term_transpose(call, call->in[0], (int[]){1, 0, 2, 3});
    whet_value *image =
        wh_term_value(call, wh_term_reshape(call, x, WH_SHAPE(1, dim[1], dim[0] * dim[2], dim[3])));
    image = wh_grid_sample(call->graph, image, wh_term_value(call, grid),
                           &(wh_sampling){WHET_RESIZE_BILINEAR, WH_PAD_ZEROS, WH_GRID_PIXELS});
    all.dim[5] = dim[1];
    x = wh_term_transpose(call, wh_term_of(call, WH_ONNX_FLOAT, image), (int[]){0, 2, 3, 1});
    x = WH_TERM(call, multiply, wh_term_reshape(call, x, all), weights);
    x = wh_term_of(call, WH_ONNX_FLOAT,
                   whet_op_sum(call->graph, wh_term_value(call, x), 2, (int[]){2, 4}, false));
    x = wh_term_transpose(call, x, (int[]){0, 3, 1, 2});
    x->count = wh_graph_ok(call->graph) ? call->in[1]->count : NULL;
    return x;
}

static double optional_number(const wh_call *call, int place, double otherwise)
{
    return call->in[place] && wh_term_count(call->in[place]) > 0 ? call->in[place]->numbers[0]
                                                                 : otherwise;
}

static wh_term *suppress(wh_call *call)
{
    wh_suppression how = {(int)fmax(fmin(optional_number(call, 2, 0), INT32_MAX), 0),
                          wh_onnx_int(call->node, "center_point_box", 0) != 0,
                          (float)optional_number(call, 3, 0),
                          (float)optional_number(call, 4, -INFINITY)};
    if (how.most == 0)
        return wh_term_known(call, WH_ONNX_INT64, WH_SHAPE(0, 3));
    whet_value *boxes = wh_term_value(call, call->in[0]);
    const wh_node *node = wh_suppress(call->graph, boxes, wh_term_value(call, call->in[1]), &how);
    wh_term *kept = wh_term_of(call, WH_ONNX_INT64, wh_first_output(node));
    kept->count = wh_graph_ok(call->graph) && node ? node->out[1] : NULL;
    return kept;
}

/* clang-format off */
const wh_onnx_operator wh_onnx_regions[] = {
    {"GridSample", grid_sample, 2, 2, "align_corners:i mode:s=bilinear|linear|nearest|bicubic|cubic "
     "padding_mode:s=zeros|border|reflection", WH_FAMILY_INDEXED, .traits = 0},
    {"RoiAlign", roi_align, 3, 3, "mode:s=avg output_height:i output_width:i sampling_ratio:i spatial_scale:f "
     "coordinate_transformation_mode:s=half_pixel|output_half_pixel", WH_FAMILY_OTHER, .traits = 0},
    {"NonMaxSuppression", suppress, 2, 5, "center_point_box:i", WH_FAMILY_OTHER, WH_INTEGERS, .settings = 28},
    {.name = NULL},
};
/* clang-format on */
