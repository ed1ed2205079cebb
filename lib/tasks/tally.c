/* A tally's memory, and the nodes that add to it on the device. */
#include "tasks/tally.h"

whet_status wh_tally_allocate(wh_tally *tally)
{
    for (int part = 0; part < WH_TALLY_PARTS; part++)
        tally->starts[part + 1] =
            tally->starts[part] + wh_align(tally->sizes[part] * sizeof(float)) / sizeof(float);
    WH_NEW(tally->values, tally->starts[WH_TALLY_PARTS]);
    return WHET_OK;
}

void wh_count_sum(const wh_counter *counter, int part, whet_value *term)
{
    whet_graph *graph = counter->graph;
    wh_shape shape = WH_SHAPE((int64_t)counter->tally->sizes[part]);
    whet_value *state =
        wh_state(graph, counter->sums + counter->tally->starts[part], &shape, WHET_LAYOUT_PLAIN);
    WH_MAP(graph, assign, state, WH_MAP(graph, add, state, wh_reshape(graph, term, shape)));
}

void wh_count_histogram(const wh_counter *counter, int part, whet_value *counted, whet_value *bins)
{
    whet_graph *graph = counter->graph;
    size_t size = counter->tally->sizes[part];
    whet_value *chosen = WH_MAP(graph, select, counted, bins, wh_number(graph, -1));
    if (size)
        wh_count_sum(counter, part, wh_histogram(graph, chosen, (int64_t)size));
}

void wh_count_record(const wh_counter *counter, const char *name, whet_value *rows)
{
    whet_graph_output(counter->graph, name, rows);
}
