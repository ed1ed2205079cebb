/* The layers that DETR's and D-FINE's transformers share. */
#include "transformer.h"

#include <math.h>

static whet_value *heads_of(const wh_transformer_layer *layer, const char *name, whet_value *x)
{
    x = wh_linear_layer(layer->graph, name, x, layer->plan->width);
    return whet_op_reshape(layer->graph, x, 4, (int64_t[]){0, 0, layer->plan->heads, -1});
}

static whet_value *add_and_normalise(const wh_transformer_layer *layer, const char *part,
                                     whet_value *x, whet_value *change)
{
    whet_graph *graph = layer->graph;
    if (layer->dropout > 0)
        change = whet_op_dropout(graph, change, (float)layer->dropout);
    return wh_layer_norm_layer(graph, WH_NAME("%s.%s_layer_norm", layer->name.text, part),
                               whet_op_add(graph, x, change), WH_NORM_EPSILON);
}

whet_value *wh_attention_part(const wh_transformer_layer *layer, const char *part,
                              wh_placed_tokens x, wh_placed_tokens memory)
{
    whet_graph *graph = layer->graph;
    wh_name name = wh_make_name("%s.%s", layer->name.text, part);
    whet_value *asking = whet_op_add(graph, x.tokens, x.positions);
    whet_value *asked =
        memory.tokens == x.tokens ? asking : whet_op_add(graph, memory.tokens, memory.positions);
    whet_value *query = heads_of(layer, WH_NAME("%s.q_proj", name.text), asking);
    whet_value *key = heads_of(layer, WH_NAME("%s.k_proj", name.text), asked);
    whet_value *value = heads_of(layer, WH_NAME("%s.v_proj", name.text), memory.tokens);
    whet_value *y = whet_op_attention(graph, query, key, value,
                                      sqrtf((float)layer->plan->heads / (float)layer->plan->width));
    y = whet_op_reshape(graph, y, 3, (int64_t[]){0, 0, -1});
    y = wh_linear_layer(graph, WH_NAME("%s.out_proj", name.text), y, layer->plan->width);
    return add_and_normalise(layer, part, x.tokens, y);
}

whet_value *wh_feed_forward_part(const wh_transformer_layer *layer, whet_value *x,
                                 wh_activation *activate)
{
    whet_graph *graph = layer->graph;
    whet_value *y =
        wh_linear_layer(graph, WH_NAME("%s.fc1", layer->name.text), x, layer->plan->hidden);
    y = wh_linear_layer(graph, WH_NAME("%s.fc2", layer->name.text), activate(graph, y),
                        layer->plan->width);
    return add_and_normalise(layer, "final", x, y);
}

whet_value *wh_perceptron(whet_graph *graph, const char *name, whet_value *x, const int64_t *widths)
{
    for (int i = 0; widths[i]; i++)
        x = wh_linear_layer(graph, WH_NAME("%s.layers.%d", name, i), i ? whet_op_relu(graph, x) : x,
                            widths[i]);
    return x;
}

whet_value *wh_sine_positions(whet_graph *graph, const wh_waves *waves, whet_value *rows,
                              whet_value *columns)
{
    rows = whet_op_multiply(graph, rows, wh_numbers_along(graph, waves->down, waves->count, 1, 4));
    columns = whet_op_multiply(graph, columns,
                               wh_numbers_along(graph, waves->across, waves->count, 1, 4));
    columns =
        whet_op_add(graph, columns, wh_numbers_along(graph, waves->phases, waves->count, 1, 4));
    return wh_as_rows(graph, whet_op_sin(graph, whet_op_add(graph, rows, columns)));
}

whet_value *wh_stacked(whet_graph *graph, int count, whet_value *const *parts)
{
    int64_t shape[] = {0, count, whet_value_size(parts[0], 1), whet_value_size(parts[0], 2)};
    return whet_op_reshape(graph, whet_op_concat(graph, count, parts, 1), 4, shape);
}
