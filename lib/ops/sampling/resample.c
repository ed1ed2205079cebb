/* Weighted sums along an axis. The gradient is the same kernel with the tables transposed. */
#include "ops/sampling/resample.h"

#include "ops/ops.h"

#include <math.h>

/* A table holds positions as f32. */
enum { MAX_SIDE = 1 << 24, MAX_WEIGHTS = 1 << 26 };

wh_table wh_new_table(whet_graph *graph, int64_t outputs, int64_t taps)
{
    if (outputs < 1 || outputs > MAX_SIDE || taps > MAX_WEIGHTS / outputs)
        wh_graph_record(graph, WH_FAIL(WHET_UNSUPPORTED,
                                       "an axis of %lld positions that each draw on %lld others is "
                                       "outside the limits of 1 to 2^24 positions and 2^26 weights",
                                       (long long)outputs, (long long)taps));
    float *rows = wh_graph_ok(graph)
                      ? wh_graph_allocate(graph, (size_t)(outputs * (1 + taps)), sizeof(float))
                      : NULL;
    return (wh_table){rows, outputs, taps};
}

static float *row_of(const wh_table *table, int64_t output)
{
    return table->rows + output * (1 + table->taps);
}

void wh_table_start(const wh_table *table, int64_t output, int64_t first, int64_t inputs)
{
    row_of(table, output)[0] = (float)WH_MIN(first, inputs - table->taps);
}

void wh_table_add(const wh_table *table, int64_t output, int64_t input, double weight)
{
    float *row = row_of(table, output);
    row[1 + input - (int64_t)row[0]] += (float)weight;
}

void wh_table_pick(const wh_table *table, int64_t output, int64_t input)
{
    row_of(table, output)[0] = (float)input;
    row_of(table, output)[1] = 1;
}

double wh_cubic_weight(double distance, double a)
{
    double x = fabs(distance);
    if (x >= 2)
        return 0;
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
}

wh_table wh_table_in(const whet_value *constant)
{
    return (wh_table){constant->blob->data, constant->shape.dim[0], constant->shape.dim[1] - 1};
}

wh_table wh_transposed_table(whet_graph *graph, const whet_value *constant, int64_t inputs)
{
    const wh_table forward = wh_table_in(constant);
    /* For each input, the first output that it goes into, plus 1. */
    int64_t *firsts = wh_graph_allocate(graph, (size_t)inputs, sizeof *firsts);
    int64_t taps = 1;
    for (int64_t i = 0; firsts && i < forward.outputs * forward.taps; i++) {
        const float *row = row_of(&forward, i / forward.taps);
        int64_t *first = &firsts[(int64_t)row[0] + i % forward.taps];
        if (row[1 + i % forward.taps] != 0) {
            *first = *first ? *first : i / forward.taps + 1;
            taps = WH_MAX(taps, i / forward.taps + 2 - *first);
        }
    }
    wh_table backward = wh_new_table(graph, inputs, taps);
    if (!firsts || !backward.rows)
        return backward;
    for (int64_t i = 0; i < inputs; i++)
        wh_table_start(&backward, i, WH_MAX(firsts[i] - 1, 0), forward.outputs);
    for (int64_t i = 0; i < forward.outputs; i++) {
        const float *row = row_of(&forward, i);
        for (int64_t tap = 0; tap < forward.taps; tap++)
            if (row[1 + tap] != 0)
                wh_table_add(&backward, (int64_t)row[0] + tap, i, row[1 + tap]);
    }
    return backward;
}

static whet_status infer_resample(wh_node *node)
{
    const wh_shape *x = &node->in[0]->shape;
    if (WH_MAX(x->dim[2], x->dim[3]) > MAX_SIDE)
        return WH_FAIL(WHET_UNSUPPORTED, "a side of %s is over the limit of 2^24", wh_show(x).text);
    node->out[0]->shape =
        WH_SHAPE(x->dim[0], x->dim[1], node->in[1]->shape.dim[0], node->in[2]->shape.dim[0]);
    return WHET_OK;
}

static void resample_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                              whet_value **dx)
{
    wh_table down = wh_transposed_table(graph, node->in[1], node->in[0]->shape.dim[2]);
    wh_table across = wh_transposed_table(graph, node->in[2], node->in[0]->shape.dim[3]);
    dx[0] = wh_resample_image(graph, dy, &down, &across);
}

const wh_op wh_op_resample = {
    .name = "resample",
    .code = WH_OP_RESAMPLE,
    .output_count = 1,
    .infer = infer_resample,
    .gradient = resample_gradient,
    .layout = WH_LAYOUT_IMAGE,
};

whet_value *wh_table_constant(whet_graph *graph, const wh_table *given, int64_t inputs)
{
    wh_table table = given ? *given : wh_new_table(graph, inputs, 1);
    for (int64_t i = 0; !given && table.rows && i < inputs; i++)
        wh_table_pick(&table, i, i);
    whet_tensor tensor =
        wh_tensor_over(table.rows, WHET_F32, &WH_SHAPE(table.outputs, 1 + table.taps));
    return whet_graph_constant(graph, &tensor);
}

whet_value *wh_resample_image(whet_graph *graph, whet_value *x, const wh_table *down,
                              const wh_table *across)
{
    whet_value *rows = wh_table_constant(graph, down, whet_value_size(x, 2));
    whet_value *columns = wh_table_constant(graph, across, whet_value_size(x, 3));
    return WH_APPLY(graph, &wh_op_resample, NULL, x, rows, columns);
}

whet_value *wh_resample_axis(whet_graph *graph, whet_value *x, int axis, const wh_table *table)
{
    if (!x)
        return NULL;
    wh_shape shape = x->shape;
    if (shape.rank == 4 && axis >= 2)
        return wh_resample_image(graph, x, axis == 2 ? table : NULL, axis == 3 ? table : NULL);
    int64_t outer = wh_shape_span(&shape, 0, axis);
    int64_t inner = wh_shape_span(&shape, axis + 1, shape.rank);
    /* With one channel, both layouts are the same bytes. The kernels are fastest on long rows. */
    x = inner == 1
            ? wh_resample_image(graph, wh_reshape(graph, x, WH_SHAPE(outer, 1, 1, shape.dim[axis])),
                                NULL, table)
            : wh_resample_image(graph,
                                wh_reshape(graph, x, WH_SHAPE(outer, 1, shape.dim[axis], inner)),
                                table, NULL);
    shape.dim[axis] = table->outputs;
    return wh_reshape(graph, x, shape);
}

bool wh_is_upsampled(const whet_value *image)
{
    const wh_node *node = image ? image->producer : NULL;
    return node && node->op == &wh_op_resample && wh_table_in(node->in[2]).taps == 2 &&
           image->shape.dim[3] >= 2 * node->in[0]->shape.dim[3];
}
