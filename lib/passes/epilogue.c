/* Epilogue fusion: a convolution, matmul or pool moves down to the region that first reads its
 * result, so that a backend can run the region on that result before it ever reaches memory. */
#include "passes/passes.h"

#include <string.h>

typedef struct buffer_use {
    size_t writer; /* these are places among the groups, from 1 */
    size_t first_reader;
    int reads;
    bool written; /* in whole or in part */
} buffer_use;

static void find_uses(const wh_group_list *groups, buffer_use *uses)
{
    for (size_t i = 0; i < groups->count; i++) {
        const wh_group *group = &groups->items[i];
        for (int j = 0; j < group->in_count; j++) {
            buffer_use *use = &uses[group->in[j]->base->id];
            use->first_reader = use->reads++ ? use->first_reader : i + 1;
        }
        for (int j = 0; j < group->out_count; j++) {
            uses[group->out[j]->id].writer = i + 1;
            uses[group->out[j]->base->id].written = true;
        }
    }
}

/* The region must read the result once, whole, and in its own order. */
static bool can_lead(const wh_group *producer, const wh_group *epilogue, const buffer_use *uses)
{
    const whet_value *y = producer->out[0];
    if (producer->region || producer->producer || producer->out_count != 1 || y->constant ||
        (y->layout != WHET_LAYOUT_CHANNELS_LAST && y->shape.rank != 2) ||
        !wh_shape_equal(&y->shape, wh_index_space(epilogue->nodes[0])))
        return false;
    for (int i = 0; i < epilogue->in_count; i++)
        if (epilogue->in[i] != y && epilogue->in[i]->base == y)
            return false;
    /* State might be overwritten before the producer's new place. */
    for (int i = 0; i < producer->in_count; i++)
        if (producer->in[i]->base->kind == WH_STATE && uses[producer->in[i]->base->id].written)
            return false;
    return true;
}

static bool follows_memory(const wh_group *epilogue, const whet_value *y)
{
    const wh_region *region = epilogue->region;
    const wh_operand *load = region->loads;
    while (epilogue->in[load->address] != y)
        load++;
    int64_t stride = 1;
    for (int axis = region->rank - 1; axis >= 0; stride *= region->size[axis--])
        if (load->strides[axis] != stride)
            return false;
    return region->size[region->rank - 1] == y->shape.dim[1];
}

static void join(whet_graph *graph, wh_group *fused, const wh_group *parts, bool stored)
{
    whet_value *y = parts[0].out[0];
    *fused = (wh_group){.producer = &parts[0], .epilogue = &parts[1]};
    fused->nodes = wh_graph_allocate(graph, (size_t)parts[1].node_count + 1, sizeof(wh_node *));
    fused->in = wh_graph_allocate(graph, (size_t)parts[0].in_count + (size_t)parts[1].in_count,
                                  sizeof(whet_value *));
    fused->out = wh_graph_allocate(graph, (size_t)parts[1].out_count + 1, sizeof(whet_value *));
    if (!wh_graph_ok(graph))
        return;
    for (int part = 0; part < 2; part++) {
        for (int i = 0; i < parts[part].node_count; i++)
            fused->nodes[fused->node_count++] = parts[part].nodes[i];
        for (int i = 0; i < parts[part].in_count; i++)
            if (parts[part].in[i] != y)
                fused->in[fused->in_count++] = parts[part].in[i];
        for (int i = 0; i < parts[part].out_count && (part == 1 || stored); i++)
            fused->out[fused->out_count++] = parts[part].out[i];
    }
}

static bool is_better(const wh_group *one, const wh_group *other, const buffer_use *uses)
{
    int more = other ? uses[one->out[0]->id].reads - uses[other->out[0]->id].reads : -1;
    return more < 0 || (more == 0 && one > other);
}

/* Of the producers that could lead a region, the one whose result has the fewest readers is tried,
 * and of those the last. It is left with no nodes. */
static void try_fusing(whet_graph *graph, wh_group_list *groups, size_t index,
                       const buffer_use *uses, const wh_backend *backend)
{
    wh_group *epilogue = &groups->items[index];
    wh_group *producer = NULL;
    for (int i = 0; i < epilogue->in_count; i++) {
        const buffer_use *use = &uses[epilogue->in[i]->id];
        wh_group *writer =
            use->writer && use->first_reader == index + 1 ? &groups->items[use->writer - 1] : NULL;
        if (writer && writer->node_count == 1 && is_better(writer, producer, uses) &&
            can_lead(writer, epilogue, uses))
            producer = writer;
    }
    wh_group *parts = producer ? wh_graph_allocate(graph, 2, sizeof *parts) : NULL;
    if (!parts)
        return;
    parts[0] = *producer;
    parts[1] = *epilogue;
    parts[1].region = wh_describe_region(graph, epilogue, true);
    const whet_value *y = producer->out[0];
    if (!parts[1].region || !follows_memory(&parts[1], y) ||
        !backend->fuses_epilogue(&parts[0], &parts[1]))
        return;
    join(graph, epilogue, parts, uses[y->id].reads > 1);
    producer->node_count = 0;
}

void wh_fuse_epilogues(whet_graph *graph, wh_group_list *groups, const wh_backend *backend)
{
    buffer_use *uses = wh_graph_allocate(graph, graph->values.count, sizeof *uses);
    if (!wh_graph_ok(graph))
        return;
    find_uses(groups, uses);
    for (size_t i = 0; wh_graph_ok(graph) && i < groups->count; i++)
        if (groups->items[i].region)
            try_fusing(graph, groups, i, uses, backend);
    size_t kept = 0;
    for (size_t i = 0; i < groups->count; i++)
        if (groups->items[i].node_count > 0)
            groups->items[kept++] = groups->items[i];
    groups->count = kept;
}
