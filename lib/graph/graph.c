/* Growing a graph: values, nodes, and the first error. */
#include "graph/graph.h"

#include <stdio.h>

whet_status whet_graph_create(whet_graph **out)
{
    WH_CLEAR_OUT(out);
    WH_NEW(*out, 1);
    return WHET_OK;
}

void whet_graph_free(whet_graph *graph)
{
    if (!graph)
        return;
    for (size_t i = 0; i < graph->values.count; i++)
        wh_blob_release(graph->values.items[i]->blob);
    free(graph->nodes.items);
    free(graph->values.items);
    free(graph->inputs.items);
    free(graph->weights.items);
    free(graph->outputs.items);
    wh_pool_release(&graph->pool);
    free(graph);
}

whet_status whet_graph_status(const whet_graph *graph)
{
    WH_NOT_NULL(graph);
    return graph->status == WHET_OK ? WHET_OK : WH_FAIL(graph->status, "%s", graph->message);
}

void wh_graph_record(whet_graph *graph, whet_status status)
{
    if (status == WHET_OK || !wh_graph_ok(graph))
        return;
    graph->status = status;
    snprintf(graph->message, sizeof graph->message, "%s", whet_last_error());
}

static void *allocated(whet_graph *graph, void *memory)
{
    if (!memory)
        wh_graph_record(graph, WHET_OUT_OF_MEMORY);
    return memory;
}

void *wh_graph_allocate(whet_graph *graph, size_t count, size_t size)
{
    return allocated(graph, wh_pool_allocate(&graph->pool, count, size));
}

void wh_graph_set_origin(whet_graph *graph, const char *name)
{
    graph->origin = allocated(graph, wh_pool_text(&graph->pool, name));
}

static whet_status check_size(const wh_shape *shape)
{
    if (wh_shape_count(shape) > WH_MAX_ELEMENTS)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "shape %s is over the limit of %d elements; use a smaller batch or size",
                       wh_show(shape).text, WH_MAX_ELEMENTS);
    return WHET_OK;
}

whet_value *wh_leaf(whet_graph *graph, wh_value_kind kind, const char *name, whet_dtype dtype,
                    const wh_shape *shape)
{
    if (!wh_graph_ok(graph))
        return NULL;
    wh_graph_record(graph, wh_in_context(check_size(shape), name ? name : "a tensor"));
    whet_value *value = wh_graph_allocate(graph, 1, sizeof *value);
    if (!value || !WH_PUSH(graph->values, value))
        return allocated(graph, NULL);
    *value = (whet_value){.graph = graph,
                          .id = graph->values.count - 1,
                          .kind = kind,
                          .dtype = dtype,
                          .shape = *shape,
                          .base = value};
    if (name) {
        wh_value_list *list = kind == WH_INPUT ? &graph->inputs : &graph->weights;
        value->slot = list->count;
        value->name = wh_pool_text(&graph->pool, name);
        if (!value->name || !WH_PUSH(*list, value))
            return allocated(graph, NULL);
    }
    return wh_graph_ok(graph) ? value : NULL;
}

whet_value *wh_constant(whet_graph *graph, wh_blob *blob)
{
    whet_value *value = wh_leaf(graph, WH_CONSTANT, NULL, blob->dtype, &blob->shape);
    if (value) {
        value->blob = wh_blob_retain(blob);
        value->constant = true;
        value->identity = blob->identity;
    }
    return value;
}

whet_value *wh_state(whet_graph *graph, void *address, const wh_shape *shape, whet_layout layout)
{
    whet_value *value = wh_leaf(graph, WH_STATE, NULL, WHET_F32, shape);
    if (value) {
        value->address = address;
        value->layout = layout;
    }
    return value;
}

/* A source node is named after its first weight ("fc" for "fc.weight"), or its operator and place.
 */
static const char *name_node(whet_graph *graph, const wh_node *node)
{
    char name[256];
    snprintf(name, sizeof name, "%s_%zu", node->op->name, graph->nodes.count);
    for (int i = node->in_count - 1; i >= 0; i--) {
        const char *weight = node->in[i]->kind == WH_PARAMETER ? node->in[i]->name : "";
        const char *dot = strrchr(weight, '.');
        if (dot)
            snprintf(name, sizeof name, "%.*s", (int)(dot - weight), weight);
    }
    return allocated(graph, wh_pool_text(&graph->pool, name));
}

static bool add_outputs(whet_graph *graph, wh_node *node)
{
    bool constant = !node->op->writes_state && !node->op->collective;
    bool needs_gradient = false;
    for (int i = 0; i < node->in_count; i++) {
        constant &= node->in[i]->constant;
        needs_gradient |= node->in[i]->needs_gradient;
    }
    for (int i = 0; i < node->op->output_count; i++) {
        node->out[i] = wh_leaf(graph, WH_COMPUTED, NULL, WHET_F32, &(wh_shape){0});
        if (!node->out[i])
            return false;
        node->out[i]->producer = node;
        node->out[i]->constant = constant;
        node->out[i]->needs_gradient = needs_gradient && i == 0 && node->op->gradient;
    }
    whet_status status = node->op->infer(node);
    if (status == WHET_OK)
        status = check_size(&node->out[0]->shape);
    wh_graph_record(graph, wh_in_context(status, node->name));
    return status == WHET_OK;
}

/* Returns whether the node gave way to others, whose results are now its outputs. */
static bool lower(whet_graph *graph, wh_node *node)
{
    whet_value *results[WH_MAX_NODE_OUTPUTS] = {0};
    bool keep_f32 = graph->keep_f32;
    graph->keep_f32 |= node->op->precision == WH_PRECISION_F32;
    bool lowered = node->op->lower(graph, node, results);
    graph->keep_f32 = keep_f32;
    if (lowered)
        memcpy(node->out, results, sizeof results);
    return lowered;
}

wh_node *wh_emit(whet_graph *graph, const wh_op *op, const void *attributes, int count,
                 whet_value *const *inputs)
{
    if (!wh_graph_ok(graph))
        return NULL;
    for (int i = 0; i < count; i++)
        if (!inputs[i] || inputs[i]->graph != graph)
            return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT, "operand %d of %s is %s", i + 1,
                                 op->name, inputs[i] ? "from another graph" : "NULL");
    wh_node *node = wh_graph_allocate(graph, 1, sizeof *node);
    if (!node)
        return NULL;
    *node = (wh_node){.op = op, .in_count = count, .keep_f32 = graph->keep_f32};
    node->attributes = wh_pool_copy(&graph->pool, attributes, op->attribute_size);
    node->in = wh_pool_copy(&graph->pool, inputs, (size_t)count * sizeof(whet_value *));
    if (!node->attributes || !node->in)
        return allocated(graph, NULL);
    node->name = graph->origin ? graph->origin : name_node(graph, node);
    if (!add_outputs(graph, node))
        return NULL;
    if (!(graph->lowering && op->lower && lower(graph, node)))
        wh_graph_append(graph, node);
    return wh_graph_ok(graph) ? node : NULL;
}

wh_node_list wh_graph_take_nodes(whet_graph *graph)
{
    wh_node_list nodes = graph->nodes;
    graph->nodes = (wh_node_list){0};
    return nodes;
}

void wh_graph_append(whet_graph *graph, wh_node *node)
{
    if (!WH_PUSH(graph->nodes, node))
        wh_graph_record(graph, WHET_OUT_OF_MEMORY);
}

int *wh_count_uses(const whet_graph *graph, whet_graph *owner)
{
    int *uses = wh_graph_allocate(owner, graph->values.count, sizeof *uses);
    if (!uses)
        return NULL;
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (int j = 0; j < graph->nodes.items[i]->in_count; j++)
            uses[graph->nodes.items[i]->in[j]->id]++;
    for (size_t i = 0; i < graph->outputs.count; i++)
        uses[graph->outputs.items[i].value->id]++;
    return uses;
}

whet_value *wh_find_weight(const whet_graph *graph, const char *name)
{
    for (size_t i = 0; i < graph->weights.count; i++)
        if (strcmp(graph->weights.items[i]->name, name) == 0)
            return graph->weights.items[i];
    return NULL;
}

whet_value *wh_find_output(const whet_graph *graph, const char *name)
{
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (strcmp(graph->outputs.items[i].name, name) == 0)
            return graph->outputs.items[i].value;
    return NULL;
}
