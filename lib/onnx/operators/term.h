/* What an ONNX value is while a document is translated for known input shapes: numbers that are
 * known already, or a value of the graph. The functions here take either, so shape arithmetic folds
 * away without a second set of operators.
 *
 * None returns NULL. After the graph's first error each gives a scalar, and reads nothing. */
#ifndef WH_ONNX_TERM_H
#define WH_ONNX_TERM_H

#include "onnx/document.h"
#include "ops/ops.h"

typedef struct wh_term {
    int type; /* ONNX's. In the graph, every type is held as f32 */
    wh_shape shape;
    double *numbers; /* NULL unless they are known. Only a known term can be empty */
    whet_value *value;
    /* After a suppression, only the first `count` positions of an axis are real; else it is NULL.
     */
    whet_value *count;
    int counted_axis;
    bool has_capacity; /* it depends on the size of such an axis, where ONNX means the count */
} wh_term;

typedef struct wh_translation {
    const wh_onnx *document;
    whet_graph *graph;
    wh_pool pool;
    wh_term **terms;   /* by value */
    unsigned *touched; /* by node of the main graph: as in wh_call */
    int64_t folded;    /* how many numbers have been worked out */
    double zero;
    wh_term failed;
} wh_translation;

/* One node that is being translated. */
typedef struct wh_call {
    wh_translation *translation;
    whet_graph *graph;
    const wh_onnx_node *node;
    int variant; /* from its operator's row */
    int opset;
    wh_term **in;     /* NULL for an operand that is left out, up to at least the operator's most */
    unsigned touched; /* the axes of operand 0 along which it mixes, picks or moves elements */
} wh_call;

/* Each records an error, and returns from a function that gives a term. */
#define WH_GIVE_UP(call, status, ...) \
    (wh_graph_record((call)->graph, WH_FAIL(status, __VA_ARGS__)), &(call)->translation->failed)
#define WH_NEED(call, condition, ...) \
    do { \
        if (!wh_graph_ok((call)->graph)) \
            return &(call)->translation->failed; \
        if (!(condition)) \
            return WH_GIVE_UP(call, WHET_BAD_FILE, __VA_ARGS__); \
    } while (0)
#define WH_REFUSE(call, ...) WH_GIVE_UP(call, WHET_UNSUPPORTED, __VA_ARGS__)

static inline int64_t wh_term_count(const wh_term *term)
{
    return wh_shape_count(&term->shape);
}

/* A known number as a size or an index. ONNX's stand-ins for infinity stay larger than any axis. */
int64_t wh_term_int(const wh_term *term, int64_t index);

/* Zeros, for the caller to fill unless the graph has failed. */
wh_term *wh_term_known(wh_call *call, int type, wh_shape shape);
wh_term *wh_term_scalar(wh_call *call, int type, double number);
wh_term *wh_term_of_blob(wh_call *call, int type, const wh_blob *blob);
wh_term *wh_term_of(wh_call *call, int type, whet_value *value);
whet_value *wh_term_value(wh_call *call, wh_term *term);

/* A list that older opsets give as an attribute and newer ones as an operand. NULL if neither does.
 */
wh_term *wh_term_setting(wh_call *call, int place, const char *attribute);

/* Counts a negative axis from the end. 0, with the error recorded, if there is no such axis. */
int wh_term_axis(wh_call *call, int64_t axis, int rank);

/* Sets a further output of the node, if it has one. */
void wh_term_give(wh_call *call, int place, wh_term *term);

/* A pointwise function. The result is a float if an operand other than a condition is. */
wh_term *wh_term_map(wh_call *call, int function, int count, wh_term *const *operands);
#define WH_TERM(call, name, ...) \
    wh_term_map(call, WH_FUNCTION_##name, (int)WH_COUNT(((wh_term *[]){__VA_ARGS__})), \
                (wh_term *[]){__VA_ARGS__})
#define WH_FLOAT(call, number) wh_term_scalar(call, WH_ONNX_FLOAT, (float)(number))

/* An integer past 2^24 may have been rounded, and becomes a NaN. */
wh_term *wh_term_exact(wh_call *call, wh_term *x);

/* The same numbers under another type, which must be able to hold them. */
wh_term *wh_term_as(wh_call *call, const wh_term *x, int type);
wh_term *wh_term_reshape(wh_call *call, wh_term *x, wh_shape shape);
wh_term *wh_term_transpose(wh_call *call, wh_term *x, const int *order);
wh_term *wh_term_expand(wh_call *call, wh_term *x, wh_shape shape);
wh_term *wh_term_concat(wh_call *call, int count, wh_term *const *parts, int axis);

/* Picks positions along an axis, which must be inside it. One of -1 gives zeros. */
wh_term *wh_term_take(wh_call *call, wh_term *x, int axis, const wh_term *positions);
wh_term *wh_term_slice(wh_call *call, wh_term *x, int axis, int64_t start, int64_t count,
                       int64_t step);

/* [..., rows, inner] times [..., inner, columns]. */
wh_term *wh_term_matmul(wh_call *call, wh_term *a, wh_term *b);

/* Keeps x where a list along the axis is at least 0, and puts `fill` elsewhere. */
wh_term *wh_term_fill(wh_call *call, wh_term *x, int axis, wh_term *positions, wh_term *fill);

#endif
