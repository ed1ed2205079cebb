/* The one table of operator cases. */
#include "operator_cases.h"

#include "core/random.h"
#include "model/model.h"
#include "ops/ops.h"

struct probe {
    const operator_case *row;
    whet_graph *graph;
    whet_value *offset;
    uint64_t key;
    uint64_t draws;
    bool through_layer;
};

/* ---- Drawing shapes and operands ---- */

static int draw(probe *test, int least, int most)
{
    return least + (int)(wh_mix(test->key, test->draws++) % (uint64_t)(most - least + 1));
}

/* Counts that fill a vector, and counts that do not. */
static int draw_channels(probe *test)
{
    static const int counts[] = {1, 3, 8, 16, 65};
    return counts[draw(test, 0, WH_COUNT(counts) - 1)];
}

static wh_shape draw_image(probe *test, int least_side)
{
    wh_shape shape = WH_SHAPE(draw(test, 1, 3), 0, 0, 0);
    shape.dim[1] = draw_channels(test);
    shape.dim[2] = draw(test, least_side, least_side + 6);
    shape.dim[3] = draw(test, least_side, least_side + 6);
    return shape;
}

static wh_shape draw_shape(probe *test)
{
    if (draw(test, 0, 1))
        return draw_image(test, 1);
    wh_shape shape = {.rank = draw(test, 1, WHET_MAX_RANK)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = shape.rank <= 2 ? draw_channels(test) : draw(test, 1, 3);
    return shape;
}

/* case_model gives weights whose names start with "positive" positive values. */
static whet_value *weight(probe *test, const char *kind, bool is_buffer, wh_shape shape)
{
    char name[32];
    snprintf(name, sizeof name, "%s%zu", kind, test->graph->weights.count);
    return (is_buffer ? whet_graph_buffer : whet_graph_parameter)(
        test->graph, name, WHET_INIT_ZEROS, shape.rank, shape.dim);
}

static whet_value *constant(probe *test, const void *data, whet_dtype dtype, wh_shape shape)
{
    whet_tensor tensor = wh_tensor_over(data, dtype, &shape);
    return whet_graph_constant(test->graph, &tensor);
}

/* A value that is not constant. For half the seeds it passes through an identity layer, after
 * which it has the program's 16-bit type and layout, as activations do in a real network. */
static whet_value *operand(probe *test, wh_shape shape)
{
    whet_value *x = whet_op_add(test->graph, weight(test, "x", false, shape), test->offset);
    if (!test->through_layer)
        return x;
    int64_t size = shape.dim[shape.rank == 4 ? 1 : shape.rank - 1];
    float *identity = wh_graph_allocate(test->graph, (size_t)(size * size), sizeof(float));
    for (int64_t i = 0; identity && i < size; i++)
        identity[i * size + i] = 1;
    if (shape.rank == 4)
        return whet_op_conv(test->graph, x,
                            constant(test, identity, WHET_F32, WH_SHAPE(size, size, 1, 1)), NULL,
                            NULL);
    return whet_op_linear(test->graph, x, constant(test, identity, WHET_F32, WH_SHAPE(size, size)),
                          NULL);
}

/* ---- The cases ---- */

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
    {"histogram", histogram, .variant = PLAIN},
    {"a long chain", long_chain, .variant = PLAIN},
    {"sum", reduction, .reduce = whet_op_sum},
    {"mean", reduction, .reduce = whet_op_mean},
    {"max", reduction, .reduce = whet_op_max},
    {"a long mean", long_reduction, .reduce = whet_op_mean},
    {"a long max", long_reduction, .reduce = whet_op_max},
    {"top-k and argmax", top_k, .variant = PLAIN},
    {"softmax", softmax, .variant = PLAIN},
    {"cross-entropy", cross_entropy, .variant = 2},
    {"cross-entropy per pixel", cross_entropy, .variant = 4},
    {"transpose and reshape", views, .variant = 0},
    {"transpose into conv", views, .variant = 1},
    {"linear", linear, .variant = PLAIN},
    {"conv", convolution, .variant = PLAIN},
    {"conv 1x1", convolution, .variant = POINTWISE},
    {"conv 1x1 strided", convolution, .variant = POINTWISE | STRIDED},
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

/* ---- From a case to a model ---- */

float case_target(size_t index)
{
    return 3 + wh_normal(7, index);
}

static whet_value *squared_error(probe *test, whet_value *result)
{
    whet_graph *graph = test->graph;
    size_t count = (size_t)wh_shape_count(&result->shape);
    float *targets = wh_graph_allocate(graph, count, sizeof *targets);
    for (size_t i = 0; targets && i < count; i++)
        targets[i] = case_target(i);
    whet_value *error =
        whet_op_subtract(graph, result, constant(test, targets, WHET_F32, result->shape));
    whet_value *scaled =
        whet_op_multiply(graph, error, whet_graph_scalar(graph, 0.5F / sqrtf((float)count)));
    return whet_op_sum(graph, whet_op_multiply(graph, error, scaled), 0, NULL, false);
}

static void fill_weights(whet_model *model, uint64_t key)
{
    for (size_t i = 0; i < model->graph->weights.count; i++) {
        const whet_value *value = model->graph->weights.items[i];
        size_t count = (size_t)wh_shape_count(&value->shape);
        float *values = random_floats(count, wh_mix(key, i));
        float gain = strncmp(value->name, "weight", 6) == 0
                         ? sqrtf((float)value->shape.dim[0] / (float)count)
                         : 0.7F;
        for (size_t j = 0; j < count; j++)
            values[j] = strncmp(value->name, "positive", 8) == 0 ? 0.5F + fabsf(values[j])
                                                                 : gain * values[j];
        OK(whet_model_write(model, value->name, values, count));
        free(values);
    }
}

whet_model *case_model(const operator_case *row, uint64_t seed)
{
    probe test = {
        .row = row, .key = wh_hash_text(0, row->name) + seed, .through_layer = seed % 3 != 2};
    OK(whet_graph_create(&test.graph));
    test.offset = whet_graph_input(test.graph, "offset", WHET_F32, 0, NULL);
    whet_value *result = row->build(&test);
    OK(whet_graph_status(test.graph));
    whet_graph_output(test.graph, "result", result);
    whet_graph_output(test.graph, "loss", squared_error(&test, result));
    /* A trainer's "logits" are the first output, and a case may have named others already. */
    wh_named_value *outputs = test.graph->outputs.items;
    wh_named_value first = outputs[0];
    outputs[0] = outputs[test.graph->outputs.count - 2];
    outputs[test.graph->outputs.count - 2] = first;

    whet_model *model;
    OK(whet_model_create(&model, test.graph, WHET_TASK_NONE, seed));
    whet_graph_free(test.graph);
    fill_weights(model, test.key);
    return model;
}
