/* The quick test of a device: a ReLU and a reduction, if asked behind a convolution, on whole
 * numbers so small that every precision must give the exact answer. */
#include "core/random.h"
#include "runtime/executor.h"

enum { CHANNELS = 8, SIDE = 5, TAPS = 3, LEFT = SIDE - TAPS + 1 };

typedef struct problem {
    float image[CHANNELS][SIDE][SIDE];
    float filters[CHANNELS][CHANNELS][TAPS][TAPS];
    bool convolves;
} problem;

static void fill(float *values, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(wh_mix(seed, i) % 3) - 1;
}

static float expected_at(const problem *given, int filter, int row, int column)
{
    if (!given->convolves)
        return fmaxf(given->image[filter][row][column], 0);
    float sum = 0;
    for (int channel = 0; channel < CHANNELS; channel++)
        for (int y = 0; y < TAPS; y++)
            for (int x = 0; x < TAPS; x++)
                sum += given->image[channel][row + y][column + x] *
                       given->filters[filter][channel][y][x];
    return fmaxf(sum, 0);
}

static whet_status judge(wh_program *program, const problem *given)
{
    whet_tensor features;
    whet_tensor total;
    float expected_total = 0;
    WH_TRY(wh_program_output(program, 0, WHET_MEMORY_HOST, &features));
    int side = given->convolves ? LEFT : SIDE;
    for (int i = 0; i < CHANNELS * side * side; i++) {
        float expected = expected_at(given, i / (side * side), i / side % side, i % side);
        float got = ((const float *)features.data)[i];
        expected_total += expected;
        if (!(fabsf(got - expected) < 0.01F))
            return WH_FAIL(WHET_INTERNAL_ERROR, "a %s gave %g, not %g",
                           given->convolves ? "convolution" : "ReLU", got, expected);
    }
    WH_TRY(wh_program_output(program, 1, WHET_MEMORY_HOST, &total));
    float got = *(const float *)total.data;
    if (!(fabsf(got - expected_total) < 0.5F))
        return WH_FAIL(WHET_INTERNAL_ERROR, "a sum gave %g, not %g", got, expected_total);
    return WHET_OK;
}

static whet_status run_test(wh_executor *executor, bool convolves)
{
    problem given = {.convolves = convolves};
    fill((float *)given.image, sizeof given.image / sizeof(float), 1);
    fill((float *)given.filters, sizeof given.filters / sizeof(float), 2);
    whet_tensor image = wh_tensor_over(given.image, WHET_F32, &WH_SHAPE(1, CHANNELS, SIDE, SIDE));
    whet_tensor filters =
        wh_tensor_over(given.filters, WHET_F32, &WH_SHAPE(CHANNELS, CHANNELS, TAPS, TAPS));
    whet_graph *graph = wh_executor_graph(executor);
    if (!graph)
        return WHET_OUT_OF_MEMORY;
    whet_value *features = wh_input_like(graph, &image);
    if (convolves)
        features = whet_op_conv(graph, features, whet_graph_constant(graph, &filters), NULL, NULL);
    features = whet_op_relu(graph, features);
    whet_graph_output(graph, "features", features);
    whet_graph_output(graph, "total", whet_op_sum(graph, features, 0, NULL, false));

    wh_program *program;
    WH_TRY(wh_executor_compile(executor, graph, 0, &program));
    WH_TRY(wh_program_feed(program, &image));
    WH_TRY(wh_program_run(program, NULL));
    return judge(program, &given);
}

whet_status wh_self_test(whet_device *device, bool convolves)
{
    wh_executor executor = {0};
    whet_status status = wh_executor_open(&executor, device, false, NULL);
    executor.tuning.untuned = true;
    if (status == WHET_OK)
        status = run_test(&executor, convolves);
    wh_executor_close(&executor);
    return status == WHET_OK
               ? status
               : WH_FAIL(status, "%s failed its self-test: %s", device->name, whet_last_error());
}
