/* The quick test that "auto" gives a GPU: a convolution and a fused reduction with a known answer.
 */
#include "runtime/executor.h"

enum { CHANNELS = 8, SIDE = 4 };

static whet_status run_test(wh_executor *executor)
{
    float ones[CHANNELS * CHANNELS * 3 * 3];
    for (size_t i = 0; i < WH_COUNT(ones); i++)
        ones[i] = 1;
    whet_tensor image = wh_tensor_over(ones, WHET_F32, &WH_SHAPE(1, CHANNELS, SIDE, SIDE));
    whet_tensor filters = wh_tensor_over(ones, WHET_F32, &WH_SHAPE(CHANNELS, CHANNELS, 3, 3));
    whet_graph *graph = wh_executor_graph(executor);
    whet_value *features = whet_op_conv(graph, wh_input_like(graph, &image),
                                        whet_graph_constant(graph, &filters), NULL, NULL);
    whet_graph_output(graph, "total",
                      whet_op_sum(graph, whet_op_relu(graph, features), 0, NULL, false));

    wh_program *program;
    whet_tensor total;
    WH_TRY(wh_executor_compile(executor, graph, 0, &program));
    WH_TRY(wh_program_feed(program, &image));
    WH_TRY(wh_program_run(program, NULL));
    WH_TRY(wh_program_output(program, 0, WHET_MEMORY_HOST, &total));
    float expected = CHANNELS * (SIDE - 2) * (SIDE - 2) * CHANNELS * 3 * 3;
    float got = *(const float *)total.data;
    if (!(fabsf(got - expected) < 1))
        return WH_FAIL(WHET_INTERNAL_ERROR, "a convolution gave %g, not %g", got, expected);
    return WHET_OK;
}

whet_status wh_self_test(whet_device *device)
{
    wh_executor executor = {0};
    whet_status status = wh_executor_open(&executor, device, false, NULL);
    if (status == WHET_OK)
        status = run_test(&executor);
    wh_executor_close(&executor);
    return status == WHET_OK
               ? status
               : WH_FAIL(status, "%s failed its self-test: %s", device->name, whet_last_error());
}
