/* The ONNX operators that whet supports. One row says all that is known of each. */
#ifndef WH_ONNX_OPERATORS_H
#define WH_ONNX_OPERATORS_H

#include "onnx/operators/term.h"

/* What an operator does with an axis of samples. */
typedef enum wh_onnx_family {
    WH_FAMILY_POINTWISE, /* its operands broadcast */
    WH_FAMILY_ALONG,     /* it leaves alone the axes that its call does not mark as touched */
    WH_FAMILY_INDEXED,   /* likewise, and those are the first axes of every operand */
    WH_FAMILY_PRODUCT,
    WH_FAMILY_RESHAPE,
    WH_FAMILY_TRANSPOSE,
    WH_FAMILY_SHAPE, /* it reads no elements */
    WH_FAMILY_OTHER
} wh_onnx_family;

enum {
    WH_HAS_WEIGHTS = 1, /* its constant operands are learnt */
    WH_MOVES = 2,       /* it only rearranges elements, so a weight stays a weight through it */
    WH_INTEGERS = 4, /* it may give integers while the model runs, since f32 holds them exactly */
    WH_GROWS_INTEGERS = 8 /* likewise for signed ones of 32 bits or more, until they pass 2^24 */
};

enum { WH_MANY = 4096, WH_MOST_OPERANDS = 8 };

typedef struct wh_onnx_operator {
    const char *name;
    wh_term *(*convert)(wh_call *call); /* gives the first output */
    int least;                          /* operands */
    int most;
    /* Each is NAME:KIND, or NAME:KIND=VALUE|VALUE where only some are supported. The kinds are int,
     * float, string, tensor and graph by their first letters, and lists in capitals. */
    const char *attributes;
    wh_onnx_family family;
    unsigned traits;
    unsigned settings; /* a bit for each operand that must not depend on an input's contents */
    int variant;       /* tells a `convert` that serves several rows which this is */
} wh_onnx_operator;

static inline bool wh_is_setting(const wh_onnx_operator *op, int place)
{
    return place < WH_MOST_OPERANDS && op->settings >> place & 1;
}

/* Each ends with a row that has no name. */
extern const wh_onnx_operator wh_onnx_arithmetic[], wh_onnx_reductions[], wh_onnx_movements[],
    wh_onnx_windows[], wh_onnx_layers[], wh_onnx_resizings[], wh_onnx_indexings[],
    wh_onnx_regions[], wh_onnx_einsums[], wh_onnx_recurrent[], wh_onnx_quantized[],
    wh_onnx_branches[];

/* NULL for one that is not supported. */
const wh_onnx_operator *wh_onnx_find_operator(const char *name);

/* Fails, with one message for all of them, if any operator or attribute is not supported. */
whet_status wh_onnx_check(const wh_onnx *document);

#endif
