/* The memory plan: gives each buffer and workspace a place in one arena, largest first, at the
 * lowest offset that nothing alive at the same time covers. */
#include "passes/passes.h"

typedef struct slot {
    size_t size;
    size_t offset;
    int first; /* the launches during which it is alive */
    int last;
} slot;

typedef struct buffer {
    slot *slot; /* shared with the buffer that it overwrites in place */
    int last_launch;
    int ends_by;
    int earlier_readers_end_by;
} buffer;

typedef struct planner {
    wh_launch *launches;
    buffer *buffers; /* by value id */
    slot *slots;
    size_t slot_count;
    size_t guard;
} planner;

bool wh_is_boundary(const whet_value *value)
{
    for (size_t i = 0; i < value->graph->outputs.count; i++)
        if (value->graph->outputs.items[i].value == value)
            return true;
    return value->kind == WH_INPUT;
}

static bool in_arena(const whet_value *value)
{
    return value->kind == WH_COMPUTED && value->base == value && !value->constant &&
           !wh_is_boundary(value);
}

static void find_lifetimes(planner *plan, int count)
{
    for (int i = 0; i < count; i++) {
        const wh_group *group = plan->launches[i].group;
        for (int j = 0; j < group->in_count + group->out_count; j++) {
            buffer *used = &plan->buffers[wh_group_operand(group, j)->base->id];
            if (used->last_launch != i)
                used->earlier_readers_end_by = used->ends_by;
            used->last_launch = i;
            used->ends_by = WH_MAX(used->ends_by, plan->launches[i].ends_by);
        }
    }
}

static bool may_overwrite(const planner *plan, int index, int input, const whet_value *out)
{
    const wh_group *group = plan->launches[index].group;
    const whet_value *in = group->in[input];
    const buffer *old = &plan->buffers[in->id];
    if (input >= 64 || !(plan->launches[index].kernel->in_place >> input & 1) || !in_arena(in) ||
        out->producer->op->reduction)
        return false;
    if (old->last_launch != index || old->earlier_readers_end_by >= index)
        return false;
    for (int i = 0; i < group->in_count; i++)
        if (i != input && group->in[i]->base == in)
            return false;
    for (int i = 0; i < group->out_count; i++)
        if (plan->buffers[group->out[i]->id].slot == old->slot)
            return false;
    return wh_dtype_size(in->dtype) == wh_dtype_size(out->dtype) &&
           wh_shape_equal(&in->shape, &out->shape) && in->layout == out->layout;
}

static slot *add_slot(planner *plan, size_t size, int first, int last)
{
    slot *added = &plan->slots[plan->slot_count++];
    *added = (slot){.size = wh_align(size) + 2 * plan->guard, .first = first, .last = last};
    return added;
}

static void add_outputs(planner *plan, int index, bool reuse)
{
    const wh_group *group = plan->launches[index].group;
    for (int i = 0; i < group->out_count; i++) {
        const whet_value *out = group->out[i];
        /* A buffer that is written in parts begins with the first. */
        buffer *made = &plan->buffers[out->base->id];
        if (!in_arena(out->base) || made->slot)
            continue;
        for (int j = 0; reuse && out->base == out && !made->slot && j < group->in_count; j++)
            if (may_overwrite(plan, index, j, out))
                made->slot = plan->buffers[group->in[j]->id].slot;
        if (made->slot)
            made->slot->last = WH_MAX(made->slot->last, made->ends_by);
        else
            made->slot = add_slot(plan, wh_bytes(out->dtype, &out->base->shape), reuse ? index : 0,
                                  reuse ? made->ends_by : INT32_MAX);
    }
}

static int larger_first(const void *left, const void *right)
{
    const slot *a = *(slot *const *)left;
    const slot *b = *(slot *const *)right;
    if (a->size != b->size)
        return a->size > b->size ? -1 : 1;
    return (a > b) - (a < b);
}

/* `order` holds the placed slots, by offset, before those that are still to place. */
static size_t place_slots(planner *plan, slot **order)
{
    for (size_t i = 0; i < plan->slot_count; i++)
        order[i] = &plan->slots[i];
    qsort(order, plan->slot_count, sizeof(slot *), larger_first);
    size_t arena_size = 0;
    for (size_t i = 0; i < plan->slot_count; i++) {
        slot *next = order[i];
        for (size_t j = 0; j < i && order[j]->offset < next->offset + next->size; j++)
            if (order[j]->first <= next->last && next->first <= order[j]->last)
                next->offset = WH_MAX(next->offset, order[j]->offset + order[j]->size);
        arena_size = WH_MAX(arena_size, next->offset + next->size);
        size_t place = i;
        for (; place > 0 && order[place - 1]->offset > next->offset; place--)
            order[place] = order[place - 1];
        order[place] = next;
    }
    return arena_size;
}

wh_memory_plan wh_plan_memory(whet_graph *graph, wh_launch *launches, int count, bool reuse,
                              size_t guard)
{
    size_t values = graph->values.count;
    size_t most_slots = values + (size_t)count;
    planner plan = {.launches = launches, .guard = guard};
    plan.buffers = wh_graph_allocate(graph, values, sizeof *plan.buffers);
    plan.slots = wh_graph_allocate(graph, most_slots, sizeof *plan.slots);
    slot **order = wh_graph_allocate(graph, most_slots, sizeof(slot *));
    wh_memory_plan result = {wh_graph_allocate(graph, values, sizeof(size_t)), 0, 0};
    if (!wh_graph_ok(graph))
        return result;
    find_lifetimes(&plan, count);
    /* The first slots are the launches' workspaces, in order. */
    for (int i = 0; i < count; i++)
        add_slot(&plan, launches[i].kernel->workspace_size, i, launches[i].ends_by);
    for (int i = 0; i < count; i++)
        add_outputs(&plan, i, reuse);
    result.arena_size = place_slots(&plan, order);
    for (int i = 0; i < count; i++)
        launches[i].workspace_offset = plan.slots[i].offset + guard;
    for (size_t i = 0; i < values; i++) {
        const whet_value *value = graph->values.items[i];
        if (plan.buffers[i].slot) {
            result.offsets[i] = plan.buffers[i].slot->offset + guard;
        } else if (wh_is_boundary(value)) {
            result.offsets[i] = result.boundary_size;
            result.boundary_size += wh_align(wh_bytes(value->dtype, &value->shape));
        }
    }
    return result;
}
