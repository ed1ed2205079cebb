/* Quantized constants. In memory they are floats with a wh_onnx_grid, so that all else treats them
 * as any other weight. In a file they are integers under a DequantizeLinear. */
#ifndef WH_ONNX_GRIDS_H
#define WH_ONNX_GRIDS_H

#include "onnx/translation/translate.h"

/* From a file's form to memory's. The caller tidies. */
void wh_onnx_load_grids(wh_onnx *document);

/* And back, in opset 13 or later. `sample` is the document's translation. */
whet_status wh_onnx_store_grids(wh_onnx *document, const wh_translation *sample);

/* Whether any constant or node is quantized. */
bool wh_onnx_is_quantized(const wh_onnx *document);

/* The place in a grid's lists of a tensor's element. */
static inline int64_t wh_grid_place(const wh_onnx_grid *grid, int64_t inner, int64_t index)
{
    return grid->count == 1 ? 0 : index / inner % grid->count;
}

static inline int64_t wh_grid_inner(const wh_onnx_grid *grid, const wh_shape *shape)
{
    return grid->count == 1 ? 1 : wh_shape_span(shape, grid->axis + 1, shape->rank);
}

#endif
