/* The public builder: shapes, and the errors that it remembers. */
#include "support.h"

static whet_graph *new_graph(void)
{
    whet_graph *graph;
    OK(whet_graph_create(&graph));
    return graph;
}

static whet_value *input(whet_graph *graph, const char *name, wh_shape shape)
{
    return whet_graph_input(graph, name, WHET_F32, shape.rank, shape.dim);
}

/* Frees the graph. */
static void expect_error(whet_graph *graph, const whet_value *result, whet_status status,
                         const char *text)
{
    CHECK(!result);
    FAILS(whet_graph_status(graph), status, text);
    whet_graph_free(graph);
}

static void unknown_sizes_pass_through_and_known_ones_are_worked_out(void **state)
{
    whet_graph *graph = new_graph();
    whet_window window;
    whet_window_init(&window, sizeof window, 3, 2, 1);
    whet_value *x = input(graph, "x", WH_SHAPE(WHET_UNKNOWN, 3, 11, WHET_UNKNOWN));
    whet_value *weight = whet_graph_parameter(graph, "w", WHET_INIT_HE, 4, (int64_t[]){8, 3, 3, 3});
    whet_value *y = whet_op_conv(graph, x, weight, NULL, &window);
    assert_int_equal(whet_value_size(y, 0), WHET_UNKNOWN);
    assert_int_equal(whet_value_size(y, 1), 8);
    assert_int_equal(whet_value_size(y, 2), 6);
    assert_int_equal(whet_value_size(y, -1), WHET_UNKNOWN);
    y = whet_op_reshape(graph, whet_op_mean(graph, y, 1, (int[]){-1}, false), 2,
                        (int64_t[]){0, -1});
    assert_int_equal(whet_value_size(y, 1), 48);
    whet_graph_free(graph);
}

static void the_first_error_is_kept_and_later_calls_do_nothing(void **state)
{
    whet_graph *graph = new_graph();
    whet_model *model;
    whet_value *sum =
        whet_op_add(graph, input(graph, "a", WH_SHAPE(2, 3)), input(graph, "b", WH_SHAPE(4)));
    whet_graph_output(graph, "y", whet_op_softmax(graph, whet_op_relu(graph, sum), 9));
    FAILS(whet_model_create(&model, graph, WHET_TASK_NONE, 0), WHET_INVALID_ARGUMENT,
          "[2, 3] and [4] do not broadcast");
    CHECK(!model);
    whet_graph_free(graph);
}

static void each_misuse_names_its_cause(void **state)
{
    whet_graph *graph = new_graph();
    input(graph, "x", WH_SHAPE(1));
    expect_error(graph, input(graph, "x", WH_SHAPE(1)), WHET_INVALID_ARGUMENT, "'x' is used twice");

    graph = new_graph();
    whet_value *x = input(graph, "x", WH_SHAPE(1, 3, 8, 8));
    whet_value *weight = input(graph, "w", WH_SHAPE(4, 2, 3, 3));
    expect_error(graph, whet_op_conv(graph, x, weight, NULL, NULL), WHET_INVALID_ARGUMENT,
                 "[1, 3, 8, 8] does not fit the weight [4, 2, 3, 3]");

    graph = new_graph();
    expect_error(graph,
                 whet_op_reshape(graph, input(graph, "x", WH_SHAPE(2, 3)), 1, (int64_t[]){5}),
                 WHET_INVALID_ARGUMENT, "element counts differ");

    graph = new_graph();
    expect_error(graph, whet_op_argmax(graph, input(graph, "x", WH_SHAPE(2, 3)), 2),
                 WHET_INVALID_ARGUMENT, "has no axis 2");

    graph = new_graph();
    expect_error(graph, whet_op_exp(graph, whet_graph_input(graph, "n", WHET_I32, 0, NULL)),
                 WHET_INVALID_ARGUMENT, "takes floating-point");

    whet_graph *other = new_graph();
    graph = new_graph();
    expect_error(graph, whet_op_relu(graph, input(other, "x", WH_SHAPE(1))), WHET_INVALID_ARGUMENT,
                 "from another graph");
    whet_graph_free(other);

    graph = new_graph();
    expect_error(graph, input(graph, "x", WH_SHAPE(1 << 16, 1 << 15)), WHET_UNSUPPORTED,
                 "over the limit");
}

static void options_from_an_older_release_keep_the_new_defaults(void **state)
{
    whet_window window;
    memset(&window, 0xff, sizeof window);
    whet_window_init(&window, offsetof(whet_window, dilation), 1, 2, 0);
    assert_int_equal(window.dilation[0], -1);
    whet_graph *graph = new_graph();
    whet_value *y = whet_op_max_pool(graph, input(graph, "x", WH_SHAPE(1, 1, 8, 8)), &window);
    assert_int_equal(whet_value_size(y, 2), 4);
    window.struct_size = 0;
    expect_error(graph, whet_op_max_pool(graph, y, &window), WHET_INVALID_ARGUMENT,
                 "whet_window_init");
}

TEST_MAIN(cmocka_unit_test(unknown_sizes_pass_through_and_known_ones_are_worked_out),
          cmocka_unit_test(the_first_error_is_kept_and_later_calls_do_nothing),
          cmocka_unit_test(each_misuse_names_its_cause),
          cmocka_unit_test(options_from_an_older_release_keep_the_new_defaults))
