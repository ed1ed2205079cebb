/* Between an ONNX document and a model. The model keeps the document as its `source`. Its `graph`
 * is a translation for one sample, which fixes the order of its weights and outputs. Each program
 * gets a translation of its own, for its own shapes. */
#ifndef WH_MODEL_IMPORTED_DOCUMENT_H
#define WH_MODEL_IMPORTED_DOCUMENT_H

#include "model/model.h"
#include "onnx/translation/translate.h"
#include "passes/passes.h"

/* Outputs for whet's own use, which come before the document's and which users never see. */
#define WH_OWN_LOGITS WH_OWN_PREFIX "logits"
#define WH_OWN_FEATURES WH_OWN_PREFIX "features"

static inline wh_onnx *wh_document_of(const whet_model *model)
{
    return model->source;
}

/* After this, nothing may change the document. Where there is no task, or it does not suit the
 * graph, one is guessed. */
whet_status wh_import_document(whet_model **out, const wh_model_kind *kind, wh_onnx *document,
                               const whet_task *task, wh_shape images);

/* The kind's `sized_graph` and `specialise`. */
whet_status wh_imported_graph(whet_graph **out, const whet_model *model, const wh_shape *images);
whet_value **wh_imported_specialise(whet_graph *graph, const whet_model *model,
                                    const wh_specialisation *given);

/* A copy of the document with the model's current weights, and its translation for one sample. The
 * model must be a private copy without adapters. The caller releases both, even after a failure. */
whet_status wh_imported_copy(wh_onnx **out, wh_translation *sample, const whet_model *model);

/* Likewise a document for export, which declares the model's input size and every output's shape.
 */
whet_status wh_imported_document(wh_onnx **out, const whet_model *model);

#endif
