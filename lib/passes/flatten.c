/* A linear layer multiplies all its tokens as one matrix, and reshapes the result. An epilogue must
 * read the very value that its producer makes, so the bias, the activation and the residual are
 * moved to before that reshape. */
#include "passes/passes.h"

/* A reader stays as it is if more matmuls than a weight's gradient lie between, or if a reduction
 * reads the same value. It then does better to fuse with its neighbours. */
enum { MOST_BETWEEN = 1 };

typedef struct facts {
    int matmuls; /* how many come before it */
    bool is_reduced;
} facts;

/* The matrix behind a value, if that is a matmul's result or follows from one pointwise. */
static whet_value *find_matrix(const whet_value *value, whet_value *const *matrices)
{
    if (matrices[value->id])
        return matrices[value->id];
    whet_value *made = wh_is_made_by(value, WH_OP_RESHAPE) ? value->producer->in[0] : NULL;
    /* An integer matmul's sums are scaled first. */
    const whet_value *sums =
        made && made->producer && made->producer->op == WH_POINTWISE_OP(multiply)
            ? made->producer->in[0]
            : made;
    return made && wh_is_made_by(sums, WH_OP_MATMUL) && made->shape.rank == 2 && !made->constant &&
                   value->shape.rank > 2 && whet_value_size(value, -1) == made->shape.dim[1]
               ? made
               : NULL;
}

static bool is_one_row(const whet_value *value)
{
    return value->shape.rank == 0 || wh_shape_count(&value->shape) == whet_value_size(value, -1);
}

/* The matrix that a node would have for its index space, or NULL if it must stay as it is. */
static const whet_value *find_space(const wh_node *node, whet_value *const *matrices,
                                    const facts *of, int matmuls)
{
    const whet_value *out = node->out[0];
    const whet_value *space = NULL;
    if (!node->op->formula || node->op->writes_state || out->layout != WHET_LAYOUT_AUTO)
        return NULL;
    for (int i = 0; i < node->in_count; i++) {
        const facts *in = &of[node->in[i]->id];
        bool is_whole = wh_shape_equal(&node->in[i]->shape, &out->shape);
        if (!is_whole && !is_one_row(node->in[i]))
            return NULL;
        if (is_whole && !space && !in->is_reduced && matmuls - in->matmuls <= MOST_BETWEEN)
            space = find_matrix(node->in[i], matrices);
    }
    return space;
}

static whet_value *flatten(whet_graph *graph, const wh_node *node, const wh_shape *space,
                           whet_value *const *matrices)
{
    whet_value *operands[WH_MAX_ARITY];
    graph->origin = node->name;
    graph->keep_f32 = node->keep_f32;
    for (int i = 0; i < node->in_count; i++) {
        whet_value *in = node->in[i];
        bool is_whole = wh_shape_equal(&in->shape, &node->out[0]->shape);
        operands[i] = is_whole ? find_matrix(in, matrices) : in->shape.rank <= 2 ? in : NULL;
        if (!operands[i])
            operands[i] =
                wh_reshape(graph, in, is_whole ? *space : WH_SHAPE(wh_shape_count(&in->shape)));
    }
    whet_value *flat =
        wh_first_output(wh_emit(graph, node->op, node->attributes, node->in_count, operands));
    if (flat)
        flat->dtype = node->out[0]->dtype;
    graph->keep_f32 = false;
    return flat;
}

/* A bias's gradient sums all the rows. */
static bool sums_rows(const wh_node *node)
{
    return node->op->reduction == WH_REDUCE_SUM && is_one_row(node->out[0]) &&
           whet_value_size(node->out[0], -1) == whet_value_size(node->in[0], -1);
}

void wh_flatten_after_matmuls(whet_graph *graph)
{
    whet_value **matrices = wh_graph_allocate(graph, graph->values.count, sizeof(whet_value *));
    facts *of = wh_graph_allocate(graph, graph->values.count, sizeof *of);
    int matmuls = 0;
    if (!wh_graph_ok(graph))
        return;
    wh_node_list nodes = wh_graph_take_nodes(graph);
    for (size_t i = 0; i < nodes.count; i++)
        if (nodes.items[i]->op->reduction)
            of[nodes.items[i]->in[0]->id].is_reduced = true;
    for (size_t i = 0; wh_graph_ok(graph) && i < nodes.count; i++) {
        wh_node *node = nodes.items[i];
        matmuls += node->op->code == WH_OP_MATMUL;
        of[node->out[0]->id].matmuls = matmuls;
        const whet_value *space = find_space(node, matrices, of, matmuls);
        whet_value *flat = NULL;
        if (space) {
            flat = matrices[node->out[0]->id] = flatten(graph, node, &space->shape, matrices);
        } else if (sums_rows(node) && matrices[node->in[0]->id]) {
            graph->origin = node->name;
            flat = wh_sum(graph, matrices[node->in[0]->id], 1);
        }
        if (flat) {
            /* The node becomes the reshape, so its readers need no change. */
            node->in[0] = flat;
            node->in_count = 1;
            node->op = &wh_op_reshape;
            node->attributes = &node->out[0]->shape;
        }
        wh_graph_append(graph, node);
    }
    free(nodes.items);
}
