/* Whole fine-tuning runs, on folders of coloured squares. */
#include "support.h"

typedef struct fixture {
    whet_device *device;
    whet_model *model;
    whet_dataset *data;
    whet_trainer_options training;
    whet_finetune_options options;
    whet_progress last;
    int calls_left; /* until the callback cancels */
} fixture;

static bool on_progress(void *user, const whet_progress *progress)
{
    fixture *test = user;
    test->last = *progress;
    return --test->calls_left != 0;
}

static void set_up(fixture *test, const char *device)
{
    static const char *const names[] = {"red", "green", "blue"};
    *test = (fixture){.device = open_or_skip(device, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO),
                      .model = small_model(7)};
    for (int i = 0; i < 30; i++) {
        uint8_t colour[3] = {64, 64, 64};
        colour[i % 3] = 192;
        write_image(
            scratch_path("colours/%s/%s/%d.ppm", i < 21 ? "train" : "val", names[i % 3], i).text,
            20, 24, colour, (uint64_t)i);
    }
    OK(whet_dataset_open(&test->data, scratch_path("colours").text, NULL));
    whet_trainer_options_init(&test->training, sizeof test->training);
    whet_finetune_options_init(&test->options, sizeof test->options);
    test->training.rate = 0.005;
    test->options.batch_size = 8;
    test->options.trainer = &test->training;
    test->options.progress = on_progress;
    test->options.progress_user = test;
}

static void tear_down(fixture *test)
{
    whet_dataset_free(test->data);
    whet_model_free(test->model);
    whet_device_free(test->device);
}

static whet_status finetune(whet_model **tuned, fixture *test)
{
    return whet_finetune(tuned, test->model, test->data, test->device, &test->options);
}

static void colours_are_learnt_and_evaluated(void **state)
{
    fixture test;
    whet_model *tuned;
    char *text;
    set_up(&test, *state);
    FAILS(whet_evaluate(&text, test.model, test.data, test.device, NULL), WHET_INVALID_ARGUMENT,
          "no class 'blue'");
    OK(finetune(&tuned, &test));
    CHECK(test.last.stage == WHET_STAGE_EPOCH_END && test.last.epoch == 10 && test.last.top1 == 1);
    assert_string_equal(whet_model_class_name(tuned, 2), "red");
    OK(whet_evaluate(&text, tuned, test.data, test.device, NULL));
    json_t *report = parse_report(text);
    assert_int_equal(json_integer_value(json_object_get(report, "count")), 9);
    CHECK(json_number_value(json_object_get(report, "top1")) == 1);
    json_decref(report);
    whet_model_free(tuned);
    tear_down(&test);
}

static void the_callback_can_cancel(void **state)
{
    fixture test;
    whet_model *tuned;
    set_up(&test, *state);
    for (int calls = 1; calls <= 6; calls++) {
        test.calls_left = calls;
        FAILS(finetune(&tuned, &test), WHET_CANCELLED, "cancelled");
        CHECK(!tuned && test.last.epoch == 1);
    }
    tear_down(&test);
}

static void a_rate_far_too_high_is_an_error_not_a_broken_model(void **state)
{
    fixture test;
    whet_model *tuned;
    set_up(&test, *state);
    test.training.optimizer = WHET_OPTIMIZER_SGD;
    test.training.rate = 1e12;
    FAILS(finetune(&tuned, &test), WHET_DIVERGED, "lower the rate");
    tear_down(&test);
}

TEST_MAIN(ON_CPU_AND_CUDA(colours_are_learnt_and_evaluated),
          ON_DEVICE(the_callback_can_cancel, "cpu"),
          ON_CPU_AND_CUDA(a_rate_far_too_high_is_an_error_not_a_broken_model))
