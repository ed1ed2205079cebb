/* Groups nodes into launches.
 *
 * Nodes are visited last to first. Each either starts a group at its own position or sinks into a
 * later region, no later than its first reader. So a run of pointwise nodes gathers at its end,
 * and a value that is also read elsewhere becomes one more output of the region. */
#include "passes/passes.h"

#include <limits.h>

enum {
    NEVER = INT_MAX,
    NEIGHBOURS = 8,  /* how many later groups are tried for a node whose reader cannot take it */
    SMALL = 1 << 14, /* elements below which saving a launch is reason enough to fuse */
    STATISTICS_REGISTERS = 3
};

typedef struct draft {
    bool is_region;
    int node_count;
    wh_node *nodes[WH_MAX_REGISTERS]; /* last first */
    int registers;                    /* an upper bound */
    int totals;
    unsigned axes;
} draft;

typedef struct value_facts {
    int read_at;    /* the first group that reads it, and could take it from a register */
    int loaded_at;  /* the first group that must find it in memory */
    int written_at; /* state: the first group that overwrites it */
    int made_at;
    bool stored;
} value_facts;

typedef struct fusion {
    whet_graph *graph;
    const wh_device_info *device;
    bool fuse;
    draft **drafts;     /* by position */
    value_facts *facts; /* by value id */
} fusion;

static bool touches(const draft *group, const whet_value *value)
{
    for (int i = 0; i < group->node_count; i++)
        for (int j = 0; j < group->nodes[i]->in_count; j++)
            if (group->nodes[i]->in[j] == value)
                return true;
    return false;
}

static int registers_added(const draft *group, const wh_node *node)
{
    int added = node->op->reduction == WH_REDUCE_STATISTICS ? STATISTICS_REGISTERS
                                                            : !touches(group, node->out[0]);
    for (int i = 0; i < node->in_count; i++)
        added += !touches(group, node->in[i]);
    return added;
}

static bool can_join(const draft *group, const wh_node *node)
{
    if (!group || !group->is_region)
        return false;
    const wh_node *root = group->nodes[0];
    if (!wh_shape_equal(wh_index_space(root), wh_index_space(node)) ||
        root->out[0]->constant != node->out[0]->constant)
        return false;
    if (node->op->reduction && group->totals > 0 &&
        group->axes != ((const wh_axes *)node->attributes)->mask)
        return false;
    return group->registers + registers_added(group, node) <= WH_MAX_REGISTERS &&
           group->totals + node->op->output_count <= WH_MAX_TOTALS;
}

static bool shares_large_input(const draft *group, const wh_node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (wh_shape_equal(&node->in[i]->shape, wh_index_space(node)) &&
            touches(group, node->in[i]))
            return true;
    return false;
}

/* The last position at which the node may run. */
static int deadline(const fusion *pass, const wh_node *node)
{
    int last = NEVER;
    for (int i = 0; i < node->op->output_count; i++) {
        const value_facts *facts = &pass->facts[node->out[i]->base->id];
        /* A total is complete, and new state visible, only when its launch has ended. */
        bool in_register = !node->op->reduction && !node->op->writes_state;
        last = WH_MIN(last, WH_MIN(facts->read_at - !in_register, facts->loaded_at - 1));
    }
    for (int i = 0; i < node->in_count; i++)
        last = WH_MIN(last, pass->facts[node->in[i]->base->id].written_at);
    return last;
}

static int choose_position(const fusion *pass, const wh_node *node, int own)
{
    if (!pass->fuse || !wh_fits_region(node->op))
        return own;
    int last = deadline(pass, node);
    int end = (int)pass->graph->nodes.count;
    if (last < end && can_join(pass->drafts[last], node))
        return last;
    /* An update's writes to flat state share their inputs further back. */
    bool eager = wh_shape_count(wh_index_space(node)) < SMALL ||
                 (node->op->writes_state && wh_index_space(node)->rank == 1);
    int tried = 0;
    for (int position = own + 1; position <= last && position < end && tried < NEIGHBOURS;
         position++) {
        const draft *group = pass->drafts[position];
        if (can_join(group, node) && (eager || shares_large_input(group, node)))
            return position;
        tried += group != NULL;
    }
    return own;
}

static void note_reads(fusion *pass, const wh_node *node, int position)
{
    /* Statistics also load a pivot, and a maximum must equal a stored element for its gradient to
     * find it. */
    bool from_register = pass->drafts[position]->is_region && node->op->reduction <= WH_REDUCE_SUM;
    for (int i = 0; i < node->in_count; i++) {
        value_facts *facts = &pass->facts[node->in[i]->base->id];
        int *first =
            from_register && node->in[i]->base == node->in[i] ? &facts->read_at : &facts->loaded_at;
        *first = WH_MIN(*first, position);
    }
    if (node->op->writes_state) {
        int *written_at = &pass->facts[node->out[0]->base->id].written_at;
        *written_at = WH_MIN(*written_at, position);
    }
}

static draft *draft_at(fusion *pass, int position)
{
    if (!pass->drafts[position])
        pass->drafts[position] = wh_graph_allocate(pass->graph, 1, sizeof(draft));
    return pass->drafts[position];
}

static void place(fusion *pass, wh_node *node, int own)
{
    int position = choose_position(pass, node, own);
    draft *group = draft_at(pass, position);
    if (!group)
        return;
    group->is_region = pass->device->fuses && wh_fits_region(node->op);
    group->registers += registers_added(group, node);
    group->nodes[group->node_count++] = node;
    if (node->op->reduction) {
        group->totals += node->op->output_count;
        group->axes = ((const wh_axes *)node->attributes)->mask;
    }
    for (int i = 0; i < node->op->output_count; i++)
        pass->facts[node->out[i]->id].made_at = position;
    note_reads(pass, node, position);
}

/* ---- From drafts to groups ---- */

static void mark_stored(fusion *pass)
{
    const whet_graph *graph = pass->graph;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const wh_node *node = graph->nodes.items[i];
        for (int j = 0; j < node->in_count; j++)
            if (pass->facts[node->in[j]->id].made_at != pass->facts[node->out[0]->id].made_at)
                pass->facts[node->in[j]->id].stored = true;
        for (int j = 0; j < node->op->output_count; j++)
            if (node->op->writes_state || node->op->collective || node->op->output_count > 1)
                pass->facts[node->out[j]->id].stored = true;
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        pass->facts[graph->outputs.items[i].value->id].stored = true;
}

static void add_input(wh_group *group, whet_value *value, bool once)
{
    for (int i = 0; once && i < group->in_count; i++)
        if (group->in[i] == value)
            return;
    group->in[group->in_count++] = value;
}

static void finish_group(fusion *pass, int position, wh_group *group)
{
    const draft *from = pass->drafts[position];
    size_t operands = 0;
    for (int i = 0; i < from->node_count; i++)
        operands += (size_t)from->nodes[i]->in_count + WH_MAX_NODE_OUTPUTS;
    group->nodes = wh_graph_allocate(pass->graph, (size_t)from->node_count, sizeof(wh_node *));
    group->in = wh_graph_allocate(pass->graph, operands, sizeof(whet_value *));
    group->out = wh_graph_allocate(pass->graph, operands, sizeof(whet_value *));
    if (!wh_graph_ok(pass->graph))
        return;
    for (int i = from->node_count - 1; i >= 0; i--) {
        wh_node *node = from->nodes[i];
        group->nodes[group->node_count++] = node;
        for (int j = 0; j < node->in_count; j++)
            if (pass->facts[node->in[j]->id].made_at != position)
                add_input(group, node->in[j], from->is_region);
        for (int j = 0; j < node->op->output_count; j++)
            if (pass->facts[node->out[j]->id].stored)
                group->out[group->out_count++] = node->out[j];
    }
    if (from->is_region)
        group->region = wh_describe_region(pass->graph, group, false);
}

wh_group_list wh_fuse(whet_graph *graph, const wh_device_info *device, bool fuse)
{
    int count = (int)graph->nodes.count;
    fusion pass = {.graph = graph, .device = device, .fuse = fuse && device->fuses};
    pass.drafts = wh_graph_allocate(graph, graph->nodes.count, sizeof(draft *));
    pass.facts = wh_graph_allocate(graph, graph->values.count, sizeof *pass.facts);
    wh_group_list groups = {wh_graph_allocate(graph, graph->nodes.count, sizeof(wh_group)), 0};
    if (!wh_graph_ok(graph))
        return groups;
    for (size_t i = 0; i < graph->values.count; i++)
        pass.facts[i] = (value_facts){NEVER, NEVER, NEVER, NEVER, false};
    for (int i = count - 1; wh_graph_ok(graph) && i >= 0; i--)
        if (!graph->nodes.items[i]->op->view)
            place(&pass, graph->nodes.items[i], i);
    mark_stored(&pass);
    for (int i = 0; wh_graph_ok(graph) && i < count; i++)
        if (pass.drafts[i])
            finish_group(&pass, i, &groups.items[groups.count++]);
    return groups;
}
