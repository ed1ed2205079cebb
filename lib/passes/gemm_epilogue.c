/* Moves a 16-bit linear layer's bias, and a residual after it, into its GEMM's epilogue. The GEMM
 * is bound by arithmetic, so there they cost nothing, and apart they cost a pass over memory. */
#include "passes/passes.h"

#include <stdlib.h>
#include <string.h>

enum { BIAS = 2, RESIDUAL, MULTIPLE = 8 };

/* The GEMM that makes `value` for nothing else, perhaps through a reshape that keeps its
 * columns. */
static const wh_node *find_gemm(const whet_value *value, const int *uses, size_t known)
{
    const whet_value *made = value;
    if (wh_is_made_by(made, WH_OP_RESHAPE))
        made = made->producer->in[0];
    const wh_node *node = made->producer;
    if (!wh_is_made_by(made, WH_OP_MATMUL) || node->in_count > RESIDUAL || made->shape.rank != 2 ||
        !wh_is_half(made->dtype) || made->constant || (made->id < known && uses[made->id] != 1))
        return NULL;
    const int64_t *weight = node->in[1]->shape.dim;
    return weight[0] % MULTIPLE == 0 && weight[1] % MULTIPLE == 0 &&
                   whet_value_size(value, -1) == made->shape.dim[1] &&
                   !((const wh_matmul *)node->attributes)->transpose_a
               ? node
               : NULL;
}

/* `other` as the GEMM's next operand, or NULL if it is not one. */
static whet_value *next_operand(whet_graph *graph, const wh_node *gemm, const whet_value *sum,
                                whet_value *other)
{
    const whet_value *made = gemm->out[0];
    if (gemm->in_count == RESIDUAL)
        return other->dtype == made->dtype && wh_shape_equal(&other->shape, &sum->shape)
                   ? wh_reshape(graph, other, made->shape)
                   : NULL;
    return wh_shape_equal(&other->shape, &WH_SHAPE(made->shape.dim[1]))
               ? wh_convert(graph, other, made->dtype, WHET_LAYOUT_AUTO)
               : NULL;
}

/* What stands for a sum, or NULL. */
static whet_value *fold(whet_graph *graph, const wh_node *sum, int side, const int *uses,
                        size_t known)
{
    const wh_node *gemm = find_gemm(sum->in[side], uses, known);
    if (!gemm || sum->out[0]->dtype != gemm->out[0]->dtype ||
        !wh_shape_equal(&sum->out[0]->shape, &sum->in[side]->shape))
        return NULL;
    whet_value *operands[RESIDUAL + 1];
    memcpy(operands, gemm->in, (size_t)gemm->in_count * sizeof(whet_value *));
    graph->origin = gemm->name;
    operands[gemm->in_count] = next_operand(graph, gemm, sum->out[0], sum->in[!side]);
    whet_value *folded = operands[gemm->in_count]
                             ? wh_first_output(wh_emit(graph, gemm->op, gemm->attributes,
                                                       gemm->in_count + 1, operands))
                             : NULL;
    if (!folded)
        return NULL;
    folded->dtype = gemm->out[0]->dtype;
    return wh_reshape(graph, folded, sum->out[0]->shape);
}

/* Marks the values that go on through more than sums, such as an activation, in the same shape. */
static void find_activated(const wh_node_list *nodes, bool *activated)
{
    for (size_t i = nodes->count; i-- > 0;) {
        const wh_node *node = nodes->items[i];
        const whet_value *out = node->out[0];
        bool only_adds = node->op == WH_POINTWISE_OP(add) || node->op == WH_POINTWISE_OP(copy);
        for (int j = 0; node->op->formula && j < node->in_count; j++)
            if (wh_shape_equal(&node->in[j]->shape, &out->shape) && out->shape.rank == 2)
                activated[node->in[j]->id] |= !only_adds || activated[out->id];
    }
}

void wh_fuse_gemm_epilogues(whet_graph *graph, bool fuses_regions)
{
    size_t known = graph->values.count;
    int *uses = wh_count_uses(graph, graph);
    whet_value **folded = wh_graph_allocate(graph, known, sizeof(whet_value *));
    bool *activated = wh_graph_allocate(graph, known, sizeof *activated);
    if (!wh_graph_ok(graph))
        return;
    wh_node_list nodes = wh_graph_take_nodes(graph);
    if (fuses_regions)
        find_activated(&nodes, activated);
    for (size_t i = 0; wh_graph_ok(graph) && i < nodes.count; i++) {
        wh_node *node = nodes.items[i];
        bool foldable[2] = {false, false};
        for (int j = 0; j < node->in_count; j++) {
            size_t id = node->in[j]->id;
            if (node->op == WH_POINTWISE_OP(add) && !activated[node->out[0]->id])
                foldable[j] = uses[id] == 1;
            if (folded[id])
                node->in[j] = folded[id];
        }
        wh_graph_append(graph, node);
        whet_value **result = &folded[node->out[0]->id];
        for (int side = 0; side < 2 && !*result; side++)
            *result = foldable[side] ? fold(graph, node, side, uses, known) : NULL;
    }
    free(nodes.items);
}
