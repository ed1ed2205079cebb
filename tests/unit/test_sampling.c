/* Turns, shifts and light, which must move masks and boxes with the pixels; and balanced sampling.
 */
#include "data/loader/loader.h"
#include "data/loader/prepare.h"
#include "data/loader/sampler.h"
#include "support.h"

enum { WIDTH = 96, HEIGHT = 64, EPOCHS = 40, IMAGES = 60 };

/* A white rectangle on black; or a ramp of floats, which tells where each pixel came from. */
static const whet_box object = {{20, 16, 50, 34}, 1, WHET_BOX_ORDINARY};
static uint8_t shape[HEIGHT][WIDTH];
static uint8_t mask[HEIGHT][WIDTH];
static float ramp[HEIGHT][WIDTH][3];

static whet_status give_image(void *user, size_t index, whet_sample *sample)
{
    sample->image =
        user ? (whet_image){ramp, WIDTH, HEIGHT, .dtype = WHET_F32, .white = 255}
             : (whet_image){shape, WIDTH, HEIGHT, .format = WHET_PIXEL_GREY, .dtype = WHET_U8};
    sample->mask = (whet_image){mask, WIDTH, HEIGHT, .format = WHET_PIXEL_GREY, .dtype = WHET_U8};
    sample->boxes = &object;
    sample->box_count = 1;
    return WHET_OK;
}

/* 48, 9 and 3 images of the classes. */
static size_t give_label(void *user, size_t index, int32_t *labels)
{
    *labels = index % 20 == 0 ? 2 : index % 20 < 4;
    return 1;
}

/* The commonest class becomes no label, and the rarest comes with the second. */
static size_t give_labels(void *user, size_t index, int32_t *labels)
{
    give_label(user, index, labels);
    labels[1] = 1;
    return (size_t)labels[0];
}

static wh_loader_plan plan_for(whet_task task, bool of_ramp, int width, int height)
{
    static const int32_t labels[] = {0, 1, 2};
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) {
            mask[y][x] = x >= 20 && x < 50 && y >= 16 && y < 34;
            shape[y][x] = 255 * mask[y][x];
            memcpy(ramp[y][x], (float[]){(float)x + 0.5F, (float)y + 0.5F, 100}, sizeof **ramp);
        }
    }
    whet_dataset_source source;
    whet_dataset_options options;
    whet_dataset *data;
    whet_dataset_source_init(&source, sizeof source);
    whet_dataset_options_init(&options, sizeof options);
    source.task = task;
    source.classes = (const char *[]){"a", "b", "c"};
    source.class_count = 3;
    source.count = IMAGES;
    source.labels = task == WHET_TASK_MULTI_LABEL ? give_labels : give_label;
    source.read = give_image;
    source.user = of_ramp ? ramp : NULL;
    options.validation_fraction = 0;
    OK(whet_dataset_create(&data, &source, &options));
    return (wh_loader_plan){
        .data = data,
        .labels = labels,
        .class_count = 3,
        .most_objects = 1,
        .preprocessing = {.width = width,
                          .height = height,
                          .fit = WHET_FIT_STRETCH,
                          .channels = of_ramp ? WHET_PIXEL_RGB : WHET_PIXEL_GREY},
        .deep = of_ramp,
        .batch_size = 1,
        .epochs = EPOCHS,
        .shards = 1,
        .threads = 1};
}

static void release(const wh_loader_plan *plan)
{
    whet_dataset_free((whet_dataset *)plan->data);
}

static void prepare(const wh_loader_plan *plan, size_t epoch, void *pixels, void *target)
{
    wh_scratch scratch = {0};
    wh_sample_request request = {.epoch = epoch, .pixels = pixels, .targets = {target}};
    OK(wh_prepare_sample(plan, &request, &scratch));
    free(scratch.data);
}

/* Where the source's x and y grow to in the output, at its centre: across, then down. */
static void measure_ramp(const wh_loader_plan *plan, size_t epoch, float *centre,
                         float slopes[2][2])
{
    enum { SIDE = 32 };
    static float out[SIDE][SIDE][3];
    prepare(plan, epoch, out, &(int32_t){0});
    for (int axis = 0; axis < 2; axis++) {
        centre[axis] = (out[15][15][axis] + out[16][16][axis]) / 2;
        slopes[0][axis] = (out[16][20][axis] - out[16][12][axis]) / 8;
        slopes[1][axis] = (out[20][16][axis] - out[12][16][axis]) / 8;
    }
    /* The image around a crop fills the corners. */
    CHECK(fabsf(out[0][0][2] - 100) < 0.01 && fabsf(out[SIDE - 1][SIDE - 1][2] - 100) < 0.01);
}

/* The middle 32x32 of the image, at its own scale. */
static wh_loader_plan plan_for_ramp(wh_augmentation augmentation)
{
    wh_loader_plan plan = plan_for(WHET_TASK_CLASSIFY, true, 32, 32);
    plan.preprocessing.fit = WHET_FIT_CROP;
    plan.preprocessing.crop_fraction = 0.5;
    plan.augmentation = augmentation;
    return plan;
}

static void quarter_turns_and_vertical_flips_give_just_their_own_poses(void **state)
{
    static const float poses[][2][2] = {{{1, 0}, {0, 1}},
                                        {{0, -1}, {1, 0}},
                                        {{-1, 0}, {0, -1}},
                                        {{0, 1}, {-1, 0}},
                                        {{1, 0}, {0, -1}}};
    for (int flips = 0; flips < 2; flips++) {
        wh_loader_plan plan =
            plan_for_ramp((wh_augmentation){.quarter_turns = !flips, .flip_vertical = flips});
        unsigned seen = 0;
        for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
            float centre[2];
            float slopes[2][2];
            measure_ramp(&plan, epoch, centre, slopes);
            size_t pose = 0;
            while (pose < WH_COUNT(poses) &&
                   (slopes[0][0] != poses[pose][0][0] || slopes[0][1] != poses[pose][0][1] ||
                    slopes[1][0] != poses[pose][1][0] || slopes[1][1] != poses[pose][1][1]))
                pose++;
            seen |= 1U << pose;
            CHECK(centre[0] == WIDTH / 2.0 && centre[1] == HEIGHT / 2.0);
        }
        assert_int_equal(seen, flips ? 0x11 : 0xf);
        release(&plan);
    }
}

static void rotations_and_shifts_fill_their_ranges_and_keep_the_scale(void **state)
{
    wh_loader_plan plan = plan_for_ramp((wh_augmentation){.rotation = 0.5, .shift = 0.25});
    double least[3] = {0};
    double most[3] = {0};
    for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
        float centre[2];
        float slopes[2][2];
        measure_ramp(&plan, epoch, centre, slopes);
        CHECK(fabsf(hypotf(slopes[0][0], slopes[0][1]) - 1) < 1e-4);
        CHECK(fabsf(slopes[0][0] - slopes[1][1]) + fabsf(slopes[0][1] + slopes[1][0]) < 1e-4);
        double shares[] = {atan2f(slopes[0][1], slopes[0][0]) / 0.5, (centre[0] - WIDTH / 2.0) / 8,
                           (centre[1] - HEIGHT / 2.0) / 8};
        for (int i = 0; i < 3; i++) {
            least[i] = fmin(least[i], shares[i]);
            most[i] = fmax(most[i], shares[i]);
        }
    }
    for (int i = 0; i < 3; i++)
        CHECK(least[i] > -1.001 && least[i] < -0.7 && most[i] > 0.7 && most[i] < 1.001);
    release(&plan);
}

enum { OUT_WIDTH = 70, OUT_HEIGHT = 50 };

static const wh_augmentation everything = {.crop_area = 0.5,
                                           .random_flip = true,
                                           .flip_vertical = true,
                                           .quarter_turns = true,
                                           .rotation = 0.6,
                                           .shift = 0.1};

static void masks_move_with_their_pixels(void **state)
{
    static uint8_t pixels[OUT_HEIGHT * OUT_WIDTH];
    static int32_t classes[OUT_HEIGHT * OUT_WIDTH];
    wh_loader_plan plan = plan_for(WHET_TASK_SEGMENT, false, OUT_WIDTH, OUT_HEIGHT);
    plan.augmentation = everything;
    plan.preprocessing.padding = 128;
    size_t counts[3] = {0};
    for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
        plan.augmentation.random_crop = epoch % 2;
        plan.augmentation.rotation = epoch % 4 < 2 ? everything.rotation : 0;
        prepare(&plan, epoch, pixels, classes);
        /* Only an edge, which blends, may be in doubt. */
        for (size_t i = 0; i < WH_COUNT(pixels); i++) {
            CHECK(classes[i] == 1   ? pixels[i] > 30
                  : classes[i] == 0 ? pixels[i] < 225
                                    : pixels[i] > 30);
            counts[classes[i] + 1]++;
        }
    }
    CHECK(counts[0] > 1000 && counts[1] > 1000 && counts[2] > 1000);
    release(&plan);
}

static void boxes_move_with_their_pixels(void **state)
{
    static uint8_t pixels[OUT_HEIGHT][OUT_WIDTH];
    wh_loader_plan plan = plan_for(WHET_TASK_DETECT, false, OUT_WIDTH, OUT_HEIGHT);
    plan.augmentation = everything;
    plan.preprocessing.fit = WHET_FIT_LETTERBOX;
    size_t compared = 0;
    for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
        float box[6];
        float bright[4] = {OUT_WIDTH, OUT_HEIGHT, 0, 0};
        plan.augmentation.random_zoom = epoch % 2;
        prepare(&plan, epoch, pixels, box);
        for (int y = 0; y < OUT_HEIGHT; y++)
            for (int x = 0; x < OUT_WIDTH; x++)
                for (int i = 0; pixels[y][x] > 100 && i < 2; i++) {
                    bright[i] = fminf(bright[i], (float)(i ? y : x));
                    bright[2 + i] = fmaxf(bright[2 + i], (float)(i ? y : x) + 1);
                }
        if (box[0] == 0 || box[1] == 0 || box[2] == OUT_WIDTH || box[3] == OUT_HEIGHT)
            continue;
        /* A corner's very tip is too thin to be bright. */
        for (int i = 0; i < 4; i++)
            CHECK(fabsf(box[i] - bright[i]) < 1.5);
        compared++;
    }
    CHECK(compared > EPOCHS / 2);
    release(&plan);
}

static void brightness_scales_about_black_and_contrast_about_the_mean(void **state)
{
    for (int contrast = 0; contrast < 2; contrast++) {
        wh_loader_plan plan = plan_for_ramp((wh_augmentation){.brightness = contrast ? 0 : log(1.5),
                                                              .contrast = contrast ? log(1.5) : 0});
        /* The crop's channels have means of 48, 32 and 100. */
        double pivot = contrast ? 60 : 0;
        double least = 1;
        double most = 1;
        wh_loader *loader;
        OK(wh_loader_open(&loader, &plan));
        for (int i = 0; i < EPOCHS; i++) {
            wh_loaded_batch batch;
            OK(wh_loader_next(loader, &batch));
            const float *first = (const float *)batch.pixels;
            double factor = (first[2] - pivot) / (100 - pivot);
            CHECK(fabs(first[0] - (pivot + factor * (32.5 - pivot))) < 1e-3);
            least = fmin(least, factor);
            most = fmax(most, factor);
        }
        CHECK(least > 1 / 1.501 && least < 0.75 && most > 1.35 && most < 1.501);
        wh_loader_free(loader);
        release(&plan);
    }
}

static void balanced_sampling_gives_each_class_its_share_and_each_image_its_turn(void **state)
{
    for (int several = 0; several < 2; several++) {
        wh_loader_plan plan =
            plan_for(several ? WHET_TASK_MULTI_LABEL : WHET_TASK_CLASSIFY, false, 8, 8);
        plan.shuffle = plan.balanced = true;
        wh_sampler sampler;
        OK(wh_sampler_open(&sampler, &plan));
        bool ever[IMAGES] = {false};
        for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
            int by_class[3] = {0};
            int by_image[IMAGES] = {0};
            bool drawn[IMAGES * IMAGES] = {false};
            for (size_t place = 0; place < IMAGES; place++) {
                size_t draw = wh_sampler_draw(&sampler, epoch, place);
                int32_t label;
                give_label(NULL, draw % IMAGES, &label);
                CHECK(!drawn[draw]);
                drawn[draw] = ever[draw % IMAGES] = true;
                by_class[label]++;
                CHECK(++by_image[draw % IMAGES] <= ((int[]){1, 3, 7})[label]);
            }
            CHECK(by_class[0] == 20 && by_class[1] == 20 && by_class[2] == 20);
        }
        CHECK(!memchr(ever, false, sizeof ever));
        wh_sampler_release(&sampler);
        release(&plan);
    }
}

static void an_image_that_is_drawn_again_is_varied_anew(void **state)
{
    static float pixels[2][32 * 32 * 3];
    wh_loader_plan plan = plan_for_ramp((wh_augmentation){.rotation = 0.5});
    wh_scratch scratch = {0};
    for (size_t i = 0; i < 2; i++) {
        wh_sample_request request = {
            .pixels = (uint8_t *)pixels[i], .targets = {&(int32_t){0}}, .repeat = i};
        OK(wh_prepare_sample(&plan, &request, &scratch));
    }
    CHECK(pixels[0][0] != pixels[1][0]);
    free(scratch.data);
    release(&plan);
}

TEST_MAIN(cmocka_unit_test(quarter_turns_and_vertical_flips_give_just_their_own_poses),
          cmocka_unit_test(rotations_and_shifts_fill_their_ranges_and_keep_the_scale),
          cmocka_unit_test(masks_move_with_their_pixels),
          cmocka_unit_test(boxes_move_with_their_pixels),
          cmocka_unit_test(brightness_scales_about_black_and_contrast_about_the_mean),
          cmocka_unit_test(balanced_sampling_gives_each_class_its_share_and_each_image_its_turn),
          cmocka_unit_test(an_image_that_is_drawn_again_is_varied_anew))
