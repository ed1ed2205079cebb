/* Predictors: images in any form, threads, shared weights and limits. */
#include "model/predict/predictor.h"
#include "runtime/compare.h"
#include "support.h"

typedef struct fixture {
    whet_device *device;
    whet_model *model;
    whet_predictor *predictor;
    small_batch data;
} fixture;

static void set_up(fixture *test, const char *device)
{
    test->device = open_or_skip(device, WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    test->model = small_model(3);
    OK(whet_predictor_create(&test->predictor, test->model, test->device, NULL));
    fill_small_batch(&test->data, 0, 2);
}

/* In the order that is least convenient for the library. */
static void tear_down(fixture *test)
{
    whet_device_free(test->device);
    whet_model_free(test->model);
    whet_predictor_free(test->predictor);
}

static const float *output_of(const whet_result *result, const char *name)
{
    whet_tensor tensor;
    OK(whet_result_get(result, name, &tensor));
    return tensor.data;
}

static void every_pixel_format_and_depth_gives_the_same_logits(void **state)
{
    enum { SIDE = 16, PADDED = SIDE + 3 };
    fixture test;
    set_up(&test, *state);
    OK(whet_model_set_preprocessing(test.model,
                                    &(whet_preprocessing){.struct_size = sizeof(whet_preprocessing),
                                                          .width = SIDE,
                                                          .height = SIDE,
                                                          .crop_fraction = 1,
                                                          .std = {64, 64, 64}}));
    uint8_t rgb[SIDE][SIDE][3];
    uint8_t bgra[SIDE][PADDED][4] = {0};
    uint16_t twelve_bits[SIDE][SIDE][3];
    float unit[SIDE][SIDE][3];
    for (int i = 0; i < SIDE * SIDE * 3; i++) {
        int y = i / 3 / SIDE;
        int x = i / 3 % SIDE;
        uint8_t value = (uint8_t)(wh_mix(0, (uint64_t)i) % 80 * (uint64_t)(i % 3 + 1));
        rgb[y][x][i % 3] = bgra[y][x][2 - i % 3] = value;
        twelve_bits[y][x][i % 3] = (uint16_t)(16 * value + 10);
        unit[y][x][i % 3] = (float)value / 255;
    }
    const whet_image images[] = {
        {.data = rgb, SIDE, SIDE, .dtype = WHET_U8},
        {.data = bgra, SIDE, SIDE, sizeof bgra[0], WHET_PIXEL_BGRA, WHET_U8},
        {.data = twelve_bits, SIDE, SIDE, .dtype = WHET_U16, .black = 10, .white = 4090},
        {.data = unit, SIDE, SIDE, .dtype = WHET_F32},
        {.data = rgb, SIDE, SIDE, .format = WHET_PIXEL_BGR, .dtype = WHET_U8},
    };
    const whet_result *result;
    OK(whet_predictor_run_images(test.predictor, images, WH_COUNT(images), &result));
    const float *logits = output_of(result, "logits");
    for (size_t i = 1; i < 4; i++)
        CHECK(wh_relative_error(logits + 3 * i, logits, 3) < 1e-5);
    CHECK(wh_relative_error(logits + 12, logits, 3) > 1e-2);

    whet_prediction top[3];
    OK(whet_result_top(result, 0, top, 3));
    CHECK(top[0].score >= top[1].score && top[1].score >= top[2].score);
    CHECK(fabsf(top[0].score / top[2].score - expf(logits[top[0].index] - logits[top[2].index])) <
          1e-3);
    FAILS(whet_result_top(result, 5, top, 1), WHET_INVALID_ARGUMENT, "no sample 5");
    FAILS(whet_predictor_run_images(
              test.predictor, &(whet_image){.data = rgb, 4, 4, 5, .dtype = WHET_U8}, 1, &result),
          WHET_INVALID_ARGUMENT, "image 0: its row stride is 5");
    tear_down(&test);
}

typedef struct worker {
    pthread_t thread;
    fixture *test;
    const float *expected;
    int agreed;
} worker;

static void *predict_many_times(void *argument)
{
    worker *self = argument;
    whet_predictor *predictor;
    const whet_result *result;
    whet_tensor logits;
    whet_predictor_create(&predictor, self->test->model, self->test->device, NULL);
    for (int i = 0; i < 20; i++)
        self->agreed +=
            whet_predictor_run(predictor, &self->test->data.input, 1, &result) == WHET_OK &&
            whet_result_get(result, "logits", &logits) == WHET_OK &&
            wh_relative_error(logits.data, self->expected, 6) == 0;
    whet_predictor_free(predictor);
    return NULL;
}

static void eight_threads_get_the_results_of_one(void **state)
{
    fixture test;
    set_up(&test, *state);
    float expected[6];
    worker workers[8];
    predict_logits(expected, test.model, test.device, &test.data.input);
    for (size_t i = 0; i < WH_COUNT(workers); i++) {
        workers[i] = (worker){.test = &test, .expected = expected};
        CHECK(pthread_create(&workers[i].thread, NULL, predict_many_times, &workers[i]) == 0);
    }
    for (size_t i = 0; i < WH_COUNT(workers); i++)
        pthread_join(workers[i].thread, NULL);
    for (size_t i = 0; i < WH_COUNT(workers); i++)
        assert_int_equal(workers[i].agreed, 20);
    tear_down(&test);
}

static void a_written_weight_shows_in_the_next_call(void **state)
{
    fixture test;
    set_up(&test, *state);
    const whet_result *result;
    OK(whet_predictor_run(test.predictor, &test.data.input, 1, &result));
    float before = output_of(result, "logits")[1];
    OK(whet_model_write(test.model, "fc.bias", (float[]){0, 5, 0}, 3));
    OK(whet_predictor_run(test.predictor, &test.data.input, 1, &result));
    CHECK(fabsf(output_of(result, "logits")[1] - before - 5) < 1e-5);
    tear_down(&test);
}

static void more_shapes_than_are_kept_still_work(void **state)
{
    fixture test;
    set_up(&test, *state);
    const whet_result *result;
    float first[6];
    predict_logits(first, test.model, test.device, &test.data.input);
    for (int side = 2; side < 2 * WH_MAX_PROGRAMS; side++) {
        whet_tensor other = wh_tensor_over(NULL, WHET_F32, &WH_SHAPE(1, 3, side, 40));
        OK(whet_predictor_prepare(test.predictor, &other, 1));
        OK(whet_predictor_run(test.predictor, &test.data.input, 1, &result));
        assert_memory_equal(output_of(result, "logits"), first, sizeof first);
    }
    tear_down(&test);
}

static void predictors_share_their_weights(void **state)
{
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_model *model;
    whet_predictor *predictors[2];
    size_t used[2];
    whet_tensor input = wh_tensor_over(NULL, WHET_F32, &WH_SHAPE(1, 3, 32, 32));
    OK(whet_model_open(&model, "resnet18", NULL));
    for (int i = 0; i < 2; i++) {
        OK(whet_predictor_create(&predictors[i], model, device, NULL));
        OK(whet_predictor_prepare(predictors[i], &input, 1));
        used[i] = atomic_load(&device->used_bytes);
    }
    CHECK(used[0] > 20000000 && used[1] - used[0] < used[0] / 2);
    whet_predictor_free(predictors[0]);
    whet_predictor_free(predictors[1]);
    assert_int_equal(atomic_load(&device->used_bytes), 0);
    whet_model_free(model);
    whet_device_free(device);
}

static void a_batch_past_a_limit_is_refused_and_a_smaller_one_works(void **state)
{
    fixture test;
    set_up(&test, *state);
    const whet_result *result;
    whet_tensor large = wh_tensor_over(NULL, WHET_F32, &WH_SHAPE(64, 3, 256, 256));
    whet_tensor huge = wh_tensor_over(NULL, WHET_F32, &WH_SHAPE(2100, 3, 256, 256));
    whet_tensor grey = wh_tensor_over(NULL, WHET_F32, &WH_SHAPE(1, 1, 16, 16));
    test.device->options.memory_limit = 64 << 20;
    OK(whet_predictor_run(test.predictor, &test.data.input, 1, &result));
    FAILS(whet_predictor_prepare(test.predictor, &large, 1), WHET_OUT_OF_MEMORY, "are free");
    FAILS(whet_predictor_prepare(test.predictor, &huge, 1), WHET_UNSUPPORTED, "over the limit");
    FAILS(whet_predictor_prepare(test.predictor, &grey, 1), WHET_INVALID_ARGUMENT,
          "must be f32 [?, 3, ?, ?]");
    OK(whet_predictor_run(test.predictor, &test.data.input, 1, &result));
    CHECK(isfinite(output_of(result, "embedding")[31]));
    tear_down(&test);
}

TEST_MAIN(ON_CPU_AND_CUDA(every_pixel_format_and_depth_gives_the_same_logits),
          ON_CPU_AND_CUDA(eight_threads_get_the_results_of_one),
          ON_CPU_AND_CUDA(a_written_weight_shows_in_the_next_call),
          ON_CPU_AND_CUDA(more_shapes_than_are_kept_still_work),
          ON_CPU_AND_CUDA(predictors_share_their_weights),
          ON_CPU_AND_CUDA(a_batch_past_a_limit_is_refused_and_a_smaller_one_works))
