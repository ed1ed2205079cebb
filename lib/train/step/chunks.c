/* Cuts the gradient plane into chunks, and starts each one's sum inside the backward pass. */
#include "train/step/chunks.h"

#include "ops/training/collective.h"

typedef struct chunk {
    size_t start;
    size_t end;
    int missing; /* weights whose gradient is still to come */
    int input_count;
    whet_value **inputs; /* the chunk itself, then the writes that it waits for */
} chunk;

struct wh_chunks {
    whet_graph *graph;
    const whet_trainer *trainer;
    size_t count;
    chunk *items;
    size_t *chunk_of; /* by slot */
};

wh_chunks *wh_chunks_plan(whet_graph *graph, const whet_trainer *trainer)
{
    const wh_value_list *weights = &trainer->model->graph->weights;
    wh_chunks *chunks = wh_graph_allocate(graph, 1, sizeof *chunks);
    chunk *items = wh_graph_allocate(graph, weights->count, sizeof *items);
    size_t *chunk_of = wh_graph_allocate(graph, weights->count, sizeof *chunk_of);
    whet_value **inputs = wh_graph_allocate(graph, 2 * weights->count, sizeof(whet_value *));
    if (!chunks || !items || !chunk_of || !inputs)
        return NULL;
    *chunks = (wh_chunks){graph, trainer, 0, items, chunk_of};
    for (int bucket = 0; bucket < WH_PARAMETER_BUCKETS; bucket++) {
        chunk *last = NULL;
        for (size_t i = 0; i < weights->count; i++) {
            size_t offset = trainer->places[i].offset;
            size_t end = offset + (size_t)wh_shape_count(&weights->items[i]->shape);
            if (trainer->places[i].bucket != bucket)
                continue;
            if (!last || end - last->start > trainer->chunk_floats) {
                last = &items[chunks->count++];
                *last = (chunk){.start = offset, .input_count = 1, .inputs = inputs++};
            }
            last->end = end;
            last->missing++;
            inputs++;
            chunk_of[i] = chunks->count - 1;
        }
    }
    return chunks;
}

static void start(const wh_chunks *chunks, chunk *run)
{
    run->missing = 0;
    run->inputs[0] =
        wh_state(chunks->graph, wh_plane_address(chunks->trainer, WH_PLANE_GRADIENTS, run->start),
                 &WH_SHAPE((int64_t)(run->end - run->start)), WHET_LAYOUT_PLAIN);
    wh_start_all_reduce(chunks->graph, run->input_count, run->inputs);
}

void wh_chunks_complete(wh_chunks *chunks, size_t slot, whet_value *written)
{
    chunk *run = &chunks->items[chunks->chunk_of[slot]];
    if (written)
        run->inputs[run->input_count++] = written;
    if (--run->missing == 0)
        start(chunks, run);
}

void wh_chunks_flush(wh_chunks *chunks)
{
    for (size_t i = 0; i < chunks->count; i++)
        if (chunks->items[i].missing > 0)
            start(chunks, &chunks->items[i]);
}
