/* Quantized weights in a translation. */
#ifndef WH_ONNX_QUANTIZED_H
#define WH_ONNX_QUANTIZED_H

#include "onnx/operators/term.h"

/* The weight rounded to bytes and turned back, which is what integer kernels are made from. A grid
 * that is not symmetric about 0 leaves it as it is, and its layer then runs in floats. */
wh_term *wh_term_on_grid(wh_call *call, wh_term *weight, const wh_onnx_grid *grid);

#endif
