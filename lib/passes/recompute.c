/* Recomputation. Arithmetic is free beside memory traffic, so a ReLU's mask is better worked out
 * again from BatchNorm's input, which the backward pass reads anyway, than read from its output.
 *
 * A node's stage counts the reductions and other kernels that must end before it. A reader in a
 * later stage cannot share a region with the node, so the node's result would go through memory. */
#include "passes/passes.h"

#include "ops/ops.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_NODES = 12, MAX_LEAVES = 2 };

/* The pointwise nodes behind a value, as far as at most MAX_LEAVES tensors of its size. */
typedef struct cone {
    int leaf_count;
    whet_value *leaves[MAX_LEAVES];
    int node_count;
    wh_node *nodes[MAX_NODES]; /* in an order that can run */
} cone;

typedef struct facts {
    int stage;
    int last_stage;    /* of its readers */
    bool may_change;   /* state that the graph writes, or a view of it */
    bool needs_memory; /* something other than a region's registers reads it */
    cone *made;        /* NULL for a value that is a leaf of others' cones */
    whet_value *copy;  /* the latest */
    int copy_stage;
} facts;

typedef struct recomputing {
    whet_graph *graph;
    facts *of; /* by the id of a value that was there before the pass */

} recomputing;

static bool reads_registers(const wh_node *node)
{
    return node->op->formula || node->op->reduction == WH_REDUCE_SUM;
}

/* A broadcast view is as cheap as what it spreads. */
static bool is_large(const whet_value *value, const wh_shape *space)
{
    while (value->producer && value->producer->op->view &&
           wh_shape_count(&value->shape) >= wh_shape_count(&value->producer->in[0]->shape))
        value = value->producer->in[0];
    return wh_shape_count(&value->shape) >= wh_shape_count(space);
}

static bool add_leaf(cone *into, whet_value *leaf)
{
    for (int i = 0; i < into->leaf_count; i++)
        if (into->leaves[i] == leaf)
            return true;
    if (into->leaf_count == MAX_LEAVES)
        return false;
    into->leaves[into->leaf_count++] = leaf;
    return true;
}

static bool add_node(cone *into, wh_node *node)
{
    for (int i = 0; i < into->node_count; i++)
        if (into->nodes[i] == node)
            return true;
    if (into->node_count == MAX_NODES)
        return false;
    into->nodes[into->node_count++] = node;
    return true;
}

/* Two leaves that were joined in an earlier stage have been stored as one, so that is the leaf. */
static bool gather(const recomputing *pass, wh_node *node, cone *into)
{
    bool fits = true;
    for (int i = 0; fits && i < node->in_count; i++) {
        whet_value *in = node->in[i];
        const facts *about = &pass->of[in->id];
        if (!is_large(in, wh_index_space(node)))
            continue;
        if (!about->made || !wh_shape_equal(&in->shape, wh_index_space(node)) ||
            (about->made->leaf_count > 1 && about->stage < pass->of[node->out[0]->id].stage)) {
            fits = add_leaf(into, in);
            continue;
        }
        for (int j = 0; j < about->made->leaf_count; j++)
            fits &= add_leaf(into, about->made->leaves[j]);
        for (int j = 0; j < about->made->node_count; j++)
            fits &= add_node(into, about->made->nodes[j]);
    }
    return fits;
}

/* State may be overwritten before a copy would run, and a cast is meant to round. */
static bool is_repeatable(const recomputing *pass, const wh_node *node)
{
    bool repeatable = node->op->formula && !node->op->writes_state &&
                      node->op != WH_POINTWISE_OP(copy) && node->op != WH_POINTWISE_OP(quantize) &&
                      !node->out[0]->constant;
    for (int i = 0; repeatable && i < node->in_count; i++)
        repeatable = !pass->of[node->in[i]->id].may_change;
    return repeatable;
}

static void mark_changing(recomputing *pass, const whet_value *state)
{
    pass->of[state->id].may_change = state->kind == WH_STATE;
    while (state->producer && state->producer->in_count) {
        state = state->producer->in[0];
        pass->of[state->id].may_change = state->kind == WH_STATE;
    }
}

static void study(recomputing *pass, wh_node *node)
{
    int stage = 0;
    for (int i = 0; i < node->in_count; i++)
        stage = WH_MAX(stage, pass->of[node->in[i]->id].stage);
    for (int i = 0; i < node->in_count; i++) {
        facts *in = &pass->of[node->in[i]->id];
        in->last_stage = WH_MAX(in->last_stage, stage);
        in->needs_memory |= !reads_registers(node);
    }
    for (int i = 0; i < node->op->output_count; i++)
        pass->of[node->out[i]->id].stage = stage + !(node->op->formula || node->op->view);
    if (node->op->view)
        pass->of[node->out[0]->id].may_change = pass->of[node->in[0]->id].may_change;
    cone made = {0};
    if (is_repeatable(pass, node) && gather(pass, node, &made) && add_node(&made, node) &&
        (pass->of[node->out[0]->id].made = wh_graph_allocate(pass->graph, 1, sizeof made)))
        *pass->of[node->out[0]->id].made = made;
}

static bool reads(const wh_node *node, const whet_value *value)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] == value)
            return true;
    return false;
}

/* The reader may read one tensor in the value's place, if that is no wider and is kept anyway, or
 * if the value itself is then never stored. */
static bool pays(const recomputing *pass, const wh_node *reader, const whet_value *value, int stage)
{
    const facts *about = &pass->of[value->id];
    if (!about->made || about->stage >= stage ||
        !wh_shape_equal(&value->shape, wh_index_space(reader)))
        return false;
    int added = 0;
    for (int i = 0; i < about->made->leaf_count; i++) {
        const whet_value *leaf = about->made->leaves[i];
        if (reads(reader, leaf))
            continue;
        bool kept = pass->of[leaf->id].last_stage >= stage;
        if (added++ || wh_dtype_size(leaf->dtype) > wh_dtype_size(value->dtype) ||
            (!kept && about->needs_memory))
            return false;
    }
    return true;
}

static whet_value *copy_cone(recomputing *pass, const cone *made, int stage)
{
    whet_value *last = NULL;
    for (int i = 0; i < made->node_count; i++) {
        const wh_node *node = made->nodes[i];
        facts *about = &pass->of[node->out[0]->id];
        if (!about->copy || about->copy_stage != stage) {
            whet_value *inputs[WH_MAX_ARITY];
            for (int j = 0; j < node->in_count; j++) {
                const facts *in = &pass->of[node->in[j]->id];
                inputs[j] = in->copy && in->copy_stage == stage ? in->copy : node->in[j];
            }
            pass->graph->origin = node->name;
            about->copy =
                wh_first_output(wh_emit(pass->graph, node->op, NULL, node->in_count, inputs));
            about->copy_stage = stage;
            if (about->copy)
                about->copy->dtype = node->out[0]->dtype;
        }
        last = about->copy;
    }
    return last;
}

/* Per-channel arithmetic is not worth it. */
static bool is_image(const wh_shape *space)
{
    return space->rank >= 2 && wh_shape_count(space) > space->dim[1];
}

static wh_node *detach(whet_graph *graph, const wh_node *node)
{
    wh_node *copy = wh_graph_allocate(graph, 1, sizeof *copy);
    whet_value **inputs = wh_graph_allocate(graph, (size_t)node->in_count, sizeof(whet_value *));
    if (!copy || !inputs)
        return NULL;
    *copy = *node;
    copy->in = memcpy(inputs, node->in, (size_t)node->in_count * sizeof(whet_value *));
    node->out[0]->producer = copy;
    return copy;
}

void wh_recompute(whet_graph *graph)
{
    recomputing pass = {graph, wh_graph_allocate(graph, graph->values.count, sizeof(facts))};
    if (!wh_graph_ok(graph))
        return;
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i]->op->writes_state)
            mark_changing(&pass, graph->nodes.items[i]->in[0]);
    for (size_t i = 0; i < graph->nodes.count; i++)
        study(&pass, graph->nodes.items[i]);

    /* Cones are copied from the nodes as they were, so readers change in copies of themselves. */
    wh_node_list nodes = wh_graph_take_nodes(graph);
    for (size_t i = 0; wh_graph_ok(graph) && i < nodes.count; i++) {
        wh_node *node = nodes.items[i];
        wh_node *reader = node;
        int stage = pass.of[node->out[0]->id].stage - !node->op->formula;
        for (int j = 0; reads_registers(node) && j < node->in_count; j++) {
            if (!is_image(wh_index_space(node)) || !pays(&pass, node, node->in[j], stage))
                continue;
            if (reader == node)
                reader = detach(graph, node);
            if (!reader)
                break;
            reader->in[j] = copy_cone(&pass, pass.of[node->in[j]->id].made, stage);
        }
        if (reader)
            wh_graph_append(graph, reader);
    }
    free(nodes.items);
}
