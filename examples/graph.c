/* Graphs: an architecture and a loss of your own. This one learns to find a dot in an image.
 *
 *     cc graph.c $(pkg-config --cflags --libs whet) -o graph
 *     ./graph
 */
#include <stdio.h>
#include <whet/whet.h>

enum { SIDE = 8, BATCH = SIDE * SIDE, FILTERS = 8, STEPS = 300 };

/* The graph remembers its first error, so no line here needs a check. */
static void build(whet_graph *graph)
{
    whet_window window;
    whet_window_init(&window, sizeof window, 3, 1, 1);
    whet_value *x =
        whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 1, SIDE, SIDE});
    whet_value *truth = whet_graph_input(graph, "truth", WHET_F32, 2, (int64_t[]){WHET_UNKNOWN, 2});

    whet_value *filters =
        whet_graph_parameter(graph, "conv.weight", WHET_INIT_HE, 4, (int64_t[]){FILTERS, 1, 3, 3});
    x = whet_op_relu(graph, whet_op_conv(graph, x, filters, NULL, &window));
    x = whet_op_reshape(graph, x, 2, (int64_t[]){0, -1});
    whet_value *matrix = whet_graph_parameter(graph, "fc.weight", WHET_INIT_UNIFORM, 2,
                                              (int64_t[]){2, whet_value_size(x, 1)});
    whet_value *position = whet_op_linear(graph, x, matrix, NULL);
    whet_graph_output(graph, "position", position);

    whet_value *error = whet_op_subtract(graph, position, truth);
    whet_graph_output(graph, "loss",
                      whet_op_mean(graph, whet_op_multiply(graph, error, error), 0, NULL, false));
}

static whet_status train(whet_trainer *trainer)
{
    static float images[BATCH][SIDE * SIDE];
    static float positions[BATCH][2];
    for (int i = 0; i < BATCH; i++) {
        int row = i / SIDE;
        images[i][i] = 1;
        positions[i][0] = (float)(i % SIDE) / SIDE;
        positions[i][1] = (float)row / SIDE;
    }
    const whet_tensor inputs[] = {{.data = images, .rank = 4, .shape = {BATCH, 1, SIDE, SIDE}},
                                  {.data = positions, .rank = 2, .shape = {BATCH, 2}}};
    whet_batch batch;
    whet_step step;
    whet_batch_init(&batch, sizeof batch);
    whet_step_init(&step, sizeof step);
    batch.inputs = inputs;
    batch.input_count = 2;

    whet_status status = WHET_OK;
    for (int i = 0; status == WHET_OK && i <= STEPS; i++) {
        status = whet_trainer_step(trainer, &batch, &step);
        if (status == WHET_OK && i % 100 == 0)
            printf("step %3d: mean squared error %.4f\n", i, step.loss);
    }
    return status;
}

int main(void)
{
    whet_graph *graph = NULL;
    whet_model *model = NULL;
    whet_device *device = NULL;
    whet_trainer *trainer = NULL;

    bool failed = whet_graph_create(&graph);
    build(graph);
    failed = failed || whet_model_create(&model, graph, WHET_TASK_NONE, 0) ||
             whet_device_open(&device, "auto", NULL) ||
             whet_trainer_create(&trainer, model, device, NULL) || train(trainer);
    if (failed)
        fprintf(stderr, "%s\n", whet_last_error());

    whet_trainer_free(trainer);
    whet_device_free(device);
    whet_model_free(model);
    whet_graph_free(graph);
    return failed;
}
