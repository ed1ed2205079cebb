/* Times the way from a frame in memory to a model's answer: 1080p BGR, and 12 megapixels of BGR,
 * grey and 16-bit grey.
 *
 *   bench/frame MODEL [DEVICE [resident]]
 *
 * With "resident", the frames are in the device's memory.
 *
 * A segmenter's answer is its mask at the frame's size. It also times a frame that already has the
 * model's size, so the difference is the resizing. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <whet/whet.h>

enum { WIDTH = 4000, HEIGHT = 3000, FRAMES = 5, RUNS = 300, MOST_MS = 30000 };

static void must(whet_status status)
{
    if (status == WHET_OK)
        return;
    fprintf(stderr, "%s\n", whet_last_error());
    exit(1);
}

static double time_once(whet_predictor *predictor, const whet_image *frame, bool has_mask)
{
    static int32_t mask[WIDTH * HEIGHT];
    struct timespec start;
    struct timespec end;
    const whet_result *result;
    clock_gettime(CLOCK_MONOTONIC, &start);
    must(whet_predictor_run_images(predictor, frame, 1, &result));
    if (has_mask)
        must(whet_result_mask(result, 0, frame->width, frame->height, mask));
    clock_gettime(CLOCK_MONOTONIC, &end);
    return 1e3 * (double)(end.tv_sec - start.tv_sec) + 1e-6 * (double)(end.tv_nsec - start.tv_nsec);
}

static int by_value(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

/* A predictor that hands its input back is a way to the device's memory that needs no CUDA. */
static const void *upload(whet_predictor **keeper, whet_device *device, const void *bytes,
                          int64_t size)
{
    whet_graph *graph;
    whet_model *model;
    whet_predictor_options options;
    const whet_result *result;
    whet_tensor tensor = {.data = bytes, .rank = 1, .shape = {size / (int64_t)sizeof(float)}};
    must(whet_graph_create(&graph));
    whet_graph_output(graph, "copy", whet_graph_input(graph, "bytes", WHET_F32, 1, tensor.shape));
    must(whet_model_create(&model, graph, WHET_TASK_NONE, 0));
    whet_predictor_options_init(&options, sizeof options);
    options.output_memory = WHET_MEMORY_DEVICE;
    must(whet_predictor_create(keeper, model, device, &options));
    must(whet_predictor_run(*keeper, &tensor, 1, &result));
    must(whet_result_get(result, "copy", &tensor));
    whet_model_free(model);
    whet_graph_free(graph);
    return tensor.data;
}

/* `home` is the device that holds the frames, or NULL for the host. */
static void compare_frames(whet_predictor *predictor, const whet_preprocessing *preprocessing,
                           bool has_mask, whet_device *home)
{
    static const char *const kinds[FRAMES] = {"BGR", "BGR", "BGR", "grey", "16-bit grey"};
    static _Alignas(float) unsigned char pixels[3 * WIDTH * HEIGHT];
    static double times[FRAMES][RUNS];
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (unsigned char)(i * i >> 9);
    int width = preprocessing->width < WIDTH ? preprocessing->width : WIDTH;
    int height = preprocessing->height < HEIGHT ? preprocessing->height : HEIGHT;
    whet_image frames[FRAMES] = {
        {pixels, 1920, 1080, .format = WHET_PIXEL_BGR, .dtype = WHET_U8},
        {pixels, width, height, .format = WHET_PIXEL_BGR, .dtype = WHET_U8},
        {pixels, WIDTH, HEIGHT, .format = WHET_PIXEL_BGR, .dtype = WHET_U8},
        {pixels, WIDTH, HEIGHT, .format = WHET_PIXEL_GREY, .dtype = WHET_U8},
        {pixels, WIDTH, HEIGHT, .format = WHET_PIXEL_GREY, .dtype = WHET_U16}};
    whet_predictor *keeper = NULL;
    const void *data = home ? upload(&keeper, home, pixels, sizeof pixels) : pixels;
    for (int i = 0; i < FRAMES; i++) {
        frames[i].data = data;
        frames[i].memory = home ? WHET_MEMORY_DEVICE : WHET_MEMORY_HOST;
        time_once(predictor, &frames[i], has_mask);
    }
    size_t runs = 0;
    for (double spent = 0; runs < RUNS && spent < MOST_MS; runs++)
        for (int i = 0; i < FRAMES; i++)
            spent += times[i][runs] = time_once(predictor, &frames[i], has_mask);
    for (int i = 0; i < FRAMES; i++) {
        qsort(times[i], runs, sizeof **times, by_value);
        printf("{\"frame\": \"%dx%d %s\", \"median_ms\": %.3f, \"p99_ms\": %.3f}\n",
               frames[i].width, frames[i].height, kinds[i], times[i][runs / 2],
               times[i][runs * 99 / 100]);
    }
    whet_predictor_free(keeper);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs("usage: bench/frame MODEL [DEVICE [resident]]\n", stderr);
        return 2;
    }
    whet_device *device;
    whet_model *model;
    whet_predictor *predictor;
    whet_preprocessing preprocessing;
    whet_preprocessing_init(&preprocessing, sizeof preprocessing);
    must(whet_device_open(&device, argc > 2 ? argv[2] : "cpu", NULL));
    must(whet_model_open(&model, argv[1], NULL));
    must(whet_model_get_preprocessing(model, &preprocessing));
    must(whet_predictor_create(&predictor, model, device, NULL));
    compare_frames(predictor, &preprocessing, whet_model_task(model) == WHET_TASK_SEGMENT,
                   argc > 3 ? device : NULL);
    whet_predictor_free(predictor);
    whet_model_free(model);
    whet_device_free(device);
    return 0;
}
