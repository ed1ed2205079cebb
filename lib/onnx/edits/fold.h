/* Folding into a layer's weights what would otherwise stand between it and its rounding. */
#ifndef WH_ONNX_FOLD_H
#define WH_ONNX_FOLD_H

#include "onnx/document.h"

/* Folds each BatchNormalization into the Conv before it, and each Transpose of a matrix of weights
 * into that matrix, unless it is the one named `spared`. The document is left tidy. */
whet_status wh_onnx_fold_layers(wh_onnx *document, const char *spared);

/* For each value, how many operands and outputs it is. The caller frees the counts. */
whet_status wh_onnx_count_readers(int **counts, const wh_onnx *document);

/* Gives a Conv or a Gemm this bias, in place of any that it has. Takes the blob. */
int wh_onnx_set_bias(wh_onnx *document, int node, wh_blob *blob);

#endif
