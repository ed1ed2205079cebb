/* From a source graph to an ONNX document. */
#ifndef WH_ONNX_EXPORT_H
#define WH_ONNX_EXPORT_H

#include "graph/graph.h"
#include "onnx/document.h"

/* The document of a source graph for inference. `weights` has a blob for each of the graph's.
 * `hides` tells the outputs to leave out, and may be NULL. */
whet_status wh_onnx_from_graph(wh_onnx **out, const whet_graph *graph, wh_blob *const *weights,
                               bool (*hides)(const char *name));

/* Adds a source graph to a document, whose `inputs` stand for the graph's own. The graph's
 * outputs replace the document's; if it has only one, under the name of the first. The caller
 * tidies. */
whet_status wh_onnx_replace_end(wh_onnx *document, const whet_graph *graph, wh_blob *const *weights,
                                const int *inputs);

#endif
