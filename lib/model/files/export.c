/* Writes any model as ONNX, with its classes and preprocessing as metadata. */
#include "model/files/export.h"

#include "core/os/file.h"
#include "model/adapt/adapters.h"
#include "model/files/config.h"
#include "model/kinds/imported_document.h"
#include "model/scales.h"
#include "onnx/export.h"
#include "onnx/format/file.h"

#include <stdlib.h>

/* The metadata's keys. Each holds JSON. */
#define LABELS "labels"
#define PREPROCESSING "preprocessing"
#define SETTINGS "whet"

static bool set_metadata(wh_onnx *document, const char *key, const json_t *json)
{
    char *text = wh_json_text(json, JSON_REAL_PRECISION(15));
    bool done = text && json_object_set_new(document->metadata, key, json_string(text)) == 0;
    free(text);
    return done;
}

static whet_status add_metadata(wh_onnx *document, const whet_model *model)
{
    json_t *labels = json_array();
    for (size_t i = 0; i < model->class_count; i++)
        wh_json_append(&labels, json_string(model->classes[i]));
    json_t *preprocessing = wh_preprocessing_json(&model->preprocessing);
    json_t *settings = json_pack("{si ss sb}", "format_version", WH_FORMAT_VERSION, "task",
                                 wh_task_of(model->task)->name, "fine_tuned", model->fine_tuned);
    if (model->threshold > 0)
        wh_json_set(&settings, "threshold", json_real(model->threshold));
    if (model->novelty)
        wh_json_set(&settings, "novelty", json_deep_copy(model->novelty));
    if (model->scales)
        wh_json_set(&settings, "scales", wh_scales_json(model));
    bool done = set_metadata(document, LABELS, labels) &&
                set_metadata(document, PREPROCESSING, preprocessing) &&
                set_metadata(document, SETTINGS, settings);
    json_decref(labels);
    json_decref(preprocessing);
    json_decref(settings);
    return done ? WHET_OK
                : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory for the metadata");
}

/* What another program wrote under the same key, if it is not JSON, counts as absent. */
static whet_status copy_metadata(json_t **object, const char *name, const wh_onnx *document,
                                 const char *key)
{
    const char *text = json_string_value(json_object_get(document->metadata, key));
    json_t *value = NULL;
    whet_status status = text ? wh_json_parse(&value, text, strlen(text), key) : WHET_OK;
    if (value)
        wh_json_set(object, name, value);
    if (status == WHET_OUT_OF_MEMORY || !*object)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory for the metadata");
    return WHET_OK;
}

whet_status wh_metadata_config(json_t **config, const wh_onnx *document)
{
    *config = json_object();
    WH_TRY(copy_metadata(config, SETTINGS, document, SETTINGS));
    if (!json_is_object(json_object_get(*config, SETTINGS))) {
        json_decref(*config);
        *config = NULL;
        return WHET_OK;
    }
    json_t *settings = json_incref(json_object_get(*config, SETTINGS));
    whet_status status = copy_metadata(&settings, PREPROCESSING, document, PREPROCESSING);
    json_decref(settings);
    WH_TRY(status);
    return copy_metadata(config, "label_names", document, LABELS);
}

static whet_status from_graph(wh_onnx **out, const whet_model *model)
{
    const wh_value_list *weights = &model->graph->weights;
    wh_blob **blobs;
    WH_NEW(blobs, weights->count + 1);
    for (size_t i = 0; i < weights->count; i++)
        blobs[i] = wh_model_blob(model, weights->items[i]);
    whet_status status = wh_onnx_from_graph(out, model->graph, blobs, model->kind->hides_output);
    free(blobs);
    return status;
}

whet_status wh_export_bytes(void **bytes, size_t *size, const whet_model *model)
{
    wh_wire_writer writer = {0};
    wh_onnx *document = NULL;
    *bytes = NULL;
    for (size_t i = 0; i < model->graph->values.count + model->graph->outputs.count; i++) {
        const char *name = i < model->graph->values.count
                               ? model->graph->values.items[i]->name
                               : model->graph->outputs.items[i - model->graph->values.count].name;
        WH_REQUIRE(!name || wh_json_can_hold(name), "the name '%s' is not UTF-8", name);
    }
    whet_status status =
        model->source ? wh_imported_document(&document, model) : from_graph(&document, model);
    if (status == WHET_OK)
        status = add_metadata(document, model);
    if (status == WHET_OK)
        status = wh_onnx_write(&writer, document, true);
    *bytes = writer.bytes;
    *size = writer.size;
    wh_onnx_release(document);
    return status;
}

whet_status wh_export_model(void **bytes, size_t *size, const whet_model *model)
{
    whet_model *merged;
    *bytes = NULL;
    WH_TRY(wh_model_merged(&merged, model));
    whet_status status = wh_fold_scales(merged);
    if (status == WHET_OK)
        status = wh_export_bytes(bytes, size, merged);
    whet_model_free(merged);
    return status;
}

whet_status whet_model_export(const whet_model *model, const char *path)
{
    WH_NOT_NULL(model);
    WH_REQUIRE(path && *path, "the path to export to is NULL or empty");
    void *bytes;
    size_t size;
    whet_status status = wh_export_model(&bytes, &size, model);
    if (status == WHET_OK)
        status = wh_file_write(path, "", 0, bytes, size);
    free(bytes);
    return status;
}
