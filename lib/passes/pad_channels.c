/* Channel padding. Tensor cores take channels eight at a time, and a convolution over 21 of them
 * takes several times as long as one over 24. Constant weights can be padded for nothing.
 *
 * The added channels repeat the first, so they are as finite as it is. They pass through pointwise
 * nodes to the next convolution, which multiplies them by zero. Whatever else reads the value gets
 * a view of the channels that were asked for. */
#include "passes/passes.h"

#include <stdlib.h>

typedef struct forms {
    whet_value *narrow; /* what stands for the value now, or NULL if it stays */
    whet_value *wide;
} forms;

typedef struct padding {
    whet_graph *graph;
    int multiple;
    forms *of; /* by the id of a value that was there before the pass */
} padding;

static whet_value *extended(const padding *pass, whet_value *x, int axis, whet_value *filler)
{
    if (!x || x->shape.dim[axis] % pass->multiple == 0)
        return x;
    wh_shape added = x->shape;
    added.dim[axis] = pass->multiple - added.dim[axis] % pass->multiple;
    whet_value *parts[] = {x, wh_broadcast(pass->graph, filler, added)};
    return whet_op_concat(pass->graph, 2, parts, axis);
}

static whet_value *with_zeros(const padding *pass, whet_value *x, int axis)
{
    return extended(pass, x, axis,
                    wh_reshape(pass->graph, wh_number(pass->graph, 0), WH_SHAPE(1, 1, 1, 1)));
}

static whet_value *with_copies(const padding *pass, whet_value *x, int axis)
{
    return extended(pass, x, axis, wh_slice(pass->graph, x, axis, 0, 1));
}

static whet_value *current(const padding *pass, whet_value *x)
{
    return pass->of[x->id].narrow ? pass->of[x->id].narrow : x;
}

/* A stem's few channels have kernels of their own. */
static whet_value *widen_conv(const padding *pass, const wh_node *node)
{
    whet_value *x = node->in[0];
    const int64_t *weight = node->in[1]->shape.dim;
    if (((const wh_window *)node->attributes)->groups > 1 || !node->in[1]->constant ||
        (weight[0] % pass->multiple == 0 && weight[1] % pass->multiple == 0) ||
        (weight[1] < pass->multiple && !pass->of[x->id].wide))
        return NULL;
    x = pass->of[x->id].wide ? pass->of[x->id].wide : with_zeros(pass, current(pass, x), 1);
    return WH_APPLY(pass->graph, node->op, node->attributes, x,
                    with_zeros(pass, with_copies(pass, node->in[1], 0), 1));
}

/* A linear layer with a few classes. Its readers all get the view. */
static whet_value *widen_matmul(const padding *pass, const wh_node *node)
{
    const wh_matmul *how = node->attributes;
    const wh_shape *y = &node->out[0]->shape;
    if (y->rank != 2 || y->dim[1] % pass->multiple == 0 || !node->in[1]->constant ||
        node->op->integer || how->transpose_a || node->in[0]->shape.dim[1] % pass->multiple)
        return NULL;
    whet_value *wide = WH_APPLY(pass->graph, node->op, how, current(pass, node->in[0]),
                                with_copies(pass, node->in[1], !how->transpose_b));
    return wh_slice(pass->graph, wide, 1, 0, y->dim[1]);
}

static whet_value *widen_pointwise(const padding *pass, const wh_node *node)
{
    bool any = false;
    bool all = node->out[0]->shape.rank == 4 && node->op->precision == WH_PRECISION_FOLLOW &&
               !node->op->writes_state && node->out[0]->dtype != WHET_U8;
    for (int i = 0; all && i < node->in_count; i++) {
        const whet_value *x = node->in[i];
        bool varies = x->shape.rank > 2 && whet_value_size(x, -3) > 1;
        any |= varies && pass->of[x->id].wide;
        all = !varies || pass->of[x->id].wide ||
              (x->constant && x->shape.rank == 4 && wh_is_float(x->dtype));
    }
    if (!any || !all)
        return NULL;
    whet_value *in[WH_MAX_ARITY];
    for (int i = 0; i < node->in_count; i++) {
        whet_value *x = node->in[i];
        in[i] = x->shape.rank < 4 || x->shape.dim[1] == 1 ? current(pass, x)
                : pass->of[x->id].wide                    ? pass->of[x->id].wide
                                                          : with_copies(pass, x, 1);
    }
    return wh_first_output(wh_emit(pass->graph, node->op, NULL, node->in_count, in));
}

void wh_pad_channels(whet_graph *graph, int multiple)
{
    padding pass = {graph, multiple, wh_graph_allocate(graph, graph->values.count, sizeof(forms))};
    if (!wh_graph_ok(graph))
        return;
    wh_node_list nodes = wh_graph_take_nodes(graph);
    for (size_t i = 0; wh_graph_ok(graph) && i < nodes.count; i++) {
        wh_node *node = nodes.items[i];
        const whet_value *y = node->out[0];
        graph->origin = node->name;
        graph->keep_f32 = node->keep_f32;
        whet_value *made = y->constant                            ? NULL
                           : node->op->code == WH_OP_CONV_FORWARD ? widen_conv(&pass, node)
                           : node->op->code == WH_OP_MATMUL       ? widen_matmul(&pass, node)
                           : node->op->formula                    ? widen_pointwise(&pass, node)
                                                                  : NULL;
        if (made && made->shape.dim[1] > y->shape.dim[1])
            pass.of[y->id] = (forms){wh_slice(graph, made, 1, 0, y->shape.dim[1]), made};
        else if (made)
            pass.of[y->id].narrow = made;
        for (int j = 0; j < node->in_count; j++)
            node->in[j] = current(&pass, node->in[j]);
        wh_graph_append(graph, node);
    }
    graph->keep_f32 = false;
    free(nodes.items);
}
