/* Describes fused pointwise nodes and reductions as registers over one simplified index space. */
#include "passes/passes.h"

typedef struct region_builder {
    const wh_group *group;
    wh_region *region;
    wh_shape space;
    bool by_channel;
    const whet_value *held[WH_MAX_REGISTERS]; /* the value in each register */
    wh_operand *operands[3 * WH_MAX_REGISTERS];
    int operand_count;
} region_builder;

/* Aligns a value's axes with the last ones of the index space, as broadcasting does. */
static void set_operand(region_builder *builder, wh_operand *operand, const whet_value *value)
{
    const wh_group *group = builder->group;
    while (wh_group_operand(group, operand->address) != value)
        operand->address++;
    operand->dtype = value->dtype;
    int added = builder->space.rank - value->shape.rank;
    for (int axis = 0; axis < value->shape.rank; axis++)
        operand->strides[added + axis] = value->shape.dim[axis] > 1 ? value->strides[axis] : 0;
    builder->operands[builder->operand_count++] = operand;
}

static int register_of(const region_builder *builder, const whet_value *value)
{
    int index = 0;
    while (builder->held[index] != value)
        index++;
    return index;
}

static int add_step(region_builder *builder, wh_region_step step)
{
    wh_region *region = builder->region;
    region->steps[region->step_count] = step;
    return region->load_count + region->step_count++;
}

static void add_total(region_builder *builder, wh_total_kind kind, int source, int pivot,
                      const whet_value *result)
{
    wh_region_total *total = &builder->region->totals[builder->region->total_count++];
    *total = (wh_region_total){.kind = kind, .pivot = pivot, .result.source = source};
    set_operand(builder, &total->result, result);
}

/* Summing squares about one of a channel's own values keeps the variance accurate in one pass,
 * however far the mean is from zero. The middle one is the least likely to show edge effects. */
static void add_pivot(region_builder *builder, const wh_node *node)
{
    const wh_axes *axes = node->attributes;
    wh_operand *pivot = &builder->region->loads[builder->region->load_count++];
    set_operand(builder, pivot, node->in[0]);
    for (int axis = 0; axis < builder->space.rank; axis++) {
        if (axes->mask >> axis & 1) {
            pivot->offset += builder->space.dim[axis] / 2 * pivot->strides[axis];
            pivot->strides[axis] = 0;
        }
    }
}

static bool reduces_rows(const wh_region *region, const wh_node *node)
{
    return region->by_row && node->op->reduction &&
           ((const wh_axes *)node->attributes)->mask & region->reduced;
}

static void add_reduction(region_builder *builder, const wh_node *node, int *next_pivot)
{
    int source = register_of(builder, node->in[0]);
    if (!builder->region->by_row)
        builder->region->reduced = ((const wh_axes *)node->attributes)->mask;
    if (node->op->reduction != WH_REDUCE_STATISTICS) {
        add_total(builder, node->op->reduction == WH_REDUCE_MAX ? WH_TOTAL_MAX : WH_TOTAL_SUM,
                  source, 0, node->out[0]);
        return;
    }
    int pivot = (*next_pivot)++;
    int centred =
        add_step(builder, (wh_region_step){WH_POINTWISE_OP(subtract), 2, {source, pivot}});
    int square =
        add_step(builder, (wh_region_step){WH_POINTWISE_OP(multiply), 2, {centred, centred}});
    add_total(builder, WH_TOTAL_MEAN, centred, pivot, node->out[0]);
    add_total(builder, WH_TOTAL_VARIANCE, square, pivot, node->out[1]);
}

/* A whole row is at hand, so the variance is taken about the mean itself. */
static void add_row_reduction(region_builder *builder, const wh_node *node)
{
    int source = register_of(builder, node->in[0]);
    int total = add_step(builder, (wh_region_step){node->op, 1, {source}});
    builder->held[total] = node->out[0];
    if (node->op->reduction != WH_REDUCE_STATISTICS)
        return;
    int centred =
        add_step(builder, (wh_region_step){WH_POINTWISE_OP(subtract), 2, {source, total}});
    int square =
        add_step(builder, (wh_region_step){WH_POINTWISE_OP(multiply), 2, {centred, centred}});
    builder->held[add_step(builder, (wh_region_step){node->op, 1, {square}})] = node->out[1];
}

static void add_pointwise(region_builder *builder, const wh_node *node)
{
    wh_region_step step = {.op = node->op, .arity = node->in_count};
    for (int i = 0; i < node->in_count; i++)
        step.in[i] = register_of(builder, node->in[i]);
    builder->held[add_step(builder, step)] = node->out[0];
}

static void add_registers(region_builder *builder)
{
    const wh_group *group = builder->group;
    wh_region *region = builder->region;
    for (int i = 0; i < group->in_count; i++) {
        builder->held[i] = group->in[i];
        set_operand(builder, &region->loads[region->load_count++], group->in[i]);
    }
    for (int i = 0; i < group->node_count; i++)
        if (group->nodes[i]->op->reduction == WH_REDUCE_STATISTICS && !region->by_row)
            add_pivot(builder, group->nodes[i]);
    int next_pivot = group->in_count;
    for (int i = 0; i < group->node_count; i++) {
        if (reduces_rows(region, group->nodes[i]))
            add_row_reduction(builder, group->nodes[i]);
        else if (group->nodes[i]->op->reduction)
            add_reduction(builder, group->nodes[i], &next_pivot);
        else
            add_pointwise(builder, group->nodes[i]);
    }
    for (int i = 0; i < group->out_count; i++) {
        if (group->out[i]->producer->op->reduction &&
            !reduces_rows(region, group->out[i]->producer))
            continue;
        wh_operand *store = &region->stores[region->store_count++];
        store->source = register_of(builder, group->out[i]);
        set_operand(builder, store, group->out[i]);
    }
}

/* The operand whose order in memory the loops follow: a store, or the load that varies most. */
static const wh_operand *leading_operand(const wh_region *region)
{
    if (region->store_count > 0)
        return &region->stores[0];
    const wh_operand *leader = &region->loads[0];
    int most = 0;
    for (int i = 0; i < region->load_count; i++) {
        int varying = 0;
        for (int axis = 0; axis < WHET_MAX_RANK; axis++)
            varying += region->loads[i].strides[axis] != 0;
        if (varying > most) {
            most = varying;
            leader = &region->loads[i];
        }
    }
    return leader;
}

/* Lists the axes longer than 1, outermost first, and returns how many there are. */
static int order_axes(const region_builder *builder, int *order)
{
    int64_t strides[WHET_MAX_RANK];
    memcpy(strides, leading_operand(builder->region)->strides, sizeof strides);
    if (builder->region->by_row)
        strides[__builtin_ctz(builder->region->reduced)] = -1;
    int count = 0;
    for (int axis = 0; axis < builder->space.rank; axis++) {
        if (builder->space.dim[axis] == 1)
            continue;
        int place = count++;
        for (; place > 0 && strides[order[place - 1]] < strides[axis]; place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    return count;
}

static bool can_merge(const region_builder *builder, int outer, int inner)
{
    unsigned reduced = builder->region->reduced;
    bool merges = (reduced >> outer & 1) == (reduced >> inner & 1) &&
                  !(builder->by_channel && (outer == 1 || inner == 1));
    for (int i = 0; merges && i < builder->operand_count; i++)
        merges = builder->operands[i]->strides[outer] ==
                 builder->operands[i]->strides[inner] * builder->space.dim[inner];
    return merges;
}

static void simplify_axes(region_builder *builder)
{
    wh_region *region = builder->region;
    int order[WHET_MAX_RANK];
    int innermost[WHET_MAX_RANK] = {
        0}; /* for each merged axis, the original that gives its strides */
    int count = order_axes(builder, order);
    unsigned reduced = 0;
    region->size[0] = 1;
    for (int i = 0; i < count; i++) {
        if (i == 0 || !can_merge(builder, order[i - 1], order[i]))
            region->size[region->rank++] = 1;
        int axis = region->rank - 1;
        region->size[axis] *= builder->space.dim[order[i]];
        innermost[axis] = order[i];
        reduced |= (region->reduced >> order[i] & 1) << axis;
    }
    for (int i = 0; i < builder->operand_count; i++) {
        int64_t strides[WHET_MAX_RANK] = {0};
        for (int axis = 0; axis < region->rank; axis++)
            strides[axis] = builder->operands[i]->strides[innermost[axis]];
        memcpy(builder->operands[i]->strides, strides, sizeof strides);
    }
    region->reduced = reduced;
    region->rank = WH_MAX(region->rank, 1);
}

static const wh_region *describe(whet_graph *graph, region_builder *builder, unsigned row_axes)
{
    const wh_group *group = builder->group;
    wh_region *region = builder->region = wh_graph_allocate(graph, 1, sizeof *region);
    if (!region)
        return NULL;
    size_t nodes = (size_t)group->node_count;
    region->by_row = row_axes != 0;
    region->reduced = row_axes;
    region->loads =
        wh_graph_allocate(graph, (size_t)group->in_count + nodes, sizeof *region->loads);
    region->steps =
        wh_graph_allocate(graph, (region->by_row ? 4 : 2) * nodes, sizeof *region->steps);
    region->stores = wh_graph_allocate(graph, (size_t)group->out_count, sizeof *region->stores);
    region->totals = wh_graph_allocate(graph, (size_t)group->out_count, sizeof *region->totals);
    if (!wh_graph_ok(graph))
        return NULL;
    add_registers(builder);
    simplify_axes(builder);
    return region;
}

const wh_region *wh_describe_region(whet_graph *graph, const wh_group *group, bool by_channel)
{
    region_builder builder = {group, .space = *wh_index_space(group->nodes[0]),
                              .by_channel = by_channel};
    return describe(graph, &builder, 0);
}

const wh_region *wh_describe_rows(whet_graph *graph, const wh_group *group, const wh_shape *space,
                                  int axis)
{
    region_builder builder = {group, .space = *space};
    return describe(graph, &builder, 1U << axis);
}
