/* The one table of operator cases. */
#include "operator_probe.h"

#include "ops/ops.h"

enum { PLAIN, POSITIVE };

static whet_value *in_domain(probe *test, whet_value *x)
{
    if (test->row->variant != POSITIVE)
        return x;
    return whet_op_add(test->graph, whet_op_multiply(test->graph, x, x),
                       whet_graph_scalar(test->graph, 0.5F));
}

static whet_value *unary(probe *test)
{
    return test->row->unary(test->graph, in_domain(test, operand(test, draw_shape(test))));
}

/* Each side may lose any axis to broadcasting, and the second its leading axes too. */
static whet_value *binary(probe *test)
{
    wh_shape a = draw_shape(test);
    int dropped = draw(test, 0, 1) ? draw(test, 0, a.rank - 1) : 0;
    wh_shape b = wh_shape_make(a.rank - dropped, a.dim + dropped);
    for (int axis = 0; axis < b.rank; axis++) {
        int choice = draw(test, 0, 4);
        if (choice < 2)
            *(choice ? &a.dim[axis + dropped] : &b.dim[axis]) = 1;
    }
    whet_value *first = operand(test, a);
    return test->row->binary(test->graph, first, in_domain(test, operand(test, b)));
}

static whet_value *reduction(probe *test)
{
    wh_shape shape = draw_shape(test);
    int axes[WHET_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        if (draw(test, 0, 1))
            axes[count++] = draw(test, 0, 1) ? axis : axis - shape.rank;
    bool keep = draw(test, 0, 1);
    return test->row->reduce(test->graph, operand(test, shape), count, axes, keep);
}

/* Long enough to be split between threads and between blocks. */
static whet_value *long_reduction(probe *test)
{
    static const int axes[][3] = {{0, 2, 3}, {2, 3, 3}, {1, 1, 1}, {0, 1, 2}};
    const int *chosen = axes[test->key % WH_COUNT(axes)];
    return test->row->reduce(test->graph, operand(test, WH_SHAPE(3, 24, 37, 40)), 3, chosen, true);
}

static whet_value *top_k(probe *test)
{
    wh_shape shape = draw_shape(test);
    int axis = draw(test, 0, shape.rank - 1);
    whet_value *x = operand(test, shape);
    whet_value *indices;
    whet_value *values = whet_op_top_k(test->graph, x, axis,
                                       draw(test, 1, (int)WH_MIN(shape.dim[axis], 5)), &indices);
    whet_graph_output(test->graph, "indices", indices);
    whet_graph_output(test->graph, "argmax", whet_op_argmax(test->graph, x, axis));
    return values;
}

/* The clamp makes ties, of which the first wins. */
static whet_value *best_class(probe *test)
{
    whet_value *indices;
    whet_value *x = operand(test, WH_SHAPE(2, draw(test, 1, 9), draw(test, 1, 40)));
    whet_value *best =
        whet_op_top_k(test->graph, whet_op_clamp(test->graph, x, -9, 0.75F), 2, 1, &indices);
    whet_graph_output(test->graph, "indices", indices);
    return best;
}

/* Enough for a GPU to select by digits, down to those of the positions among the clamp's ties. */
static whet_value *long_top_k(probe *test)
{
    whet_value *indices;
    whet_value *x = operand(test, WH_SHAPE(2, draw(test, 100, 3000), draw(test, 1, 2)));
    whet_value *values = whet_op_top_k(test->graph, x, 1, draw(test, 2, 40), &indices);
    whet_value *among_ties;
    whet_op_top_k(test->graph, whet_op_clamp(test->graph, x, -9, draw(test, 0, 1) ? 1 : -0.5F), 1,
                  draw(test, 1, (int)WH_MIN(x->shape.dim[1], 1200)), &among_ties);
    whet_graph_output(test->graph, "among ties", among_ties);
    whet_graph_output(test->graph, "indices", indices);
    return values;
}

/* Indices repeat, fall outside the axis, and span some of the other axes. */
static whet_value *drawn_indices(probe *test, wh_shape *picked, int axis)
{
    wh_shape shape = *picked;
    shape.dim[axis] = draw(test, 1, 6);
    for (int i = 0; i < shape.rank; i++)
        shape.dim[i] = i != axis && draw(test, 0, 1) ? 1 : shape.dim[i];
    int32_t *indices =
        wh_graph_allocate(test->graph, (size_t)wh_shape_count(&shape), sizeof *indices);
    for (int64_t i = 0; i < wh_shape_count(&shape); i++)
        indices[i] = i ? draw(test, -1, (int)picked->dim[axis]) : 0;
    picked->dim[axis] = shape.dim[axis];
    whet_tensor tensor = wh_tensor_over(indices, WHET_I32, &shape);
    return whet_graph_constant(test->graph, &tensor);
}

static whet_value *gather(probe *test)
{
    wh_shape shape = draw_shape(test);
    int axis = draw(test, 0, shape.rank - 1);
    whet_value *x = operand(test, shape);
    return whet_op_gather(test->graph, x, axis, drawn_indices(test, &shape, axis));
}

static whet_value *scatter(probe *test)
{
    wh_shape shape = draw_shape(test);
    int axis = draw(test, 0, shape.rank - 1);
    wh_scatter_operands operands = {shape, .x = operand(test, shape)};
    operands.indices = drawn_indices(test, &shape, axis);
    operands.updates = operand(test, shape);
    return wh_scatter_along(test->graph, &operands, axis, WH_SCATTER_ADD);
}

/* Cubic weights are smooth, so there the points have a gradient that differences can check. */
static whet_value *grid_sample(probe *test)
{
    int64_t samples = draw(test, 1, 2);
    int64_t channels = draw(test, 0, 1) ? 8 : 3;
    whet_value *x = operand(test, WH_SHAPE(samples, channels, 4, 5));
    wh_sampling how = {test->row->variant, draw(test, WH_PAD_ZEROS, WH_PAD_REFLECTION),
                       WH_GRID_EDGES};
    if (how.mode == WHET_RESIZE_BICUBIC) {
        whet_value *points = operand(test, WH_SHAPE(samples, 3, 2, 2));
        return wh_grid_sample(test->graph, x,
                              whet_op_multiply(test->graph, points, wh_number(test->graph, 0.4)),
                              &how);
    }
    float points[2 * 3 * 2 * 2];
    for (size_t i = 0; i < WH_COUNT(points); i++)
        points[i] = (float)draw(test, -130, 130) / 101;
    whet_tensor grid = wh_tensor_over(points, WHET_F32, &WH_SHAPE(samples, 3, 2, 2));
    return wh_grid_sample(test->graph, x, whet_graph_constant(test->graph, &grid), &how);
}

/* The points move too little to reach a pixel's centre, where their gradient has a kink. */
static whet_value *deformable_attention(probe *test)
{
    enum { POINTS = 5, NUMBERS = 2 * 3 * 2 * POINTS * 2 };
    whet_graph *graph = test->graph;
    wh_shape shape = WH_SHAPE(2, 3, 2, POINTS, 2);
    float points[NUMBERS];
    for (int i = 0; i < NUMBERS; i++)
        points[i] = (float)draw(test, -5, 5) / 4 + 0.125F;
    whet_tensor tensor = wh_tensor_over(points, WHET_F32, &shape);
    whet_value *moves =
        whet_op_multiply(graph, whet_op_tanh(graph, operand(test, shape)), wh_number(graph, 0.1));
    whet_value *grid = whet_op_add(graph, moves, whet_graph_constant(graph, &tensor));
    whet_value *zero = wh_reshape(graph, wh_number(graph, 0), WH_SHAPE(1, 1, 1, 1));
    whet_value *maps[] = {wh_broadcast(graph, zero, WH_SHAPE(2, 1, 2, 4)),
                          wh_broadcast(graph, zero, WH_SHAPE(2, 1, 2, 1))};
    whet_value *tokens =
        operand(test, WH_SHAPE(2, 10, 2 * (draw(test, 0, 1) ? 16 : draw(test, 3, 4))));
    return whet_op_deformable_attention(
        graph, tokens, grid, operand(test, WH_SHAPE(2, 3, 2, POINTS)), 2, maps, (int[]){3, 2});
}

static whet_value *positions_and_reshape_like(probe *test)
{
    wh_shape shape = draw_shape(test);
    whet_value *like = operand(test, shape);
    whet_value *x =
        whet_op_reshape_like(test->graph, operand(test, WH_SHAPE(wh_shape_count(&shape))), like);
    x = whet_op_multiply(
        test->graph, x,
        whet_op_cos(test->graph,
                    whet_op_positions(test->graph, like, draw(test, 0, shape.rank - 1))));
    return whet_op_add(test->graph, x, like);
}

static whet_value *softmax(probe *test)
{
    wh_shape shape = draw_shape(test);
    int axis = draw(test, 0, shape.rank - 1);
    return whet_op_softmax(test->graph, operand(test, shape), axis);
}

static whet_value *cross_entropy(probe *test)
{
    wh_shape logits = draw_image(test, 1);
    logits.dim[0]++;
    logits.dim[1]++;
    logits.rank = test->row->variant;
    wh_shape shape = wh_shape_make(logits.rank - 1, logits.dim + 1);
    shape.dim[0] = logits.dim[0];
    int32_t labels[4 * 7 * 7];
    /* All but the first may be -1, which does not count. */
    for (int64_t i = 0; i < wh_shape_count(&shape); i++)
        labels[i] = draw(test, i ? -1 : 0, (int)logits.dim[1] - 1);
    return whet_op_cross_entropy(test->graph, operand(test, logits),
                                 constant(test, labels, WHET_I32, shape));
}

static whet_value *views(probe *test)
{
    wh_shape shape = draw_image(test, 1);
    size_t shuffled[4];
    wh_shuffle(test->key, shuffled, 4);
    int order[] = {(int)shuffled[0], (int)shuffled[1], (int)shuffled[2], (int)shuffled[3]};
    whet_value *x = whet_op_transpose(test->graph, operand(test, shape), 4, order);
    if (test->row->variant)
        return whet_op_conv(test->graph, x,
                            weight(test, "weight", false, WH_SHAPE(4, whet_value_size(x, 1), 1, 1)),
                            NULL, NULL);
    x = whet_op_tanh(test->graph, whet_op_reshape(test->graph, x, 3, (int64_t[]){0, 0, -1}));
    return whet_op_reshape(test->graph, x, 2, (int64_t[]){-1, whet_value_size(x, -1)});
}

static whet_value *linear(probe *test)
{
    wh_shape shape = draw_shape(test);
    int64_t outputs = draw_channels(test);
    whet_value *x = operand(test, shape);
    whet_value *matrix =
        weight(test, "weight", false, WH_SHAPE(outputs, shape.dim[shape.rank - 1]));
    return whet_op_linear(test->graph, x, matrix,
                          draw(test, 0, 1) ? weight(test, "bias", false, WH_SHAPE(outputs)) : NULL);
}

enum {
    STRIDED = 1,
    DILATED = 2,
    LOPSIDED = 4,
    GROUPED = 8,
    DEPTHWISE = 16,
    POINTWISE = 32,
    CEIL = 64,
    COUNT_PADDING = 128,
    WIDE = 256
};

static whet_window draw_window(probe *test)
{
    int variant = test->row->variant;
    whet_window window;
    whet_window_init(&window, sizeof window, 1, 1, 0);
    for (int axis = 0; axis < 2; axis++) {
        window.size[axis] = variant & POINTWISE ? 1 : variant & WIDE ? 5 : draw(test, 2, 3);
        window.stride[axis] = variant & STRIDED ? draw(test, 2 - axis, 3) : 1;
        window.dilation[axis] = variant & DILATED ? draw(test, 1 + axis, 2) : 1;
        window.pad_before[axis] = draw(test, 0, window.size[axis] / 2);
        window.pad_after[axis] =
            variant & LOPSIDED ? !window.pad_before[axis] : window.pad_before[axis];
    }
    window.ceil_mode = variant & CEIL;
    window.count_padding = variant & COUNT_PADDING;
    return window;
}

static whet_value *convolution(probe *test)
{
    int variant = test->row->variant;
    whet_window window = draw_window(test);
    wh_shape shape = draw_image(test, variant & POINTWISE ? 1 : 5);
    int64_t inputs = variant & DEPTHWISE ? 1 : variant & GROUPED ? draw(test, 2, 8) : shape.dim[1];
    int64_t outputs = variant & DEPTHWISE ? draw(test, 1, 2)
                      : variant & GROUPED ? draw(test, 1, 8)
                                          : draw_channels(test);
    window.groups = variant & DEPTHWISE ? (int)shape.dim[1]
                    : variant & GROUPED ? draw(test, 2, 4)
                                        : 1;
    shape.dim[1] = inputs * window.groups;
    whet_value *x = operand(test, shape);
    whet_value *filters =
        weight(test, "weight", false,
               WH_SHAPE(outputs * window.groups, inputs, window.size[0], window.size[1]));
    return whet_op_conv(
        test->graph, x, filters,
        draw(test, 0, 1) ? weight(test, "bias", false, WH_SHAPE(outputs * window.groups)) : NULL,
        &window);
}

static whet_value *plain_conv(probe *test, whet_value *x, int64_t outputs, int size)
{
    whet_window window;
    whet_window_init(&window, sizeof window, size, 1, size / 2);
    whet_value *filters =
        weight(test, "weight", false, WH_SHAPE(outputs, whet_value_size(x, 1), size, size));
    filters = whet_op_multiply(test->graph, filters, wh_number(test->graph, 0.3 / size));
    return whet_op_conv(test->graph, x, filters, weight(test, "bias", false, WH_SHAPE(outputs)),
                        &window);
}

/* A GPU pads these to a multiple of 8. Were it to add zeros, the division would make them NaN. */
static whet_value *odd_channels(probe *test)
{
    whet_graph *graph = test->graph;
    int64_t inner = draw(test, 1, 21);
    whet_value *x = operand(test, WH_SHAPE(2, draw(test, 8, 12), 5, 4));
    whet_value *y = whet_op_tanh(graph, plain_conv(test, x, inner, 3));
    y = whet_op_divide(graph, y, weight(test, "positive_scale", false, WH_SHAPE(1, inner, 1, 1)));
    y = whet_op_add(graph, y, whet_op_silu(graph, plain_conv(test, y, inner, 1)));
    return plain_conv(test, whet_op_concat(graph, 2, (whet_value *[]){x, y}, 1), draw(test, 7, 9),
                      1);
}

static whet_value *pooling(probe *test)
{
    whet_window window = draw_window(test);
    return test->row->pool(test->graph, operand(test, draw_image(test, 5)), &window);
}

/* A buffer for a scale is never trained, but BatchNorm's statistics still are. */
static whet_value *normalise(probe *test, whet_value *x, bool trained_scale)
{
    wh_shape channels = WH_SHAPE(whet_value_size(x, 1));
    whet_value *scale = weight(test, "positive_scale", !trained_scale, channels);
    whet_value *bias = weight(test, "bias", false, channels);
    whet_value *mean = weight(test, "mean", true, channels);
    return whet_op_batch_norm(test->graph, x, scale, bias, mean,
                              weight(test, "positive_variance", true, channels), 1e-3F, 0.1F);
}

enum { IMAGES, ROWS, ONE_PIXEL, ONE_VALUE, TRANSPOSED_AFTER, FAR_FROM_ZERO };

static whet_value *batch_norm(probe *test)
{
    int variant = test->row->variant;
    wh_shape shape = draw_image(test, 2);
    if (variant == ROWS || variant == ONE_PIXEL || variant == ONE_VALUE)
        shape = (wh_shape){variant == ROWS ? 2 : 4,
                           {variant == ONE_VALUE ? 1 : draw(test, 4, 6), shape.dim[1], 1, 1}};
    whet_value *x = operand(test, shape);
    if (variant == FAR_FROM_ZERO)
        x = whet_op_add(test->graph, x, whet_graph_scalar(test->graph, 30));
    x = normalise(test, x, variant != ROWS);
    /* The gradient then arrives in another order than the input has. */
    return variant == TRANSPOSED_AFTER ? whet_op_transpose(test->graph, x, 4, (int[]){3, 0, 2, 1})
                                       : x;
}

/* What folds for inference and fuses for training. */
static whet_value *residual_block(probe *test)
{
    whet_window window;
    whet_window_init(&window, sizeof window, 3, 1, 1);
    wh_shape shape = draw_image(test, 3);
    whet_value *x = operand(test, shape);
    whet_value *y = whet_op_conv(
        test->graph, x, weight(test, "weight", false, WH_SHAPE(shape.dim[1], shape.dim[1], 3, 3)),
        NULL, &window);
    y = normalise(test, y, true);
    if (test->row->variant)
        x = normalise(
            test,
            whet_op_conv(test->graph, x,
                         weight(test, "weight", false, WH_SHAPE(shape.dim[1], shape.dim[1], 1, 1)),
                         NULL, NULL),
            true);
    return test->row->unary(test->graph, whet_op_add(test->graph, y, x));
}

static whet_value *clamp(whet_graph *graph, whet_value *x)
{
    return whet_op_clamp(graph, x, -0.3F, 0.6F);
}

/* Wide enough to pass the hard activations' corners at -3 and 3. */
static whet_value *wide_unary(probe *test)
{
    whet_value *x = operand(test, draw_shape(test));
    return test->row->unary(test->graph,
                            whet_op_multiply(test->graph, x, whet_graph_scalar(test->graph, 4)));
}

static whet_value *dropout(whet_graph *graph, whet_value *x)
{
    return whet_op_dropout(graph, x, 0.3F);
}

static whet_value *stochastic_depth(whet_graph *graph, whet_value *x)
{
    return whet_op_stochastic_depth(graph, x, 0.3F);
}

/* Parts differ in type and layout where some pass through a layer and some do not. */
static whet_value *concatenation(probe *test)
{
    wh_shape shape = draw_shape(test);
    int axis = draw(test, 0, 1) ? WH_MIN(1, shape.rank - 1) : draw(test, 0, shape.rank - 1);
    int count = draw(test, 1, 5);
    whet_value *parts[5];
    for (int i = 0; i < count; i++) {
        shape.dim[axis] = draw(test, 0, 1) ? 8 : draw(test, 1, 3);
        parts[i] = i == 1 ? weight(test, "x", false, shape) : operand(test, shape);
    }
    return whet_op_concat(test->graph, count, parts, axis);
}

/* Each layer reads all that came before it, so gradients meet in slices of slices. */
static whet_value *dense_block(probe *test)
{
    whet_value *x = operand(test, draw_image(test, 3));
    for (int i = 0; i < 2; i++) {
        whet_value *filters =
            weight(test, "weight", false, WH_SHAPE(8, whet_value_size(x, 1), 1, 1));
        whet_value *grown = whet_op_conv(
            test->graph, whet_op_tanh(test->graph, normalise(test, x, true)), filters, NULL, NULL);
        x = whet_op_concat(test->graph, 2, (whet_value *[]){x, grown}, 1);
    }
    return x;
}

static whet_value *squeeze_and_excite(probe *test)
{
    wh_shape shape = draw_image(test, 1);
    whet_value *x = operand(test, shape);
    whet_value *gate = whet_op_mean(test->graph, x, 2, (int[]){2, 3}, true);
    whet_value *filters = weight(test, "weight", false, WH_SHAPE(shape.dim[1], shape.dim[1], 1, 1));
    gate = whet_op_conv(test->graph, gate, filters,
                        weight(test, "bias", false, WH_SHAPE(shape.dim[1])), NULL);
    return whet_op_multiply(test->graph, x, whet_op_hard_sigmoid(test->graph, gate));
}

static whet_value *upsampled_cross_entropy(probe *test)
{
    enum { MOST_IMAGES = 3, MOST_ROWS = 9, MOST_COLUMNS = 40 };
    wh_shape logits = WH_SHAPE(0, 0, 0, 0);
    logits.dim[0] = draw(test, 1, MOST_IMAGES);
    logits.dim[1] = draw(test, 2, 19);
    logits.dim[2] = draw(test, 1, 4);
    logits.dim[3] = draw(test, 2, 5);
    whet_resizing how;
    whet_resizing_init(&how, sizeof how);
    how.mode = WHET_RESIZE_BILINEAR;
    how.align_corners = draw(test, 0, 1);
    how.size[0] = draw(test, 1, MOST_ROWS);
    how.size[1] = draw(test, 10, MOST_COLUMNS);
    wh_shape shape = WH_SHAPE(logits.dim[0], how.size[0], how.size[1]);
    int32_t labels[MOST_IMAGES * MOST_ROWS * MOST_COLUMNS];
    for (int64_t i = 0; i < wh_shape_count(&shape); i++)
        labels[i] = draw(test, i ? -1 : 0, (int)logits.dim[1] - 1);
    whet_value *upsampled = whet_op_resize(test->graph, operand(test, logits), &how);
    return whet_op_cross_entropy(test->graph, upsampled, constant(test, labels, WHET_I32, shape));
}

static whet_value *resizing(probe *test)
{
    whet_resizing how;
    whet_resizing_init(&how, sizeof how);
    how.mode = (whet_resize_mode)test->row->variant;
    how.align_corners = draw(test, 0, 1);
    how.size[0] = draw(test, 1, 20);
    how.scale[1] = draw(test, 1, 3) + 0.4;
    return whet_op_resize(test->graph, operand(test, draw_image(test, 1)), &how);
}

/* Metrics alone use it. It has no gradient, so the result also takes one from elsewhere. */
static whet_value *histogram(probe *test)
{
    whet_graph *graph = test->graph;
    whet_value *x = operand(test, draw_image(test, 4));
    whet_value *fixed = weight(test, "x", true, WH_SHAPE(3, 5, 17, 9));
    whet_value *counts = wh_histogram(graph, whet_op_argmax(graph, fixed, 1), 4);
    return whet_op_add(graph, whet_op_multiply(graph, counts, whet_graph_scalar(graph, 0.01F)),
                       whet_op_mean(graph, x, 0, NULL, false));
}

/* More nodes than one region has registers for. */
static whet_value *long_chain(probe *test)
{
    whet_value *x = operand(test, draw_shape(test));
    whet_value *y = x;
    for (int i = 0; i < 30; i++)
        y = whet_op_add(test->graph,
                        whet_op_multiply(test->graph, y,
                                         whet_graph_scalar(test->graph, 0.3F + 0.01F * (float)i)),
                        x);
    return y;
}

/* Functions that only imported graphs use. */
#define IMPORTED(name) \
    static whet_value *imported_##name(whet_graph *graph, whet_value *x) \
    { \
        return WH_MAP(graph, name, x); \
    }
IMPORTED(erf)
IMPORTED(expm1)

static whet_value *power(whet_graph *graph, whet_value *exponent, whet_value *base)
{
    return WH_MAP(graph, power, base, whet_op_tanh(graph, exponent));
}

static whet_value *layer_norm(probe *test)
{
    wh_shape shape = draw_shape(test);
    shape.dim[shape.rank - 1] += 4;
    wh_shape features = WH_SHAPE(shape.dim[shape.rank - 1]);
    whet_value *x = operand(test, shape);
    whet_value *scale = weight(test, "positive_scale", false, features);
    return whet_op_layer_norm(test->graph, x, scale, weight(test, "bias", false, features), 1e-3F);
}

/* Rows of many lengths, up to and past those that a GPU holds whole. */
static whet_value *long_rows(probe *test)
{
    whet_graph *graph = test->graph;
    int length = draw(test, 5, 140) * (draw(test, 0, 1) ? 8 : draw(test, 1, 4));
    wh_shape shape = WH_SHAPE(draw(test, 1, 3), draw(test, 1, 7), length);
    whet_value *x = operand(test, shape);
    x = whet_op_add(graph, x, operand(test, shape));
    whet_value *scale = weight(test, "positive_scale", false, WH_SHAPE(length));
    whet_value *y =
        whet_op_layer_norm(graph, x, scale, weight(test, "bias", false, WH_SHAPE(length)), 1e-3F);
    return whet_op_add(
        graph, whet_op_multiply(graph, whet_op_softmax(graph, y, 2), wh_number(graph, 10)), x);
}

/* Either side may lack an axis of matrices, or have one of size 1. */
static whet_value *batched_product(probe *test)
{
    wh_shape a = draw_image(test, 1);
    wh_shape b = WH_SHAPE(draw(test, 0, 1) ? a.dim[0] : 1, a.dim[1], a.dim[3], 0);
    b.dim[3] = draw_channels(test);
    a.dim[1] = draw(test, 0, 1) ? a.dim[1] : 1;
    int dropped = draw(test, 0, 2);
    whet_value *first = operand(test, a);
    return whet_op_matmul(test->graph, first,
                          operand(test, wh_shape_make(4 - dropped, b.dim + dropped)));
}

/* A size of 8 or 16 suits the fused kernels, and one of 12 does not. */
static whet_value *attention(probe *test)
{
    wh_shape shape = draw_image(test, 1);
    shape.dim[2] = draw(test, 1, 3);
    shape.dim[3] = 4 * draw(test, 2, 4);
    whet_value *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = operand(test, shape);
    return whet_op_attention(test->graph, parts[0], parts[1], parts[2], 0.4F);
}

static whet_value *slice_and_broadcast(probe *test)
{
    wh_shape shape = draw_shape(test);
    int axis = draw(test, 0, shape.rank - 1);
    shape.dim[axis] += 2;
    whet_value *x = operand(test, shape);
    whet_value *rest = whet_op_slice(test->graph, x, axis, 1, -1);
    whet_value *one = whet_op_slice(test->graph, x, axis, draw(test, 0, 2), 1);
    return whet_op_multiply(test->graph, rest, whet_op_broadcast(test->graph, one, rest));
}

static whet_value *transposed_convolution(probe *test)
{
    whet_window given = draw_window(test);
    wh_window window = {0};
    wh_shape shape = draw_image(test, 3);
    given.groups = shape.dim[1] % 2 ? 1 : 2;
    wh_read_window(test->graph, &given, &window);
    for (int axis = 0; axis < 2; axis++)
        window.input[axis] = (int)(shape.dim[2 + axis] - 1) * window.stride[axis] +
                             window.size[axis] - 2 * window.before[axis];
    whet_value *x = operand(test, shape);
    return wh_conv_transpose(
        test->graph, x,
        weight(test, "weight", false, WH_SHAPE(shape.dim[1], 3, window.size[0], window.size[1])),
        &window);
}

const operator_case operator_cases[] = {
    {"add", binary, .binary = whet_op_add},
    {"subtract", binary, .binary = whet_op_subtract},
    {"multiply", binary, .binary = whet_op_multiply},
    {"divide", binary, .binary = whet_op_divide, .variant = POSITIVE},
    {"maximum", binary, .binary = whet_op_maximum},
    {"minimum", binary, .binary = whet_op_minimum},
    {"negate", unary, .unary = whet_op_negate},
    {"abs", unary, .unary = whet_op_abs},
    {"exp", unary, .unary = whet_op_exp},
    {"log", unary, .unary = whet_op_log, .variant = POSITIVE},
    {"sqrt", unary, .unary = whet_op_sqrt, .variant = POSITIVE},
    {"relu", unary, .unary = whet_op_relu},
    {"sigmoid", unary, .unary = whet_op_sigmoid},
    {"tanh", unary, .unary = whet_op_tanh},
    {"clamp", unary, .unary = clamp},
    {"hard sigmoid", wide_unary, .unary = whet_op_hard_sigmoid},
    {"hard swish", wide_unary, .unary = whet_op_hard_swish},
    {"silu", wide_unary, .unary = whet_op_silu},
    {"dropout", unary, .unary = dropout},
    {"stochastic depth", unary, .unary = stochastic_depth},
    {"concatenation", concatenation, .variant = PLAIN},
    {"dense block", dense_block, .variant = PLAIN},
    {"squeeze and excite", squeeze_and_excite, .variant = PLAIN},
    {"bilinear resize", resizing, .variant = WHET_RESIZE_BILINEAR},
    {"nearest resize", resizing, .variant = WHET_RESIZE_NEAREST},
    {"bicubic resize", resizing, .variant = WHET_RESIZE_BICUBIC},
    {"gelu", wide_unary, .unary = whet_op_gelu},
    {"erf", unary, .unary = imported_erf},
    {"expm1", unary, .unary = imported_expm1},
    {"sin", unary, .unary = whet_op_sin},
    {"cos", unary, .unary = whet_op_cos},
    {"power", binary, .binary = power, .variant = POSITIVE},
    {"layer norm", layer_norm, .variant = PLAIN},
    {"layer norm and softmax over long rows", long_rows, .variant = PLAIN},
    {"batched product", batched_product, .variant = PLAIN},
    {"attention", attention, .variant = PLAIN},
    {"slice and broadcast", slice_and_broadcast, .variant = PLAIN},
    {"transposed conv", transposed_convolution, .variant = STRIDED},
    {"histogram", histogram, .variant = PLAIN},
    {"a long chain", long_chain, .variant = PLAIN},
    {"sum", reduction, .reduce = whet_op_sum},
    {"mean", reduction, .reduce = whet_op_mean},
    {"max", reduction, .reduce = whet_op_max},
    {"a long mean", long_reduction, .reduce = whet_op_mean},
    {"a long max", long_reduction, .reduce = whet_op_max},
    {"top-k and argmax", top_k, .variant = PLAIN},
    {"the best class", best_class, .variant = PLAIN},
    {"a long top-k", long_top_k, .variant = PLAIN},
    {"gather", gather, .variant = PLAIN},
    {"scatter", scatter, .variant = PLAIN},
    {"bilinear grid sample", grid_sample, .variant = WHET_RESIZE_BILINEAR},
    {"bicubic grid sample", grid_sample, .variant = WHET_RESIZE_BICUBIC},
    {"deformable attention", deformable_attention, .variant = PLAIN},
    {"positions and reshape like", positions_and_reshape_like, .variant = PLAIN},
    {"softmax", softmax, .variant = PLAIN},
    {"cross-entropy", cross_entropy, .variant = 2},
    {"cross-entropy per pixel", cross_entropy, .variant = 4},
    {"cross-entropy of upsampled logits", .build = upsampled_cross_entropy},
    {"transpose and reshape", views, .variant = 0},
    {"transpose into conv", views, .variant = 1},
    {"linear", linear, .variant = PLAIN},
    {"conv", convolution, .variant = PLAIN},
    {"conv 1x1", convolution, .variant = POINTWISE},
    {"conv 1x1 strided", convolution, .variant = POINTWISE | STRIDED},
    {"convs over odd channels", odd_channels, .variant = PLAIN},
    {"conv strided", convolution, .variant = STRIDED},
    {"conv dilated", convolution, .variant = DILATED},
    {"conv with uneven padding", convolution, .variant = LOPSIDED | STRIDED},
    {"conv grouped", convolution, .variant = GROUPED},
    {"conv depthwise", convolution, .variant = DEPTHWISE | STRIDED},
    {"conv depthwise 5x5", convolution, .variant = DEPTHWISE | WIDE},
    {"conv with everything", convolution, .variant = STRIDED | DILATED | LOPSIDED | GROUPED},
    {"max pool", pooling, .pool = whet_op_max_pool, .variant = STRIDED},
    {"max pool with everything", pooling, .pool = whet_op_max_pool,
     .variant = STRIDED | DILATED | LOPSIDED | CEIL},
    {"average pool", pooling, .pool = whet_op_average_pool, .variant = STRIDED | CEIL},
    {"average pool counting padding", pooling, .pool = whet_op_average_pool,
     .variant = STRIDED | LOPSIDED | CEIL | COUNT_PADDING},
    {"batch norm", batch_norm, .variant = IMAGES},
    {"batch norm of rows", batch_norm, .variant = ROWS},
    {"batch norm of one pixel", batch_norm, .variant = ONE_PIXEL},
    {"batch norm with fixed statistics", batch_norm, .variant = ONE_VALUE},
    {"batch norm before a transpose", batch_norm, .variant = TRANSPOSED_AFTER},
    {"batch norm far from zero", batch_norm, .variant = FAR_FROM_ZERO},
    {"residual block", residual_block, .unary = whet_op_relu},
    {"residual block with a projection", residual_block, .unary = whet_op_tanh, .variant = 1},
};

const size_t operator_case_count = WH_COUNT(operator_cases);
