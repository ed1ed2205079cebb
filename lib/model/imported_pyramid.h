/* Puts a feature pyramid and a dense head on an imported network. */
#ifndef WH_MODEL_IMPORTED_PYRAMID_H
#define WH_MODEL_IMPORTED_PYRAMID_H

#include "model/imported_document.h"

/* Edits the copy of the model's document that wh_imported_copy made. Its classes are placeholders.
 */
whet_status wh_graft_pyramid(wh_onnx *document, const wh_translation *sample,
                             const whet_model *model, uint64_t seed);

#endif
