/* Inspection from C: anomalies from callbacks, and large frames as tiles. */
#include "core/random.h"
#include "data/loader/focus.h"
#include "support.h"

#include <math.h>

enum { WIDTH = 150, HEIGHT = 100, GOOD = 24, FRAMES = GOOD + 1, SPOT = 12 };

static uint16_t frames[FRAMES][HEIGHT][WIDTH];

static bool is_in_spot(int x, int y)
{
    return abs(x - 110) < SPOT && abs(y - 30) < SPOT;
}

/* Noise of 12 bits. The last frame has a chequered spot. */
static whet_image frame(size_t index)
{
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            frames[index][y][x] =
                (uint16_t)(index == GOOD && is_in_spot(x, y)
                               ? 4095 * ((uint64_t)(x / 3 + y / 3) % 2)
                               : 1000 + wh_mix(wh_mix(index, (uint64_t)y), (uint64_t)x) % 200);
    return (whet_image){frames[index],     WIDTH,        HEIGHT, .format = WHET_PIXEL_GREY,
                        .dtype = WHET_U16, .white = 4095};
}

static whet_status give_frame(void *user, size_t index, whet_sample *sample)
{
    sample->image = frame(index);
    return WHET_OK;
}

static void set_size(whet_model *model, int side, whet_fit fit)
{
    whet_preprocessing input;
    whet_preprocessing_init(&input, sizeof input);
    input.width = input.height = side;
    input.fit = fit;
    OK(whet_model_set_preprocessing(model, &input));
}

static void expect_spot_found(whet_device *device, const char *backbone, whet_fit fit)
{
    static float heat[HEIGHT][WIDTH];
    whet_dataset_source source;
    whet_dataset_source_init(&source, sizeof source);
    source.task = WHET_TASK_ANOMALY;
    source.count = GOOD;
    source.read = give_frame;
    whet_dataset *data;
    whet_model *model;
    whet_model *tuned;
    whet_predictor *predictor;
    OK(whet_dataset_create(&data, &source, NULL));
    OK(whet_model_open(&model, backbone, NULL));
    set_size(model, 96, fit);
    OK(whet_finetune(&tuned, model, data, device, NULL));
    OK(whet_predictor_create(&predictor, tuned, device, NULL));

    const whet_result *result;
    whet_image images[] = {frame(0), frame(GOOD)};
    whet_anomaly verdicts[2];
    OK(whet_predictor_prepare_images(predictor, images, 2));
    OK(whet_predictor_run_images(predictor, images, 2, &result));
    OK(whet_result_anomaly(result, 0, &verdicts[0]));
    OK(whet_result_anomaly(result, 1, &verdicts[1]));
    CHECK(verdicts[1].anomalous && verdicts[1].score > 1.5F * verdicts[0].score);
    OK(whet_result_heat_map(result, 1, WIDTH, HEIGHT, *heat));
    CHECK(heat[30][110] > verdicts[1].threshold && heat[30][110] > 1.5F * heat[85][15]);
    FAILS(whet_result_anomaly(result, 2, verdicts), WHET_INVALID_ARGUMENT, "no sample 2");
    FAILS(whet_result_top(result, 0, &(whet_prediction){0}, 1), WHET_INVALID_ARGUMENT,
          "whet_result_anomaly");
    whet_predictor_free(predictor);
    whet_model_free(tuned);
    whet_model_free(model);
    whet_dataset_free(data);
}

static void good_frames_from_callbacks_teach_what_is_not(void **state)
{
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    expect_spot_found(device, "resnet18:width=25%,depths=1-1-1-1", WHET_FIT_STRETCH);
    expect_spot_found(device, "vit_tiny_patch16_224:width=33%,depth=25%", WHET_FIT_TILE);
    whet_device_free(device);
}

/* Its second class is whatever is brighter than the mean. */
static whet_model *thresholder(void)
{
    whet_graph *graph;
    whet_model *model;
    OK(whet_graph_create(&graph));
    whet_value *x = whet_graph_input(graph, "x", WHET_F32, 4, (int64_t[]){-1, 3, -1, -1});
    whet_value *zero = whet_graph_parameter(graph, "zero", WHET_INIT_ZEROS, 1, (int64_t[]){1});
    x = whet_op_slice(graph, x, 1, 0, 1);
    whet_graph_output(
        graph, "logits",
        whet_op_concat(graph, 2, (whet_value *[]){whet_op_multiply(graph, x, zero), x}, 1));
    OK(whet_model_create(&model, graph, WHET_TASK_SEGMENT, 0));
    whet_graph_free(graph);
    set_size(model, 32, WHET_FIT_TILE);
    return model;
}

static void tiles_keep_every_pixel_in_its_place(void **state)
{
    static int32_t mask[HEIGHT * WIDTH];
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_model *model = thresholder();
    whet_predictor *predictor;
    const whet_result *result;
    OK(whet_predictor_create(&predictor, model, device, NULL));
    /* The whole frame, and a part around the spot that is lower than a tile and bottom-up. */
    whet_image images[] = {frame(GOOD), frame(GOOD)};
    images[1].data = &frames[GOOD][40][80];
    images[1].width = 61;
    images[1].height = 20;
    images[1].row_stride = -sizeof frames[0][0];
    OK(whet_predictor_run_images(predictor, images, 2, &result));
    for (size_t i = 0; i < 2; i++) {
        OK(whet_result_mask(result, i, images[i].width, images[i].height, mask));
        for (int y = 0; y < images[i].height; y++)
            for (int x = 0; x < images[i].width; x++)
                CHECK(mask[y * images[i].width + x] ==
                      (frames[GOOD][i ? 40 - y : y][i ? 80 + x : x] == 4095));
    }
    FAILS(whet_result_mask(result, 2, WIDTH, HEIGHT, mask), WHET_INVALID_ARGUMENT, "no sample 2");

    whet_trainer *trainer;
    whet_batch batch;
    whet_batch_init(&batch, sizeof batch);
    whet_tensor targets = {mask, WHET_I32, .rank = 3, .shape = {1, 32, 32}};
    batch.images = images;
    batch.image_count = 1;
    batch.targets = &targets;
    OK(whet_trainer_create(&trainer, model, device, NULL));
    FAILS(whet_trainer_step(trainer, &batch, NULL), WHET_INVALID_ARGUMENT, "tiles of 32x32");
    whet_trainer_free(trainer);
    whet_predictor_free(predictor);
    whet_model_free(model);
    whet_device_free(device);
}

static void a_class_of_one_pixel_is_drawn_as_often_as_the_rest(void **state)
{
    enum { DRAWS = 3000 };
    static uint16_t classes[HEIGHT][WIDTH];
    classes[70][20] = 5;
    for (int x = 0; x < WIDTH; x++) {
        classes[10][x] = 2;
        classes[11][x] = WH_IGNORED;
    }
    wh_annotation annotation = {.mask = &(whet_image){classes, WIDTH, HEIGHT, .dtype = WHET_U16}};
    double counts[6] = {0};
    double lower_half = 0;
    for (uint64_t key = 0; key < DRAWS; key++) {
        wh_point point = wh_draw_focus(&annotation, &(wh_point){WIDTH, HEIGHT}, wh_mix(1, key));
        uint16_t drawn = classes[(int)point.y][(int)point.x];
        CHECK(drawn != WH_IGNORED);
        counts[drawn]++;
        lower_half += drawn == 0 && 2 * point.y >= HEIGHT;
    }
    /* Each limit is four standard deviations. */
    CHECK(fabs(counts[5] - DRAWS / 3.0) < 104 && fabs(counts[2] - DRAWS / 3.0) < 104);
    CHECK(fabs(lower_half / counts[0] - 0.51) < 0.064);
}

TEST_MAIN(ON_CPU_AND_CUDA(good_frames_from_callbacks_teach_what_is_not),
          ON_CPU_AND_CUDA(tiles_keep_every_pixel_in_its_place),
          cmocka_unit_test(a_class_of_one_pixel_is_drawn_as_often_as_the_rest))
