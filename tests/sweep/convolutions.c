/* Draws one convolution or matmul, or one of its gradients, with an epilogue. Each algorithm that
 * accepts it is forced in turn, and compared with the reference. */
#include "sweep.h"

#include "ops/layers/integer.h"
#include "ops/ops.h"
#include "runtime/compare.h"

enum { MAX_INPUTS = 12 };

typedef enum direction { FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT, POOL_GRADIENT } direction;

typedef struct conv_case {
    whet_precision precision;
    direction direction;
    image_batch images;
    int inputs;
    int outputs;
    whet_window window;
    int epilogue;
    int activation;
    bool keeps_result;     /* something else reads it too, so it is stored */
    bool constant_weights; /* as in inference, where a backend may pack them once */
    bool is_matmul;        /* with a row for each pixel */
    bool is_integer;
    int zero;
    uint64_t key;
} conv_case;

/* A graph being built, with random data for its inputs. */
typedef struct problem {
    const conv_case *drawn;
    whet_graph *graph;
    whet_dtype dtype;
    whet_tensor inputs[MAX_INPUTS];
    size_t input_count;
} problem;

static whet_tensor random_tensor(problem *made, whet_dtype dtype, wh_shape shape, float scale)
{
    int64_t count = wh_shape_count(&shape);
    void *data = wh_graph_allocate(made->graph, (size_t)count, wh_dtype_size(dtype));
    uint64_t key = wh_mix(made->drawn->key, made->graph->values.count);
    for (int64_t i = 0; data && i < count; i++) {
        float value = scale * (float)(3.4 * wh_uniform(key, (uint64_t)i) - 1.6);
        wh_store_floats(data, dtype, i, 1, &value, 1);
    }
    return wh_tensor_over(data, dtype, &shape);
}

static whet_value *add_input(problem *made, whet_dtype dtype, wh_shape shape, float scale)
{
    whet_tensor *tensor = &made->inputs[made->input_count++];
    *tensor = random_tensor(made, dtype, shape, scale);
    tensor->layout = shape.rank == 4 ? WHET_LAYOUT_CHANNELS_LAST : WHET_LAYOUT_PLAIN;
    return wh_input_like(made->graph, tensor);
}

static whet_value *image_like(problem *made, const whet_value *y)
{
    return add_input(made, made->dtype, y->shape, 1);
}

static whet_value *per_channel(problem *made, const whet_value *y)
{
    int64_t channels = y->shape.dim[1];
    return add_input(made, WHET_F32,
                     y->shape.rank == 4 ? WH_SHAPE(1, channels, 1, 1) : WH_SHAPE(channels), 1);
}

static void add_output(problem *made, whet_value *value)
{
    char name[24];
    snprintf(name, sizeof name, "output %zu", made->graph->outputs.count);
    whet_graph_output(made->graph, name, value);
}

/* An output would be plain f32. A pool that reads it leaves a value as it is inside a network. */
static void keep(problem *made, whet_value *image)
{
    whet_window sparse;
    if (image && image->shape.rank == 2)
        image = wh_reshape(made->graph, image,
                           WH_SHAPE(1, 1, image->shape.dim[0], image->shape.dim[1]));
    whet_window_init(&sparse, sizeof sparse, 1, 50, 0);
    add_output(made, whet_op_average_pool(made->graph, image, &sparse));
}

/* ---- Epilogues, after those of real networks ---- */

static whet_value *activate(problem *made, whet_value *x)
{
    static whet_value *(*const functions[])(whet_graph *, whet_value *) = {
        whet_op_relu, whet_op_hard_swish, whet_op_silu, whet_op_gelu};
    size_t which = (size_t)made->drawn->activation % (WH_COUNT(functions) + 1);
    return which < WH_COUNT(functions) ? functions[which](made->graph, x)
                                       : whet_op_clamp(made->graph, x, 0, 1);
}

static void bias_and_activation(problem *made, whet_value *y)
{
    keep(made, activate(made, WH_MAP(made->graph, add, y, per_channel(made, y))));
}

static void residual(problem *made, whet_value *y)
{
    whet_value *biased = WH_MAP(made->graph, add, y, per_channel(made, y));
    keep(made, whet_op_relu(made->graph, WH_MAP(made->graph, add, biased, image_like(made, y))));
}

static void linear_residual(problem *made, whet_value *y)
{
    keep(made, WH_MAP(made->graph, add, WH_MAP(made->graph, add, y, per_channel(made, y)),
                      image_like(made, y)));
}

static void requantize(problem *made, whet_value *y)
{
    whet_graph *graph = made->graph;
    whet_value *zero = wh_number(graph, made->drawn->activation);
    whet_value *bytes = WH_MAP(graph, quantize, WH_MAP(graph, add, y, per_channel(made, y)),
                               wh_number(graph, 64), zero);
    whet_window window;
    whet_window_init(&window, sizeof window, 3, 2, 1);
    keep(made,
         whet_op_max_pool(graph, WH_MAP(graph, dequantize, bytes, wh_number(graph, 1.0 / 64), zero),
                          &window));
}

static void statistics(problem *made, whet_value *y)
{
    wh_node *moments = wh_statistics(made->graph, y, wh_all_axes(y) & ~2U);
    for (int i = 0; moments && i < 2; i++)
        add_output(made, moments->out[i]);
}

static void squeeze(problem *made, whet_value *y)
{
    whet_value *active = activate(made, WH_MAP(made->graph, add, y, per_channel(made, y)));
    whet_value *sums = wh_sum(made->graph, active, wh_all_axes(y) & ~3U);
    keep(made, active);
    add_output(made, sums);
}

static void excite(problem *made, whet_value *y)
{
    wh_shape gates = WH_SHAPE(y->shape.dim[0], y->shape.dim[1], 1, 1);
    keep(made, WH_MAP(made->graph, multiply, y, add_input(made, made->dtype, gates, 1)));
}

/* ReLU's gradient, and the two sums that BatchNorm's needs. */
static void norm_gradient(problem *made, whet_value *y)
{
    whet_graph *graph = made->graph;
    whet_value *x = image_like(made, y);
    whet_value *mean = per_channel(made, y);
    whet_value *gain = per_channel(made, y);
    whet_value *normal = WH_MAP(graph, normalise, x, mean, gain, gain, mean);
    whet_value *dy = WH_MAP(graph, where_positive, y, normal);
    whet_value *plain = wh_sum(graph, dy, wh_all_axes(y) & ~2U);
    whet_value *centred =
        wh_sum(graph, WH_MAP(graph, centred_product, dy, x, mean), wh_all_axes(y) & ~2U);
    keep(made, dy);
    add_output(made, plain);
    add_output(made, centred);
}

static void residual_norm_gradient(problem *made, whet_value *y)
{
    norm_gradient(made, WH_MAP(made->graph, add, y, image_like(made, y)));
}

static const struct {
    const char *name;
    void (*add)(problem *made, whet_value *y);
    bool needs_images;
} epilogues[] = {
    {"nothing", .add = keep},
    {"a bias and an activation", .add = bias_and_activation},
    {"a residual", .add = residual},
    {"a residual with no activation", .add = linear_residual},
    {"statistics", .add = statistics},
    {"sums by image", squeeze, true},
    {"gates by image", excite, true},
    {"rounding to bytes", requantize, true},
    {"BatchNorm's gradient", .add = norm_gradient},
    {"a residual and BatchNorm's gradient", .add = residual_norm_gradient},
};

static whet_value *add_weight(problem *made, whet_dtype dtype, wh_shape filters, float scale)
{
    if (!made->drawn->constant_weights)
        return add_input(made, dtype, filters, scale);
    whet_tensor values = random_tensor(made, WHET_F32, filters, scale);
    return whet_graph_constant(made->graph, &values);
}

/* The like of a product, on bytes, and scaled back to about the same size. Operators ask for
 * floats, so the bytes get their type last. */
static whet_value *in_bytes(problem *made, const wh_node *product, float scale)
{
    whet_graph *graph = made->graph;
    whet_value *bytes[2];
    for (int i = 0; i < 2; i++) {
        whet_value *moved =
            WH_MAP(graph, multiply, product->in[i], wh_number(graph, i ? 70 / scale : 70));
        bytes[i] = WH_MAP(graph, round, WH_MAP(graph, add, moved, wh_number(graph, 124.3)));
    }
    whet_value *sums =
        wh_integer_product_like(graph, product, bytes[0], made->drawn->zero, bytes[1]);
    if (sums)
        bytes[0]->dtype = bytes[1]->dtype = WHET_U8;
    return WH_MAP(graph, multiply, sums, wh_number(graph, scale / 70 / 100));
}

static whet_value *multiply(problem *made, whet_value *x, wh_shape filters, float scale)
{
    whet_graph *graph = made->graph;
    if (made->drawn->is_matmul)
        filters = WH_SHAPE(filters.dim[0], filters.dim[1]);
    whet_value *weight = add_weight(made, made->dtype, filters, scale);
    whet_value *y = made->drawn->is_matmul
                        ? whet_op_linear(graph, x, weight, NULL)
                        : whet_op_conv(graph, x, weight, NULL, &made->drawn->window);
    return y && made->drawn->is_integer ? in_bytes(made, y->producer, scale) : y;
}

static void build(problem *made, const conv_case *drawn, wh_executor *executor)
{
    whet_graph *graph = wh_executor_graph(executor);
    CHECK(graph);
    *made = (problem){drawn, graph,
                      .dtype = drawn->precision == WHET_PRECISION_FP16   ? WHET_F16
                               : drawn->precision == WHET_PRECISION_BF16 ? WHET_BF16
                                                                         : WHET_F32};
    const whet_window *window = &drawn->window;
    image_batch images = drawn->images;
    whet_value *x = add_input(
        made, made->dtype,
        drawn->is_matmul
            ? WH_SHAPE((int64_t)images.count * images.height * images.width, drawn->inputs)
            : WH_SHAPE(images.count, drawn->inputs, images.height, images.width),
        1);
    if (!x)
        return;
    wh_shape filters =
        WH_SHAPE(drawn->outputs, drawn->inputs / window->groups, window->size[0], window->size[1]);
    float scale = 1 / sqrtf((float)wh_shape_span(&filters, 1, 4));
    x->needs_gradient = true;
    whet_value *y = drawn->direction == POOL_GRADIENT ? whet_op_max_pool(graph, x, window)
                                                      : multiply(made, x, filters, scale);
    if (y && drawn->direction != FORWARD) {
        whet_value *gradients[2];
        y->producer->op->gradient(graph, y->producer, image_like(made, y), gradients);
        y = gradients[drawn->direction == WEIGHT_GRADIENT];
    }
    if (!wh_graph_ok(graph) || !y)
        return;
    epilogues[drawn->epilogue].add(made, y);
    if (drawn->keeps_result)
        keep(made, y);
}

/* ---- Drawing ---- */

/* A GPU's own kernels take packs of 8. A CPU's take any number. */
static int draw_channels(sweep_case *test, int most)
{
    return draw_chance(test, is_on_gpu(test) ? 5 : 50) ? draw_scaled(test, 1, most)
                                                       : 8 * draw_scaled(test, 1, most / 8);
}

static void draw_window(sweep_case *test, whet_window *window)
{
    static const int sizes[] = {1, 2, 3, 3, 3, 3, 3, 3, 4, 5, 5, 7};
    static const int strides[] = {1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 4};
    static const int dilations[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 12};
    bool is_square = draw_chance(test, 85);
    for (int axis = 0; axis < 2; axis++) {
        bool copies = axis && is_square;
        window->size[axis] = copies ? window->size[0] : DRAW_FROM(test, sizes);
        window->stride[axis] = copies ? window->stride[0] : DRAW_FROM(test, strides);
        window->dilation[axis] = copies ? window->dilation[0] : DRAW_FROM(test, dilations);
        int reach = (window->size[axis] - 1) * window->dilation[axis];
        int padding = draw_chance(test, 75) ? reach / 2 : draw_between(test, 0, reach);
        window->pad_before[axis] = window->pad_after[axis] =
            copies ? window->pad_before[0] : padding;
    }
}

static void draw_layer(sweep_case *test, conv_case *drawn)
{
    whet_window *window = &drawn->window;
    int kind = draw_between(test, 0, 99);
    whet_window_init(window, sizeof *window, 1, 1, 0);
    drawn->inputs = draw_channels(test, kind < 30 ? 2048 : 640);
    drawn->outputs = draw_channels(test, kind < 30 ? 2048 : 640);
    drawn->is_matmul = kind < 12;
    if (kind >= 30)
        draw_window(test, window);
    if (kind >= 62 && kind < 82) {
        window->groups = drawn->outputs = drawn->inputs;
    } else if (kind >= 82 && kind < 86) {
        window->groups = draw_scaled(test, 2, 32);
        drawn->inputs = window->groups * draw_scaled(test, 1, 16);
        drawn->outputs = window->groups * draw_scaled(test, 1, 16);
    } else if (kind >= 86 && kind < 96) {
        static const int stems[] = {3, 3, 3, 4, 5, 7, 7, 8, 14, 16};
        int size = DRAW_FROM(test, stems);
        bool patches = size % 2 == 0;
        whet_window_init(window, sizeof *window, size, patches ? size : 2, patches ? 0 : size / 2);
        drawn->inputs = draw_chance(test, 70) ? 3 : draw_between(test, 1, 4);
        drawn->outputs = draw_channels(test, 256);
    } else if (kind >= 96) {
        int size = draw_between(test, 2, 5);
        whet_window_init(window, sizeof *window, size, draw_between(test, 1, 3),
                         draw_between(test, 0, size / 2));
        drawn->outputs = drawn->inputs;
        drawn->direction = POOL_GRADIENT;
    }
}

/* A GPU has integer kernels only for wide layers, and pads only with 0. The CPU's integer Winograd
 * needs whole vectors of channels. */
static void draw_integers(sweep_case *test, conv_case *drawn)
{
    const whet_window *window = &drawn->window;
    drawn->is_integer = test->device->info.integer_kernels && drawn->direction == FORWARD &&
                        window->groups == 1 && drawn->inputs > 4 && draw_chance(test, 30);
    drawn->zero = draw_chance(test, 50) ? 0 : draw_between(test, 0, 255);
    if (drawn->is_integer && !is_on_gpu(test) && window->size[0] == 3 && draw_chance(test, 70))
        drawn->inputs = 32 + drawn->inputs / 32 * 32;
    if (!drawn->is_integer || !is_on_gpu(test))
        return;
    drawn->inputs = 64 + drawn->inputs / 16 * 16;
    drawn->outputs = 48 + drawn->outputs / 8 * 8;
    if (window->pad_before[0] || window->pad_before[1])
        drawn->zero = 0;
}

static conv_case draw_case(sweep_case *test)
{
    static const direction directions[] = {FORWARD, FORWARD, INPUT_GRADIENT, INPUT_GRADIENT,
                                           WEIGHT_GRADIENT};
    conv_case drawn = {.key = test->key};
    drawn.precision = draw_precision(test);
    drawn.direction = DRAW_FROM(test, directions);
    draw_layer(test, &drawn);
    draw_integers(test, &drawn);
    const whet_window *window = &drawn.window;
    int least_side = 1;
    for (int axis = 0; axis < 2; axis++)
        least_side = WH_MAX(least_side, (window->size[axis] - 1) * window->dilation[axis] + 1 -
                                            2 * window->pad_before[axis]);
    /* The reference's time goes on elements, and on multiply-adds. A few cases are large enough
     * that each block of a GPU takes several tiles. */
    double taps = (double)window->size[0] * window->size[1] / window->stride[0] / window->stride[1];
    double cost = drawn.inputs + drawn.outputs +
                  drawn.inputs * taps * (0.1 + 0.002 * drawn.outputs / window->groups);
    double budget =
        draw_chance(test, is_on_gpu(test) ? 8 : 2) || test->settings->launch_only ? 8e6 : 4e5;
    drawn.images = draw_images(test, least_side, budget / cost);
    do
        drawn.epilogue = draw_between(test, 0, (int)WH_COUNT(epilogues) - 1);
    while ((drawn.is_matmul && epilogues[drawn.epilogue].needs_images) ||
           (!drawn.is_integer && epilogues[drawn.epilogue].add == requantize));
    drawn.activation = draw_between(test, 0, 99);
    drawn.keeps_result = drawn.epilogue > 0 &&
                         draw_chance(test, epilogues[drawn.epilogue].add == statistics ? 80 : 10);
    drawn.constant_weights = drawn.direction == FORWARD && draw_chance(test, 30);
    return drawn;
}

static void describe(sweep_case *test, const conv_case *drawn, const char *algorithm)
{
    static const char *const directions[] = {"convolution", "input gradient", "weight gradient",
                                             "pool gradient"};
    const whet_window *window = &drawn->window;
    snprintf(test->description, sizeof test->description,
             "%s%s in %s of %dx%dx%dx%d to %d channels in %d group(s), window %dx%d, stride %dx%d, "
             "dilation %dx%d, padding %dx%d, then %s%s, with %s",
             directions[drawn->direction], drawn->is_matmul ? " as a matmul" : "",
             drawn->is_integer ? "bytes" : wh_precision_name(drawn->precision), drawn->images.count,
             drawn->inputs, drawn->images.height, drawn->images.width, drawn->outputs,
             window->groups, window->size[0], window->size[1], window->stride[0], window->stride[1],
             window->dilation[0], window->dilation[1], window->pad_before[0], window->pad_before[1],
             epilogues[drawn->epilogue].name, drawn->keeps_result ? ", storing the result" : "",
             algorithm);
}

/* ---- Running ---- */

/* A bit for each of the backend's algorithms that it takes for this launch when asked to. */
static whet_status find_takers(const wh_executor *executor, const wh_launch *launch,
                               unsigned *takers)
{
    whet_device *device = executor->device;
    whet_status status = WHET_OK;
    intptr_t saved = wh_device_enter(device);
    for (int i = 0; status == WHET_OK && device->backend->algorithm(i); i++) {
        const char *name = device->backend->algorithm(i);
        wh_kernel *kernel = NULL;
        wh_prepare_request request = {launch->group,
                                      executor->precision,
                                      {true, true, name},
                                      executor->queue,
                                      launch->addresses};
        status = device->backend->prepare(device->state, &request, &kernel);
        if (status == WHET_OK && kernel->algorithm && strcmp(kernel->algorithm, name) == 0)
            *takers |= 1U << i;
        if (kernel)
            kernel->release(kernel);
    }
    return wh_device_leave(device, saved, status);
}

/* Runs the case with the executor's tuning. Unless `takers` is NULL, it is only compiled. */
static whet_status run(const conv_case *drawn, wh_executor *executor, unsigned *takers)
{
    problem made;
    wh_program *program;
    wh_executor_clear(executor);
    build(&made, drawn, executor);
    WH_TRY(wh_executor_compile(executor, made.graph, 0, &program));
    for (int i = 0; takers && i < program->launch_count; i++)
        if (program->launches[i].kernel->algorithm)
            WH_TRY(find_takers(executor, &program->launches[i], takers));
    if (takers)
        return WHET_OK;
    WH_TRY(wh_program_feed(program, made.inputs));
    return wh_program_run(program, NULL);
}

static whet_status force(sweep_case *test, const conv_case *drawn, wh_executor *executor,
                         whet_device *ref, const char *algorithm)
{
    wh_comparison comparison = {0};
    describe(test, drawn, algorithm ? algorithm : "its only kernel");
    executor->tuning.algorithm = algorithm;
    whet_status status = wh_comparison_open(&comparison, ref);
    if (!test->settings->launch_only)
        wh_comparison_watch(&comparison, executor);
    if (status == WHET_OK)
        status = run(drawn, executor, NULL);
    if (status == WHET_OK)
        status = judge_report(test, comparison.algorithms, comparison.failures);
    if (status == WHET_OK && algorithm && executor->observer &&
        !json_object_get(comparison.algorithms, algorithm))
        status = WH_FAIL(WHET_INTERNAL_ERROR, "the algorithm did not run");
    executor->observer = NULL;
    wh_comparison_close(&comparison);
    return status;
}

whet_status sweep_convolution(sweep_case *test)
{
    conv_case drawn = draw_case(test);
    whet_device_options options = test_device_options();
    whet_device *ref;
    wh_executor executor = {0};
    unsigned takers = 0;
    options.threads = 1;
    describe(test, &drawn, "any algorithm");
    WH_TRY(whet_device_open(&ref, "ref", &options));
    whet_status status = wh_executor_open(&executor, test->device, false, NULL);
    executor.precision = drawn.precision;
    executor.tuning.untuned = executor.tuning.trains = true;
    if (status == WHET_OK)
        status = run(&drawn, &executor, &takers);
    if (status == WHET_OK && !takers)
        status = force(test, &drawn, &executor, ref, NULL);
    for (int i = 0; status == WHET_OK && takers >> i; i++)
        if (takers >> i & 1)
            status = force(test, &drawn, &executor, ref, test->device->backend->algorithm(i));
    wh_executor_close(&executor);
    whet_device_free(ref);
    return status;
}
