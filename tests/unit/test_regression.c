/* Regression from C: callbacks, a graph of one's own, and single steps. */
#include "support.h"

#include <math.h>

enum { SIDE = 4, IMAGES = 64 };

static uint8_t pixels[IMAGES][SIDE * SIDE];

static float depth_of(size_t index)
{
    return 5000 - 3 * (float)index;
}

static whet_status give_image(void *user, size_t index, whet_sample *sample)
{
    sample->image =
        (whet_image){pixels[index], SIDE, SIDE, .format = WHET_PIXEL_GREY, .dtype = WHET_U8};
    return WHET_OK;
}

/* The second value is known for every other image. `user` may hold a wrong first one. */
static void give_values(void *user, size_t index, float *values)
{
    values[0] = user ? *(float *)user : depth_of(index);
    if (index % 2)
        values[1] = 1e-3F * (float)index;
}

static whet_dataset_source source_of_values(void)
{
    static const char *const names[] = {"depth", "tilt"};
    for (size_t i = 0; i < IMAGES; i++)
        memset(pixels[i], 4 * (int)i, sizeof *pixels);
    whet_dataset_source source;
    whet_dataset_source_init(&source, sizeof source);
    source.task = WHET_TASK_REGRESS;
    source.classes = names;
    source.class_count = 2;
    source.count = IMAGES;
    source.read = give_image;
    source.values = give_values;
    return source;
}

/* Both values are linear in the mean pixel. */
static whet_model *linear_model(void)
{
    whet_graph *graph;
    whet_model *model;
    OK(whet_graph_create(&graph));
    whet_value *x =
        whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 1, SIDE, SIDE});
    x = whet_op_mean(graph, x, 2, (int[]){2, 3}, false);
    whet_value *weight =
        whet_graph_parameter(graph, "weight", WHET_INIT_ZEROS, 2, (int64_t[]){2, 1});
    whet_value *bias = whet_graph_parameter(graph, "bias", WHET_INIT_ZEROS, 1, (int64_t[]){2});
    whet_graph_output(graph, "logits", whet_op_linear(graph, x, weight, bias));
    OK(whet_model_create(&model, graph, WHET_TASK_REGRESS, 0));
    whet_graph_free(graph);
    return model;
}

static void expect_true_values(whet_model *model, whet_device *device)
{
    whet_predictor *predictor;
    const whet_result *result;
    whet_sample sample = {0};
    whet_tensor values;
    give_image(NULL, 10, &sample);
    OK(whet_predictor_create(&predictor, model, device, NULL));
    OK(whet_predictor_run_images(predictor, &sample.image, 1, &result));
    OK(whet_result_get(result, "values", &values));
    const float *row = values.data;
    /* Neighbouring images differ by 3 and by 0.001. */
    CHECK(fabsf(row[0] - depth_of(10)) < 0.3 && fabsf(row[1] - 0.01F) < 1e-4);
    FAILS(whet_result_top(result, 0, &(whet_prediction){0}, 1), WHET_INVALID_ARGUMENT, "values");
    whet_predictor_free(predictor);
}

/* Of image 10, at a rate of 0. */
static double loss_of_a_step(whet_trainer *trainer, const float *truth)
{
    whet_sample sample = {0};
    whet_tensor targets = {truth, WHET_F32, .rank = 2, .shape = {1, 2}};
    whet_batch batch;
    whet_step step;
    whet_batch_init(&batch, sizeof batch);
    whet_step_init(&step, sizeof step);
    give_image(NULL, 10, &sample);
    batch.images = &sample.image;
    batch.image_count = 1;
    batch.targets = &targets;
    OK(whet_trainer_set_rate(trainer, 0));
    OK(whet_trainer_step(trainer, &batch, &step));
    CHECK(!step.skipped);
    return step.loss;
}

static void values_from_callbacks_are_learnt_and_stay_in_their_units(void **state)
{
    whet_dataset_source source = source_of_values();
    whet_dataset_options no_split;
    whet_finetune_options options;
    whet_trainer_options steps;
    whet_dataset_options_init(&no_split, sizeof no_split);
    whet_finetune_options_init(&options, sizeof options);
    whet_trainer_options_init(&steps, sizeof steps);
    no_split.validation_fraction = 0;
    steps.rate = 0.01;
    steps.weight_decay = 0;
    options.trainer = &steps;
    options.batch_size = 8;
    whet_dataset *data;
    whet_device *device = open_or_skip("ref", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    whet_model *models[3] = {linear_model()};
    OK(whet_dataset_create(&data, &source, &no_split));
    OK(whet_finetune(&models[1], models[0], data, device, &options));
    OK(whet_model_save(models[1], scratch_path("linear").text));
    OK(whet_model_open(&models[2], scratch_path("linear").text, NULL));
    expect_true_values(models[1], device);
    expect_true_values(models[2], device);

    /* The depths are evenly spaced, 3 apart, which gives their variance. */
    double variance = 9.0 * (IMAGES * IMAGES - 1) / 12;
    whet_trainer *trainers[2];
    for (int i = 0; i < 2; i++)
        OK(whet_trainer_create(&trainers[i], models[i], device, NULL));
    CHECK(fabs(loss_of_a_step(trainers[1], (float[]){depth_of(10) + 100, NAN}) * variance / 1e4 -
               1) < 0.01);
    CHECK(loss_of_a_step(trainers[0], (float[]){3, 1}) == (9 + 1) / 2.0);
    OK(whet_trainer_save(trainers[1], scratch_path("step.safetensors").text));
    FAILS(whet_trainer_load(trainers[0], scratch_path("step.safetensors").text),
          WHET_INVALID_ARGUMENT, "scales its values otherwise");
    for (int i = 0; i < 3; i++) {
        whet_trainer_free(i < 2 ? trainers[i] : NULL);
        whet_model_free(models[i]);
    }
    whet_dataset_free(data);
    whet_device_free(device);
}

static void a_callbacks_bad_values_are_named(void **state)
{
    whet_dataset_source source = source_of_values();
    whet_dataset *data;
    source.user = &(float){NAN};
    FAILS(whet_dataset_create(&data, &source, NULL), WHET_INVALID_ARGUMENT,
          "image 0: all its values are NaN");
    source.user = &(float){INFINITY};
    FAILS(whet_dataset_create(&data, &source, NULL), WHET_UNSUPPORTED, "image 0: 'depth' is inf");
    source.values = NULL;
    FAILS(whet_dataset_create(&data, &source, NULL), WHET_INVALID_ARGUMENT, "values callback");
}

TEST_MAIN(cmocka_unit_test(values_from_callbacks_are_learnt_and_stay_in_their_units),
          cmocka_unit_test(a_callbacks_bad_values_are_named))
