/* Brings an old document to the opset that whet's own additions need. */
#ifndef WH_ONNX_OPSET_H
#define WH_ONNX_OPSET_H

#include "onnx/translation/translate.h"

/* Rewrites one of opset 7 to 10 for opset 11, and leaves a newer one as it is. The caller tidies.
 */
whet_status wh_onnx_raise_opset(wh_onnx *document);

/* Likewise for opset 13, the first with a scale for each channel. */
whet_status wh_onnx_raise_for_quantization(wh_onnx *document, const wh_translation *sample);

#endif
