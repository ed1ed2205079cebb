/* Opens a model: finds its files, works out its architecture, and matches tensors to the graph. */
#include "model/open.h"

#include "core/os/file.h"
#include "model/adapters.h"
#include "model/architecture.h"
#include "model/built_in.h"
#include "model/config.h"
#include "model/head.h"
#include "model/imported.h"
#include "model/user_built.h"

#include <limits.h>
#include <strings.h>

enum { MAX_CONFIG_SIZE = 32 << 20 };

/* What has been read so far. All of it is released by release_sources. */
typedef struct sources {
    wh_blob_list tensors;
    wh_blob_list adapters;
    json_t *note; /* a checkpoint's */
    char *graph;  /* the bytes of an ONNX file */
    size_t graph_size;
    json_t *json;
    json_t *processor;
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
    free(read->config.classes);
}

static bool is_step_counter(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, ".num_batches_tracked") == 0;
}

/* Whether the caller names a segmenter to put on what the file holds. "fcn" always does. A whole
 * name such as "fcn_resnet50" does unless the file holds a segmenter, which it then describes. */
static bool wants_head(const sources *read, const whet_model_options *options)
{
    const char *name = options->architecture;
    return name && wh_find_segmenter(name) &&
           (!strchr(name, '_') || !wh_holds_segmenter(&read->tensors));
}

static whet_status begin_model(whet_model **out, const sources *read,
                               const whet_model_options *options)
{
    const wh_config *config = &read->config;
    if (options->graph) {
        whet_graph *graph;
        /* The head may have been adapted since the graph was built. */
        wh_resize resizes[WH_MAX_HEAD_WEIGHTS];
        size_t count =
            config->class_count ? wh_head_resizes(options->graph, config->class_count, resizes) : 0;
        WH_TRY(wh_graph_clone(&graph, options->graph, resizes, count));
        return wh_model_begin(out, &wh_user_built_kind, graph,
                              read->json ? config->task : WHET_TASK_NONE);
    }
    const char *name = options->architecture && !wants_head(read, options) ? options->architecture
                                                                           : config->architecture;
    WH_REQUIRE(name || !config->own_graph,
               "these weights belong to a graph of your own; pass it in whet_model_options");
    wh_architecture architecture;
    wh_variant variant = {.channels = wh_channel_count(config->preprocessing.channels),
                          .classes = (int64_t)config->class_count,
                          .epsilon = config->epsilon};
    WH_TRY(wh_recognise(&read->tensors, name, &architecture, &variant));
    if (config->heads && config->heads != architecture.plan.heads)
        return WH_FAIL(WHET_UNSUPPORTED, "the config has %d attention heads, and %s has %d",
                       config->heads, architecture.name, architecture.plan.heads);
    WH_TRY(wh_model_build(out, &architecture, &variant));
    if (!architecture.segmenter && variant.classes && wh_task_of(config->task)->independent_classes)
        (*out)->task = config->task;
    return WHET_OK;
}

/* A tensor that is left over means another network, which would run and give wrong answers. */
static whet_status link_exactly(whet_model *model)
{
    WH_TRY(wh_model_link(model));
    for (size_t i = 0; i < model->tensors.count; i++) {
        const char *name = model->tensors.items[i].name;
        if (!is_step_counter(name) && !wh_find_weight(model->graph, name))
            return WH_FAIL(WHET_BAD_FILE, "the tensor '%s' has no place in the network", name);
    }
    return WHET_OK;
}

static whet_status fill_model(whet_model *model, sources *read)
{
    const wh_config *config = &read->config;
    model->tensors = read->tensors;
    read->tensors = (wh_blob_list){0};
    whet_status status = link_exactly(model);
    if (status != WHET_OK)
        return WH_FAIL(status, "%s (read as %s)", whet_last_error(),
                       model->architecture ? model->architecture->name : "the given graph");
    model->fine_tuned = config->fine_tuned;
    model->source_config = config->from_transformers ? json_incref(read->json) : NULL;
    if (config->has_preprocessing) {
        model->preprocessing = config->preprocessing;
        model->size_is_open = false;
    }
    size_t count = wh_is_task(model->task) ? wh_output_classes(model->graph) : 0;
    if (count && config->classes && config->class_count != count)
        return WH_FAIL(WHET_BAD_FILE, "the config names %zu classes, and the network has %zu",
                       config->class_count, count);
    bool imagenet = !config->classes && model->architecture && count == WH_IMAGENET_CLASS_COUNT;
    return wh_model_set_classes(model, imagenet ? wh_imagenet_classes : config->classes, count);
}

/* DataParallel and torch.compile put their own name before every tensor's. */
static void strip_wrapper(wh_blob_list *tensors, const char *prefix)
{
    size_t length = strlen(prefix);
    for (size_t i = 0; i < tensors->count; i++)
        if (strncmp(tensors->items[i].name, prefix, length) != 0)
            return;
    for (size_t i = 0; i < tensors->count; i++)
        memmove(tensors->items[i].name, tensors->items[i].name + length,
                strlen(tensors->items[i].name + length) + 1);
}

static bool is_training_state(const char *name)
{
    return strncmp(name, WH_STATE_PREFIX, strlen(WH_STATE_PREFIX)) == 0;
}

/* What transformers' ViTModel has in place of a head, and its classifiers leave out. */
static bool is_pooler(const char *name)
{
    return strncmp(name, "pooler.dense.", strlen("pooler.dense.")) == 0;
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

/* Puts the segmenter that is named on a model, unless it already has that one. */
static whet_status give_head(whet_model **model, const char *name, uint64_t seed)
{
    whet_model *backbone = *model;
    wh_segmenter segmenter = wh_find_segmenter(name);
    if (backbone->architecture && backbone->architecture->segmenter == segmenter)
        return WHET_OK;
    whet_status status = wh_attach_segmenter(model, backbone, segmenter, seed);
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

static whet_status assemble(whet_model **out, sources *read, const whet_model_options *options)
{
    if (read->note)
        wh_blob_list_move(&read->tensors, NULL, is_training_state);
    if (read->config.adapter_rank)
        wh_blob_list_move(&read->tensors, &read->adapters, wh_is_adapter);
    if (read->config.from_transformers)
        wh_blob_list_move(&read->tensors, NULL, is_pooler);
    if (read->config.outline && !options->graph)
        WH_TRY(wh_outline_bytes(read->config.outline, &read->graph, &read->graph_size));
    if (read->graph) {
        WH_TRY(wh_import(out, read->graph, read->graph_size,
                         &(wh_import_options){.weights = &read->tensors,
                                              .config = &read->config,
                                              .head = options->head}));
        return restore_adapters(out, read);
    }
    WH_TRY(refuse_head(options));
    if (read->tensors.count == 0 || read->tensors.count > WH_MAX_TENSORS)
        return WH_FAIL(WHET_BAD_FILE, "it holds %zu tensors; a model has from 1 to %d",
                       read->tensors.count, WH_MAX_TENSORS);
    if (!options->graph) {
        strip_wrapper(&read->tensors, "_orig_mod.");
        strip_wrapper(&read->tensors, "module.");
    }
    bool new_head = wants_head(read, options);
    whet_model *model;
    WH_TRY(begin_model(&model, read, options));
    WH_TRY(wh_model_finish(out, model, fill_model(model, read)));
    return new_head ? give_head(out, options->architecture, options->seed)
                    : restore_adapters(out, read);
}

static whet_status parse_json(json_t **json, const char *text, size_t size)
{
    size_t mark = strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    WH_TRY(wh_json_parse(json, text + mark, size - mark, "it"));
    return json_is_object(*json) ? WHET_OK : WH_FAIL(WHET_BAD_FILE, "it must hold a JSON object");
}

static whet_status parse_weights(const void *bytes, size_t size, wh_blob_list *tensors,
                                 json_t **note)
{
    char *text;
    whet_status status = wh_safetensors_read(tensors, &text, bytes, size);
    if (text)
        status = wh_in_context(parse_json(note, text, strlen(text)), "its metadata");
    free(text);
    return status;
}

whet_status wh_read_weights(const char *path, wh_blob_list *tensors, json_t **note)
{
    char *bytes;
    size_t size;
    WH_TRY(wh_file_read_checked(path, (size_t)1 << 36, wh_safetensors_check, &bytes, &size));
    whet_status status = wh_in_context(parse_weights(bytes, size, tensors, note), path);
    free(bytes);
    return status;
}

/* Whether the directory of the weights has such a file. Its path is left in `path`. */
static bool is_beside(const char *weights, const char *name, char *path)
{
    const char *slash = strrchr(weights, '/');
    return snprintf(path, PATH_MAX, "%.*s%s", slash ? (int)(slash - weights + 1) : 0, weights,
                    name) < PATH_MAX &&
           wh_is_file(path);
}

/* Reads a JSON file from the weights' directory, if there is one. */
static whet_status read_beside(json_t **json, const char *weights, const char *name, char *path)
{
    if (!is_beside(weights, name, path))
        return WHET_OK;
    char *text;
    size_t size;
    WH_TRY(wh_file_read(path, MAX_CONFIG_SIZE, &text, &size));
    whet_status status = wh_in_context(parse_json(json, text, size), path);
    free(text);
    return status;
}

static whet_status open_files(whet_model **out, sources *read, const char *weights,
                              const whet_model_options *options)
{
    char path[PATH_MAX];
    WH_TRY(wh_read_weights(weights, &read->tensors, &read->note));
    if (read->note) {
        read->json = json_incref(json_object_get(read->note, "config"));
    } else {
        WH_TRY(read_beside(&read->processor, weights, "preprocessor_config.json", path));
        WH_TRY(read_beside(&read->json, weights, "config.json", path));
    }
    WH_TRY(wh_in_context(wh_config_read(&read->config, read->json, read->processor),
                         read->note ? weights : path));
    if (read->config.own_graph && !read->note && !options->graph &&
        is_beside(weights, "model.onnx", path))
        WH_TRY(wh_import_read(path, &(wh_import_options){.weights = &read->tensors}, &read->graph,
                              &read->graph_size));
    return wh_in_context(assemble(out, read, options), weights);
}

static whet_status import(whet_model **out, const void *bytes, size_t size, const char *directory,
                          const whet_model_options *options)
{
    WH_REQUIRE(!options->graph && !options->architecture,
               "an ONNX file holds its own graph, so it takes no other and no architecture");
    return wh_import(out, bytes, size,
                     &(wh_import_options){.directory = directory, .head = options->head});
}

static whet_status open_onnx(whet_model **out, sources *read, const char *path,
                             const whet_model_options *options)
{
    char directory[PATH_MAX];
    is_beside(path, ".", directory);
    WH_TRY(wh_import_read(path, &(wh_import_options){.directory = directory}, &read->graph,
                          &read->graph_size));
    return wh_in_context(import(out, read->graph, read->graph_size, directory, options), path);
}

static whet_status open_path(whet_model **out, sources *read, const char *path, bool in_directory,
                             const whet_model_options *options)
{
    char graph[PATH_MAX];
    const char *dot = strrchr(path, '.');
    if (dot && strcasecmp(dot, ".onnx") == 0)
        return open_onnx(out, read, path, options);
    if (in_directory && !wh_is_file(path) && is_beside(path, "model.onnx", graph))
        return open_onnx(out, read, graph, options);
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
    wh_architecture architecture;
    WH_TRY(wh_named_architecture(&architecture, name));
    WH_TRY(wh_model_untrained(out, &architecture, options->seed));
    return options->architecture && wh_find_segmenter(options->architecture)
               ? give_head(out, options->architecture, options->seed)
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
    sources read = {0};
    whet_status status =
        weights ? open_path(out, &read, weights, is_directory, &known) : WHET_OUT_OF_MEMORY;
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
        return wh_in_context(import(out, weights, size, NULL, options), "the model");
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
