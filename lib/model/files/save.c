/* Saves a model as a directory. No file is renamed into place until all are on the disk. */
#include "core/os/file.h"
#include "model/adapt/adapters.h"
#include "model/adapt/positions.h"
#include "model/files/config.h"
#include "model/files/export.h"
#include "model/scales.h"

enum { WEIGHTS, CONFIG, PROCESSOR, GRAPH, FILE_COUNT };

static whet_status open_in(wh_output *output, const char *directory, const char *name)
{
    char *path = wh_format("%s/%s", directory, name);
    whet_status status = path ? wh_output_open(output, path) : WHET_OUT_OF_MEMORY;
    free(path);
    return status;
}

/* Releases the JSON. */
static whet_status write_json(wh_output *output, const char *directory, const char *name,
                              json_t *json)
{
    char *text = wh_json_text(json, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    json_decref(json);
    whet_status status =
        text ? open_in(output, directory, name)
             : WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for %s", name);
    if (status == WHET_OK)
        status = wh_output_write(output, text, strlen(text));
    free(text);
    WH_TRY(status);
    WH_TRY(wh_output_write(output, "\n", 1));
    return wh_output_sync(output);
}

/* A graph of the user's own that ONNX cannot express is still saved, for opening with that graph.
 */
static whet_status write_graph(wh_output *output, const char *directory, const whet_model *model)
{
    void *bytes;
    size_t size;
    whet_status status = wh_export_bytes(&bytes, &size, model);
    if (status == WHET_UNSUPPORTED && model->kind->is_user_built)
        status = WHET_OK;
    else if (status == WHET_OK && (status = open_in(output, directory, "model.onnx")) == WHET_OK)
        status = wh_output_write(output, bytes, size);
    free(bytes);
    return status == WHET_OK && output->stream ? wh_output_sync(output) : status;
}

static whet_status write_files(const whet_model *model, const char *directory, wh_output *outputs)
{
    WH_TRY(wh_make_directories(directory));
    WH_TRY(write_json(&outputs[CONFIG], directory, "config.json", wh_saved_config_json(model)));
    if (!model->architecture)
        WH_TRY(write_graph(&outputs[GRAPH], directory, model));
    if (model->source_config)
        WH_TRY(write_json(&outputs[PROCESSOR], directory, "preprocessor_config.json",
                          wh_processor_json(model)));
    WH_TRY(open_in(&outputs[WEIGHTS], directory, "model.safetensors"));
    /* A quantized model's weights are in its graph, at a quarter of the size. */
    return wh_safetensors_write(&outputs[WEIGHTS],
                                model->quantized ? &(wh_blob_list){0} : &model->tensors, NULL);
}

whet_status whet_model_save(const whet_model *model, const char *directory)
{
    WH_NOT_NULL(model);
    WH_REQUIRE(directory && *directory, "the directory to save in is NULL or empty");
    for (size_t i = 0; i < model->graph->weights.count; i++)
        WH_REQUIRE(wh_json_can_hold(model->graph->weights.items[i]->name),
                   "the tensor name '%s' is not UTF-8", model->graph->weights.items[i]->name);
    whet_model *copy;
    WH_TRY(wh_model_merged(&copy, model));
    wh_output outputs[FILE_COUNT] = {0};
    whet_status status = wh_fix_positions(copy);
    if (status == WHET_OK)
        status = wh_fold_scales(copy);
    if (status == WHET_OK)
        status = write_files(copy, directory, outputs);
    for (int i = 0; i < FILE_COUNT; i++)
        status = wh_output_close(&outputs[i], status);
    whet_model_free(copy);
    return status;
}
