/* Runs the operator table: each backend against `ref`, and `ref` against finite differences. */
#include "core/random.h"
#include "operator_cases.h"
#include "train/trainer.h"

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
        for (uint64_t seed = 0; seed < seed_count(); seed++)
            failures += !passes_check(device, &operator_cases[i], seed, false) +
                        !passes_check(device, &operator_cases[i], seed, true);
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

TEST_MAIN(cmocka_unit_test(every_gradient_matches_finite_differences), IN_BOTH_LAYOUTS("cpu", F32),
          IN_BOTH_LAYOUTS("cpu", BF16), IN_BOTH_LAYOUTS("cuda", F32), IN_BOTH_LAYOUTS("cuda", TF32),
          IN_BOTH_LAYOUTS("cuda", FP16), IN_BOTH_LAYOUTS("cuda", BF16))
