/* ONNX's operators with a sliding window: convolution, its transpose, and pooling. */
#include "onnx/operators/operators.h"

enum { MOST_AXES = WHET_MAX_RANK - 2, MAX_FIELD = 1 << 14, MAX_POOLED_TAPS = 256 };

/* A window along one axis. */
typedef struct stretch {
    int64_t length;
    int64_t size;
    int64_t stride;
    int64_t dilation;
    int64_t before;
    int64_t after;
} stretch;

static const stretch no_stretch = {1, 1, 1, 1, 0, 0};

static int64_t reach(const stretch *along)
{
    return (along->size - 1) * along->dilation + 1;
}

static int64_t item_of(wh_call *call, const char *name, int index, int count, int64_t otherwise)
{
    const wh_onnx_attribute *list = wh_onnx_attribute_of(call->node, name);
    if (!list)
        return otherwise;
    if (list->count == (size_t)count && list->ints[index] >= WH_MIN(otherwise, 1) &&
        list->ints[index] <= MAX_FIELD)
        return list->ints[index];
    wh_graph_record(call->graph, WH_FAIL(WHET_BAD_FILE, "'%s' must be %d numbers from %d to %d",
                                         name, count, otherwise > 0, MAX_FIELD));
    return otherwise;
}

static bool pads_automatically(const wh_call *call, const char *how)
{
    return strncmp(wh_onnx_text(call->node, "auto_pad", ""), how, strlen(how)) == 0;
}

static void share_padding(const wh_call *call, stretch *along, int64_t total)
{
    int64_t smaller = total >= 0 ? total / 2 : -((1 - total) / 2);
    along->before = pads_automatically(call, "SAME_UPPER") ? smaller : total - smaller;
    along->after = total - along->before;
}

/* `weight` is NULL for pooling. */
static stretch read_stretch(wh_call *call, int index, const wh_term *weight)
{
    int count = call->in[0]->shape.rank - 2;
    stretch along = {
        call->in[0]->shape.dim[2 + index],
        item_of(call, "kernel_shape", index, count, weight ? weight->shape.dim[2 + index] : 1),
        item_of(call, "strides", index, count, 1),
        item_of(call, "dilations", index, count, 1),
        item_of(call, "pads", index, 2 * count, 0),
        item_of(call, "pads", count + index, 2 * count, 0)};
    if (weight && along.size != weight->shape.dim[2 + index])
        wh_graph_record(call->graph,
                        WH_FAIL(WHET_BAD_FILE, "'kernel_shape' differs from the weight %s",
                                wh_show(&weight->shape).text));
    if (pads_automatically(call, "VALID"))
        along.before = along.after = 0;
    if (pads_automatically(call, "SAME"))
        share_padding(call, &along,
                      WH_MAX((wh_divide_up(along.length, along.stride) - 1) * along.stride +
                                 reach(&along) - along.length,
                             0));
    call->touched = ~1U;
    return along;
}

static whet_window window_of(const wh_call *call, const stretch *pair)
{
    whet_window window;
    whet_window_init(&window, sizeof window, 1, 1, 0);
    for (int axis = 0; axis < 2; axis++) {
        window.size[axis] = (int)pair[axis].size;
        window.stride[axis] = (int)pair[axis].stride;
        window.dilation[axis] = (int)pair[axis].dilation;
        window.pad_before[axis] = (int)WH_MIN(pair[axis].before, INT32_MAX);
        window.pad_after[axis] = (int)WH_MIN(pair[axis].after, INT32_MAX);
    }
    window.groups = (int)WH_MIN(WH_MAX(wh_onnx_int(call->node, "group", 1), 0), INT32_MAX);
    window.ceil_mode = wh_onnx_int(call->node, "ceil_mode", 0) &&
                       !pads_automatically(call, "SAME") && !pads_automatically(call, "VALID");
    window.count_padding = wh_onnx_int(call->node, "count_include_pad", 0);
    return window;
}

/* ---- Convolution ---- */

/* 1-D and 3-D convolutions run as 2-D ones. A line becomes an image that is one pixel wide. A
 * volume becomes an image for each depth of the result, whose channels are the planes under the
 * window. */
typedef struct convolution {
    stretch depth;
    stretch pair[2];
    wh_term *x;
    wh_term *weight;
} convolution;

/* Sets how much to crop from each end of the full result. A negative amount adds zeros. */
static void settle_cropping(wh_call *call, stretch *along, int index)
{
    int count = call->in[0]->shape.rank - 2;
    int64_t extra = item_of(call, "output_padding", index, count, 0);
    int64_t full = (along->length - 1) * along->stride + reach(along) + extra;
    const wh_onnx_attribute *shape = wh_onnx_attribute_of(call->node, "output_shape");
    if (shape) {
        int listed = shape->count == (size_t)count + 2 ? count + 2 : count;
        int64_t total = full - item_of(call, "output_shape", listed - count + index, listed, 1);
        share_padding(call, along, WH_MAX(total, 0));
        along->after += WH_MIN(total, 0);
    } else if (pads_automatically(call, "SAME")) {
        share_padding(call, along, WH_MAX(full - along->length * along->stride, 0));
    }
    along->after -= extra;
}

/* For each depth of the result and each tap, the plane that is read, or -1. */
static wh_term *find_planes(wh_call *call, const stretch *depth)
{
    int64_t padding = depth->before + depth->after;
    int64_t outputs =
        call->variant ? (depth->length - 1) * depth->stride + reach(depth) - padding
                      : (depth->length + padding - reach(depth) + depth->stride) / depth->stride;
    WH_NEED(call, outputs > 0, "its output is empty");
    wh_term *planes = wh_term_known(call, WH_ONNX_INT64, WH_SHAPE(outputs, depth->size));
    for (int64_t i = 0; i < wh_term_count(planes); i++) {
        int64_t offset = i % depth->size * depth->dilation - depth->before;
        int64_t plane =
            call->variant ? i / depth->size - offset : i / depth->size * depth->stride + offset;
        if (call->variant)
            plane = plane % depth->stride == 0 ? plane / depth->stride : -1;
        planes->numbers[i] = plane >= 0 && plane < depth->length ? (double)plane : -1;
    }
    return planes;
}

static void flatten_depth(wh_call *call, convolution *how)
{
    const int64_t *x = call->in[0]->shape.dim;
    const int64_t *weight = call->in[1]->shape.dim;
    wh_term *planes = find_planes(call, &how->depth);
    int64_t outputs = planes->shape.dim[0];
    how->x = wh_term_reshape(call, wh_term_take(call, how->x, 2, planes),
                             WH_SHAPE(x[0], x[1], outputs, weight[2], x[3], x[4]));
    how->x = wh_term_transpose(call, how->x, (int[]){0, 2, 1, 3, 4, 5});
    how->x = wh_term_reshape(call, how->x, WH_SHAPE(x[0] * outputs, x[1] * weight[2], x[3], x[4]));
    if (call->variant)
        how->weight =
            wh_term_reshape(call, wh_term_transpose(call, how->weight, (int[]){0, 2, 1, 3, 4}),
                            WH_SHAPE(weight[0] * weight[2], weight[1], weight[3], weight[4]));
    else
        how->weight = wh_term_reshape(
            call, how->weight, WH_SHAPE(weight[0], weight[1] * weight[2], weight[3], weight[4]));
}

static wh_term *crop(wh_call *call, wh_term *x, int axis, int64_t start, int64_t count)
{
    wh_term *positions = wh_term_known(call, WH_ONNX_INT64, WH_SHAPE(count));
    for (int64_t i = 0; i < wh_term_count(positions); i++)
        positions->numbers[i] = start + i < x->shape.dim[axis] ? (double)(start + i) : -1;
    return wh_term_take(call, x, axis, positions);
}

static wh_term *convolve_transposed(wh_call *call, const convolution *how)
{
    const stretch *pair = how->pair;
    stretch even[2];
    int64_t sizes[2];
    for (int axis = 0; axis < 2; axis++) {
        /* The kernel crops what both ends have in common, as every backend can. */
        even[axis] = pair[axis];
        even[axis].before = even[axis].after =
            WH_MAX(WH_MIN(pair[axis].before, pair[axis].after), 0);
        sizes[axis] = (pair[axis].length - 1) * pair[axis].stride + reach(&pair[axis]);
        WH_NEED(call,
                sizes[axis] > WH_MAX(pair[axis].before + pair[axis].after, 2 * even[axis].before) &&
                    sizes[axis] < INT32_MAX,
                "its output is empty or too large");
    }
    whet_window given = window_of(call, even);
    wh_window window = {.groups = 1};
    wh_read_window(call->graph, &given, &window);
    int64_t channels = call->in[0]->shape.dim[1];
    WH_NEED(call, channels == call->in[1]->shape.dim[0] && channels % window.groups == 0,
            "the input %s does not fit the weight %s in %d group(s)",
            wh_show(&call->in[0]->shape).text, wh_show(&call->in[1]->shape).text, window.groups);
    for (int axis = 0; axis < 2; axis++)
        window.input[axis] = (int)(sizes[axis] - 2 * even[axis].before);
    whet_value *x = wh_term_value(call, how->x);
    wh_term *y =
        wh_term_of(call, how->x->type,
                   wh_conv_transpose(call->graph, x, wh_term_value(call, how->weight), &window));
    for (int axis = 0; axis < 2; axis++)
        y = crop(call, y, 2 + axis, pair[axis].before - even[axis].before,
                 sizes[axis] - pair[axis].before - pair[axis].after);
    return call->in[2]
               ? WH_TERM(call, add, y,
                         wh_term_reshape(call, call->in[2], WH_SHAPE(1, y->shape.dim[1], 1, 1)))
               : y;
}

static wh_term *convolve_forward(wh_call *call, const convolution *how)
{
    whet_value *x = wh_term_value(call, how->x);
    whet_value *weight = wh_term_value(call, how->weight);
    whet_value *bias = call->in[2] ? wh_term_value(call, call->in[2]) : NULL;
    whet_window window = window_of(call, how->pair);
    return wh_term_of(call, how->x->type, whet_op_conv(call->graph, x, weight, bias, &window));
}

static wh_term *as_image(wh_call *call, wh_term *line)
{
    return wh_term_reshape(call, line,
                           WH_SHAPE(line->shape.dim[0], line->shape.dim[1], line->shape.dim[2], 1));
}

/* With a variant of 1, it is transposed. */
static wh_term *convolve(wh_call *call)
{
    convolution how = {no_stretch, {no_stretch, no_stretch}, call->in[0], call->in[1]};
    const wh_shape *x = &call->in[0]->shape;
    int count = x->rank - 2;
    WH_NEED(call,
            count > 0 && how.weight->shape.rank == x->rank && wh_term_count(how.weight) > 0 &&
                wh_term_count(how.x) > 0,
            "the input %s does not fit the weight %s", wh_show(x).text,
            wh_show(&how.weight->shape).text);
    if (count > 3)
        return WH_REFUSE(call, "whet convolves along up to 3 axes, not %d", count);
    for (int i = 0; i < count; i++) {
        stretch *along = count < 3 ? &how.pair[i] : i ? &how.pair[i - 1] : &how.depth;
        *along = read_stretch(call, i, how.weight);
        if (call->variant)
            settle_cropping(call, along, i);
    }
    if (count == 1) {
        how.x = as_image(call, how.x);
        how.weight = as_image(call, how.weight);
    }
    if (count == 3)
        flatten_depth(call, &how);
    wh_term *y = call->variant ? convolve_transposed(call, &how) : convolve_forward(call, &how);
    const int64_t *dim = y->shape.dim;
    if (count < 3)
        return wh_term_reshape(call, y, wh_shape_make(x->rank, dim));
    y = wh_term_reshape(call, y, WH_SHAPE(x->dim[0], dim[0] / x->dim[0], dim[1], dim[2], dim[3]));
    return wh_term_transpose(call, y, (int[]){0, 2, 1, 3, 4});
}

/* ---- Pooling ---- */

static wh_term *pool_pair(wh_call *call, wh_term *x, const stretch *pair)
{
    whet_window window = window_of(call, pair);
    return wh_term_of(call, x->type,
                      (call->variant ? whet_op_max_pool : whet_op_average_pool)(
                          call->graph, wh_term_value(call, x), &window));
}

static wh_term *pool(wh_call *call)
{
    wh_term *x = call->in[0];
    int count = x->shape.rank - 2;
    stretch along[MOST_AXES];
    WH_NEED(call, count > 0 && wh_onnx_attribute_of(call->node, "kernel_shape"),
            "it needs [N, C, ...] and a 'kernel_shape'");
    for (int i = 0; i < count; i++)
        along[i] = read_stretch(call, i, NULL);
    if (count == 2 && (!call->variant || along[0].size * along[1].size <= MAX_POOLED_TAPS))
        return pool_pair(call, x, along);
    /* Both kinds can be done one axis at a time. */
    for (int i = 0; i < count; i++) {
        wh_shape shape = x->shape;
        x = wh_term_reshape(call, x,
                            WH_SHAPE(wh_shape_span(&shape, 0, 2 + i), 1, shape.dim[2 + i],
                                     wh_shape_span(&shape, 3 + i, shape.rank)));
        x = pool_pair(call, x, (stretch[]){along[i], no_stretch});
        shape.dim[2 + i] = x->shape.dim[2];
        x = wh_term_reshape(call, x, shape);
    }
    return x;
}

#define WINDOW \
    "auto_pad:s=NOTSET|VALID|SAME_UPPER|SAME_LOWER| kernel_shape:I strides:I dilations:I pads:I "

/* clang-format off */
const wh_onnx_operator wh_onnx_windows[] = {
    {"Conv", convolve, 2, 3, WINDOW "group:i", WH_FAMILY_ALONG, .traits = WH_HAS_WEIGHTS},
    {"ConvTranspose", convolve, 2, 3, WINDOW "group:i output_padding:I output_shape:I", WH_FAMILY_ALONG, WH_HAS_WEIGHTS, .variant = 1},
    {"MaxPool", pool, 1, 1, WINDOW "ceil_mode:i storage_order:i", WH_FAMILY_ALONG, WH_INTEGERS, .variant = 1},
    {"AveragePool", pool, 1, 1, WINDOW "ceil_mode:i count_include_pad:i", WH_FAMILY_ALONG, .variant = 0},
    {.name = NULL},
};
/* clang-format on */
