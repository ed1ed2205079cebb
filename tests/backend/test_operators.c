/* Runs the operator table: each backend against `ref`, and `ref` against finite differences. Then
 * BatchNorm's corner cases and the histogram, against their definitions. */
#include "core/random.h"
#include "layers.h"
#include "operator_cases.h"
#include "ops/ops.h"
#include "runtime/compare.h"
#include "train/step/trainer.h"

enum { DEFAULT_SEEDS = 6, SAMPLES_PER_TENSOR = 8 };

typedef struct configuration {
    const char *device;
    whet_precision precision;
    whet_layout layout;
} configuration;

static uint64_t seed_count(void)
{
    const char *given = getenv("WHET_TEST_SEEDS");
    return given ? strtoull(given, NULL, 10) : DEFAULT_SEEDS;
}

static bool passes_check(whet_device *device, const operator_case *row, uint64_t seed, bool train)
{
    whet_model *model = case_model(row, seed);
    whet_check_options options;
    whet_check_options_init(&options, sizeof options);
    options.train = train;
    options.seed = seed;
    char *text;
    whet_status status = whet_check(&text, model, device, NULL, &options);
    bool passed = status == WHET_OK && strstr(text, "\"ok\": true");
    if (!passed)
        print_error("%s, seed %d, %s: %.900s\n", row->name, (int)seed,
                    train ? "training" : "inference", text ? text : whet_last_error());
    whet_text_free(text);
    whet_model_free(model);
    return passed;
}

static void every_case_agrees_with_ref(void **state)
{
    const configuration *how = *state;
    whet_device *device = open_or_skip(how->device, how->precision, how->layout);
    int failures = 0;
    for (size_t i = 0; i < operator_case_count; i++)
        for (uint64_t seed = 0; seed < seed_count(); seed++) {
            /* The untuned kernels double the work, so only one seed has them too. */
            device->options.always_tune = seed != 1;
            failures += !passes_check(device, &operator_cases[i], seed, false) +
                        !passes_check(device, &operator_cases[i], seed, true);
        }
    whet_device_free(device);
    assert_int_equal(failures, 0);
}

/* The pass that a GPU asks for, with the reference's kernels. */
static void padding_channels_changes_no_result(void **state)
{
    whet_device *device = open_or_skip("ref", WHET_PRECISION_FP16, WHET_LAYOUT_AUTO);
    device->info.channel_multiple = 8;
    int failures = 0;
    for (size_t i = 0; i < operator_case_count; i++) {
        const char *name = operator_cases[i].name;
        for (uint64_t seed = 0;
             (strstr(name, "conv") || strstr(name, "linear")) && seed < seed_count(); seed++)
            failures += !passes_check(device, &operator_cases[i], seed, false);
    }
    whet_device_free(device);
    assert_int_equal(failures, 0);
}

/* The case's loss, summed here in f64: only the outputs that an element moves add any rounding. */
static double loss_of(whet_trainer *trainer)
{
    whet_batch batch;
    whet_batch_init(&batch, sizeof batch);
    batch.inputs = &(whet_tensor){.data = &(float){0}};
    batch.input_count = 1;
    whet_tensor result;
    trainer->samples = 0; /* the same masks every time */
    OK(whet_trainer_accumulate(trainer, &batch, NULL));
    OK(whet_trainer_logits(trainer, &result));
    wh_shape shape = wh_tensor_shape(&result);
    size_t count = (size_t)wh_shape_count(&shape);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += pow((double)((const float *)result.data)[i] - case_target(i), 2);
    return sum / 2 / sqrt((double)count);
}

typedef struct sample {
    const char *name;
    size_t count;
    size_t index;
    double gradient;
    double typical; /* the root mean square of its tensor's gradient */
} sample;

static double slope(whet_trainer *trainer, const sample *at, float step)
{
    float *values = random_floats(at->count, 0);
    OK(whet_trainer_read(trainer, at->name, values, at->count));
    float centre = values[at->index];
    double losses[2];
    for (int side = 0; side < 2; side++) {
        values[at->index] = side ? centre + step : centre - step;
        OK(whet_trainer_write(trainer, at->name, values, at->count));
        losses[side] = loss_of(trainer);
    }
    values[at->index] = centre;
    OK(whet_trainer_write(trainer, at->name, values, at->count));
    free(values);
    return (losses[1] - losses[0]) / ((double)(centre + step) - (centre - step));
}

/* A long step may cross a kink and a short one drowns in f32's rounding, so any of these may match.
 * Their error is about 1e-4 when neither happens; a wrong rule is off by tenths at every step. */
static bool matches_a_slope(whet_trainer *trainer, const sample *at)
{
    static const float steps[] = {0x1p-6F, 0x1p-8F, 0x1p-10F, 0x1p-4F, 0x1p-12F, 0x1p-14F};
    for (size_t i = 0; i < WH_COUNT(steps); i++)
        if (fabs(slope(trainer, at, steps[i]) - at->gradient) <=
            2e-3 * (fabs(at->gradient) + at->typical) + 1e-5)
            return true;
    return false;
}

/* Picks elements of each parameter, always including the one with the largest gradient. */
static size_t take_samples(whet_trainer *trainer, const whet_graph *graph, sample *samples)
{
    size_t taken = 0;
    for (size_t i = 0; i < graph->weights.count; i++) {
        const whet_value *weight = graph->weights.items[i];
        size_t count = (size_t)wh_shape_count(&weight->shape);
        if (weight->kind != WH_PARAMETER)
            continue;
        float *gradient = random_floats(count, 0);
        OK(whet_trainer_read_gradient(trainer, weight->name, gradient, count));
        double squares = 0;
        size_t largest = 0;
        for (size_t j = 0; j < count; j++) {
            squares += (double)gradient[j] * gradient[j];
            largest = fabsf(gradient[j]) > fabsf(gradient[largest]) ? j : largest;
        }
        for (size_t j = 0; j < WH_MIN(count, SAMPLES_PER_TENSOR); j++) {
            size_t index = j ? wh_mix(i, j) % count : largest;
            samples[taken++] = (sample){weight->name, count, index, gradient[index],
                                        sqrt(squares / (double)count)};
        }
        free(gradient);
    }
    return taken;
}

static int count_wrong_gradients(whet_device *device, const operator_case *row, uint64_t seed,
                                 bool *any_gradient)
{
    whet_model *model = case_model(row, seed);
    whet_trainer *trainer;
    sample samples[16 * SAMPLES_PER_TENSOR];
    OK(whet_trainer_create(&trainer, model, device, NULL));
    loss_of(trainer);
    size_t count = take_samples(trainer, model->graph, samples);
    int wrong = 0;
    for (size_t i = 0; i < count; i++) {
        *any_gradient |= samples[i].gradient != 0;
        if (matches_a_slope(trainer, &samples[i]))
            continue;
        print_error("%s, seed %d: element %zu of %s has gradient %g and slope %g\n", row->name,
                    (int)seed, samples[i].index, samples[i].name, samples[i].gradient,
                    slope(trainer, &samples[i], 0x1p-8F));
        wrong++;
    }
    whet_trainer_free(trainer);
    whet_model_free(model);
    return wrong;
}

static void every_gradient_matches_finite_differences(void **state)
{
    whet_device *device = open_or_skip("ref", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    int wrong = 0;
    for (size_t i = 0; i < operator_case_count; i++) {
        bool any_gradient = false;
        for (uint64_t seed = 0; seed < seed_count(); seed++)
            wrong += count_wrong_gradients(device, &operator_cases[i], seed, &any_gradient);
        CHECK(any_gradient);
    }
    whet_device_free(device);
    assert_int_equal(wrong, 0);
}

/* ---- Against definitions ---- */

enum { MOST_ELEMENTS = 256 };

/* An image "x" goes through BatchNorm. The loss is the sum of the result times "dy". */
typedef struct norm_problem {
    wh_shape shape;
    bool dy_channels_last;
    bool pooled; /* before BatchNorm */
} norm_problem;

static whet_model *norm_model(const norm_problem *problem)
{
    whet_graph *graph;
    whet_model *model;
    OK(whet_graph_create(&graph));
    whet_value *x =
        whet_op_add(graph, whet_graph_parameter(graph, "x", WHET_INIT_HE, 4, problem->shape.dim),
                    whet_graph_input(graph, "offset", WHET_F32, 0, NULL));
    /* A pool of one pixel changes nothing but puts the image in the program's layout. */
    whet_window pixel;
    whet_window_init(&pixel, sizeof pixel, 1, 1, 0);
    x = whet_op_average_pool(graph, x, &pixel);
    whet_value *y =
        wh_norm_layer(graph, "norm", problem->pooled ? wh_global_pool(graph, x, true) : x);
    if (problem->dy_channels_last)
        y = whet_op_transpose(graph, y, 4, (int[]){0, 2, 3, 1});
    OK(whet_graph_status(graph));
    whet_value *dy = whet_graph_parameter(graph, "dy", WHET_INIT_HE, 4, y->shape.dim);
    whet_graph_output(graph, "result", y);
    whet_graph_output(graph, "loss",
                      whet_op_sum(graph, whet_op_multiply(graph, y, dy), 0, NULL, false));
    OK(whet_model_create(&model, graph, WHET_TASK_NONE, 1));
    whet_graph_free(graph);
    return model;
}

static whet_trainer *after_one_batch(whet_model *model, whet_device *device)
{
    whet_trainer *trainer;
    OK(whet_trainer_create(&trainer, model, device, NULL));
    loss_of(trainer);
    whet_model_free(model);
    return trainer;
}

/* Ioffe and Szegedy's gradient for one channel with a scale of 1, in f64. */
static void channel_gradient(const norm_problem *problem, int64_t channel, const float *x,
                             const float *dy, float *dx)
{
    int64_t channels = problem->shape.dim[1];
    int64_t pixels = problem->shape.dim[2] * problem->shape.dim[3];
    int64_t count = problem->shape.dim[0] * pixels;
    int64_t places[MOST_ELEMENTS];
    double slopes[MOST_ELEMENTS];
    double mean = 0;
    double mean_slope = 0;
    for (int64_t i = 0; i < count; i++) {
        places[i] = (i / pixels * channels + channel) * pixels + i % pixels;
        slopes[i] = dy[problem->dy_channels_last ? i * channels + channel : places[i]];
        mean += x[places[i]] / (double)count;
        mean_slope += slopes[i] / (double)count;
    }
    double variance = 1e-5;
    double covariance = 0;
    for (int64_t i = 0; i < count; i++) {
        variance += pow(x[places[i]] - mean, 2) / (double)count;
        covariance += (x[places[i]] - mean) * slopes[i] / (double)count;
    }
    for (int64_t i = 0; i < count; i++)
        dx[places[i]] =
            (float)((slopes[i] - mean_slope - (x[places[i]] - mean) * covariance / variance) /
                    sqrt(variance));
}

static void expect_norm_gradient(whet_device *device, const norm_problem *problem)
{
    float x[MOST_ELEMENTS];
    float dy[MOST_ELEMENTS];
    float got[MOST_ELEMENTS];
    float expected[MOST_ELEMENTS];
    size_t count = (size_t)wh_shape_count(&problem->shape);
    whet_trainer *trainer = after_one_batch(norm_model(problem), device);
    OK(whet_trainer_read(trainer, "x", x, count));
    OK(whet_trainer_read(trainer, "dy", dy, count));
    OK(whet_trainer_read_gradient(trainer, "x", got, count));
    whet_trainer_free(trainer);
    for (int64_t channel = 0; channel < problem->shape.dim[1]; channel++)
        channel_gradient(problem, channel, x, dy, expected);
    double error = wh_relative_error(got, expected, count);
    if (!(error < wh_error_limit(WHET_F32)))
        FAIL("the gradient of %s is off by %g", wh_show(&problem->shape).text, error);
}

static void batch_norm_gradients_hold_in_mixed_layouts_and_for_sides_of_one(void **state)
{
    const wh_shape shapes[] = {WH_SHAPE(2, 3, 4, 5), WH_SHAPE(2, 8, 3, 5), WH_SHAPE(2, 8, 1, 5),
                               WH_SHAPE(2, 8, 5, 1), WH_SHAPE(6, 8, 1, 1), WH_SHAPE(3, 1, 4, 5)};
    const whet_layout layouts[] = {WHET_LAYOUT_PLAIN, WHET_LAYOUT_CHANNELS_LAST};
    for (size_t i = 0; i < WH_COUNT(layouts); i++) {
        whet_device *device = open_or_skip(*state, WHET_PRECISION_F32, layouts[i]);
        for (size_t j = 0; j < 2 * WH_COUNT(shapes); j++)
            expect_norm_gradient(device, &(norm_problem){shapes[j / 2], .dy_channels_last = j % 2});
        whet_device_free(device);
    }
}

/* One value has no variance, so the running statistics stand in and stay as they are. */
static void one_value_per_channel_trains_with_the_running_statistics(void **state)
{
    enum { CHANNELS = 2, PIXELS = 6, COUNT = CHANNELS * PIXELS };
    const float means[CHANNELS] = {0.5F, -2};
    const float variances[CHANNELS] = {4, 0.25F};
    whet_device *device = open_or_skip(*state, WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    whet_model *model = norm_model(&(norm_problem){WH_SHAPE(1, CHANNELS, 2, 3), .pooled = true});
    OK(whet_model_write(model, "norm.running_mean", means, CHANNELS));
    OK(whet_model_write(model, "norm.running_var", variances, CHANNELS));
    whet_trainer *trainer = after_one_batch(model, device);

    float x[COUNT];
    float dx[COUNT];
    float dy[CHANNELS];
    float dscale[CHANNELS];
    OK(whet_trainer_read(trainer, "x", x, COUNT));
    OK(whet_trainer_read(trainer, "dy", dy, CHANNELS));
    OK(whet_trainer_read_gradient(trainer, "x", dx, COUNT));
    OK(whet_trainer_read_gradient(trainer, "norm.weight", dscale, CHANNELS));
    float expected_dx[COUNT];
    float expected_dscale[CHANNELS] = {0};
    for (int i = 0; i < COUNT; i++) {
        expected_dx[i] = dy[i / PIXELS] / sqrtf(variances[i / PIXELS] + 1e-5F) / PIXELS;
        expected_dscale[i / PIXELS] += expected_dx[i] * (x[i] - means[i / PIXELS]);
    }
    CHECK(wh_relative_error(dx, expected_dx, COUNT) < wh_error_limit(WHET_F32));
    CHECK(wh_relative_error(dscale, expected_dscale, CHANNELS) < wh_error_limit(WHET_F32));

    float kept[CHANNELS];
    OK(whet_trainer_read(trainer, "norm.running_mean", kept, CHANNELS));
    assert_memory_equal(kept, means, sizeof kept);
    OK(whet_trainer_read(trainer, "norm.running_var", kept, CHANNELS));
    assert_memory_equal(kept, variances, sizeof kept);
    whet_trainer_free(trainer);
    whet_device_free(device);
}

/* Runs of 1 to 40 equal values, some outside the bins. A second call must start from zero. */
static void a_histogram_counts_exactly(void **state)
{
    enum { BINS = 21, COUNT = 70001 };
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    float *values = random_floats(COUNT, 0);
    float expected[BINS] = {0};
    for (size_t i = 0, run = 0; i < COUNT; run++) {
        int bin = (int)(wh_mix(1, run) % (BINS + 4)) - 2;
        for (size_t end = WH_MIN(i + 1 + wh_mix(2, run) % 40, COUNT); i < end; i++) {
            values[i] = (float)bin;
            if (bin >= 0 && bin < BINS)
                expected[bin]++;
        }
    }
    whet_graph *graph;
    whet_model *model;
    whet_predictor *predictor;
    whet_tensor input = wh_tensor_over(values, WHET_F32, &WH_SHAPE(COUNT));
    OK(whet_graph_create(&graph));
    whet_graph_output(
        graph, "counts",
        wh_histogram(graph, whet_graph_input(graph, "x", WHET_F32, 1, input.shape), BINS));
    OK(whet_model_create(&model, graph, WHET_TASK_NONE, 0));
    OK(whet_predictor_create(&predictor, model, device, NULL));
    for (int call = 0; call < 3; call++) {
        const whet_result *result;
        whet_tensor counts;
        OK(whet_predictor_run(predictor, &input, 1, &result));
        OK(whet_result_get(result, "counts", &counts));
        assert_memory_equal(counts.data, expected, sizeof expected);
    }
    whet_predictor_free(predictor);
    whet_model_free(model);
    whet_graph_free(graph);
    whet_device_free(device);
    free(values);
}

#define IN_LAYOUT(device, precision, layout, label) \
    { \
        "every_case_agrees_with_ref on " device " " #precision " " label, \
            every_case_agrees_with_ref, NULL, NULL, &(configuration) \
        { \
            device, WHET_PRECISION_##precision, layout \
        } \
    }
#define IN_BOTH_LAYOUTS(device, precision) \
    IN_LAYOUT(device, precision, WHET_LAYOUT_CHANNELS_LAST, "NHWC"), \
        IN_LAYOUT(device, precision, WHET_LAYOUT_PLAIN, "NCHW")

TEST_MAIN(cmocka_unit_test(every_gradient_matches_finite_differences),
          cmocka_unit_test(padding_channels_changes_no_result), IN_BOTH_LAYOUTS("cpu", F32),
          IN_BOTH_LAYOUTS("cpu", BF16), IN_BOTH_LAYOUTS("cuda", F32), IN_BOTH_LAYOUTS("cuda", TF32),
          IN_BOTH_LAYOUTS("cuda", FP16), IN_BOTH_LAYOUTS("cuda", BF16),
          ON_CPU_AND_CUDA(batch_norm_gradients_hold_in_mixed_layouts_and_for_sides_of_one),
          ON_CPU_AND_CUDA(one_value_per_channel_trains_with_the_running_statistics),
          ON_CPU_AND_CUDA(a_histogram_counts_exactly))
