/* The operators, as the passes and other operators use them. Builders here take known shapes. */
#ifndef WH_OPS_OPS_H
#define WH_OPS_OPS_H

#include "ops/attributes.h"
#include "ops/formulas.h"
#include "ops/settings.h"

#include <whet/ops.h>

/* Indices and integers pass through f32, which holds all of them up to this. */
enum { WH_LARGEST_EXACT_INTEGER = 1 << 24 };

/* Operators that a pass or the model looks for. */
extern const wh_op wh_op_conv;         /* composite: x, weight and an optional bias */
extern const wh_op wh_op_conv_forward; /* x, weight */
extern const wh_op wh_op_linear;       /* composite: x, weight and an optional bias */
extern const wh_op wh_op_batch_norm;   /* composite: x, scale, bias, mean, variance */
extern const wh_op wh_op_resize;       /* composite: x, and perhaps a value that lends its size */
extern const wh_op wh_op_dropout;      /* composite */
extern const wh_op wh_op_matmul;       /* composite: a, b */
extern const wh_op wh_op_softmax;      /* composite */
extern const wh_op wh_op_attention;    /* composite: query, key, value */
extern const wh_op wh_op_layer_norm;   /* composite */
extern const wh_op wh_op_mean;         /* composite */
extern const wh_op wh_op_sum;          /* composite */
extern const wh_op wh_op_max;          /* composite */
extern const wh_op wh_op_alias;
extern const wh_op wh_op_argmax;
extern const wh_op wh_op_average_pool;
extern const wh_op wh_op_broadcast_like;
extern const wh_op wh_op_concat;
extern const wh_op wh_op_deformable_attention;
extern const wh_op wh_op_gather;
extern const wh_op wh_op_grid_sample;
extern const wh_op wh_op_max_pool;
extern const wh_op wh_op_positions;
extern const wh_op wh_op_reshape;
extern const wh_op wh_op_reshape_like;
extern const wh_op wh_op_slice;
extern const wh_op wh_op_top_k;
extern const wh_op wh_op_transpose;

typedef struct wh_batch_norm {
    float epsilon;
    float momentum;
} wh_batch_norm;

/* Helpers for shape rules and public builders. */
static inline bool wh_sizes_agree(int64_t a, int64_t b)
{
    return a == b || a == WHET_UNKNOWN || b == WHET_UNKNOWN;
}

whet_status wh_require_floats(const wh_node *node);

/* Counts a negative axis from the end. False, with the error recorded, if x has no such axis. */
bool wh_resolve_axis(whet_graph *graph, const char *op, const whet_value *x, int *axis);

/* Checks a caller's window. False, with the error recorded, if it is wrong. */
bool wh_read_window(whet_graph *graph, const whet_window *given, wh_window *window);

/* Sets output 0 to [N, channels, H', W'] for a window of this size over input 0. */
whet_status wh_infer_window(wh_node *node, int64_t channels, const int64_t *size);

/* Adds a host node to a program's graph. Its operator has the precision class F32, the plain
 * layout, and no gradient. */
wh_node *wh_emit_on_host(whet_graph *graph, const wh_op *op, const void *attributes, int count,
                         whet_value *const *inputs);

/* Pointwise operators. */
#define WH_MAP(graph, name, ...) WH_APPLY(graph, WH_POINTWISE_OP(name), NULL, __VA_ARGS__)

static inline whet_value *wh_number(whet_graph *graph, double number)
{
    return whet_graph_scalar(graph, (float)number);
}

/* A copy in another type. With a layout of AUTO, the layout pass chooses. */
whet_value *wh_convert(whet_graph *graph, whet_value *x, whet_dtype dtype, whet_layout layout);

/* Whole numbers as i32. Unlike wh_convert, it may stand in a source graph. */
whet_value *wh_to_integers(whet_graph *graph, whet_value *x);

/* In layer_norm.c. */
void wh_standardise_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                             whet_value **dx);

/* In batch_norm.c. */
void wh_fixed_norm_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                            whet_value **dx);
void wh_batch_norm_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                            whet_value **dx);

/* Views. */
whet_value *wh_reshape(whet_graph *graph, whet_value *x, wh_shape shape);
whet_value *wh_broadcast(whet_graph *graph, whet_value *x, wh_shape shape);

whet_value *wh_slice(whet_graph *graph, whet_value *x, int axis, int64_t start, int64_t count);
/* A value of its own in a source graph, and x itself in a program. */
whet_value *wh_alias(whet_graph *graph, whet_value *x);

/* A vector as [1, C, 1...] of the given rank. */
whet_value *wh_per_channel(whet_graph *graph, whet_value *vector, int rank);

/* The i32 constant 0, 1, 2... along one axis of the given rank. */
whet_value *wh_positions(whet_graph *graph, int64_t count, int axis, int rank);

/* Gives x a mean of 0 and a variance of 1 over the axes. */
whet_value *wh_standardise(whet_graph *graph, whet_value *x, unsigned axes, float epsilon);

/* The transpose of a convolution whose input has the window's `input` size. */
whet_value *wh_conv_transpose(whet_graph *graph, whet_value *x, whet_value *weight,
                              const wh_window *window);

/* The inverse of whet_op_gather: the updates have the shape that it would give. */
typedef struct wh_scatter_operands {
    wh_shape shape;
    whet_value *x; /* of that shape, or NULL for zeros */
    whet_value *indices;
    whet_value *updates;
} wh_scatter_operands;

whet_value *wh_scatter_along(whet_graph *graph, const wh_scatter_operands *operands, int axis,
                             int reduction);

/* Sums rows of x [N, size, inner] by indices and weights [N, count, taps]: [N, count, inner]. */
whet_value *wh_gather_sum(whet_graph *graph, whet_value *x, whet_value *indices,
                          whet_value *weights);

whet_value *wh_grid_sample(whet_graph *graph, whet_value *x, whet_value *grid,
                           const wh_sampling *how);

/* Greedy non-maximum suppression of boxes [N, count, 4] by scores [N, C, count], as ONNX has it. */
typedef struct wh_suppression {
    int most;    /* for each image and class */
    int centred; /* a box is its centre and size, and not two opposite corners */
    float iou;
    float least_score;
} wh_suppression;

/* Gives rows of an image, a class and a box, with zeros after the last; and how many there are. */
wh_node *wh_suppress(whet_graph *graph, whet_value *boxes, whet_value *scores,
                     const wh_suppression *how);

/* Reductions, which keep their axes with size 1. */
whet_value *wh_sum(whet_graph *graph, whet_value *x, unsigned axes);
whet_value *wh_max(whet_graph *graph, whet_value *x, unsigned axes);
wh_node *wh_statistics(whet_graph *graph, whet_value *x, unsigned axes);

/* How many elements equal each whole number below `bins`. Counts are exact to 2^24. */
whet_value *wh_histogram(whet_graph *graph, whet_value *x, int64_t bins);
/* Undoes a broadcast from `shape` by summing. */
whet_value *wh_sum_to(whet_graph *graph, whet_value *x, const wh_shape *shape);

static inline unsigned wh_all_axes(const whet_value *x)
{
    return (1U << x->shape.rank) - 1;
}

/* Losses, each per sample or pixel: [N, 1, ...]. */
typedef struct wh_losses {
    whet_value *losses; /* already weighted */
    whet_value *weights;
} wh_losses;

/* Each pixel's cross-entropy, where wh_is_upsampled(logits). The labels are [N, 1, H, W]. */
whet_value *wh_upsampled_losses(whet_graph *graph, whet_value *logits, whet_value *labels);

/* Both follow PyTorch's definitions. `class_weights` is [C] or NULL; for the sigmoid loss, which is
 * a mean over classes, it weighs the positive targets. A label outside 0 to C - 1 has no weight. */
wh_losses wh_softmax_losses(whet_graph *graph, whet_value *logits, whet_value *labels,
                            double smoothing, whet_value *class_weights);
wh_losses wh_sigmoid_losses(whet_graph *graph, whet_value *logits, whet_value *targets,
                            double smoothing, whet_value *class_weights);
/* The weighted mean, and the total weight. With no weight, the mean is 0. */
whet_value *wh_mean_loss(whet_graph *graph, wh_losses parts, whet_value **weight);

/* Optimizers: nodes that update one bucket of weights in place, or leave it when `apply` is 0. */
typedef struct wh_update {
    whet_value *weights;
    whet_value *gradient; /* already normalised */
    whet_value *moments[2];
    whet_value *rate;
    whet_value *step; /* counts applied updates, this one included */
    whet_value *apply;
    double weight_decay;
    double momentum;
    double beta2;
    double epsilon;
    bool nesterov;
} wh_update;

/* Each returns what the weights become if the update is applied. */
whet_value *wh_sgd_update(whet_graph *graph, const wh_update *update);
whet_value *wh_adamw_update(whet_graph *graph, const wh_update *update);

/* An image of these sizes that has x's pixels `stride` apart, and zeros between them. */
whet_value *wh_insert_zeros(whet_graph *graph, whet_value *x, const int *stride, const int *sizes);

#endif
