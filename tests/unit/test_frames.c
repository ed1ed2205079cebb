/* Frames that are resized on a device, against the host's resizers, which Pillow's bytes vouch for.
 */
#include "model/predict/predictor.h"
#include "runtime/compare.h"
#include "support.h"

enum { WIDTH = 701, HEIGHT = 403, SLACK = 6, INPUT_WIDTH = 64, INPUT_HEIGHT = 48, FRAMES = 2 };

typedef struct frame_case {
    whet_pixel_format format;
    whet_dtype dtype;
    bool bottom_up;
    whet_fit fit;
    whet_pixel_format channels;
    double levels[2];
} frame_case;

static const frame_case cases[] = {
    {WHET_PIXEL_BGR, WHET_U8, false, WHET_FIT_CROP, .channels = WHET_PIXEL_RGB},
    {WHET_PIXEL_RGBA, WHET_U8, true, WHET_FIT_LETTERBOX, .channels = WHET_PIXEL_BGR},
    {WHET_PIXEL_BGRA, WHET_U8, false, WHET_FIT_STRETCH, .channels = WHET_PIXEL_GREY},
    {WHET_PIXEL_GREY, WHET_U16, true, WHET_FIT_LETTERBOX, WHET_PIXEL_RGB, {9000, 50000}},
    {WHET_PIXEL_RGB, WHET_F32, false, WHET_FIT_STRETCH_CROP, .channels = WHET_PIXEL_RGB},
};

/* Gives back its input, and so its pixels. */
static whet_model *mirror(const frame_case *row)
{
    whet_graph *graph;
    whet_model *model;
    whet_preprocessing input;
    whet_preprocessing_init(&input, sizeof input);
    input.width = INPUT_WIDTH;
    input.height = INPUT_HEIGHT;
    input.fit = row->fit;
    input.channels = row->channels;
    input.padding = 114;
    memcpy(input.levels, row->levels, sizeof input.levels);
    for (int i = 0; i < 3; i++) {
        input.mean[i] = 0;
        input.std[i] = 1;
    }
    wh_shape shape = wh_pixels_shape(&input, FRAMES);
    OK(whet_graph_create(&graph));
    whet_graph_output(graph, "pixels", whet_graph_input(graph, "image", WHET_F32, 4, shape.dim));
    OK(whet_model_create(&model, graph, WHET_TASK_NONE, 0));
    OK(whet_model_set_preprocessing(model, &input));
    whet_graph_free(graph);
    return model;
}

/* Waves and noise, with padded rows. The frames follow each other in one block. */
static char *paint(const frame_case *row, size_t *stride)
{
    int64_t channels = wh_channel_count(row->format);
    int64_t line = WIDTH * channels + SLACK;
    float white = row->dtype == WHET_U8 ? 255.0F : row->dtype == WHET_U16 ? 65535.0F : 1.0F;
    *stride = (size_t)line * wh_dtype_size(row->dtype);
    char *block = malloc(*stride * HEIGHT * FRAMES);
    CHECK(block);
    for (int64_t i = 0; i < line * HEIGHT * FRAMES; i++) {
        int64_t x = i % line / channels;
        int64_t y = i / line;
        double wave = sin((double)x / 17 + (double)(i % line % channels)) * cos((double)y / 23);
        float value = white * (float)(0.4 + 0.38 * wave + 0.2 * wh_uniform(0, (uint64_t)i));
        wh_store_floats(block, row->dtype, i, 1, &value, 1);
    }
    return block;
}

static void describe(whet_image *images, const frame_case *row, const char *block, size_t stride,
                     whet_memory memory)
{
    for (size_t i = 0; i < FRAMES; i++)
        images[i] =
            (whet_image){.data = block + (i * HEIGHT + (row->bottom_up ? HEIGHT - 1 : 0)) * stride,
                         .width = WIDTH,
                         .height = HEIGHT,
                         .row_stride = row->bottom_up ? -stride : stride,
                         .format = row->format,
                         .dtype = row->dtype,
                         .memory = memory};
}

static size_t copy_pixels(float *to, const whet_result *result)
{
    whet_tensor pixels;
    OK(whet_result_get(result, "pixels", &pixels));
    size_t count = (size_t)pixels.shape[1] * FRAMES * INPUT_WIDTH * INPUT_HEIGHT;
    memcpy(to, pixels.data, count * sizeof *to);
    return count;
}

static void compare_with_the_host(whet_device *device, const frame_case *row)
{
    static float expected[FRAMES * 3 * INPUT_WIDTH * INPUT_HEIGHT];
    static float got[WH_COUNT(expected)];
    size_t stride;
    char *block = paint(row, &stride);
    size_t size = stride * HEIGHT * FRAMES;
    whet_model *model = mirror(row);
    whet_predictor *predictor;
    const whet_result *result;
    whet_image images[FRAMES];
    OK(whet_predictor_create(&predictor, model, device, NULL));
    describe(images, row, block, stride, WHET_MEMORY_HOST);
    OK(whet_predictor_run_images(predictor, images, FRAMES, &result));
    size_t count = copy_pixels(expected, result);

    void *resident;
    OK(wh_device_allocate(device, size, &resident));
    OK(wh_executor_copy(&predictor->executor, WH_TO_DEVICE, resident, block, size));
    describe(images, row, resident, stride, WHET_MEMORY_DEVICE);
    if (device->info.host_memory) {
        OK(wh_feed_frames(&predictor->frames, &predictor->feed, predictor->model,
                          &predictor->executor, images, FRAMES, true));
        OK(wh_predictor_run_feed(predictor, &result));
    } else {
        OK(whet_predictor_prepare_images(predictor, images, FRAMES));
        OK(whet_predictor_run_images(predictor, images, FRAMES, &result));
    }
    CHECK(predictor->frames.pixels);
    copy_pixels(got, result);
    /* The host rounds bytes after each direction. Deeper samples differ only as f32 sums do. */
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(got[i] - expected[i]) <= (row->dtype == WHET_U8 ? 1 : 1e-3)))
            FAIL("case %d: pixel %zu is %g, and %g on the host", (int)(row - cases), i, got[i],
                 expected[i]);
    wh_device_release(device, resident, size);
    whet_predictor_free(predictor);
    whet_model_free(model);
    free(block);
}

static void frames_on_the_device_give_the_pixels_of_the_host(void **state)
{
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    for (size_t i = 0; i < WH_COUNT(cases); i++)
        compare_with_the_host(device, &cases[i]);
    whet_device_free(device);
}

TEST_MAIN(ON_CPU_AND_CUDA(frames_on_the_device_give_the_pixels_of_the_host))
