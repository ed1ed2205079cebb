/* Graphs: architectures and losses built from the operators of ops.h. */
#ifndef WHET_GRAPH_H
#define WHET_GRAPH_H

#include <whet/tensor.h>

WHET_BEGIN

/* A graph remembers its first error. After one, every builder call returns NULL and accepts NULL,
 * so building needs a single check at the end: whet_graph_status, or whet_model_create. */
typedef struct whet_graph whet_graph;

/* A tensor in a graph, owned by that graph. */
typedef struct whet_value whet_value;

/* A dimension that is known only when the model runs. */
#define WHET_UNKNOWN ((int64_t)-1)

/* How a parameter starts when no file gives its values. */
typedef enum whet_init {
    WHET_INIT_ZEROS = 0,
    WHET_INIT_ONES = 1,
    WHET_INIT_HE = 2,     /* normal, variance 2 / fan-in: for a layer before a ReLU */
    WHET_INIT_UNIFORM = 3 /* within 1 / sqrt(fan-in) of zero */
} whet_init;

WHET_API whet_status whet_graph_create(whet_graph **out);
WHET_API void whet_graph_free(whet_graph *graph);

/* The first error, whose message becomes whet_last_error() again. */
WHET_API whet_status whet_graph_status(const whet_graph *graph);

/* An input: WHET_F32, or WHET_I32 for labels. Any dimension may be WHET_UNKNOWN. */
WHET_API whet_value *whet_graph_input(whet_graph *graph, const char *name, whet_dtype dtype,
                                      int rank, const int64_t *shape);

/* An f32 tensor that training changes by its gradient. */
WHET_API whet_value *whet_graph_parameter(whet_graph *graph, const char *name, whet_init init,
                                          int rank, const int64_t *shape);

/* An f32 tensor that is saved with the model but has no gradient: BatchNorm's statistics. */
WHET_API whet_value *whet_graph_buffer(whet_graph *graph, const char *name, whet_init init,
                                       int rank, const int64_t *shape);

/* A copy of a plain f32 or i32 host tensor. */
WHET_API whet_value *whet_graph_constant(whet_graph *graph, const whet_tensor *tensor);
WHET_API whet_value *whet_graph_scalar(whet_graph *graph, float number);

/* While this is on, the arithmetic that is added gives f32 under any precision, as coordinates
 * need. Convolutions and matrix products still run in 16 bits. Returns whether it was on. */
WHET_API bool whet_graph_keep_f32(whet_graph *graph, bool on);

/* Names an output. The first holds a task's logits. A scalar output named "loss" replaces the
 * task's loss in training; it should be a mean over the batch. If the graph's last input is named
 * "targets", a batch's targets go there, and prediction leaves out all that reads it. An output
 * named "aux_logits" is for training only, and adds its own share of the task's loss. */
WHET_API void whet_graph_output(whet_graph *graph, const char *name, whet_value *value);

/* The size of an axis (negative counts from the end). 0 for a NULL value or a missing axis. */
WHET_API int64_t whet_value_size(const whet_value *value, int axis);

WHET_END

#endif
