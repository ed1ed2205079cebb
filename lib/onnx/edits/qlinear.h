/* Operators that take and give quantized tensors, such as QLinearConv. */
#ifndef WH_ONNX_QLINEAR_H
#define WH_ONNX_QLINEAR_H

#include "onnx/document.h"

/* Rewrites each as the plain operator between DequantizeLinear and QuantizeLinear. One that lacks
 * an operand is left to be refused. The caller tidies. */
void wh_onnx_expand_qlinear(wh_onnx *document);

#endif
