/* ONNX's LSTM, unrolled over its steps. The inputs' share of the gates is one product for all. */
#include "onnx/operators/operators.h"

enum { X, W, R, B, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES };
enum { INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CELL_GATE, GATES };
enum { MAX_STEPS = 1024 };

typedef struct lstm {
    wh_call *call;
    int64_t steps;
    int64_t samples;
    int64_t size;
    bool batch_first;
    int64_t direction;
    wh_term *hidden; /* these two are [samples, size] */
    wh_term *cell;
} lstm;

/* This direction's part of an operand. */
static wh_term *own(const lstm *net, int place, wh_shape shape)
{
    wh_term *x = net->call->in[place];
    int axis = net->batch_first && (place == INITIAL_H || place == INITIAL_C);
    if (!x)
        return wh_term_known(net->call, WH_ONNX_FLOAT, shape);
    WH_NEED(net->call, x->shape.rank > axis && x->shape.dim[axis] > net->direction,
            "its operand %s has too few directions", wh_show(&x->shape).text);
    return wh_term_reshape(net->call, wh_term_slice(net->call, x, axis, net->direction, 1, 1),
                           shape);
}

static wh_term *linear(wh_call *call, wh_term *x, wh_term *weight)
{
    whet_value *in = wh_term_value(call, x);
    return wh_term_of(call, WH_ONNX_FLOAT,
                      whet_op_linear(call->graph, in, wh_term_value(call, weight), NULL));
}

static wh_term *gate(const lstm *net, wh_term *gates, int which, wh_term *cell)
{
    wh_call *call = net->call;
    wh_term *x = wh_term_slice(call, gates, 1, which * net->size, net->size, 1);
    if (call->in[PEEPHOLES] && which != CELL_GATE) {
        wh_term *peephole = wh_term_slice(call, own(net, PEEPHOLES, WH_SHAPE(CELL_GATE, net->size)),
                                          0, which, 1, 1);
        x = WH_TERM(call, add, x, WH_TERM(call, multiply, cell, peephole));
    }
    float clip = wh_onnx_float(call->node, "clip", 0);
    x = clip > 0 ? WH_TERM(call, clamp, x, WH_FLOAT(call, -clip), WH_FLOAT(call, clip)) : x;
    return which == CELL_GATE ? WH_TERM(call, tanh, x) : WH_TERM(call, sigmoid, x);
}

/* Gives the step's output. Past a sample's length that is 0, and its state stays as it is. */
static wh_term *take_step(lstm *net, wh_term *gates, int64_t step)
{
    wh_call *call = net->call;
    wh_term *kept = WH_TERM(call, multiply, gate(net, gates, FORGET_GATE, net->cell), net->cell);
    wh_term *added = gate(net, gates, INPUT_GATE, net->cell);
    added = WH_TERM(call, multiply, added, gate(net, gates, CELL_GATE, NULL));
    wh_term *cell = WH_TERM(call, add, kept, added);
    wh_term *hidden = gate(net, gates, OUTPUT_GATE, cell);
    hidden = WH_TERM(call, multiply, hidden, WH_TERM(call, tanh, cell));
    if (!call->in[LENGTHS]) {
        net->cell = cell;
        return net->hidden = hidden;
    }
    wh_term *is_real = WH_TERM(call, less, WH_FLOAT(call, step),
                               wh_term_reshape(call, call->in[LENGTHS], WH_SHAPE(net->samples, 1)));
    net->cell = WH_TERM(call, select, is_real, cell, net->cell);
    net->hidden = WH_TERM(call, select, is_real, hidden, net->hidden);
    return WH_TERM(call, select, is_real, hidden, WH_FLOAT(call, 0));
}

/* x is [steps * samples, features]. Gives [steps, 1, samples, size]. */
static wh_term *run_direction(lstm *net, wh_term *x, bool backwards)
{
    wh_call *call = net->call;
    int64_t width = GATES * net->size;
    wh_term *outputs[MAX_STEPS];
    wh_term *biases = own(net, B, WH_SHAPE(2, width));
    wh_term *bias = wh_term_slice(call, biases, 0, 0, 1, 1);
    bias = WH_TERM(call, add, bias, wh_term_slice(call, biases, 0, 1, 1, 1));
    x = WH_TERM(call, add, linear(call, x, own(net, W, WH_SHAPE(width, x->shape.dim[1]))), bias);
    wh_term *recurrence = own(net, R, WH_SHAPE(width, net->size));
    net->hidden = own(net, INITIAL_H, WH_SHAPE(net->samples, net->size));
    net->cell = own(net, INITIAL_C, WH_SHAPE(net->samples, net->size));
    for (int64_t i = 0; i < net->steps; i++) {
        int64_t step = backwards ? net->steps - 1 - i : i;
        wh_term *gates = wh_term_slice(call, x, 0, step * net->samples, net->samples, 1);
        gates = WH_TERM(call, add, gates, linear(call, net->hidden, recurrence));
        outputs[step] = take_step(net, gates, step);
    }
    return wh_term_reshape(call, wh_term_concat(call, (int)net->steps, outputs, 0),
                           WH_SHAPE(net->steps, 1, net->samples, net->size));
}

static wh_term *long_short_term_memory(wh_call *call)
{
    wh_term *x = call->in[X];
    WH_NEED(call, x->shape.rank == 3 && call->in[R]->shape.rank == 3 && wh_term_count(x) > 0,
            "its input and its weights must have three axes");
    lstm net = {call, .size = call->in[R]->shape.dim[2],
                .batch_first = wh_onnx_int(call->node, "layout", 0)};
    net.steps = x->shape.dim[net.batch_first];
    net.samples = x->shape.dim[!net.batch_first];
    if (net.steps > MAX_STEPS)
        return WH_REFUSE(call, "%lld steps are over the limit of %d", (long long)net.steps,
                         MAX_STEPS);
    wh_shape rows = WH_SHAPE(net.steps * net.samples, x->shape.dim[2]);
    x = wh_term_reshape(call, net.batch_first ? wh_term_transpose(call, x, (int[]){1, 0, 2}) : x,
                        rows);
    const char *direction = wh_onnx_text(call->node, "direction", "forward");
    int count = strcmp(direction, "bidirectional") == 0 ? 2 : 1;
    wh_term *results[3][2];
    wh_shape state =
        net.batch_first ? WH_SHAPE(net.samples, 1, net.size) : WH_SHAPE(1, net.samples, net.size);
    for (int i = 0; i < count; i++) {
        net.direction = i;
        results[0][i] = run_direction(&net, x, i == 1 || strcmp(direction, "reverse") == 0);
        results[1][i] = wh_term_reshape(call, net.hidden, state);
        results[2][i] = wh_term_reshape(call, net.cell, state);
    }
    for (int i = 1; i < 3; i++)
        wh_term_give(call, i, wh_term_concat(call, count, results[i], net.batch_first));
    wh_term *y = wh_term_concat(call, count, results[0], 1);
    return net.batch_first ? wh_term_transpose(call, y, (int[]){2, 0, 1, 3}) : y;
}

/* clang-format off */
const wh_onnx_operator wh_onnx_recurrent[] = {
    {"LSTM", long_short_term_memory, 3, 8, "hidden_size:i direction:s=forward|reverse|bidirectional clip:f "
     "layout:i input_forget:i=0", WH_FAMILY_OTHER, .traits = WH_HAS_WEIGHTS},
    {.name = NULL},
};
/* clang-format on */
