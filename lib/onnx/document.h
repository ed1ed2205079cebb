/* An ONNX model in memory. It is what an imported model keeps: each set of input shapes gets its
 * own translation of it, a new head is an edit of a copy, and export writes it back. */
#ifndef WH_ONNX_DOCUMENT_H
#define WH_ONNX_DOCUMENT_H

#include "core/json.h"
#include "core/memory.h"
#include "core/tensor.h"
#include "dense_head.h"

#include <string.h>

/* Stands for an optional input or output that is left out, and for anything not found. */
#define WH_ABSENT (-1)

/* The `producer` of a tensor that a node holds as an attribute. Tidying never drops those. */
#define WH_IN_ATTRIBUTE (-2)

enum {
    WH_ONNX_NEWEST_OPSET = 29,
    WH_ONNX_MAX_NODES = 1 << 16,
    WH_ONNX_MAX_VALUES = 1 << 18,
    WH_ONNX_MAX_DEPTH = 8
};

/* Element types, by ONNX's numbers. Reading turns FLOAT16 and DOUBLE into FLOAT. */
enum {
    WH_ONNX_FLOAT = 1,
    WH_ONNX_UINT8 = 2,
    WH_ONNX_INT8 = 3,
    WH_ONNX_UINT16 = 4,
    WH_ONNX_INT16 = 5,
    WH_ONNX_INT32 = 6,
    WH_ONNX_INT64 = 7,
    WH_ONNX_BOOL = 9,
    WH_ONNX_FLOAT16 = 10,
    WH_ONNX_DOUBLE = 11,
    WH_ONNX_UINT32 = 12,
    WH_ONNX_UINT64 = 13,
    WH_ONNX_BFLOAT16 = 16
};

/* In bytes, or 0 for a type that whet does not read. */
size_t wh_onnx_type_size(int64_t type);
const char *wh_onnx_type_name(int64_t type);

typedef enum wh_onnx_role { WH_ROLE_NONE, WH_ROLE_PARAMETER, WH_ROLE_BUFFER } wh_onnx_role;

/* How a quantized constant is stored: as integers q, each of which stands for (q - zero) * scale.
 */
typedef struct wh_onnx_grid {
    int type;
    int axis;      /* along which the next two vary, */
    int64_t count; /* unless this is 1 */
    float *scales;
    int64_t *zeros;
} wh_onnx_grid;

typedef struct wh_onnx_value {
    const char *name; /* unique, in subgraphs too */
    int type;         /* of a constant, input or output */
    wh_blob *blob;    /* a constant's contents: f32, or i64 for every other type */
    wh_onnx_role role;
    const wh_onnx_grid *grid; /* of a constant that is f32 here, and integers in a file; or NULL */
    bool has_shape;           /* the file declares one, for an input or output */
    wh_shape shape;
    int producer; /* among the main graph's nodes, as of the last tidying */
} wh_onnx_value;

/* By ONNX's numbers. */
enum {
    WH_KIND_FLOAT = 1,
    WH_KIND_INT = 2,
    WH_KIND_TEXT = 3,
    WH_KIND_TENSOR = 4,
    WH_KIND_GRAPH = 5,
    WH_KIND_FLOATS = 6,
    WH_KIND_INTS = 7
};

typedef struct wh_onnx_attribute {
    const char *name;
    int kind;
    size_t count; /* of ints or floats: 1 for a single number */
    int64_t *ints;
    float *floats;
    const char *text;
    int tensor; /* a value */
    struct wh_onnx_body *body;
} wh_onnx_attribute;

/* Its arrays may be shared with other documents, so an edit replaces them. */
typedef struct wh_onnx_node {
    const char *op; /* after its domain and a dot, unless that is ONNX's own */
    const char *name;
    const int *in;
    int in_count;
    int read_count; /* the length of `in`: the operands, then the values that its subgraphs read */
    const int *out;
    int out_count;
    const wh_onnx_attribute *attributes;
    int attribute_count;
} wh_onnx_node;

/* A graph's nodes and outputs. Constants belong to the document. */
typedef struct wh_onnx_body {
    WH_LIST(wh_onnx_node) nodes;
    WH_LIST(int) outputs;
} wh_onnx_body;

/* Where a model's classes come from. Each field is WH_ABSENT if there is no such thing. */
typedef struct wh_onnx_head {
    int logits; /* the first output, before any softmax */
    int squash; /* the softmax, sigmoid or argmax node that reads them */
    int layer;  /* the node that has a row of weights for each class */
    int weight;
    int bias;
    int features; /* what that layer reads */
    int64_t classes;
    bool per_pixel;
    bool channels_last;
    bool is_rectified; /* a ReLU follows the layer */
} wh_onnx_head;

/* The convolutions that end one level of a dense detector, as nodes. Only YOLOX has an objectness.
 */
typedef struct wh_onnx_level {
    int boxes;
    int objectness;
    int classes;
} wh_onnx_level;

typedef struct wh_onnx_detector {
    wh_dense_form form;
    wh_onnx_level levels[WH_MAX_LEVELS];
    int count; /* 0 for a model that is none */
    int64_t classes;
} wh_onnx_detector;

/* A document. Threads share it without a lock, so it is edited only until a model has it. */
typedef struct wh_onnx {
    atomic_int references;
    struct wh_onnx *original; /* of a copy, which uses its pool */
    wh_pool pool;
    whet_status status; /* the first failure of an edit */
    int64_t ir_version;
    int opset;
    json_t *metadata;
    json_t *names; /* each value's index */
    WH_LIST(wh_onnx_value) values;
    WH_LIST(int) inputs;
    wh_onnx_body main;
    WH_LIST(wh_onnx_body *) bodies; /* subgraphs, which it owns unless it is a copy */
    wh_onnx_head head;
    wh_onnx_detector detector;
    bool size_is_free; /* the first input's declared height and width are not built into any node */
} wh_onnx;

whet_status wh_onnx_create(wh_onnx **out);
whet_status wh_onnx_copy(wh_onnx **out, wh_onnx *document);
wh_onnx *wh_onnx_retain(wh_onnx *document);
void wh_onnx_release(wh_onnx *document);

/* Zeroed, and lasts as long as the document. NULL, with the failure kept, if memory ran out. */
void *wh_onnx_allocate(wh_onnx *document, size_t count, size_t size);

/* ---- Edits. After a failure they do nothing, and give WH_ABSENT. ---- */

/* A name that is taken gets a number after it. */
int wh_onnx_add_value(wh_onnx *document, const char *name);

/* Takes the blob, which is NULL if memory ran out. */
int wh_onnx_add_constant(wh_onnx *document, const char *name, wh_blob *blob);
/* A tensor of any type, whose blob is i64 unless that is float. */
int wh_onnx_add_tensor(wh_onnx *document, const char *name, int type, wh_shape shape,
                       const void *data);
int wh_onnx_add_ints(wh_onnx *document, int count, const int64_t *numbers);
void wh_onnx_set_blob(wh_onnx *document, int value, wh_blob *blob);

/* Appends a node to the main graph, and returns its one output. Tidying puts it in its place. */
int wh_onnx_add_node(wh_onnx *document, const char *op, int count, const int *inputs);
#define WH_ONNX_NODE(document, op, ...) \
    wh_onnx_add_node(document, op, (int)WH_COUNT(((int[]){__VA_ARGS__})), (int[]){__VA_ARGS__})

/* These add to the latest node. */
void wh_onnx_put_ints(wh_onnx *document, const char *name, int count, const int64_t *numbers);
void wh_onnx_put_int(wh_onnx *document, const char *name, int64_t number);
void wh_onnx_put_float(wh_onnx *document, const char *name, float number);
void wh_onnx_put_text(wh_onnx *document, const char *name, const char *text);

void wh_onnx_set_input(wh_onnx *document, int node, int place, int value);

/* Makes a node another operator, without attributes. */
void wh_onnx_rewrite(wh_onnx *document, int node, const char *op, int count, const int *inputs);

/* Replaces some of a list's `count` sizes, as list * keep + add. For a size that stays, `keep` is 1
 * and `add` is 0. For one that is replaced, `keep` is 0 and `add` is the new size. */
int wh_onnx_mix_sizes(wh_onnx *document, int list, int count, const int64_t *keep,
                      const int64_t *add);

/* ---- Looking ---- */

/* NULL if the node has none of that name. */
const wh_onnx_attribute *wh_onnx_attribute_of(const wh_onnx_node *node, const char *name);
int64_t wh_onnx_int(const wh_onnx_node *node, const char *name, int64_t otherwise);
float wh_onnx_float(const wh_onnx_node *node, const char *name, float otherwise);
const char *wh_onnx_text(const wh_onnx_node *node, const char *name, const char *otherwise);

/* A node's name, or else its first output's. */
const char *wh_onnx_label(const wh_onnx *document, const wh_onnx_node *node);

/* Whether the node's operator is in a list such as "Gemm MatMul". */
bool wh_onnx_is(const wh_onnx_node *node, const char *names);

static inline const wh_onnx_value *wh_onnx_input_at(const wh_onnx *document, size_t index)
{
    return &document->values.items[document->inputs.items[index]];
}

static inline int wh_onnx_input(const wh_onnx_node *node, int place)
{
    return place < node->in_count ? node->in[place] : WH_ABSENT;
}

#endif
