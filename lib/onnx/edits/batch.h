/* Freeing the sizes that an exporter has built into a graph. Each `sample` is the document's
 * translation for one image, from wh_onnx_translate_sample. */
#ifndef WH_ONNX_BATCH_H
#define WH_ONNX_BATCH_H

#include "onnx/translation/translate.h"

/* Whether no node has the first input's height and width built in. */
bool wh_onnx_size_is_free(const wh_translation *sample);

/* Lets a document that declares a batch of 1 take any. It is left alone unless every node provably
 * keeps samples apart. */
whet_status wh_onnx_free_batch(wh_onnx *document, const wh_translation *sample);

#endif
