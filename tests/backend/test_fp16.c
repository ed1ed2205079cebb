/* The ends of fp16's range: zeros, and sums above its largest number, 65504. Each must give what
 * f32 gives, or an error that names the cause. */
#include "layers.h"
#include "runtime/compare.h"
#include "support.h"

#include <math.h>

enum { BATCH = 4, CHANNELS = 3, SIDE = 48, CLASSES = 3, SIZE = BATCH * CHANNELS * SIDE * SIDE };

typedef struct bench {
    whet_device *device;
    whet_model *model;
    float *values;
    whet_tensor input;
    whet_tensor targets;
    whet_batch batch;
    char warning[WH_MESSAGE_SIZE];
} bench;

static whet_model *build(whet_task task)
{
    whet_graph *graph;
    whet_model *model;
    OK(whet_graph_create(&graph));
    whet_value *x = whet_graph_input(graph, "image", WHET_F32, 4,
                                     (int64_t[]){WHET_UNKNOWN, CHANNELS, SIDE, SIDE});
    x = whet_op_relu(graph, wh_conv_layer(graph, "first", x, (wh_conv){64, .size = 3}));
    x = wh_conv_layer(graph, "second", x, (wh_conv){64, .size = 3});
    x = whet_op_relu(graph, wh_norm_layer(graph, "norm", x));
    whet_graph_output(graph, "logits",
                      task == WHET_TASK_SEGMENT
                          ? wh_conv_layer(graph, "head", x, (wh_conv){CLASSES, .size = 1})
                          : wh_linear_layer(graph, "fc", wh_global_pool(graph, x, false), CLASSES));
    OK(whet_model_create(&model, graph, task, 0));
    whet_graph_free(graph);
    return model;
}

static void keep_warning(void *warning, whet_log_level level, const char *message)
{
    if (level == WHET_LOG_WARNING)
        snprintf(warning, WH_MESSAGE_SIZE, "%s", message);
}

/* The input is noise about a mean. */
static void set_up(bench *on, const char *device, whet_task task, float mean)
{
    static const int32_t labels[BATCH] = {0, 1, 2, 0};
    whet_device_free(open_or_skip(device, WHET_PRECISION_FP16, WHET_LAYOUT_AUTO));
    whet_device_options options = test_device_options();
    options.precision = WHET_PRECISION_FP16;
    options.always_tune = true;
    options.log = keep_warning;
    options.log_user = on->warning;
    *on = (bench){.model = build(task), .values = random_floats(SIZE, 1)};
    OK(whet_device_open(&on->device, device, &options));
    for (int i = 0; i < SIZE; i++)
        on->values[i] = mean * (1 + fminf(fabsf(on->values[i]), 2) / 4);
    on->input = wh_tensor_over(on->values, WHET_F32, &WH_SHAPE(BATCH, CHANNELS, SIDE, SIDE));
    on->targets = wh_tensor_over((void *)labels, WHET_I32, &WH_SHAPE(BATCH));
    whet_batch_init(&on->batch, sizeof on->batch);
    on->batch.inputs = &on->input;
    on->batch.input_count = 1;
    on->batch.targets = &on->targets;
}

static void tear_down(bench *on)
{
    free(on->values);
    whet_model_free(on->model);
    whet_device_free(on->device);
}

/* Gives the first step that is not skipped while the loss scale settles. */
static whet_status train(const bench *on, whet_device *device, whet_step *step)
{
    whet_trainer *trainer;
    OK(whet_trainer_create(&trainer, on->model, device, NULL));
    whet_step_init(step, sizeof *step);
    whet_status status = WHET_OK;
    step->skipped = true;
    for (int i = 0; status == WHET_OK && step->skipped && i < 30; i++)
        status = whet_trainer_step(trainer, &on->batch, step);
    whet_trainer_free(trainer);
    return status;
}

static void expect_what_f32_gives(const char *device, float mean)
{
    bench on;
    set_up(&on, device, WHET_TASK_CLASSIFY, mean);
    whet_device *exact = open_or_skip("ref", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    float logits[2][BATCH * CLASSES];
    whet_step steps[2];
    for (int i = 0; i < 2; i++) {
        predict_logits(logits[i], on.model, i ? exact : on.device, &on.input);
        OK(train(&on, i ? exact : on.device, &steps[i]));
        CHECK(!steps[i].skipped);
    }
    CHECK(wh_relative_error(logits[0], logits[1], WH_COUNT(logits[0])) < 5e-3);
    CHECK(fabs(steps[0].loss / steps[1].loss - 1) < 5e-3);
    CHECK(fabs(steps[0].gradient_norm / steps[1].gradient_norm - 1) < 5e-2);
    assert_string_equal(on.warning, "");
    whet_device_free(exact);
    tear_down(&on);
}

static void an_input_of_zeros_gives_what_f32_gives(void **state)
{
    expect_what_f32_gives(*state, 0);
}

/* BatchNorm and the global pool each add up thousands of values of several hundred. */
static void large_sums_of_small_values_give_what_f32_gives(void **state)
{
    expect_what_f32_gives(*state, 300);
}

static const float overflowing_mean = 40000;

static void an_overflow_in_prediction_names_its_layer(void **state)
{
    for (int segments = 0; segments < 2; segments++) {
        bench on;
        whet_predictor *predictor;
        const whet_result *result;
        whet_prediction best;
        int32_t mask[SIDE * SIDE];
        set_up(&on, *state, segments ? WHET_TASK_SEGMENT : WHET_TASK_CLASSIFY, overflowing_mean);
        OK(whet_predictor_create(&predictor, on.model, on.device, NULL));
        OK(whet_predictor_run(predictor, &on.input, 1, &result));
        if (!strstr(on.warning, "starting from first (conv_forward") ||
            !strstr(on.warning, "65504"))
            FAIL("the warning is '%s'", on.warning);
        FAILS(segments ? whet_result_mask(result, 0, SIDE, SIDE, mask)
                       : whet_result_top(result, 0, &best, 1),
              WHET_DIVERGED, "fp16 overflowed; try bf16");
        whet_predictor_free(predictor);
        tear_down(&on);
    }
}

static void an_overflow_in_training_names_its_layer(void **state)
{
    bench on;
    whet_step step;
    set_up(&on, *state, WHET_TASK_CLASSIFY, overflowing_mean);
    FAILS(train(&on, on.device, &step), WHET_DIVERGED, "is that of first (conv_forward");
    CHECK(strstr(whet_last_error(), "use bf16"));
    tear_down(&on);
}

static void an_overflow_fails_an_evaluation_and_a_check(void **state)
{
    bench on;
    whet_dataset *data;
    whet_preprocessing preprocessing;
    char *text;
    set_up(&on, *state, WHET_TASK_CLASSIFY, 0);
    whet_preprocessing_init(&preprocessing, sizeof preprocessing);
    OK(whet_model_get_preprocessing(on.model, &preprocessing));
    for (int i = 0; i < CHANNELS; i++) {
        preprocessing.mean[i] = 0;
        preprocessing.std[i] = 1 / 60000.0F;
    }
    OK(whet_model_set_preprocessing(on.model, &preprocessing));
    OK(whet_dataset_synthetic(&data, WHET_TASK_CLASSIFY, 20, CLASSES, 0));
    FAILS(whet_evaluate(&text, on.model, data, on.device, NULL), WHET_DIVERGED, "fp16 overflowed");
    OK(whet_check(&text, on.model, on.device, NULL, NULL));
    CHECK(strstr(text, "\"ok\": false") && strstr(text, "\"overflow\": true"));
    whet_text_free(text);
    whet_dataset_free(data);
    tear_down(&on);
}

/* On a CPU, only the reference computes in fp16. */
#define IN_FP16(test) ON_DEVICE(test, "ref"), ON_DEVICE(test, "cuda")

TEST_MAIN(IN_FP16(an_input_of_zeros_gives_what_f32_gives),
          IN_FP16(large_sums_of_small_values_give_what_f32_gives),
          IN_FP16(an_overflow_in_prediction_names_its_layer),
          IN_FP16(an_overflow_in_training_names_its_layer),
          IN_FP16(an_overflow_fails_an_evaluation_and_a_check))
