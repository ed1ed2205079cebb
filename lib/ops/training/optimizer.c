/* The optimizers' updates, as pointwise nodes that fuse into one pass over a bucket.
 * Both follow PyTorch's definitions. */
#include "ops/ops.h"

static whet_value *times(whet_graph *graph, whet_value *x, double factor)
{
    return WH_MAP(graph, multiply, x, wh_number(graph, factor));
}

static void commit(whet_graph *graph, const wh_update *update, whet_value *state, whet_value *next)
{
    WH_MAP(graph, assign, state, WH_MAP(graph, select, update->apply, next, state));
}

whet_value *wh_sgd_update(whet_graph *graph, const wh_update *update)
{
    whet_value *decayed =
        WH_MAP(graph, add, update->gradient, times(graph, update->weights, update->weight_decay));
    whet_value *velocity =
        WH_MAP(graph, add, times(graph, update->moments[0], update->momentum), decayed);
    whet_value *direction =
        update->nesterov ? WH_MAP(graph, add, decayed, times(graph, velocity, update->momentum))
                         : velocity;
    whet_value *change = WH_MAP(graph, multiply, direction, update->rate);
    whet_value *next = WH_MAP(graph, subtract, update->weights, change);
    commit(graph, update, update->weights, next);
    commit(graph, update, update->moments[0], velocity);
    return next;
}

/* 1 - beta^step, through expm1, since subtracting from 1 in f32 would lose four digits. */
static whet_value *bias_correction(whet_graph *graph, whet_value *step, double beta)
{
    return WH_MAP(graph, negate, WH_MAP(graph, expm1, times(graph, step, log(fmax(beta, 1e-30)))));
}

static whet_value *blend(whet_graph *graph, whet_value *average, whet_value *sample, double beta)
{
    whet_value *kept = times(graph, average, beta);
    return WH_MAP(graph, add, kept, times(graph, sample, 1 - beta));
}

whet_value *wh_adamw_update(whet_graph *graph, const wh_update *update)
{
    whet_value *step_size =
        WH_MAP(graph, divide, update->rate, bias_correction(graph, update->step, update->momentum));
    whet_value *correction = bias_correction(graph, update->step, update->beta2);
    whet_value *kept = WH_MAP(graph, subtract, wh_number(graph, 1),
                              times(graph, update->rate, update->weight_decay));

    whet_value *first = blend(graph, update->moments[0], update->gradient, update->momentum);
    whet_value *square = WH_MAP(graph, multiply, update->gradient, update->gradient);
    whet_value *second = blend(graph, update->moments[1], square, update->beta2);
    whet_value *spread = WH_MAP(graph, sqrt, WH_MAP(graph, divide, second, correction));
    whet_value *direction =
        WH_MAP(graph, divide, first, WH_MAP(graph, add, spread, wh_number(graph, update->epsilon)));
    whet_value *decayed = WH_MAP(graph, multiply, update->weights, kept);
    whet_value *change = WH_MAP(graph, multiply, direction, step_size);
    whet_value *next = WH_MAP(graph, subtract, decayed, change);
    commit(graph, update, update->weights, next);
    commit(graph, update, update->moments[0], first);
    commit(graph, update, update->moments[1], second);
    return next;
}
