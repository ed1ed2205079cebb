/* BatchNorm, lowered in both directions to a reduction, per-channel arithmetic and a pointwise
 * step, so that fusion can move each part into its neighbours. */
#include "ops/ops.h"
#include "ops/training/collective.h"

/* The operands of the normalise operators. All but X are [1, C, 1...]. Only normalise_shared has
 * COUNT, the values per channel on all replicas. */
enum { X, MEAN, INVERSE_DEVIATION, SCALE, BIAS, COUNT };

static unsigned all_but_channels(const whet_value *x)
{
    return wh_all_axes(x) & ~(1U << 1);
}

static double values_per_channel(const whet_value *x)
{
    return (double)wh_shape_count(&x->shape) / (double)x->shape.dim[1];
}

static whet_status infer_batch_norm(wh_node *node)
{
    const wh_shape *x = &node->in[0]->shape;
    WH_REQUIRE(x->rank >= 2, "the input has shape %s, and must be [N, C, ...]", wh_show(x).text);
    for (int i = 1; i < node->in_count; i++) {
        const wh_shape *vector = &node->in[i]->shape;
        WH_REQUIRE(vector->rank == 1 && wh_sizes_agree(vector->dim[0], x->dim[1]),
                   "operand %d has shape %s, which does not fit the channels of %s", i + 1,
                   wh_show(vector).text, wh_show(x).text);
    }
    node->out[0]->shape = *x;
    return wh_require_floats(node);
}

static void move_towards(whet_graph *graph, whet_value *running, whet_value *batch, double momentum,
                         whet_value *correction)
{
    whet_value *kept = WH_MAP(graph, multiply, running, wh_number(graph, 1 - momentum));
    whet_value *added = WH_MAP(graph, multiply, batch,
                               WH_MAP(graph, multiply, wh_number(graph, momentum), correction));
    whet_value *moved = WH_MAP(graph, add, kept, added);
    /* A batch that overflowed is skipped, and must not spoil the statistics for good. */
    WH_MAP(graph, assign, running,
           WH_MAP(graph, select, WH_MAP(graph, is_finite, moved), moved, running));
}

typedef struct statistics {
    whet_value *mean;
    whet_value *variance;
    whet_value *count;
} statistics;

/* Every replica gets every other's figures, each in a row of its own, and merges them about the
 * common mean. Sums of squares would cancel where the mean is large. */
static statistics share(whet_graph *graph, statistics own, wh_shape shape)
{
    const wh_lowering *place = graph->lowering;
    whet_value *rows =
        wh_stack(graph, 3, (whet_value *[]){own.mean, own.variance, own.count}, shape.dim[1]);
    whet_value *is_own = WH_MAP(graph, equal, wh_positions(graph, place->ranks, 0, 3),
                                wh_number(graph, place->rank));
    whet_value *sent = WH_MAP(graph, select, is_own, rows, wh_number(graph, 0));
    whet_value *all =
        wh_all_reduce(graph, place->absent ? NULL : sent, WH_SHAPE(place->ranks, 3, shape.dim[1]));
    whet_value *means = wh_slice(graph, all, 1, 0, 1);
    whet_value *counts = wh_slice(graph, all, 1, 2, 1);
    whet_value *count = wh_sum(graph, counts, 1);
    whet_value *shares = WH_MAP(graph, divide, counts, count);
    whet_value *mean = wh_sum(graph, WH_MAP(graph, multiply, shares, means), 1);
    whet_value *apart = WH_MAP(graph, subtract, means, mean);
    whet_value *spread =
        WH_MAP(graph, add, wh_slice(graph, all, 1, 1, 1), WH_MAP(graph, multiply, apart, apart));
    whet_value *variance = wh_sum(graph, WH_MAP(graph, multiply, shares, spread), 1);
    return (statistics){wh_reshape(graph, mean, shape), wh_reshape(graph, variance, shape),
                        wh_reshape(graph, count, shape)};
}

typedef struct wh_moments {
    whet_value *mean;
    whet_value *variance;
} wh_moments;

static const wh_moments *take_moments(whet_graph *graph, whet_value *x)
{
    wh_node *taken = x->moments ? NULL : wh_statistics(graph, x, all_but_channels(x));
    wh_moments *moments = taken ? wh_graph_allocate(graph, 1, sizeof *moments) : NULL;
    if (moments) {
        *moments = (wh_moments){taken->out[0], taken->out[1]};
        x->moments = moments;
    }
    return x->moments;
}

/* Channels that an earlier BatchNorm has seen keep their statistics through a concatenation. */
static const wh_moments *find_moments(whet_graph *graph, whet_value *x)
{
    const wh_node *joined = x->producer;
    if (x->moments || !wh_is_made_by(x, WH_OP_CONCAT) ||
        ((const wh_axis *)joined->attributes)->axis != 1 || !joined->in[0]->moments)
        return take_moments(graph, x);
    const wh_moments *old = joined->in[0]->moments;
    const wh_moments *added = take_moments(graph, joined->in[1]);
    wh_moments *moments = added ? wh_graph_allocate(graph, 1, sizeof *moments) : NULL;
    if (moments) {
        moments->mean = WH_APPLY(graph, joined->op, joined->attributes, old->mean, added->mean);
        moments->variance =
            WH_APPLY(graph, joined->op, joined->attributes, old->variance, added->variance);
        x->moments = moments;
    }
    return wh_graph_ok(graph) ? moments : NULL;
}

static bool takes_statistics(const wh_lowering *place, const wh_node *node)
{
    if (node->in[3]->kind != WH_STATE || node->in[4]->kind != WH_STATE)
        return false;
    if (place->sync_batch_norm)
        return values_per_channel(node->in[0]) > 1 || !place->lone_sample;
    return values_per_channel(node->in[0]) > 1 && !place->absent;
}

static bool lower_batch_norm(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const wh_batch_norm *how = node->attributes;
    whet_value *x = node->in[0];
    whet_value *scale = wh_per_channel(graph, node->in[1], x->shape.rank);
    whet_value *bias = wh_per_channel(graph, node->in[2], x->shape.rank);
    whet_value *mean = wh_per_channel(graph, node->in[3], x->shape.rank);
    whet_value *variance = wh_per_channel(graph, node->in[4], x->shape.rank);
    bool shared = graph->lowering->sync_batch_norm;
    const wh_moments *own = takes_statistics(graph->lowering, node) ? find_moments(graph, x) : NULL;
    statistics batch = {0};
    if (own) {
        batch = (statistics){own->mean, own->variance, wh_number(graph, values_per_channel(x))};
        if (shared)
            batch = share(graph, batch, own->mean->shape);
        double momentum = graph->lowering->calibrating ? 1 : how->momentum;
        whet_value *one = wh_number(graph, 1);
        move_towards(graph, mean, batch.mean, momentum, one);
        move_towards(graph, variance, batch.variance, momentum,
                     WH_MAP(graph, divide, batch.count, WH_MAP(graph, subtract, batch.count, one)));
        mean = batch.mean;
        variance = batch.variance;
    }
    whet_value *deviation =
        WH_MAP(graph, sqrt, WH_MAP(graph, add, variance, wh_number(graph, how->epsilon)));
    whet_value *inverse = WH_MAP(graph, divide, wh_number(graph, 1), deviation);
    const wh_op *apply = !own     ? WH_POINTWISE_OP(normalise)
                         : shared ? WH_POINTWISE_OP(normalise_shared)
                                  : WH_POINTWISE_OP(normalise_batch);
    out[0] = wh_first_output(wh_emit(graph, apply, NULL, COUNT + (own && shared),
                                     (whet_value *[]){x, mean, inverse, scale, bias, batch.count}));
    return true;
}

static void affine_gradients(whet_graph *graph, const wh_node *node, whet_value *dy,
                             whet_value **dx)
{
    unsigned axes = all_but_channels(node->in[X]);
    dx[BIAS] = wh_sum(graph, dy, axes);
    whet_value *centred = WH_MAP(graph, centred_product, dy, node->in[X], node->in[MEAN]);
    dx[SCALE] = WH_MAP(graph, multiply, wh_sum(graph, centred, axes), node->in[INVERSE_DEVIATION]);
}

void wh_fixed_norm_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    affine_gradients(graph, node, dy, dx);
    whet_value *gain = WH_MAP(graph, multiply, node->in[SCALE], node->in[INVERSE_DEVIATION]);
    dx[X] = WH_MAP(graph, multiply, dy, gain);
}

/* dx = gain * (dy - dbias / n - (x - mean) * inverse * dscale / n), where gain = scale * inverse.
 */
void wh_batch_norm_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    affine_gradients(graph, node, dy, dx);
    whet_value *inverse = node->in[INVERSE_DEVIATION];
    whet_value *gain = WH_MAP(graph, multiply, node->in[SCALE], inverse);
    whet_value *sums[] = {dx[SCALE], dx[BIAS]};
    whet_value *part = wh_number(graph, -1 / values_per_channel(node->in[X]));
    if (node->in_count > COUNT && node->in[X]->needs_gradient) {
        int64_t channels = node->in[X]->shape.dim[1];
        whet_value *all = wh_all_reduce(
            graph, graph->lowering->absent ? NULL : wh_stack(graph, 2, sums, channels),
            WH_SHAPE(2, channels));
        for (int i = 0; i < 2; i++)
            sums[i] = wh_reshape(graph, wh_slice(graph, all, 0, i, 1), inverse->shape);
        part = WH_MAP(graph, divide, wh_number(graph, -1), node->in[COUNT]);
    }
    whet_value *each = WH_MAP(graph, multiply, gain, part);
    whet_value *slope = WH_MAP(graph, multiply, each, WH_MAP(graph, multiply, inverse, sums[0]));
    whet_value *shift = WH_MAP(graph, multiply, each, sums[1]);
    dx[X] = WH_MAP(graph, norm_backward, dy, node->in[X], node->in[MEAN], gain, slope, shift);
}

const wh_op wh_op_batch_norm = {
    .name = "batch_norm",
    .attribute_size = sizeof(wh_batch_norm),
    .output_count = 1,
    .infer = infer_batch_norm,
    .lower = lower_batch_norm,
};

whet_value *whet_op_batch_norm(whet_graph *graph, whet_value *x, whet_value *scale,
                               whet_value *bias, whet_value *mean, whet_value *variance,
                               float epsilon, float momentum)
{
    if (!(epsilon > 0 && momentum >= 0 && momentum <= 1))
        return WH_GRAPH_FAIL(
            graph, WHET_INVALID_ARGUMENT,
            "batch_norm: epsilon is %g and momentum %g; they must be above 0, and from 0 to 1",
            epsilon, momentum);
    if (mean && variance &&
        (mean->kind != WH_BUFFER || variance->kind != WH_BUFFER || mean == variance))
        return WH_GRAPH_FAIL(
            graph, WHET_INVALID_ARGUMENT,
            "batch_norm: mean and variance must be two values from whet_graph_buffer");
    wh_batch_norm how = {epsilon, momentum};
    return WH_APPLY(graph, &wh_op_batch_norm, &how, x, scale, bias, mean, variance);
}
