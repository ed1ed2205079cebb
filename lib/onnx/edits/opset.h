/* Brings an old document to the opset that whet's own decoders are written in. */
#ifndef WH_ONNX_OPSET_H
#define WH_ONNX_OPSET_H

#include "onnx/document.h"

/* Rewrites one of opset 7 to 10 for opset 11, and leaves a newer one as it is. The caller tidies.
 */
whet_status wh_onnx_raise_opset(wh_onnx *document);

#endif
