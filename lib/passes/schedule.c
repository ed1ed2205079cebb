/* Spreads launches over two lanes. Weight gradients, and what only adds them to state, go to the
 * side lane, where their arithmetic overlaps the memory traffic of the other gradients. */
#include "passes/passes.h"

/* The main lane catches up with a side launch this many launches later, which bounds how long
 * buffers stay alive for it. */
enum { MAX_LAG = 12 };
_Static_assert(MAX_LAG < WH_MARKS, "a mark would be reused before it is awaited");

typedef struct side_use {
    int touched; /* the last side launch to read or write a buffer, plus 1 */
    int written;
} side_use;

static bool only_writes_state(const wh_group *group)
{
    for (int i = 0; i < group->out_count; i++)
        if (group->out[i]->base->kind != WH_STATE)
            return false;
    return true;
}

static bool reads_side_result(const wh_group *group, const side_use *uses)
{
    for (int i = 0; i < group->in_count; i++)
        if (uses[group->in[i]->base->id].written)
            return true;
    return false;
}

/* The last side launch that must end before this group starts, or WH_NO_LAUNCH. */
static int last_conflict(const wh_group *group, const side_use *uses)
{
    int last = 0;
    for (int i = 0; i < group->in_count; i++)
        last = WH_MAX(last, uses[group->in[i]->base->id].written);
    for (int i = 0; i < group->out_count; i++)
        last = WH_MAX(last, uses[group->out[i]->base->id].touched);
    return last - 1;
}

static void put_on_side(wh_launch *launches, int index, int last_main, side_use *uses)
{
    const wh_group *group = launches[index].group;
    launches[index].lane = 1;
    launches[index].awaited = true;
    launches[index].waits_for = last_main;
    launches[last_main].awaited = true;
    for (int i = 0; i < group->in_count + group->out_count; i++) {
        side_use *use = &uses[wh_group_operand(group, i)->base->id];
        use->touched = index + 1;
        if (i >= group->in_count)
            use->written = index + 1;
    }
}

/* Makes a main launch wait for the side launches up to `through`; those before `first` have ended.
 */
static void join(wh_launch *launches, int index, int first, int through)
{
    for (int i = first; i <= through; i++) {
        if (launches[i].lane == 1) {
            launches[i].ends_by = index - 1;
            launches[index].waits_for = i;
        }
    }
}

void wh_schedule(whet_graph *graph, wh_launch *launches, int count, int lanes)
{
    side_use *uses = wh_graph_allocate(graph, graph->values.count, sizeof *uses);
    int last_main = WH_NO_LAUNCH;
    int unjoined = 0;
    for (int i = 0; uses && i < count; i++) {
        const wh_group *group = launches[i].group;
        bool host_action = launches[i].kernel->host_action;
        bool suits_side = group->nodes[0]->op->side_work ||
                          (only_writes_state(group) && reads_side_result(group, uses));
        if (lanes > 1 && suits_side && !host_action && last_main != WH_NO_LAUNCH &&
            i - last_main < MAX_LAG) {
            put_on_side(launches, i, last_main, uses);
            launches[i].ends_by = count - 1;
            continue;
        }
        launches[i].waits_for = WH_NO_LAUNCH;
        launches[i].ends_by = i;
        int through = host_action ? i - 1 : WH_MAX(last_conflict(group, uses), i - MAX_LAG);
        join(launches, i, unjoined, through);
        unjoined = WH_MAX(unjoined, through + 1);
        /* A segment cannot wait for a mark that was made outside it. */
        last_main = host_action ? WH_NO_LAUNCH : i;
    }
}
