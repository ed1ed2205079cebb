/* Weighted sums along an axis, by constant tables (see attributes.h). Resizing, padding, gathering
 * and the gradient of a slice are all this one kernel. */
#ifndef WH_OPS_RESAMPLE_H
#define WH_OPS_RESAMPLE_H

#include "graph/graph.h"

/* It starts with no weights, which gives zeros. `rows` is NULL if the graph has failed. */
typedef struct wh_table {
    float *rows;
    int64_t outputs;
    int64_t taps; /* at most the length of the axis */
} wh_table;

wh_table wh_new_table(whet_graph *graph, int64_t outputs, int64_t taps);

/* Says the first input that an output draws on, before its weights are added. */
void wh_table_start(const wh_table *table, int64_t output, int64_t first, int64_t inputs);
void wh_table_add(const wh_table *table, int64_t output, int64_t input, double weight);

/* For a table of one tap: the output is a copy of this input. */
void wh_table_pick(const wh_table *table, int64_t output, int64_t input);

/* A NULL table gives one that copies its inputs. */
whet_value *wh_table_constant(whet_graph *graph, const wh_table *table, int64_t inputs);
wh_table wh_table_in(const whet_value *constant);

/* The table of the gradient, which has a row for each of the inputs. */
wh_table wh_transposed_table(whet_graph *graph, const whet_value *constant, int64_t inputs);

extern const wh_op wh_op_resample;

/* Along the height and the width of [N, C, H, W]. A NULL table leaves its axis alone. */
whet_value *wh_resample_image(whet_graph *graph, whet_value *x, const wh_table *down,
                              const wh_table *across);
whet_value *wh_resample_axis(whet_graph *graph, whet_value *x, int axis, const wh_table *table);

/* Whether a resample node has made it at least twice as wide, by linear interpolation. */
bool wh_is_upsampled(const whet_value *image);

/* Keys' cubic kernel. PyTorch's has a = -0.75, and Pillow's -0.5. */
double wh_cubic_weight(double distance, double a);

#endif
