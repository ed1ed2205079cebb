/* Training a step at a time. The parity tests compare its numbers with PyTorch's. */
#include "runtime/compare.h"
#include "runtime/device.h"
#include "support.h"

enum { HEAD_SIZE = 3 * 16, STEM_SIZE = 16 * 3 * 3 * 3 };

typedef struct fixture {
    whet_trainer_options options;
    whet_trainer *trainer;
    small_batch data;
    whet_step step;
} fixture;

static fixture defaults(void)
{
    fixture test = {.trainer = NULL};
    whet_trainer_options_init(&test.options, sizeof test.options);
    whet_step_init(&test.step, sizeof test.step);
    return test;
}

static void start(fixture *test, const char *name, whet_precision precision)
{
    whet_device *device = open_or_skip(name, precision, WHET_LAYOUT_AUTO);
    device->host.deterministic = true;
    whet_model *model = small_model(3);
    OK(whet_trainer_create(&test->trainer, model, device, &test->options));
    whet_model_free(model);
    whet_device_free(device);
    fill_small_batch(&test->data, 0, 8);
}

static void one_batch_is_learnt_by_heart(void **state)
{
    for (int optimizer = 0; optimizer < 2; optimizer++) {
        fixture test = defaults();
        test.options.optimizer = (whet_optimizer)optimizer;
        test.options.rate = 0.01;
        start(&test, *state, WHET_PRECISION_AUTO);
        OK(whet_trainer_step(test.trainer, &test.data.batch, &test.step));
        CHECK(test.step.loss > 0.9);
        for (int i = 0; i < 100; i++)
            OK(whet_trainer_step(test.trainer, &test.data.batch, i % 10 == 9 ? &test.step : NULL));
        CHECK(test.step.loss < 0.1);
        whet_trainer_free(test.trainer);
    }
}

/* With BatchNorm frozen, a sample's gradient does not depend on the rest of its batch. */
static void uneven_batches_accumulate_to_the_whole(void **state)
{
    fixture tests[] = {defaults(), defaults()};
    float gradients[2][STEM_SIZE];
    for (int i = 0; i < 2; i++) {
        fixture *test = &tests[i];
        test->options.freeze = "stem.norm,block.norm";
        start(test, *state, WHET_PRECISION_F32);
        for (int first = 0, count = i ? 7 : 8; first < 8; first += count, count = 1) {
            fill_small_batch(&test->data, first, count);
            OK(whet_trainer_accumulate(test->trainer, &test->data.batch, &test->step));
        }
        OK(whet_trainer_read_gradient(test->trainer, "stem.conv.weight", gradients[i], STEM_SIZE));
        whet_trainer_free(test->trainer);
    }
    CHECK(wh_relative_error(gradients[1], gradients[0], STEM_SIZE) < 1e-5);
    CHECK(fabs(tests[0].step.loss / tests[1].step.loss - 1) < 1e-5);
}

static void an_fp16_overflow_skips_the_step_and_halves_the_scale(void **state)
{
    fixture test = defaults();
    test.options.loss_scale = 0x1p24;
    start(&test, *state, WHET_PRECISION_FP16);
    float before[HEAD_SIZE];
    float after[HEAD_SIZE];
    OK(whet_trainer_read(test.trainer, "fc.weight", before, HEAD_SIZE));
    OK(whet_trainer_step(test.trainer, &test.data.batch, &test.step));
    OK(whet_trainer_read(test.trainer, "fc.weight", after, HEAD_SIZE));
    CHECK(test.step.skipped && test.step.loss_scale == 0x1p23);
    assert_memory_equal(before, after, sizeof before);
    for (int i = 0; i < 20 && test.step.skipped; i++)
        OK(whet_trainer_step(test.trainer, &test.data.batch, &test.step));
    OK(whet_trainer_read(test.trainer, "fc.weight", after, HEAD_SIZE));
    double moved = wh_relative_error(after, before, HEAD_SIZE);
    CHECK(!test.step.skipped && moved > 1e-3 && moved < 1);
    whet_trainer_free(test.trainer);
}

static void a_rate_of_zero_and_frozen_layers_change_nothing(void **state)
{
    fixture test = defaults();
    test.options.freeze = "stem";
    start(&test, *state, WHET_PRECISION_AUTO);
    float before[HEAD_SIZE];
    float after[HEAD_SIZE];
    OK(whet_trainer_step(test.trainer, &test.data.batch, NULL));
    OK(whet_trainer_read(test.trainer, "fc.weight", before, HEAD_SIZE));
    OK(whet_trainer_set_rate(test.trainer, 0));
    OK(whet_trainer_step(test.trainer, &test.data.batch, NULL));
    OK(whet_trainer_read(test.trainer, "fc.weight", after, HEAD_SIZE));
    assert_memory_equal(before, after, sizeof before);

    whet_model *snapshot;
    OK(whet_trainer_snapshot(&snapshot, test.trainer));
    OK(whet_model_read(snapshot, "stem.norm.running_mean", before, 16));
    OK(whet_model_read(snapshot, "block.norm.running_mean", after, 16));
    CHECK(before[0] == 0 && after[0] != 0);
    FAILS(whet_trainer_read_gradient(test.trainer, "stem.norm.bias", after, 16),
          WHET_INVALID_ARGUMENT, "frozen");
    whet_model_free(snapshot);
    whet_trainer_free(test.trainer);
}

static void a_label_is_valid_or_ignored_or_an_error(void **state)
{
    fixture test = defaults();
    test.options.freeze = "backbone";
    start(&test, *state, WHET_PRECISION_F32);
    test.data.labels[7] = 3;
    FAILS(whet_trainer_step(test.trainer, &test.data.batch, NULL), WHET_INVALID_ARGUMENT,
          "target 7 is 3");
    test.data.batch.ignore_label = 3;
    OK(whet_trainer_set_rate(test.trainer, 0));
    OK(whet_trainer_step(test.trainer, &test.data.batch, &test.step));
    double without_the_last = test.step.loss;
    fill_small_batch(&test.data, 0, 7);
    OK(whet_trainer_step(test.trainer, &test.data.batch, &test.step));
    CHECK(fabs(test.step.loss / without_the_last - 1) < 1e-5);
    whet_trainer_free(test.trainer);
}

static void an_infinite_weight_stops_training_at_its_node(void **state)
{
    fixture test = defaults();
    path checkpoint = scratch_path("before the fault");
    float stem[STEM_SIZE];
    float weights[16 * 16 * 3 * 3];
    start(&test, *state, WHET_PRECISION_FP16);
    OK(whet_trainer_step(test.trainer, &test.data.batch, &test.step));
    OK(whet_trainer_save(test.trainer, checkpoint.text));
    OK(whet_trainer_read(test.trainer, "block.conv.weight", weights, WH_COUNT(weights)));
    weights[77] = INFINITY;
    OK(whet_trainer_write(test.trainer, "block.conv.weight", weights, WH_COUNT(weights)));
    OK(whet_trainer_step(test.trainer, &test.data.batch, &test.step));
    OK(whet_trainer_step(test.trainer, &test.data.batch, &test.step));
    FAILS(whet_trainer_step(test.trainer, &test.data.batch, &test.step), WHET_DIVERGED,
          "is that of block.conv (");
    CHECK(test.step.loss_scale == 128 &&
          strstr(whet_last_error(), "'block.conv.weight' is not finite"));
    FAILS(whet_trainer_save(test.trainer, checkpoint.text), WHET_DIVERGED, "not finite");
    OK(whet_trainer_load(test.trainer, checkpoint.text));
    OK(whet_trainer_step(test.trainer, &test.data.batch, &test.step));
    OK(whet_trainer_read(test.trainer, "stem.norm.running_var", stem, 16));
    CHECK(!test.step.skipped && test.step.loss_scale == 1024 && isfinite(stem[0]));
    whet_trainer_free(test.trainer);
}

/* The checkpoint falls between two batches of the sixth step. */
static void ten_steps_equal_five_and_five_with_an_overflow_among_them(void **state)
{
    float weights[2][STEM_SIZE];
    for (int resumes = 0; resumes < 2; resumes++) {
        fixture test = defaults();
        int skipped = 0;
        test.options.loss_scale = 0x1p20;
        start(&test, *state, WHET_PRECISION_FP16);
        for (int i = 0; i < 10; i++) {
            fill_small_batch(&test.data, i, 4);
            OK(whet_trainer_accumulate(test.trainer, &test.data.batch, NULL));
            if (resumes && i == 5) {
                OK(whet_trainer_save(test.trainer, scratch_path("halfway").text));
                whet_trainer_free(test.trainer);
                start(&test, *state, WHET_PRECISION_FP16);
                OK(whet_trainer_load(test.trainer, scratch_path("halfway").text));
            }
            fill_small_batch(&test.data, 20 + i, 3);
            OK(whet_trainer_step(test.trainer, &test.data.batch, &test.step));
            skipped += test.step.skipped;
        }
        CHECK(skipped > 0 && skipped < 5);
        OK(whet_trainer_read(test.trainer, "stem.conv.weight", weights[resumes], STEM_SIZE));
        whet_trainer_free(test.trainer);
    }
    assert_memory_equal(weights[0], weights[1], sizeof weights[0]);
}

TEST_MAIN(ON_DEVICE(an_infinite_weight_stops_training_at_its_node, "ref"),
          ON_DEVICE(an_infinite_weight_stops_training_at_its_node, "cuda"),
          ON_DEVICE(ten_steps_equal_five_and_five_with_an_overflow_among_them, "ref"),
          ON_DEVICE(ten_steps_equal_five_and_five_with_an_overflow_among_them, "cuda"),
          ON_CPU_AND_CUDA(one_batch_is_learnt_by_heart),
          ON_CPU_AND_CUDA(uneven_batches_accumulate_to_the_whole),
          ON_DEVICE(an_fp16_overflow_skips_the_step_and_halves_the_scale, "ref"),
          ON_DEVICE(an_fp16_overflow_skips_the_step_and_halves_the_scale, "cuda"),
          ON_CPU_AND_CUDA(a_rate_of_zero_and_frozen_layers_change_nothing),
          ON_CPU_AND_CUDA(a_label_is_valid_or_ignored_or_an_error))
