/* The layers that DETR's and D-FINE's transformers share. Tokens are [N, T, C]. */
#ifndef WH_MODELS_TRANSFORMER_H
#define WH_MODELS_TRANSFORMER_H

#include "set_prediction.h"

#define WH_NORM_EPSILON 1e-5F

typedef whet_value *wh_activation(whet_graph *graph, whet_value *x);

/* One layer, with a norm after each of its parts. */
typedef struct wh_transformer_layer {
    whet_graph *graph;
    wh_name name;
    const wh_transformer_plan *plan;
    double dropout;
} wh_transformer_layer;

/* Tokens, and the positions that are added to them as queries or keys. */
typedef struct wh_placed_tokens {
    whet_value *tokens;
    whet_value *positions;
} wh_placed_tokens;

whet_value *wh_attention_part(const wh_transformer_layer *layer, const char *part,
                              wh_placed_tokens x, wh_placed_tokens memory);
whet_value *wh_feed_forward_part(const wh_transformer_layer *layer, whet_value *x,
                                 wh_activation *activate);

/* Linear layers of these widths, with ReLUs between. A width of 0 ends the list. */
whet_value *wh_perceptron(whet_graph *graph, const char *name, whet_value *x,
                          const int64_t *widths);

/* For each channel, the sine of a row times `down`, plus a column times `across`, plus a phase. */
typedef struct wh_waves {
    int64_t count;
    float down[WH_MAX_SET_WIDTH];
    float across[WH_MAX_SET_WIDTH];
    float phases[WH_MAX_SET_WIDTH];
} wh_waves;

/* Rows are [1, 1, H, 1], and columns [1, 1, 1, W]. Gives [1, H * W, count]. */
whet_value *wh_sine_positions(whet_graph *graph, const wh_waves *waves, whet_value *rows,
                              whet_value *columns);

/* Joins several [N, Q, C] as [N, count, Q, C]. */
whet_value *wh_stacked(whet_graph *graph, int count, whet_value *const *parts);

#endif
