/* Operators. Each adds to a graph and returns its result; gradients follow on their own. */
#ifndef WHET_OPS_H
#define WHET_OPS_H

#include <whet/graph.h>

WHET_BEGIN

/* Arithmetic takes f32 values and broadcasts as NumPy does. */
WHET_API whet_value *whet_op_add(whet_graph *graph, whet_value *a, whet_value *b);
WHET_API whet_value *whet_op_subtract(whet_graph *graph, whet_value *a, whet_value *b);
WHET_API whet_value *whet_op_multiply(whet_graph *graph, whet_value *a, whet_value *b);
WHET_API whet_value *whet_op_divide(whet_graph *graph, whet_value *a, whet_value *b);
WHET_API whet_value *whet_op_maximum(whet_graph *graph, whet_value *a, whet_value *b);
WHET_API whet_value *whet_op_minimum(whet_graph *graph, whet_value *a, whet_value *b);
WHET_API whet_value *whet_op_negate(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_abs(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_exp(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_log(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_sqrt(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_sin(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_cos(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_relu(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_sigmoid(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_tanh(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_hard_sigmoid(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_hard_swish(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_silu(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_gelu(whet_graph *graph, whet_value *x);
WHET_API whet_value *whet_op_clamp(whet_graph *graph, whet_value *x, float low, float high);

/* The same values, through which no gradient flows back. */
WHET_API whet_value *whet_op_detach(whet_graph *graph, whet_value *x);

/* In training, these zero elements, or whole samples, and scale the rest up. The draws depend on
 * the trainer's seed, the step and the sample's place in it, and are the same on every device. */
WHET_API whet_value *whet_op_dropout(whet_graph *graph, whet_value *x, float probability);
WHET_API whet_value *whet_op_stochastic_depth(whet_graph *graph, whet_value *x, float probability);

/* In `shape`, 0 keeps the size of the same axis of x, and one -1 takes what remains. */
WHET_API whet_value *whet_op_reshape(whet_graph *graph, whet_value *x, int rank,
                                     const int64_t *shape);

WHET_API whet_value *whet_op_reshape_like(whet_graph *graph, whet_value *x, whet_value *like);

/* 0, 1, 2... along one axis of `like`, as f32. Its other axes have size 1. */
WHET_API whet_value *whet_op_positions(whet_graph *graph, whet_value *like, int axis);

/* Axis i of the result is axis order[i] of x. */
WHET_API whet_value *whet_op_transpose(whet_graph *graph, whet_value *x, int rank,
                                       const int *order);

WHET_API whet_value *whet_op_concat(whet_graph *graph, int count, whet_value *const *parts,
                                    int axis);

/* `count` positions of an axis from `start`, or with a count of -1 all that follow. */
WHET_API whet_value *whet_op_slice(whet_graph *graph, whet_value *x, int axis, int64_t start,
                                   int64_t count);

/* Picks elements along an axis, as NumPy's take_along_axis does. The indices are whole numbers, as
 * i32 or f32, with the sizes of x or 1 on the other axes. One outside the axis gives 0. */
WHET_API whet_value *whet_op_gather(whet_graph *graph, whet_value *x, int axis,
                                    whet_value *indices);

/* Repeats x along its axes of size 1, to the shape of `like`, which has the same rank. */
WHET_API whet_value *whet_op_broadcast(whet_graph *graph, whet_value *x, whet_value *like);

typedef enum whet_resize_mode {
    WHET_RESIZE_BILINEAR = 0,
    WHET_RESIZE_NEAREST = 1,
    WHET_RESIZE_BICUBIC = 2
} whet_resize_mode;

/* The new height and width are those of `like`, or else `size`, or else the old ones times `scale`.
 */
typedef struct whet_resizing {
    size_t struct_size;
    whet_resize_mode mode;
    bool align_corners; /* not for nearest: the centres of the corner pixels stay where they are */
    whet_value *like;
    int size[2];
    double scale[2];
} whet_resizing;

WHET_API void whet_resizing_init(whet_resizing *how, size_t size);

/* As PyTorch's interpolate, without antialiasing. */
WHET_API whet_value *whet_op_resize(whet_graph *graph, whet_value *x, const whet_resizing *how);

/* Samples x [N, C, H, W] bilinearly at the points of a grid [N, height, width, 2], with zeros
 * around it. A point is across, then down, and the edges are -1 and 1: PyTorch's grid_sample. */
WHET_API whet_value *whet_op_grid_sample(whet_graph *graph, whet_value *x, whet_value *grid);

/* Multi-scale deformable attention. The tokens [N, positions, heads * size] are those of each map
 * in turn, row by row; the maps [N, C, H, W] lend only their sizes. Each head of each query samples
 * the points of the grid [N, queries, heads, P, 2] as whet_op_grid_sample does: the first points[0]
 * on the first map, and so on. It adds them up by the weights [N, queries, heads, P], which gives
 * [N, queries, heads * size]. */
WHET_API whet_value *whet_op_deformable_attention(whet_graph *graph, whet_value *tokens,
                                                  whet_value *grid, whet_value *weights, int levels,
                                                  whet_value *const *maps, const int *points);

/* A sliding window over N, C, H, W. Each pair is height, then width. */
typedef struct whet_window {
    size_t struct_size;
    int size[2]; /* pooling only: a convolution takes its size from its weight */
    int stride[2];
    int dilation[2];
    int pad_before[2];
    int pad_after[2];
    int groups;         /* convolution only */
    bool ceil_mode;     /* pooling only: keep a last window that overhangs the input */
    bool count_padding; /* average pooling only: padding counts towards the divisor */
} whet_window;

/* A square window with equal padding all round, no dilation and one group. */
WHET_API void whet_window_init(whet_window *window, size_t struct_size, int size, int stride,
                               int padding);

/* weight: [output channels, input channels / groups, height, width]. bias may be NULL. */
WHET_API whet_value *whet_op_conv(whet_graph *graph, whet_value *x, whet_value *weight,
                                  whet_value *bias, const whet_window *window);

/* A maximum's window holds at most 256 elements. */
WHET_API whet_value *whet_op_max_pool(whet_graph *graph, whet_value *x, const whet_window *window);
WHET_API whet_value *whet_op_average_pool(whet_graph *graph, whet_value *x,
                                          const whet_window *window);

/* Normalises over every axis but 1. `mean` and `variance` come from whet_graph_buffer. Training
 * uses the batch's statistics and moves the buffers towards them by `momentum`. Inference, a
 * frozen `scale`, and a batch with one value per channel use the buffers and leave them alone. */
WHET_API whet_value *whet_op_batch_norm(whet_graph *graph, whet_value *x, whet_value *scale,
                                        whet_value *bias, whet_value *mean, whet_value *variance,
                                        float epsilon, float momentum);

/* x: [..., inputs]. weight: [outputs, inputs]. bias may be NULL. */
WHET_API whet_value *whet_op_linear(whet_graph *graph, whet_value *x, whet_value *weight,
                                    whet_value *bias);

/* Normalises over the last axis. */
WHET_API whet_value *whet_op_layer_norm(whet_graph *graph, whet_value *x, whet_value *scale,
                                        whet_value *bias, float epsilon);

/* [..., rows, inner] times [..., inner, columns]. The axes in front broadcast. */
WHET_API whet_value *whet_op_matmul(whet_graph *graph, whet_value *a, whet_value *b);

/* softmax(scale * query key') value, for each head. All four are [N, tokens, heads, size]. */
WHET_API whet_value *whet_op_attention(whet_graph *graph, whet_value *query, whet_value *key,
                                       whet_value *value, float scale);

/* Reductions over `count` axes (negative counts from the end), or over all when count is 0. */
WHET_API whet_value *whet_op_sum(whet_graph *graph, whet_value *x, int count, const int *axes,
                                 bool keep_axes);
WHET_API whet_value *whet_op_mean(whet_graph *graph, whet_value *x, int count, const int *axes,
                                  bool keep_axes);
WHET_API whet_value *whet_op_max(whet_graph *graph, whet_value *x, int count, const int *axes,
                                 bool keep_axes);

/* The i32 position of the largest element along an axis, which is dropped. The first tie wins. */
WHET_API whet_value *whet_op_argmax(whet_graph *graph, whet_value *x, int axis);

/* The k largest along an axis, largest first. `indices`, unless NULL, gets their i32 positions. */
WHET_API whet_value *whet_op_top_k(whet_graph *graph, whet_value *x, int axis, int64_t k,
                                   whet_value **indices);

WHET_API whet_value *whet_op_softmax(whet_graph *graph, whet_value *x, int axis);

/* The mean softmax cross-entropy of logits [N, C, ...] against i32 labels [N, ...].
 * A label outside 0 to C - 1 does not count. */
WHET_API whet_value *whet_op_cross_entropy(whet_graph *graph, whet_value *logits,
                                           whet_value *labels);

WHET_END

#endif
