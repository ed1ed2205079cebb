/* Ordering and pruning a document's nodes, and finding its weights. */
#ifndef WH_ONNX_TIDY_H
#define WH_ONNX_TIDY_H

#include "onnx/document.h"

/* Puts the nodes in an order that can run, and drops those and the constants that no output needs.
 */
whet_status wh_onnx_tidy(wh_onnx *document);

/* Decides which constants are weights. The document must be tidy. */
whet_status wh_onnx_find_weights(wh_onnx *document);

#endif
