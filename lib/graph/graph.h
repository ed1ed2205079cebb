/* The graph: values, nodes in an order that can run, and the first error met while building. */
#ifndef WH_GRAPH_GRAPH_H
#define WH_GRAPH_GRAPH_H

#include "core/memory.h"
#include "core/tensor.h"
#include "graph/op.h"

#include <whet/graph.h>

#define WH_MAX_NODE_OUTPUTS 2

typedef enum wh_value_kind {
    WH_COMPUTED,
    WH_INPUT,
    WH_PARAMETER, /* source graphs only; specialising binds it to a constant or to state */
    WH_BUFFER,    /* likewise */
    WH_CONSTANT,
    WH_STATE /* device memory that outlives a run */
} wh_value_kind;

struct whet_value {
    whet_graph *graph;
    size_t id; /* its place in graph->values, for the tables that passes keep */
    wh_value_kind kind;
    const char *name; /* of an input, parameter or buffer */
    size_t slot;      /* its place in graph->inputs or graph->weights */
    whet_dtype dtype;
    wh_shape shape;
    struct wh_node *producer;
    whet_init init;
    wh_blob *blob; /* a constant's contents */
    void *address; /* state's memory */
    bool constant; /* depends on constants alone */
    bool needs_gradient;
    const struct wh_moments *moments; /* BatchNorm's, once they have been taken */

    /* Where the elements lie. The layout pass fills these in, and keeps a layout that is set. */
    whet_layout layout; /* AUTO on a view: only its strides describe it */
    int64_t strides[WHET_MAX_RANK];
    whet_value
        *base; /* the value that owns the buffer: itself, unless it is a view or a state write */
    int64_t offset;    /* elements into that buffer */
    uint64_t identity; /* of a constant: equal identities mean equal bytes, in any graph */
};

struct wh_node {
    const wh_op *op;
    const char *name; /* of the source node that it came from */
    const void *attributes;
    bool keep_f32; /* part of a softmax, a loss, an update or the decoding of boxes */
    int in_count;
    whet_value **in;
    whet_value *out[WH_MAX_NODE_OUTPUTS];
};

static inline bool wh_is_made_by(const whet_value *value, wh_opcode code)
{
    return value->producer && value->producer->op->code == code;
}

typedef struct wh_named_value {
    const char *name;
    whet_value *value;
} wh_named_value;

typedef WH_LIST(wh_node *) wh_node_list;
typedef WH_LIST(whet_value *) wh_value_list;

struct whet_graph {
    wh_pool pool;
    wh_node_list nodes;
    wh_value_list values;
    wh_value_list inputs;
    wh_value_list weights; /* parameters and buffers */
    WH_LIST(wh_named_value) outputs;

    /* What new nodes inherit. */
    const char *origin;
    bool keep_f32;
    /* NULL in a source graph. Otherwise composite operators expand as they are added. */
    const wh_lowering *lowering;
    whet_value *draws;      /* the state behind random masks; NULL outside training */
    whet_value *parameters; /* likewise: one flat state that spans all the weights being trained */

    whet_status status;
    char message[WH_MESSAGE_SIZE];
};

static inline bool wh_graph_ok(const whet_graph *graph)
{
    return graph && graph->status == WHET_OK;
}

/* Keeps a failed status, with the thread's message, unless the graph already has one. */
void wh_graph_record(whet_graph *graph, whet_status status);

/* Records an error, and is NULL. */
#define WH_GRAPH_FAIL(graph, status, ...) \
    (wh_graph_record(graph, WH_FAIL(status, __VA_ARGS__)), NULL)

/* Zeroed memory that lives as long as the graph. A failure is recorded. */
void *wh_graph_allocate(whet_graph *graph, size_t count, size_t size);

/* Names the nodes that are added from now on. */
void wh_graph_set_origin(whet_graph *graph, const char *name);

/* Adds a value with no producer. Inputs, parameters and buffers need a name. */
whet_value *wh_leaf(whet_graph *graph, wh_value_kind kind, const char *name, whet_dtype dtype,
                    const wh_shape *shape);
whet_value *wh_constant(whet_graph *graph, wh_blob *blob);
whet_value *wh_state(whet_graph *graph, void *address, const wh_shape *shape, whet_layout layout);

/* Adds a node and infers its outputs. NULL if the graph has failed, now or before. */
wh_node *wh_emit(whet_graph *graph, const wh_op *op, const void *attributes, int count,
                 whet_value *const *inputs);

static inline whet_value *wh_first_output(const wh_node *node)
{
    return node ? node->out[0] : NULL;
}

#define WH_EMIT(graph, op, attributes, ...) \
    wh_emit(graph, op, attributes, (int)WH_COUNT(((whet_value *[]){__VA_ARGS__})), \
            (whet_value *[]){__VA_ARGS__})
#define WH_APPLY(graph, op, attributes, ...) \
    wh_first_output(WH_EMIT(graph, op, attributes, __VA_ARGS__))

/* Adds the like of a node from another graph. `map` gives this graph's value for each of that
 * graph's ids, and receives the outputs. */
wh_node *wh_emit_copy(whet_graph *graph, const wh_node *node, whet_value **map);

/* A pass that inserts nodes takes them all out, then puts each back after what it inserts.
 * The caller frees `items`. */
wh_node_list wh_graph_take_nodes(whet_graph *graph);
void wh_graph_append(whet_graph *graph, wh_node *node);

/* How many nodes and outputs read each value, by id. Lives as long as `owner`. */
int *wh_count_uses(const whet_graph *graph, whet_graph *owner);

whet_value *wh_find_weight(const whet_graph *graph, const char *name);
whet_value *wh_find_output(const whet_graph *graph, const char *name);

/* Copies a source graph. The listed inputs and weights get new shapes. */
typedef struct wh_resize {
    const whet_value *leaf;
    wh_shape shape;
} wh_resize;

whet_status wh_graph_clone(whet_graph **out, const whet_graph *source, const wh_resize *resizes,
                           size_t count);

#endif
