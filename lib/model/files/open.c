/* Opens a model: finds and reads its files, and hands them to the code for its kind. */
#include "model/files/open.h"

#include "core/os/file.h"
#include "formats/paths.h"
#include "model/adapt/adapters.h"
#include "model/files/architecture.h"
#include "model/files/config.h"
#include "model/files/shards.h"
#include "model/files/unwrap.h"
#include "model/files/weights.h"
#include "model/kinds/built_in.h"
#include "model/kinds/imported.h"
#include "model/kinds/set_predictor/kind.h"

#include <limits.h>
#include <strings.h>

enum { MAX_CONFIG_SIZE = 32 << 20 };

#define INDEX_ENDING ".index.json"

/* What has been read so far. All of it is released by release_sources. */
typedef struct sources {
    wh_blob_list tensors;
    wh_blob_list adapters;
    json_t *note; /* a checkpoint's */
    char *graph;  /* the bytes of an ONNX file */
    size_t graph_size;
    json_t *json;
    json_t *processor;
    json_t *index; /* of the shards */
    json_t *files; /* the paths that were read */
    wh_config config;
} sources;

static void release_sources(sources *read)
{
    wh_blob_list_release(&read->tensors);
    wh_blob_list_release(&read->adapters);
    free(read->graph);
    json_decref(read->note);
    json_decref(read->json);
    json_decref(read->processor);
    json_decref(read->index);
    json_decref(read->files);
    free(read->config.classes);
}

static bool is_training_state(const char *name)
{
    return strncmp(name, WH_STATE_PREFIX, strlen(WH_STATE_PREFIX)) == 0;
}

static whet_status restore_adapters(whet_model **model, const sources *read)
{
    WH_TRY(wh_model_restore_adapters(model, read->config.adapter_rank, 0));
    for (size_t i = 0; read->config.adapter_rank && i < (*model)->graph->weights.count; i++) {
        const whet_value *weight = (*model)->graph->weights.items[i];
        if (!wh_is_adapter(weight->name))
            continue;
        const wh_named_blob *saved = wh_blob_list_find(&read->adapters, weight->name);
        if (!saved || saved->blob->dtype != WHET_F32 ||
            !wh_shape_equal(&saved->blob->shape, &weight->shape))
            return wh_model_finish(model, *model,
                                   WH_FAIL(WHET_BAD_FILE,
                                           "the adapter '%s' is missing, or has the wrong shape",
                                           weight->name));
        wh_model_replace(*model, weight, wh_blob_retain(saved->blob));
    }
    return WHET_OK;
}

/* Puts the decoder that is named on a model, unless it already has that one. */
static whet_status give_decoder(whet_model **model, const char *name, uint64_t seed)
{
    whet_model *backbone = *model;
    wh_decoder decoder = wh_find_decoder(name);
    if (backbone->architecture && backbone->architecture->decoder == decoder)
        return WHET_OK;
    whet_status status = wh_attach_decoder(model, backbone, decoder, seed);
    whet_model_free(backbone);
    if (status == WHET_OK && strchr(name, '_') && strcmp(name, (*model)->architecture->name) != 0)
        status = WH_FAIL(WHET_INVALID_ARGUMENT, "the weights make %s, not %s",
                         (*model)->architecture->name, name);
    return wh_model_finish(model, *model, status);
}

static whet_status refuse_head(const whet_model_options *options)
{
    WH_REQUIRE(!options->head,
               "only an ONNX model has a choice of head, so '%s' cannot be named as one",
               options->head);
    return WHET_OK;
}

static whet_status refuse_prefix(const whet_model_options *options)
{
    WH_REQUIRE(!options->prefix, "--prefix (in C, prefix) is only for the safetensors weights of a "
                                 "built-in architecture; leave it out");
    return WHET_OK;
}

static whet_status assemble(whet_model **out, sources *read, const whet_model_options *options)
{
    if (read->note)
        wh_blob_list_move(&read->tensors, NULL, is_training_state);
    if (read->config.adapter_rank)
        wh_blob_list_move(&read->tensors, &read->adapters, wh_is_adapter);
    if (read->config.outline && !options->graph)
        WH_TRY(wh_outline_bytes(read->config.outline, &read->graph, &read->graph_size));
    if (read->graph) {
        WH_TRY(refuse_prefix(options));
        WH_TRY(wh_import(out, read->graph, read->graph_size,
                         &(wh_import_options){.weights = &read->tensors,
                                              .config = &read->config,
                                              .head = options->head}));
        return restore_adapters(out, read);
    }
    if (options->graph)
        WH_TRY(refuse_prefix(options));
    if (options->graph || !wh_drops_head(options))
        WH_TRY(refuse_head(options));
    WH_TRY(wh_model_from_weights(out, &read->tensors, &read->config, read->json, options));
    WH_TRY(restore_adapters(out, read));
    bool names_decoder = options->architecture && wh_find_decoder(options->architecture);
    return names_decoder ? give_decoder(out, options->architecture, options->seed) : WHET_OK;
}

static whet_status parse_json(json_t **json, const char *text, size_t size)
{
    size_t mark = strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    WH_TRY(wh_json_parse(json, text + mark, size - mark, "it"));
    return json_is_object(*json) ? WHET_OK : WH_FAIL(WHET_BAD_FILE, "it must hold a JSON object");
}

/* Frees the text, which is NULL unless the weights are a checkpoint. */
static whet_status parse_note(json_t **note, char *text)
{
    whet_status status =
        text ? wh_in_context(parse_json(note, text, strlen(text)), "its metadata") : WHET_OK;
    free(text);
    return status;
}

static whet_status parse_weights(const void *bytes, size_t size, wh_blob_list *tensors,
                                 json_t **note)
{
    char *text;
    WH_TRY(wh_safetensors_read(tensors, &text, bytes, size));
    return parse_note(note, text);
}

whet_status wh_read_weights(const char *path, wh_blob_list *tensors, json_t **note)
{
    char *text;
    WH_TRY(wh_safetensors_read_file(tensors, &text, path));
    return wh_in_context(parse_note(note, text), path);
}

/* Whether the directory of the weights has such a file. Its path is left in `path`. */
static bool is_beside(const char *weights, const char *name, char *path)
{
    const char *slash = strrchr(weights, '/');
    return snprintf(path, PATH_MAX, "%.*s%s", slash ? (int)(slash - weights + 1) : 0, weights,
                    name) < PATH_MAX &&
           wh_is_file(path);
}

static whet_status read_json(json_t **json, sources *read, const char *path)
{
    char *text;
    size_t size;
    WH_TRY(wh_file_read(path, MAX_CONFIG_SIZE, &text, &size));
    whet_status status = wh_in_context(parse_json(json, text, size), path);
    free(text);
    return status == WHET_OK ? wh_note_file(read->files, path) : status;
}

static whet_status read_tensors(sources *read, const char *path)
{
    if (!wh_has_ending(path, INDEX_ENDING)) {
        WH_TRY(wh_read_weights(path, &read->tensors, &read->note));
        return wh_note_file(read->files, path);
    }
    char directory[PATH_MAX];
    is_beside(path, "", directory);
    WH_TRY(read_json(&read->index, read, path));
    return wh_in_context(wh_read_shards(&read->tensors, read->index, directory, read->files), path);
}

static whet_status read_graph(sources *read, const char *path, const wh_import_options *options)
{
    WH_TRY(wh_import_read(path, options, &read->graph, &read->graph_size));
    return wh_note_file(read->files, path);
}

static whet_status open_files(whet_model **out, sources *read, const char *weights,
                              const whet_model_options *options)
{
    char path[PATH_MAX];
    WH_TRY(read_tensors(read, weights));
    if (read->note) {
        read->json = json_incref(json_object_get(read->note, "config"));
    } else {
        if (is_beside(weights, "preprocessor_config.json", path))
            WH_TRY(read_json(&read->processor, read, path));
        if (is_beside(weights, "config.json", path))
            WH_TRY(read_json(&read->json, read, path));
    }
    WH_TRY(wh_in_context(wh_config_read(&read->config, read->json, read->processor),
                         read->note ? weights : path));
    if (read->config.own_graph && !read->note && !options->graph &&
        is_beside(weights, "model.onnx", path))
        WH_TRY(read_graph(read, path, &(wh_import_options){.weights = &read->tensors}));
    return wh_in_context(assemble(out, read, options), weights);
}

static whet_status import(whet_model **out, const void *bytes, size_t size, const char *directory,
                          json_t *files, const whet_model_options *options)
{
    WH_TRY(refuse_prefix(options));
    WH_REQUIRE(!options->graph && !options->architecture,
               "an ONNX file holds its own graph, so it takes no other and no architecture");
    return wh_import(
        out, bytes, size,
        &(wh_import_options){.directory = directory, .files = files, .head = options->head});
}

static whet_status open_onnx(whet_model **out, sources *read, const char *path,
                             const whet_model_options *options)
{
    char directory[PATH_MAX];
    is_beside(path, ".", directory);
    WH_TRY(read_graph(read, path, &(wh_import_options){.directory = directory}));
    return wh_in_context(
        import(out, read->graph, read->graph_size, directory, read->files, options), path);
}

static whet_status open_path(whet_model **out, sources *read, const char *path, bool in_directory,
                             const whet_model_options *options)
{
    char other[PATH_MAX];
    const char *dot = strrchr(path, '.');
    if (dot && strcasecmp(dot, ".onnx") == 0)
        return open_onnx(out, read, path, options);
    bool lacks_weights = in_directory && !wh_is_file(path);
    if (lacks_weights && is_beside(path, "model.onnx", other))
        return open_onnx(out, read, other, options);
    if (lacks_weights && is_beside(path, "model.safetensors" INDEX_ENDING, other))
        return open_files(out, read, other, options);
    return open_files(out, read, path, options);
}

static whet_status open_untrained(whet_model **out, const char *name,
                                  const whet_model_options *options)
{
    if (strncmp(name, "hf:", 3) == 0)
        return WH_FAIL(
            WHET_UNSUPPORTED,
            "the library does not download; 'whet download %s' prints a directory to open", name);
    if (strlen(name) > strlen(".onnx") &&
        strcasecmp(name + strlen(name) - strlen(".onnx"), ".onnx") == 0)
        return WH_FAIL(WHET_IO_ERROR, "there is no file %s", name);
    WH_TRY(refuse_head(options));
    WH_TRY(refuse_prefix(options));
    json_t *config;
    WH_TRY(wh_named_set_config(&config, name));
    if (config) {
        whet_status status = wh_untrained_set_predictor(out, config, options->seed);
        json_decref(config);
        return status;
    }
    wh_architecture architecture;
    WH_TRY(wh_named_architecture(&architecture, name));
    WH_TRY(wh_model_untrained(out, &architecture, options->seed));
    return options->architecture && wh_find_decoder(options->architecture)
               ? give_decoder(out, options->architecture, options->seed)
               : WHET_OK;
}

whet_status whet_model_open(whet_model **out, const char *source, const whet_model_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(source);
    WH_READ_OPTIONS(whet_model_options, known, options);
    bool is_directory = wh_is_directory(source);
    if (!is_directory && !wh_is_file(source))
        return open_untrained(out, source, &known);
    char *weights = wh_format("%s%s", source, is_directory ? "/model.safetensors" : "");
    sources read = {.files = json_object()};
    whet_status status = weights && read.files
                             ? open_path(out, &read, weights, is_directory, &known)
                             : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    if (status == WHET_OK)
        (*out)->files = json_incref(read.files);
    release_sources(&read);
    free(weights);
    return status;
}

static whet_status open_bytes(whet_model **out, sources *read, const void *weights, size_t size,
                              const char *config, const whet_model_options *options)
{
    /* ONNX starts with the key of its version. A safetensors header starts at byte 8. */
    const char *start = weights;
    if (size > 8 && start[0] == '\b' && start[8] != '{') {
        WH_REQUIRE(!config, "an ONNX model takes no config");
        WH_TRY(wh_in_context(wh_import_check(weights, size), "the model"));
        return wh_in_context(import(out, weights, size, NULL, NULL, options), "the model");
    }
    WH_TRY(wh_in_context(parse_weights(weights, size, &read->tensors, &read->note), "the weights"));
    if (config)
        WH_TRY(wh_in_context(parse_json(&read->json, config, strlen(config)), "the config"));
    else
        read->json = json_incref(json_object_get(read->note, "config"));
    WH_TRY(wh_in_context(wh_config_read(&read->config, read->json, NULL), "the config"));
    return wh_in_context(assemble(out, read, options), "the weights");
}

whet_status whet_model_open_memory(whet_model **out, const void *weights, size_t size,
                                   const char *config, const whet_model_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(weights);
    WH_READ_OPTIONS(whet_model_options, known, options);
    sources read = {0};
    whet_status status = open_bytes(out, &read, weights, size, config, &known);
    release_sources(&read);
    return status;
}
