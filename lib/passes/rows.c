/* Row fusion. A region ends at a reduction, because a total is complete only when its launch is.
 * But a few threads can hold a short row whole, and go on from its total at once. So LayerNorm and
 * softmax, with what comes before and after them, become one launch in each direction.
 *
 * Groups are visited in order. Each takes in the earlier ones that it is the first to read, and
 * those nearby that sum the columns of what it reads. */
#include "passes/passes.h"

enum { NO_AXIS = -1, NEIGHBOURS = 4 };

/* What a group walks over. Where it has an axis, some nodes may have one place along that. */
typedef struct rows {
    wh_shape space;
    int axis;
    bool can_join;
    int totals; /* sums over all axes but one */
    int kept_axis;
} rows;

typedef struct buffer_use {
    size_t writer; /* a place among the groups, from 1 */
    int reads;     /* by groups, and as an output */
    bool written;  /* in whole or in part */
} buffer_use;

typedef struct row_pass {
    whet_graph *graph;
    const wh_device_info *device;
    wh_group *groups;
    rows *of;         /* by group */
    buffer_use *uses; /* by value id */
} row_pass;

static void find_uses(const row_pass *pass, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const wh_group *group = &pass->groups[i];
        for (int j = 0; j < group->in_count; j++)
            pass->uses[group->in[j]->base->id].reads++;
        for (int j = 0; j < group->out_count; j++) {
            pass->uses[group->out[j]->id].writer = i + 1;
            pass->uses[group->out[j]->base->id].written = true;
        }
    }
    for (size_t i = 0; i < pass->graph->outputs.count; i++)
        pass->uses[pass->graph->outputs.items[i].value->base->id].reads++;
}

static int count_registers(const wh_group *group)
{
    int count = group->in_count;
    for (int i = 0; i < group->node_count; i++)
        count += group->nodes[i]->op->reduction == WH_REDUCE_STATISTICS ? 4 : 1;
    return count;
}

/* The axis that a sum keeps, if that is the only one and lies innermost. */
static int find_kept_axis(const wh_region *region, const wh_node *node)
{
    const wh_shape *kept = &node->out[0]->shape;
    if (node->op->reduction != WH_REDUCE_SUM || region->rank < 2 ||
        region->reduced != (1U << (region->rank - 1)) - 1)
        return NO_AXIS;
    for (int axis = 0; axis < kept->rank; axis++)
        if (kept->dim[axis] == wh_shape_count(kept))
            return axis;
    return NO_AXIS;
}

/* Rows are one axis, which for some devices must lie innermost in memory. */
static rows rows_of(const wh_group *group, const wh_device_info *device)
{
    const wh_region *region = group->region;
    rows found = {.axis = NO_AXIS, .can_join = region && !group->out[0]->constant};
    for (int i = 0; found.can_join && i < group->node_count; i++) {
        const wh_node *node = group->nodes[i];
        found.space = *wh_index_space(node);
        found.can_join = !node->op->writes_state && count_registers(group) <= WH_MAX_REGISTERS;
        if (!node->op->reduction)
            continue;
        if (device->row_totals && find_kept_axis(region, node) != NO_AXIS) {
            found.kept_axis = find_kept_axis(region, node);
            found.totals++;
            continue;
        }
        unsigned axes = ((const wh_axes *)node->attributes)->mask;
        found.axis = __builtin_ctz(axes | 1U << (WHET_MAX_RANK - 1));
        int longest = region->reduced == 1U << (region->rank - 1) ? device->longest_row
                      : region->reduced                           ? device->longest_column
                                                                  : 0;
        found.can_join &= axes == 1U << found.axis && found.space.dim[found.axis] <= longest;
    }
    return found;
}

static bool lies_in(const rows *part, const rows *whole)
{
    wh_shape totals = whole->space;
    totals.dim[whole->axis] = 1;
    if (part->totals && part->kept_axis != whole->axis)
        return false;
    return wh_shape_equal(&part->space, &whole->space)
               ? part->axis == whole->axis || part->axis == NO_AXIS
               : part->axis == NO_AXIS && wh_shape_equal(&part->space, &totals);
}

/* A register has no views, and no column's sum. And a maximum must equal a stored element, for its
 * gradient to find it. */
static bool needs_memory(const wh_group *reader, const whet_value *value, int axis)
{
    const wh_node *made = value->producer;
    bool sums_columns =
        made->op->reduction && !(((const wh_axes *)made->attributes)->mask >> axis & 1);
    for (int i = 0; i < reader->node_count; i++) {
        const wh_node *node = reader->nodes[i];
        for (int j = 0; j < node->in_count; j++)
            if (node->in[j]->base == value &&
                (node->in[j] != value || sums_columns ||
                 (node->op->reduction == WH_REDUCE_MAX && value->dtype != WHET_F32)))
                return true;
    }
    return false;
}

static bool can_move(const row_pass *pass, size_t from, size_t to, int axis)
{
    const wh_group *early = &pass->groups[from];
    bool can = count_registers(early) + count_registers(&pass->groups[to]) <= WH_MAX_REGISTERS;
    for (int i = 0; can && i < early->out_count; i++)
        can = !needs_memory(&pass->groups[to], early->out[i], axis);
    for (int i = 0; can && i < early->in_count; i++)
        can = early->in[i]->base->kind != WH_STATE || !pass->uses[early->in[i]->base->id].written;
    for (const wh_group *between = early + 1; can && between < &pass->groups[to]; between++)
        for (int i = 0; can && i < between->in_count; i++)
            can = pass->uses[between->in[i]->base->id].writer != from + 1;
    return can;
}

static bool has_input(const wh_group *group, const whet_value *value)
{
    for (int i = 0; i < group->in_count; i++)
        if (group->in[i] == value)
            return true;
    return false;
}

/* The earlier group is left empty. */
static void merge(const row_pass *pass, size_t from, size_t to)
{
    const wh_group parts[] = {pass->groups[from], pass->groups[to]};
    wh_group *both = &pass->groups[to];
    pass->groups[from] = *both = (wh_group){0};
    both->nodes = wh_graph_allocate(pass->graph, WH_MAX_REGISTERS, sizeof(wh_node *));
    both->in = wh_graph_allocate(pass->graph, WH_MAX_REGISTERS, sizeof(whet_value *));
    both->out = wh_graph_allocate(pass->graph, WH_MAX_REGISTERS, sizeof(whet_value *));
    for (int part = 0; wh_graph_ok(pass->graph) && part < 2; part++) {
        for (int i = 0; i < parts[part].node_count; i++)
            both->nodes[both->node_count++] = parts[part].nodes[i];
        for (int i = 0; i < parts[part].in_count; i++) {
            whet_value *in = parts[part].in[i];
            if (has_input(both, in) || pass->uses[in->id].writer == from + 1)
                pass->uses[in->base->id].reads--;
            else
                both->in[both->in_count++] = in;
        }
    }
    for (int part = 0; wh_graph_ok(pass->graph) && part < 2; part++) {
        for (int i = 0; i < parts[part].out_count; i++) {
            buffer_use *use = &pass->uses[parts[part].out[i]->id];
            use->writer = to + 1;
            if (use->reads > 0)
                both->out[both->out_count++] = parts[part].out[i];
        }
    }
}

static bool takes_in(const row_pass *pass, size_t from, size_t to)
{
    const rows *early = &pass->of[from];
    const rows *late = &pass->of[to];
    rows whole = late->axis == NO_AXIS ? *early : *late;
    whole.totals = early->totals + late->totals;
    whole.kept_axis = whole.axis;
    if (!early->can_join || whole.axis == NO_AXIS || whole.totals > pass->device->row_totals ||
        !lies_in(early, &whole) || !lies_in(late, &whole) || !can_move(pass, from, to, whole.axis))
        return false;
    merge(pass, from, to);
    pass->of[from].can_join = false;
    pass->of[to] = whole;
    return true;
}

static bool shares_large_input(const wh_group *one, const wh_group *other, const wh_shape *space)
{
    for (int i = 0; i < one->in_count; i++)
        if (wh_shape_equal(&one->in[i]->shape, space) && has_input(other, one->in[i]))
            return true;
    return false;
}

static bool takes_in_another(const row_pass *pass, size_t to)
{
    const wh_group *group = &pass->groups[to];
    for (int i = 0; i < group->in_count; i++) {
        size_t writer = pass->uses[group->in[i]->id].writer;
        if (writer && takes_in(pass, writer - 1, to))
            return true;
    }
    for (size_t from = to; from-- > 0 && to - from <= NEIGHBOURS;)
        if (pass->of[from].totals &&
            shares_large_input(&pass->groups[from], group, &pass->of[to].space) &&
            takes_in(pass, from, to))
            return true;
    return false;
}

void wh_fuse_rows(whet_graph *graph, wh_group_list *groups, const wh_device_info *device)
{
    row_pass pass = {graph, device, groups->items,
                     wh_graph_allocate(graph, groups->count, sizeof(rows)),
                     wh_graph_allocate(graph, graph->values.count, sizeof(buffer_use))};
    if (!wh_graph_ok(graph))
        return;
    find_uses(&pass, groups->count);
    for (size_t i = 0; wh_graph_ok(graph) && i < groups->count; i++) {
        pass.of[i] = rows_of(&groups->items[i], device);
        while (pass.of[i].can_join && takes_in_another(&pass, i))
            continue;
    }
    size_t kept = 0;
    for (size_t i = 0; wh_graph_ok(graph) && i < groups->count; i++) {
        wh_group *group = &groups->items[i];
        if (group->node_count > 0 && pass.of[i].can_join && pass.of[i].axis != NO_AXIS)
            group->region = wh_describe_rows(graph, group, &pass.of[i].space, pass.of[i].axis);
        if (group->node_count > 0)
            groups->items[kept++] = *group;
    }
    groups->count = kept;
}
