/* Draws the shapes and operands of an operator case, and makes a model of it. */
#include "operator_probe.h"

#include "model/model.h"
#include "ops/ops.h"

/* ---- Drawing shapes and operands ---- */

int draw(probe *test, int least, int most)
{
    return least + (int)(wh_mix(test->key, test->draws++) % (uint64_t)(most - least + 1));
}

/* Counts that fill a vector, and counts that do not. */
int draw_channels(probe *test)
{
    static const int counts[] = {1, 3, 8, 16, 65};
    return counts[draw(test, 0, WH_COUNT(counts) - 1)];
}

wh_shape draw_image(probe *test, int least_side)
{
    wh_shape shape = WH_SHAPE(draw(test, 1, 3), 0, 0, 0);
    shape.dim[1] = draw_channels(test);
    shape.dim[2] = draw(test, least_side, least_side + 6);
    shape.dim[3] = draw(test, least_side, least_side + 6);
    return shape;
}

wh_shape draw_shape(probe *test)
{
    if (draw(test, 0, 1))
        return draw_image(test, 1);
    wh_shape shape = {.rank = draw(test, 1, WHET_MAX_RANK)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = shape.rank <= 2 ? draw_channels(test) : draw(test, 1, 3);
    return shape;
}

/* case_model gives weights whose names start with "positive" positive values. */
whet_value *weight(probe *test, const char *kind, bool is_buffer, wh_shape shape)
{
    char name[32];
    snprintf(name, sizeof name, "%s%zu", kind, test->graph->weights.count);
    return (is_buffer ? whet_graph_buffer : whet_graph_parameter)(
        test->graph, name, WHET_INIT_ZEROS, shape.rank, shape.dim);
}

whet_value *constant(probe *test, const void *data, whet_dtype dtype, wh_shape shape)
{
    whet_tensor tensor = wh_tensor_over(data, dtype, &shape);
    return whet_graph_constant(test->graph, &tensor);
}

/* A value that is not constant. For half the seeds it passes through an identity layer, after
 * which it has the program's 16-bit type and layout, as activations do in a real network. */
whet_value *operand(probe *test, wh_shape shape)
{
    whet_value *x = whet_op_add(test->graph, weight(test, "x", false, shape), test->offset);
    if (!test->through_layer)
        return x;
    int64_t size = shape.dim[shape.rank == 4 ? 1 : shape.rank - 1];
    float *identity = wh_graph_allocate(test->graph, (size_t)(size * size), sizeof(float));
    for (int64_t i = 0; identity && i < size; i++)
        identity[i * size + i] = 1;
    if (shape.rank == 4)
        return whet_op_conv(test->graph, x,
                            constant(test, identity, WHET_F32, WH_SHAPE(size, size, 1, 1)), NULL,
                            NULL);
    return whet_op_linear(test->graph, x, constant(test, identity, WHET_F32, WH_SHAPE(size, size)),
                          NULL);
}

/* ---- From a case to a model ---- */

float case_target(size_t index)
{
    return 3 + wh_normal(7, index);
}

static whet_value *squared_error(probe *test, whet_value *result)
{
    whet_graph *graph = test->graph;
    size_t count = (size_t)wh_shape_count(&result->shape);
    float *targets = wh_graph_allocate(graph, count, sizeof *targets);
    for (size_t i = 0; targets && i < count; i++)
        targets[i] = case_target(i);
    whet_value *error =
        whet_op_subtract(graph, result, constant(test, targets, WHET_F32, result->shape));
    whet_value *scaled =
        whet_op_multiply(graph, error, whet_graph_scalar(graph, 0.5F / sqrtf((float)count)));
    return whet_op_sum(graph, whet_op_multiply(graph, error, scaled), 0, NULL, false);
}

static void fill_weights(whet_model *model, uint64_t key)
{
    for (size_t i = 0; i < model->graph->weights.count; i++) {
        const whet_value *value = model->graph->weights.items[i];
        size_t count = (size_t)wh_shape_count(&value->shape);
        float *values = random_floats(count, wh_mix(key, i));
        float gain = strncmp(value->name, "weight", 6) == 0
                         ? sqrtf((float)value->shape.dim[0] / (float)count)
                         : 0.7F;
        for (size_t j = 0; j < count; j++)
            values[j] = strncmp(value->name, "positive", 8) == 0 ? 0.5F + fabsf(values[j])
                                                                 : gain * values[j];
        OK(whet_model_write(model, value->name, values, count));
        free(values);
    }
}

whet_model *case_model(const operator_case *row, uint64_t seed)
{
    probe test = {
        .row = row, .key = wh_hash_text(0, row->name) + seed, .through_layer = seed % 3 != 2};
    OK(whet_graph_create(&test.graph));
    test.offset = whet_graph_input(test.graph, "offset", WHET_F32, 0, NULL);
    whet_value *result = row->build(&test);
    OK(whet_graph_status(test.graph));
    whet_graph_output(test.graph, "result", result);
    whet_graph_output(test.graph, "loss", squared_error(&test, result));
    /* A trainer's "logits" are the first output, and a case may have named others already. */
    wh_named_value *outputs = test.graph->outputs.items;
    wh_named_value first = outputs[0];
    outputs[0] = outputs[test.graph->outputs.count - 2];
    outputs[test.graph->outputs.count - 2] = first;

    whet_model *model;
    OK(whet_model_create(&model, test.graph, WHET_TASK_NONE, seed));
    whet_graph_free(test.graph);
    fill_weights(model, test.key);
    return model;
}
