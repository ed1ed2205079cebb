/* Quantizing a document's layers into ONNX's QDQ form: a layer's weight gets a grid of int8 for
 * each output, and its input passes through a QuantizeLinear and a DequantizeLinear of uint8. */
#ifndef WH_ONNX_QDQ_H
#define WH_ONNX_QDQ_H

#include "onnx/translation/translate.h"

/* What calibration found in a layer's input. */
typedef struct wh_input_statistics {
    float low; /* the range to keep, which holds 0 */
    float high;
    int axis; /* of the channels */
    int64_t channels;
    double *means; /* by channel */
} wh_input_statistics;

/* A Conv, Gemm or MatMul that has an integer kernel. */
typedef struct wh_onnx_layer {
    int node;
    int input;
    int input_axis;  /* of its channels */
    int output_axis; /* of the weight */
    int bias;        /* a constant that only this layer adds, or WH_ABSENT */
    double work;     /* roughly, in multiply-adds */
    int shortcut;    /* its result, if that waits to be added to a later layer's; or WH_ABSENT */
    const wh_input_statistics *statistics;
    const wh_input_statistics *shortcut_statistics;
    bool is_chosen;
} wh_onnx_layer;

typedef WH_LIST(wh_onnx_layer) wh_onnx_layers;

/* In the order of a tidy document's nodes. The caller frees the items, even after a failure. */
whet_status wh_onnx_find_layers(wh_onnx_layers *layers, const wh_translation *sample);

/* Quantizes the chosen layers in a copy of that document. The caller tidies. */
whet_status wh_onnx_quantize(wh_onnx *document, const wh_onnx_layers *layers);

#endif
