/* The description of an operator: all that the passes know about it. */
#ifndef WH_GRAPH_OP_H
#define WH_GRAPH_OP_H

#include <whet/graph.h>

typedef struct wh_node wh_node;

/* The operators that a backend or a pass tells apart. Pointwise ones and reductions have fields of
 * their own for that, and composite ones are gone before either sees a graph. */
typedef enum wh_opcode {
    WH_OP_OTHER,
    WH_OP_CONV_FORWARD,
    WH_OP_CONV_INPUT_GRADIENT,
    WH_OP_CONV_WEIGHT_GRADIENT,
    WH_OP_MATMUL,
    WH_OP_ATTENTION_FORWARD,
    WH_OP_ATTENTION_BACKWARD,
    WH_OP_MAX_POOL,
    WH_OP_MAX_POOL_GRADIENT,
    WH_OP_AVERAGE_POOL,
    WH_OP_AVERAGE_POOL_GRADIENT,
    WH_OP_PAD,
    WH_OP_TOP_K,
    WH_OP_GATHER,
    WH_OP_SCATTER,
    WH_OP_GATHER_SUM,
    WH_OP_SCATTER_SUM,
    WH_OP_GATHER_DOT,
    WH_OP_CONCAT,
    WH_OP_RESAMPLE,
    WH_OP_UPSAMPLED_LOSS,
    WH_OP_UPSAMPLED_LOSS_GRADIENT,
    WH_OP_RANDOM_MASK,
    WH_OP_HISTOGRAM,
    WH_OP_RESHAPE,
    WH_OP_COUNT
} wh_opcode;

typedef enum wh_precision_class {
    WH_PRECISION_FOLLOW, /* gives 16 bits when a full-size input has them */
    WH_PRECISION_COMMON, /* likewise, and takes only the type that it gives */
    WH_PRECISION_LOW,    /* takes and gives the program's compute type */
    WH_PRECISION_F32,    /* takes any type and gives f32 */
    WH_PRECISION_KEEP    /* the type that its output was given stands */
} wh_precision_class;

typedef enum wh_layout_rule {
    WH_LAYOUT_FOLLOW, /* channels-last when its largest inputs are */
    WH_LAYOUT_IMAGE,  /* every operand is in the program's layout */
    WH_LAYOUT_PLAIN
} wh_layout_rule;

typedef enum wh_reduction {
    WH_REDUCE_NONE,
    WH_REDUCE_SUM,
    WH_REDUCE_MAX,
    WH_REDUCE_STATISTICS /* two outputs: the mean, and the variance with divisor n */
} wh_reduction;

/* What a composite operator may need to know about its program. */
typedef struct wh_lowering {
    bool asymmetric_padding; /* the backend's convolutions take it as it is */
    bool strided_dilation;   /* its input gradients take a stride and a dilation together */
    bool fused_attention;    /* the backend has its kernels, in this program's precision */
    bool any_head_size;      /* and they take heads of any size */
    bool upsampled_loss;     /* the backend has that operator's kernels */
    /* The backend's function of this name, or NULL, and what it takes. */
    bool (*fuses_attention)(void *device, const wh_shape *query, float scale);
    void *device;
    bool calibrating; /* BatchNorm replaces its buffers with the batch's statistics */

    /* A replica's place among all. */
    int rank;
    int ranks;
    bool sync_batch_norm;
    bool absent;      /* its shard is empty: it adds nothing, and keeps only its collectives */
    bool lone_sample; /* all shards together hold one sample */
} wh_lowering;

/* A host node's inputs and outputs together. */
enum { WH_MAX_HOST_OPERANDS = 8 };

typedef struct wh_op {
    const char *name; /* for messages and hashes */
    size_t attribute_size;

    /* Sets each output's shape, and its type unless that is f32. Dimensions may be unknown. */
    whet_status (*infer)(wh_node *node);

    /* Composite operators: adds the nodes that stand for this one, whose shapes are all known, and
     * sets `out`. Returns false to keep the node as it is. */
    bool (*lower)(whet_graph *graph, const wh_node *node, whet_value **out);

    /* Sets dx[i] for inputs that need a gradient, from the gradient dy of output 0. Unused results
     * are pruned. NULL: no gradient flows through. */
    void (*gradient)(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx);

    /* Views: the output's strides over its input's buffer, or false if it needs a plain input. One
     * that starts later than its input sets its output's offset to how much. */
    bool (*view)(const wh_node *node, int64_t *strides);

    /* Host nodes, for work that suits no device. Every operand is plain f32: see wh_emit_on_host.
     */
    struct {
        void (*run)(const wh_node *node, const float *const *in, float *const *out,
                    void *workspace);
        size_t (*workspace_size)(const wh_node *node); /* above 0 */
    } host;

    wh_opcode code;
    wh_precision_class precision;
    wh_layout_rule layout;

    /* Pointwise operators: their row in WH_POINTWISE, and its float expression in a to f, which is
     * valid in C and CUDA. */
    int function;
    const char *formula;

    int output_count;
    wh_reduction reduction; /* over the axes in its attributes, which it keeps with size 1 */
    bool integer;           /* a convolution or matmul of bytes: see ops/integer.h */
    bool writes_state;      /* output 0 overwrites input 0 */
    bool collective;        /* every replica runs it, in the same order, needed or not */
    bool side_work;         /* heavy, and no other gradient waits for it */
} wh_op;

/* Whether a backend runs it, and not the executor itself. */
static inline bool wh_has_device_kernel(const wh_op *op)
{
    return !op->collective && !op->host.run;
}

#endif
