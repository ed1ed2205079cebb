/* From an ONNX document to a source graph. */
#ifndef WH_ONNX_TRANSLATE_H
#define WH_ONNX_TRANSLATE_H

#include "onnx/operators/term.h"

enum { WH_ONNX_MAX_INPUTS = 16 };

/* Translates for one shape per input. The graph has the document's weights, always in the same
 * order, and no outputs yet. The caller releases the translation, even after a failure. */
whet_status wh_onnx_translate(wh_translation *translation, const wh_onnx *document,
                              const wh_shape *inputs);
void wh_translation_release(wh_translation *translation);

/* For adding to a finished translation. */
static inline wh_call wh_translation_call(wh_translation *translation)
{
    return (wh_call){.translation = translation, .graph = translation->graph};
}

#endif
