/* From a source graph to an ONNX document. */
#ifndef WH_ONNX_EXPORT_H
#define WH_ONNX_EXPORT_H

#include "graph/graph.h"
#include "onnx/document.h"

/* The document of a source graph for inference. `weights` has a blob for each of the graph's. */
whet_status wh_onnx_from_graph(wh_onnx **out, const whet_graph *graph, wh_blob *const *weights);

#endif
