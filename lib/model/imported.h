/* Models that come from ONNX. Such a model keeps its document. Its `graph` is a translation for one
 * sample, which gives its weights and outputs their places; each program gets its own. */
#ifndef WH_MODEL_IMPORTED_H
#define WH_MODEL_IMPORTED_H

#include "model/config.h"
#include "onnx/file.h"
#include "passes/passes.h"

/* Outputs for whet's own use, which come before the document's and which users never see. */
#define WH_OWN_LOGITS "whet/logits"
#define WH_OWN_FEATURES "whet/features"

static inline bool wh_is_hidden_output(const whet_model *model, const char *name)
{
    return model->onnx && (strcmp(name, WH_OWN_LOGITS) == 0 || strcmp(name, WH_OWN_FEATURES) == 0);
}

/* `config` is NULL where the file's metadata should speak. */
whet_status wh_import(whet_model **out, const void *bytes, size_t size,
                      const wh_onnx_elsewhere *elsewhere, const wh_config *config,
                      const char *head);

/* After this, nothing may change the document. Where there is no task, or it does not suit the
 * graph, one is guessed. */
whet_status wh_import_document(whet_model **out, wh_onnx *document, const whet_task *task,
                               wh_shape images);

/* As wh_specialise, but only the outputs of the model's graph are mapped. */
whet_value **wh_specialise_imported(whet_graph *graph, const whet_model *model,
                                    wh_specialisation how);

/* The graph for images of this [N, C, H, W]. */
whet_status wh_imported_graph(whet_graph **out, const whet_model *model, const wh_shape *images);

/* ---- In imported_edit.c ---- */

whet_status wh_imported_retask(whet_model **out, const whet_model *model, whet_task task,
                               uint64_t seed);

/* The caller names the classes. */
whet_status wh_imported_resize_head(whet_model **out, const whet_model *model, size_t classes,
                                    size_t kept, uint64_t seed);

/* A document with a private model's current weights and input size, and every output's shape.
 * Adapters are left out. The caller releases it, even after a failure. */
whet_status wh_imported_document(wh_onnx **out, const whet_model *model);

/* ---- In export.c ---- */

/* The ONNX file of a private model without adapters. */
whet_status wh_export_bytes(wh_wire_writer *writer, const whet_model *model);

/* A document without its weights as text, for a checkpoint. NULL if memory ran out. */
json_t *wh_outline_json(const wh_onnx *document);

/* The caller frees `bytes`. */
whet_status wh_outline_bytes(const json_t *text, char **bytes, size_t *size);

/* The config that export left in a document's metadata, or NULL. Release it after a failure too. */
whet_status wh_metadata_config(json_t **config, const wh_onnx *document);

#endif
