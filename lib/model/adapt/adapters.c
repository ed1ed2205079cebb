/* Low-rank adapters (Hu et al., 2021). A linear layer y = W x becomes W x + B A x, where A has
 * `rank` rows and B starts at zero. Merging adds B A to W. */
#include "model/adapt/adapters.h"

#include "graph/rewrite.h"
#include "ops/ops.h"

#include <stdlib.h>

#define DOWN ".lora_A"
#define UP ".lora_B"

enum { MAX_RANK = 1024 };

static bool ends_with(const char *name, const char *ending)
{
    return strlen(name) > strlen(ending) &&
           strcmp(name + strlen(name) - strlen(ending), ending) == 0;
}

bool wh_is_adapter(const char *name)
{
    return ends_with(name, DOWN) || ends_with(name, UP);
}

static whet_value *adapter_weight(whet_graph *graph, const whet_value *weight, const char *ending,
                                  whet_init init, wh_shape shape)
{
    char *name = wh_format("%s%s", weight->name, ending);
    whet_value *value = name ? wh_find_weight(graph, name) : NULL;
    if (!value)
        value = whet_graph_parameter(graph, name, init, shape.rank, shape.dim);
    free(name);
    return value;
}

/* The layer that this node adds an adapter's result to, or NULL. */
static const wh_node *adapted_layer(const wh_node *node)
{
    const wh_node *up = node->op == WH_POINTWISE_OP(add) ? node->in[1]->producer : NULL;
    return up && up->op == &wh_op_linear && up->in[1]->name && ends_with(up->in[1]->name, UP)
               ? node->in[0]->producer
               : NULL;
}

static void add_adapter(whet_graph *graph, const wh_node *node, whet_value **map, int rank)
{
    whet_value *x = map[node->in[0]->id];
    whet_value **y = &map[node->out[0]->id];
    whet_value *down =
        adapter_weight(graph, node->in[1], DOWN, WHET_INIT_UNIFORM,
                       WH_SHAPE(rank, whet_value_size(node->in[1], node->op == &wh_op_linear)));
    whet_value *up = adapter_weight(graph, node->in[1], UP, WHET_INIT_ZEROS,
                                    WH_SHAPE(whet_value_size(*y, -1), rank));
    *y = whet_op_add(graph, *y,
                     whet_op_linear(graph, whet_op_linear(graph, x, down, NULL), up, NULL));
}

typedef struct adapting {
    const whet_model *model;
    int rank;
} adapting;

static bool copy_with_adapter(void *user, whet_graph *graph, const wh_node *node, whet_value **map)
{
    const adapting *how = user;
    if (node->op != &wh_op_linear && node->op != &wh_op_matmul)
        return false;
    const whet_value *weight = node->in[1];
    if (weight->kind != WH_PARAMETER || weight->shape.rank != 2 ||
        wh_is_in_head(how->model, how->model->graph->weights.items[weight->slot]))
        return false;
    wh_emit_copy(graph, node, map);
    add_adapter(graph, node, map, how->rank);
    return true;
}

whet_status wh_graph_add_adapters(whet_graph **graph, const whet_model *model, int rank)
{
    whet_graph *plain = *graph;
    whet_status status = wh_graph_rewrite(
        graph, plain, &(wh_rewriting){.node = copy_with_adapter, .user = &(adapting){model, rank}});
    whet_graph_free(plain);
    return status;
}

static whet_status initialise_adapters(whet_model *model, size_t first, uint64_t seed)
{
    if (first == model->graph->weights.count)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "the model has no linear layer outside its head, so there is nothing for "
                       "LoRA to adapt; train it in full, or freeze layers");
    WH_TRY(wh_model_add_initial_tensors(model, first, seed));
    return wh_model_link(model);
}

whet_status whet_model_add_lora(whet_model **out, const whet_model *model, int rank, uint64_t seed)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(model);
    WH_REQUIRE(rank >= 1 && rank <= MAX_RANK, "the rank of LoRA is %d; it must be from 1 to %d",
               rank, MAX_RANK);
    whet_model *plain;
    whet_model *adapted = NULL;
    whet_graph *graph = NULL;
    WH_TRY(wh_model_merged(&plain, model));
    whet_status status = wh_graph_rewrite(
        &graph, plain->graph,
        &(wh_rewriting){.node = copy_with_adapter, .user = &(adapting){plain, rank}});
    if (status == WHET_OK)
        status = wh_model_rebuild(&adapted, plain, graph, plain->task);
    if (status == WHET_OK) {
        adapted->adapter_rank = rank;
        status = initialise_adapters(adapted, plain->graph->weights.count, seed);
    }
    whet_model_free(plain);
    return wh_model_finish(out, adapted, status);
}

whet_status wh_model_restore_adapters(whet_model **model, int rank, uint64_t seed)
{
    whet_model *plain = *model;
    if (rank == 0)
        return WHET_OK;
    whet_status status = whet_model_add_lora(model, plain, rank, seed);
    whet_model_free(plain);
    return status;
}

/* ---- Merging ---- */

static bool keeps_leaf(const whet_value *leaf)
{
    return leaf->kind != WH_PARAMETER || !wh_is_adapter(leaf->name);
}

static bool copy_without_adapter(void *user, whet_graph *graph, const wh_node *node,
                                 whet_value **map)
{
    if (adapted_layer(node))
        map[node->out[0]->id] = map[node->in[0]->id];
    return adapted_layer(node) || (node->op == &wh_op_linear && !keeps_leaf(node->in[1]));
}

/* NULL if memory ran out. */
static wh_blob *merged_weight(const whet_model *model, const wh_node *sum)
{
    const wh_node *layer = adapted_layer(sum);
    const wh_node *second = sum->in[1]->producer;
    const wh_blob *up = wh_model_blob(model, second->in[1]);
    const wh_blob *down = wh_model_blob(model, second->in[0]->producer->in[1]);
    const wh_blob *old = wh_model_blob(model, layer->in[1]);
    int64_t outputs = up->shape.dim[0];
    int64_t rank = up->shape.dim[1];
    int64_t inputs = down->shape.dim[1];
    wh_blob *blob = wh_blob_create(WHET_F32, &old->shape);
    for (int64_t i = 0; blob && i < outputs * inputs; i++) {
        int64_t output = layer->op == &wh_op_linear ? i / inputs : i % outputs;
        int64_t input = layer->op == &wh_op_linear ? i % inputs : i / outputs;
        double total = ((const float *)old->data)[i];
        for (int64_t j = 0; j < rank; j++)
            total += (double)((const float *)up->data)[output * rank + j] *
                     ((const float *)down->data)[j * inputs + input];
        ((float *)blob->data)[i] = (float)total;
    }
    return blob;
}

static whet_status merge(whet_model *plain, const whet_model *model)
{
    plain->adapter_rank = 0;
    wh_blob_list_move(&plain->tensors, NULL, wh_is_adapter);
    WH_TRY(wh_model_link(plain));
    for (size_t i = 0; i < model->graph->nodes.count; i++) {
        const wh_node *node = model->graph->nodes.items[i];
        if (adapted_layer(node))
            WH_TRY(wh_model_replace(plain,
                                    plain->graph->weights.items[adapted_layer(node)->in[1]->slot],
                                    merged_weight(model, node)));
    }
    plain->untrained = model->untrained;
    return WHET_OK;
}

whet_status wh_model_merged(whet_model **out, const whet_model *model)
{
    WH_TRY(wh_model_copy(out, model, NULL, 0));
    if (!model->adapter_rank)
        return WHET_OK;
    whet_model *copy = *out;
    whet_model *plain = NULL;
    whet_graph *graph;
    whet_status status = wh_graph_rewrite(
        &graph, copy->graph, &(wh_rewriting){.keeps = keeps_leaf, .node = copy_without_adapter});
    if (status == WHET_OK)
        status = wh_model_rebuild(&plain, copy, graph, copy->task);
    if (status == WHET_OK)
        status = merge(plain, copy);
    whet_model_free(copy);
    return wh_model_finish(out, plain, status);
}
