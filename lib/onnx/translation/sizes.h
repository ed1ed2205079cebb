/* Filling in the sizes that a document's inputs leave open. */
#ifndef WH_ONNX_SIZES_H
#define WH_ONNX_SIZES_H

#include "onnx/translation/translate.h"

/* Whether the first input is an image with its channels last. */
bool wh_onnx_is_channels_last(const wh_onnx *document);

/* The shape that an input takes for images of this [N, C, H, W]. It keeps the sizes that it
 * declares, except for the first input's height and width where the document's `size_is_free`. */
wh_shape wh_onnx_input_shape(const wh_onnx *document, size_t input, const wh_shape *images);

/* Translates for one sample. Where sizes are open, it tries `images` and then the usual ones, and
 * leaves in `images` those that worked. */
whet_status wh_onnx_translate_sample(wh_translation *translation, const wh_onnx *document,
                                     wh_shape *images);

#endif
