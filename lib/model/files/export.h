/* Writing any model as ONNX, and reading back the metadata that this leaves. */
#ifndef WH_MODEL_EXPORT_H
#define WH_MODEL_EXPORT_H

#include "model/model.h"

struct wh_onnx;

/* The ONNX file of a private model without adapters. The caller frees `bytes`, even after a
 * failure. */
whet_status wh_export_bytes(void **bytes, size_t *size, const whet_model *model);

/* Likewise for any model, with its adapters merged and its scales folded into its head. */
whet_status wh_export_model(void **bytes, size_t *size, const whet_model *model);

/* The config that export left in a document's metadata, or NULL. Release it after a failure too. */
whet_status wh_metadata_config(json_t **config, const struct wh_onnx *document);

#endif
