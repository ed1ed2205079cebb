/* Detection through the three levels of the API, on red and green squares. */
#include "layers.h"
#include "support.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 64, HEIGHT = 48, STRIDE = 8, POSITIONS = WIDTH * HEIGHT / STRIDE / STRIDE };
enum { FRAMES = 40, MOST = 2 };

typedef struct frame {
    uint8_t pixels[HEIGHT][WIDTH][3];
    whet_box boxes[MOST];
    size_t count;
} frame;

static frame frames[FRAMES];
static const char *const classes[] = {"red", "green"};

/* A frame has no square, one in its left half, or one in each half. */
static void draw_frames(void)
{
    for (int i = 0; i < FRAMES; i++) {
        frame *made = &frames[i];
        made->count = (size_t)(i % 5 + 1) / 2;
        memset(made->pixels, 60, sizeof made->pixels);
        for (int j = 0; j < (int)made->count; j++) {
            int side = 14 + (i * 3 + j) % 7;
            int left = j * WIDTH / 2 + (i * 7) % 11;
            int top = (i * 5 + j * 13) % (HEIGHT - side);
            int class = (i + j) % 2;
            made->boxes[j] =
                (whet_box){{(float)left, (float)top, (float)(left + side), (float)(top + side)},
                           class,
                           WHET_BOX_ORDINARY};
            for (int pixel = 0; pixel < side * side; pixel++)
                made->pixels[top + pixel / side][left + pixel % side][class] = 220;
        }
    }
}

static whet_image image_of(const frame *shown)
{
    return (whet_image){.data = shown->pixels,
                        .width = WIDTH,
                        .height = HEIGHT,
                        .format = WHET_PIXEL_RGB,
                        .dtype = WHET_U8};
}

static whet_status read_frame(void *user, size_t index, whet_sample *sample)
{
    const frame *shown = (const frame *)user + index;
    sample->image = image_of(shown);
    sample->boxes = shown->boxes;
    sample->box_count = shown->count;
    return WHET_OK;
}

static whet_status open_frames(whet_dataset **data)
{
    whet_dataset_source source;
    whet_dataset_source_init(&source, sizeof source);
    source.task = WHET_TASK_DETECT;
    source.classes = classes;
    source.class_count = WH_COUNT(classes);
    source.count = FRAMES - 10;
    source.validation_count = 10;
    source.read = read_frame;
    source.user = frames;
    return whet_dataset_create(data, &source, NULL);
}

/* Each position gives a score for each class, and how far each edge is from its centre. */
static whet_model *own_detector(void)
{
    static float anchors[POSITIONS][4];
    for (int i = 0; i < POSITIONS; i++) {
        int row = i / (WIDTH / STRIDE);
        anchors[i][0] = ((float)(i % (WIDTH / STRIDE)) + 0.5F) * STRIDE;
        anchors[i][1] = ((float)row + 0.5F) * STRIDE;
        anchors[i][2] = anchors[i][3] = STRIDE;
    }
    whet_graph *graph;
    OK(whet_graph_create(&graph));
    whet_value *x =
        whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 3, HEIGHT, WIDTH});
    const char *const names[][2] = {{"a", "a.norm"}, {"b", "b.norm"}, {"c", "c.norm"}};
    for (int i = 0; i < 3; i++) {
        x = wh_conv_layer(graph, names[i][0], x, (wh_conv){16, 5, .stride = 2});
        x = whet_op_silu(graph, wh_norm_layer(graph, names[i][1], x));
    }
    x = whet_op_transpose(graph, whet_op_reshape(graph, x, 3, (int64_t[]){0, 0, -1}), 3,
                          (int[]){0, 2, 1});
    whet_graph_output(graph, "logits", wh_linear_layer(graph, "classes", x, 2));
    whet_graph_keep_f32(graph, true);
    whet_tensor grid = wh_tensor_over(anchors, WHET_F32, &WH_SHAPE(1, POSITIONS, 4));
    whet_value *places = whet_graph_constant(graph, &grid);
    whet_value *centres = whet_op_slice(graph, places, 2, 0, 2);
    whet_value *reach =
        whet_op_multiply(graph, whet_op_exp(graph, wh_linear_layer(graph, "edges", x, 4)),
                         whet_graph_scalar(graph, STRIDE));
    whet_value *corners[] = {whet_op_subtract(graph, centres, whet_op_slice(graph, reach, 2, 0, 2)),
                             whet_op_add(graph, centres, whet_op_slice(graph, reach, 2, 2, 2))};
    whet_graph_output(graph, "boxes", whet_op_concat(graph, 2, corners, 2));
    whet_graph_output(graph, "anchors", places);
    whet_model *model;
    OK(whet_model_create(&model, graph, WHET_TASK_DETECT, 0));
    whet_graph_free(graph);
    return model;
}

static double step_on(whet_trainer *trainer, int first, int count)
{
    whet_image images[FRAMES];
    float rows[FRAMES][MOST][5];
    for (int i = 0; i < count; i++) {
        const frame *shown = &frames[(first + i) % FRAMES];
        images[i] = image_of(shown);
        for (size_t j = 0; j < MOST; j++) {
            memcpy(rows[i][j], shown->boxes[j].box, sizeof shown->boxes[j].box);
            rows[i][j][4] = j < shown->count ? (float)shown->boxes[j].label : -1;
        }
    }
    whet_tensor targets = wh_tensor_over(rows, WHET_F32, &WH_SHAPE(count, MOST, 5));
    whet_step step = {.struct_size = sizeof step};
    whet_batch batch;
    whet_batch_init(&batch, sizeof batch);
    batch.images = images;
    batch.image_count = (size_t)count;
    batch.targets = &targets;
    OK(whet_trainer_step(trainer, &batch, &step));
    return step.loss;
}

static whet_trainer_options quick_training(void)
{
    whet_trainer_options options;
    whet_trainer_options_init(&options, sizeof options);
    options.rate = 0.01;
    options.head_rate_factor = 1;
    options.sync_batch_norm = true;
    return options;
}

/* In a frame of twice the size, each square is found once, in that frame's pixels. */
static void expect_squares(whet_model *model, whet_device *device, const frame *shown)
{
    static uint8_t doubled[2 * HEIGHT][2 * WIDTH][3];
    for (int y = 0; y < 2 * HEIGHT; y++) {
        for (int x = 0; x < 2 * WIDTH; x++)
            memcpy(doubled[y][x], shown->pixels[y / 2][x / 2], 3);
    }
    whet_image image = image_of(shown);
    image.data = doubled;
    image.width *= 2;
    image.height *= 2;
    whet_predictor *predictor;
    const whet_result *result;
    whet_detection found[MOST];
    size_t count;
    OK(whet_predictor_create(&predictor, model, device, NULL));
    OK(whet_predictor_run_images(predictor, &image, 1, &result));
    OK(whet_result_boxes(result, 0, image.width, image.height, -1, NULL, 0, &count));
    CHECK(count == shown->count);
    OK(whet_result_boxes(result, 0, image.width, image.height, -1, found, MOST, &count));
    for (size_t i = 0; i < count; i++) {
        const whet_box *truth = &shown->boxes[found[i].box[2] > 1.25F * WIDTH];
        CHECK(found[i].index == (size_t)truth->label);
        for (int side = 0; side < 4; side++)
            CHECK(fabsf(found[i].box[side] - 2 * truth->box[side]) < 10);
    }
    whet_predictor_free(predictor);
}

static void a_graph_of_ones_own_learns_step_by_step(void **state)
{
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_trainer_options options = quick_training();
    whet_trainer *trainer;
    draw_frames();
    whet_model *model = own_detector();
    OK(whet_trainer_create(&trainer, model, device, &options));
    whet_model_free(model);
    for (int i = 0; i < 200; i++)
        step_on(trainer, i * 10, 10);
    OK(whet_trainer_snapshot(&model, trainer));
    for (int i = 0; i < 5; i++)
        expect_squares(model, device, &frames[i]);
    whet_model_free(model);
    whet_trainer_free(trainer);
    whet_device_free(device);
}

/* The shards hold different numbers of objects, and in the last step one holds no image. */
static void replicas_take_the_steps_of_one_device(void **state)
{
    (void)state;
    double losses[2][4];
    draw_frames();
    whet_model *model = own_detector();
    for (int i = 0; i < 2; i++) {
        whet_device *device =
            open_or_skip(i ? "cpu,cpu,cpu" : "cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
        whet_trainer_options options = quick_training();
        whet_trainer *trainer;
        options.optimizer = WHET_OPTIMIZER_SGD;
        OK(whet_trainer_create(&trainer, model, device, &options));
        for (int step = 0; step < 4; step++)
            losses[i][step] = step_on(trainer, 0, 5 - step);
        whet_trainer_free(trainer);
        whet_device_free(device);
    }
    for (int step = 0; step < 4; step++)
        CHECK(fabs(losses[1][step] / losses[0][step] - 1) < 1e-4);
    whet_model_free(model);
}

static bool stop_now_and_then(void *user, const whet_progress *progress)
{
    int *calls = user;
    return progress->stage != WHET_STAGE_TRAINING || ++*calls % 50 != 0;
}

static void a_run_on_callbacks_learns_and_resumes_exactly(void **state)
{
    whet_device_options exact = test_device_options();
    whet_device *device;
    whet_dataset *data;
    whet_model *tuned[2];
    exact.deterministic = true;
    whet_device_free(open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO));
    OK(whet_device_open(&device, *state, &exact));
    draw_frames();
    OK(open_frames(&data));
    whet_model *model = own_detector();

    whet_trainer_options training = quick_training();
    whet_finetune_options options;
    whet_finetune_options_init(&options, sizeof options);
    options.trainer = &training;
    options.epochs = 40;
    OK(whet_finetune(&tuned[0], model, data, device, &options));

    int calls = 0;
    path directory = scratch_path("pieces on %s", (const char *)*state);
    options.directory = directory.text;
    options.progress = stop_now_and_then;
    options.progress_user = &calls;
    while (whet_finetune(&tuned[1], model, data, device, &options) == WHET_CANCELLED)
        options.resume = true;
    CHECK(tuned[1] && options.resume);
    float weights[2][16 * 3 * 5 * 5];
    for (int i = 0; i < 2; i++)
        OK(whet_model_read(tuned[i], "a.weight", weights[i], WH_COUNT(weights[i])));
    assert_memory_equal(weights[0], weights[1], sizeof weights[0]);

    char *text;
    OK(whet_evaluate(&text, tuned[0], data, device, NULL));
    json_t *report = parse_report(text);
    CHECK(json_number_value(json_object_get(report, "map50")) > 0.9);
    json_decref(report);
    whet_model_free(tuned[0]);
    whet_model_free(tuned[1]);
    whet_model_free(model);
    whet_dataset_free(data);
    whet_device_free(device);
}

static void bad_boxes_from_a_callback_are_named(void **state)
{
    (void)state;
    whet_dataset *data;
    draw_frames();
    frames[7].boxes[0].label = 2;
    FAILS(open_frames(&data), WHET_INVALID_ARGUMENT, "7");
    draw_frames();
    frames[8].boxes[1].box[2] = NAN;
    FAILS(open_frames(&data), WHET_INVALID_ARGUMENT, "8");
}

TEST_MAIN(ON_CPU_AND_CUDA(a_graph_of_ones_own_learns_step_by_step),
          ON_CPU_AND_CUDA(a_run_on_callbacks_learns_and_resumes_exactly),
          cmocka_unit_test(replicas_take_the_steps_of_one_device),
          cmocka_unit_test(bad_boxes_from_a_callback_are_named))
