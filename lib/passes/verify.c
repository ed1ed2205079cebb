/* Proves that the passes which rewrite and reorder a graph have left its meaning alone.
 *
 * Comparing gradients with a reference's cannot show that, because rounding flips ReLUs. So this
 * uses value numbering: a value's number is a hash of its operator, its type and its inputs'
 * numbers, and equal numbers mean the same computation. A recomputed value then has the number of
 * its original, and one that is computed from the wrong tensor, or from state at the wrong time,
 * does not. It takes no arithmetic, so every program is verified at its real size. */
#include "passes/passes.h"

#include "core/random.h"

/* A view's number is scale * root + shift, where root is the number of what it views at the time of
 * reading. Such maps compose, so a view of a copy of a view is numbered like one without the copy.
 */
typedef struct view_map {
    const whet_value *root; /* NULL for a value that is its own root */
    uint64_t scale;
    uint64_t shift;
} view_map;

/* What the first `end` places along an axis of an in-place concatenation's buffer hold. */
typedef struct filled_part {
    const struct filled_part *earlier;
    int64_t axis;
    int64_t end;
    uint64_t number;
} filled_part;

typedef struct value_facts {
    uint64_t number; /* 0 until it has been computed. State's changes with each write */
    view_map view;
    const filled_part *filled;
    bool is_effect; /* the program must compute it, whatever reads it */
} value_facts;

struct wh_numbering {
    whet_graph *graph;
    size_t count;
    value_facts *of; /* by value id */
};

static bool is_buffer_slice(const whet_value *value)
{
    const wh_node *node = value->producer;
    return node && node->op == &wh_op_slice && node->in[0]->kind == WH_COMPUTED &&
           !node->in[0]->producer;
}

static uint64_t hash_operator(const wh_node *node)
{
    return wh_hash(wh_hash_text(0, node->op->name), node->attributes, node->op->attribute_size);
}

static view_map view_of(const wh_numbering *numbers, const whet_value *value)
{
    view_map view = numbers->of[value->id].view;
    return view.root ? view : (view_map){value, 1, 0};
}

static void map_view(wh_numbering *numbers, const wh_node *node)
{
    view_map view = view_of(numbers, node->in[0]);
    bool changes_nothing = node->op->code == WH_OP_RESHAPE &&
                           wh_shape_equal(&node->in[0]->shape, &node->out[0]->shape);
    if (!changes_nothing) {
        uint64_t scale = hash_operator(node) | 1;
        view = (view_map){view.root, scale * view.scale, scale * view.shift + wh_mix(scale, 0)};
    }
    numbers->of[node->out[0]->id].view = view;
}

static wh_numbering *start(whet_graph *graph)
{
    wh_numbering *numbers = wh_graph_allocate(graph, 1, sizeof *numbers);
    value_facts *facts = wh_graph_allocate(graph, graph->values.count, sizeof *facts);
    if (!wh_graph_ok(graph))
        return NULL;
    *numbers = (wh_numbering){graph, graph->values.count, facts};
    for (size_t id = 0; id < graph->values.count; id++)
        if (graph->values.items[id]->kind != WH_COMPUTED)
            facts[id].number = wh_mix(1, id);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const wh_node *node = graph->nodes.items[i];
        if (node->op->view && !is_buffer_slice(node->out[0]))
            map_view(numbers, node);
    }
    return numbers;
}

static uint64_t concatenated(int64_t axis, uint64_t first, uint64_t second)
{
    return wh_mix(wh_mix(wh_mix(2, (uint64_t)axis), first), second);
}

static uint64_t read_buffer(const wh_numbering *numbers, const wh_node *slice)
{
    const wh_slicing *kept = slice->attributes;
    for (const filled_part *part = numbers->of[slice->in[0]->id].filled; part; part = part->earlier)
        if (kept->start == 0 && kept->step == 1 && part->axis == kept->axis &&
            part->end == kept->count)
            return part->number;
    return 0;
}

static uint64_t read_value(const wh_numbering *numbers, const whet_value *value)
{
    view_map view = view_of(numbers, value);
    uint64_t root = is_buffer_slice(view.root) ? read_buffer(numbers, view.root->producer)
                                               : numbers->of[view.root->id].number;
    return view.scale * root + view.shift;
}

/* A part that does not continue the buffer exactly spoils all of it. */
static void write_buffer(wh_numbering *numbers, const wh_node *node)
{
    const wh_node *slice = node->in[0]->producer;
    const wh_slicing *kept = slice->attributes;
    const whet_value *part = node->in[1];
    const filled_part **filled = &numbers->of[slice->in[0]->id].filled;
    const filled_part *earlier = *filled;
    bool continues = kept->step == 1 && kept->start == (earlier ? earlier->end : 0) &&
                     (!earlier || earlier->axis == kept->axis) &&
                     wh_shape_equal(&part->shape, &node->in[0]->shape) &&
                     part->dtype == node->in[0]->dtype && part->dtype == node->out[0]->dtype;
    filled_part *added = continues ? wh_graph_allocate(numbers->graph, 1, sizeof *added) : NULL;
    uint64_t number = read_value(numbers, part);
    if (added)
        *added =
            (filled_part){earlier, kept->axis, kept->start + kept->count,
                          earlier ? concatenated(kept->axis, earlier->number, number) : number};
    *filled = added;
}

static uint64_t compute(const wh_numbering *numbers, const wh_node *node, int output)
{
    const whet_value *out = node->out[output];
    if (node->op == WH_POINTWISE_OP(copy) && out->dtype == node->in[0]->dtype)
        return read_value(numbers, node->in[0]);
    if (node->op->code == WH_OP_CONCAT)
        return concatenated(((const wh_axis *)node->attributes)->axis,
                            read_value(numbers, node->in[0]), read_value(numbers, node->in[1]));
    uint64_t number = wh_mix(wh_mix(hash_operator(node), (uint64_t)output), out->dtype);
    for (int i = 0; i < node->in_count; i++)
        number = wh_mix(number, read_value(numbers, node->in[i]));
    return number;
}

static void run_node(wh_numbering *numbers, const wh_node *node)
{
    if (node->op->writes_state && is_buffer_slice(node->in[0])) {
        write_buffer(numbers, node);
        return;
    }
    for (int i = 0; i < node->op->output_count; i++) {
        value_facts *facts = &numbers->of[node->out[i]->id];
        facts->number = compute(numbers, node, i);
        facts->is_effect = node->op->writes_state || node->op->collective;
    }
    if (!node->op->writes_state)
        return;
    const whet_value *state = view_of(numbers, node->in[0]).root;
    if (state->kind == WH_STATE)
        numbers->of[state->id].number = numbers->of[node->out[0]->id].number;
}

const wh_numbering *wh_number_values(whet_graph *graph)
{
    wh_numbering *numbers = start(graph);
    for (size_t i = 0; numbers && i < graph->nodes.count; i++)
        if (!graph->nodes.items[i]->op->view)
            run_node(numbers, graph->nodes.items[i]);
    for (size_t i = 0; numbers && i < graph->outputs.count; i++)
        numbers->of[graph->outputs.items[i].value->id].is_effect = true;
    return numbers;
}

static void require_same(const wh_numbering *before, const wh_numbering *after,
                         const whet_value *value)
{
    if (value->id < before->count && before->of[value->id].number != after->of[value->id].number &&
        wh_graph_ok(after->graph))
        wh_graph_record(after->graph,
                        WH_FAIL(WHET_INTERNAL_ERROR,
                                "%s (%s): rewriting the graph changed what this computes, which is "
                                "a fault in whet; the device ref does no rewriting",
                                value->producer->name, value->producer->op->name));
}

void wh_verify_rewrites(whet_graph *graph, const wh_numbering *before, wh_group_list groups)
{
    wh_numbering *after = start(graph);
    for (size_t i = 0; after && i < groups.count; i++) {
        for (int j = 0; j < groups.items[i].node_count; j++) {
            const wh_node *node = groups.items[i].nodes[j];
            run_node(after, node);
            require_same(before, after, node->out[0]);
        }
    }
    for (size_t id = 0; after && id < before->count; id++)
        if (before->of[id].is_effect)
            require_same(before, after, graph->values.items[id]);
}
