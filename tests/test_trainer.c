/* Training a step at a time. The parity tests compare its numbers with PyTorch's. */
#include "runtime/compare.h"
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

TEST_MAIN(ON_CPU_AND_CUDA(one_batch_is_learnt_by_heart),
          ON_CPU_AND_CUDA(uneven_batches_accumulate_to_the_whole),
          ON_DEVICE(an_fp16_overflow_skips_the_step_and_halves_the_scale, "ref"),
          ON_DEVICE(an_fp16_overflow_skips_the_step_and_halves_the_scale, "cuda"),
          ON_CPU_AND_CUDA(a_rate_of_zero_and_frozen_layers_change_nothing),
          ON_CPU_AND_CUDA(a_label_is_valid_or_ignored_or_an_error))
