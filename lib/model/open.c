/* Opens a model: finds its files, works out its architecture, and matches tensors to the graph. */
#include "model/config.h"

#include <limits.h>

enum { MAX_CONFIG_SIZE = 32 << 20, MAX_TENSORS = 1 << 14 };

/* What has been read so far. All of it is released by release_sources. */
typedef struct sources {
    wh_blob_list tensors;
    json_t *json;
    json_t *processor;
    wh_config config;
} sources;

static void release_sources(sources *read)
{
    wh_blob_list_release(&read->tensors);
    json_decref(read->json);
    json_decref(read->processor);
    free(read->config.classes);
}

static const wh_architecture *find_architecture(const char *name)
{
    for (const wh_architecture *architecture = wh_architectures; architecture->name; architecture++)
        if (strcmp(architecture->name, name) == 0)
            return architecture;
    return NULL;
}

static void list_architectures(const char *problem, const char *name)
{
    char known[WH_MESSAGE_SIZE] = "";
    size_t used = 0;
    for (const wh_architecture *architecture = wh_architectures;
         architecture->name && used < sizeof known; architecture++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "",
                                 architecture->name);
    wh_set_error("%s '%s'; the architectures are %s", problem, name, known);
}

#define UNKNOWN_ARCHITECTURE(status, problem, name) (list_architectures(problem, name), (status))

static whet_status build(whet_model **out, const wh_architecture *architecture,
                         const wh_variant *variant)
{
    whet_graph *graph;
    *out = NULL;
    WH_TRY(whet_graph_create(&graph));
    architecture->build(graph, architecture->plan, variant);
    WH_TRY(wh_model_begin(out, graph, WHET_TASK_CLASSIFY));
    (*out)->architecture = architecture;
    (*out)->naming = variant->naming;
    return WHET_OK;
}

static bool is_step_counter(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, ".num_batches_tracked") == 0;
}

/* Twice the names that graph and file share, less those that only the graph has. */
static long agreement(const whet_graph *graph, const wh_blob_list *tensors)
{
    long shared = 0;
    for (size_t i = 0; i < graph->weights.count; i++)
        shared += wh_blob_list_find(tensors, graph->weights.items[i]->name) != NULL;
    return 2 * shared - (long)graph->weights.count;
}

/* Picks the architecture, unless one is given, and the naming that agree best with the tensors,
 * and takes the class count from the head unless that is given. */
static whet_status recognise(const wh_blob_list *tensors, const wh_architecture **architecture,
                             wh_variant *variant)
{
    const wh_architecture *given = *architecture;
    bool classes_given = variant->classes > 0;
    long best = given ? LONG_MIN : 0;
    for (const wh_architecture *candidate = wh_architectures; candidate->name; candidate++) {
        for (int naming = 0; naming < WH_NAMING_COUNT && (!given || candidate == given); naming++) {
            whet_model *model;
            WH_TRY(
                build(&model, candidate, &(wh_variant){variant->channels, 1, (wh_naming)naming}));
            long score = agreement(model->graph, tensors);
            const wh_named_blob *head =
                wh_blob_list_find(tensors, wh_find_head(model->graph)->in[1]->name);
            whet_model_free(model);
            if (score <= best)
                continue;
            best = score;
            *architecture = candidate;
            variant->naming = (wh_naming)naming;
            if (!classes_given)
                variant->classes = head && head->blob->shape.rank > 0
                                       ? WH_MIN(head->blob->shape.dim[0], WH_MAX_CLASSES)
                                       : WH_IMAGENET_CLASS_COUNT;
        }
    }
    if (!*architecture)
        return UNKNOWN_ARCHITECTURE(WHET_UNSUPPORTED, "no architecture has tensors such as",
                                    tensors->items[0].name);
    return WHET_OK;
}

static whet_status begin_model(whet_model **out, const sources *read,
                               const whet_model_options *options)
{
    const wh_config *config = &read->config;
    if (options->graph) {
        whet_graph *graph;
        /* The head may have been adapted since the graph was built. */
        wh_resize resizes[2];
        size_t count =
            config->class_count ? wh_head_resizes(options->graph, config->class_count, resizes) : 0;
        WH_TRY(wh_graph_clone(&graph, options->graph, resizes, count));
        return wh_model_begin(out, graph, read->json ? config->task : WHET_TASK_NONE);
    }
    const char *name = options->architecture ? options->architecture : config->architecture;
    WH_REQUIRE(name || !config->own_graph,
               "these weights belong to a graph of your own; pass it in whet_model_options");
    const wh_architecture *architecture = name ? find_architecture(name) : NULL;
    if (name && !architecture)
        return UNKNOWN_ARCHITECTURE(WHET_UNSUPPORTED, "whet has no architecture", name);
    wh_variant variant = {wh_channel_count(config->preprocessing.channels),
                          (int64_t)config->class_count, WH_NAMING_TIMM};
    WH_TRY(recognise(&read->tensors, &architecture, &variant));
    return build(out, architecture, &variant);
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
    if (config->has_preprocessing)
        model->preprocessing = config->preprocessing;
    size_t count = model->task == WHET_TASK_NONE ? 0 : wh_output_classes(model->graph);
    if (config->classes && config->class_count != count)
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

static whet_status assemble(whet_model **out, sources *read, const void *weights, size_t size,
                            const whet_model_options *options)
{
    WH_TRY(wh_safetensors_read(&read->tensors, weights, size));
    if (read->tensors.count == 0 || read->tensors.count > MAX_TENSORS)
        return WH_FAIL(WHET_BAD_FILE, "it holds %zu tensors; a model has from 1 to %d",
                       read->tensors.count, MAX_TENSORS);
    if (!options->graph) {
        strip_wrapper(&read->tensors, "_orig_mod.");
        strip_wrapper(&read->tensors, "module.");
    }
    whet_model *model;
    WH_TRY(begin_model(&model, read, options));
    return wh_model_finish(out, model, fill_model(model, read));
}

static whet_status parse_json(json_t **json, const char *text, size_t size)
{
    size_t mark = strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t error;
    *json = json_loadb(text + mark, size - mark, JSON_REJECT_DUPLICATES, &error);
    if (!*json)
        return WH_FAIL(WHET_BAD_FILE, "line %d is not valid UTF-8 JSON: %s", error.line,
                       error.text);
    return json_is_object(*json) ? WHET_OK : WH_FAIL(WHET_BAD_FILE, "it must hold a JSON object");
}

/* Reads a JSON file from the directory of the weights, if it is there. Its path is left in `path`.
 */
static whet_status read_beside(json_t **json, const char *weights, const char *name, char *path)
{
    const char *slash = strrchr(weights, '/');
    if (snprintf(path, PATH_MAX, "%.*s%s", slash ? (int)(slash - weights + 1) : 0, weights, name) >=
            PATH_MAX ||
        !wh_is_file(path))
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
    WH_TRY(read_beside(&read->processor, weights, "preprocessor_config.json", path));
    WH_TRY(read_beside(&read->json, weights, "config.json", path));
    WH_TRY(wh_in_context(wh_config_read(&read->config, read->json, read->processor), path));
    char *bytes;
    size_t size;
    WH_TRY(wh_file_read(weights, (size_t)1 << 36, &bytes, &size));
    whet_status status = wh_in_context(assemble(out, read, bytes, size, options), weights);
    free(bytes);
    return status;
}

static whet_status open_untrained(whet_model **out, const char *name, uint64_t seed)
{
    if (strncmp(name, "hf:", 3) == 0)
        return WH_FAIL(
            WHET_UNSUPPORTED,
            "the library does not download; 'whet download %s' prints a directory to open", name);
    const wh_architecture *architecture = find_architecture(name);
    if (!architecture)
        return UNKNOWN_ARCHITECTURE(WHET_IO_ERROR, "there is no file, directory or architecture",
                                    name);
    whet_model *model;
    WH_TRY(build(&model, architecture, &(wh_variant){3, WH_IMAGENET_CLASS_COUNT, WH_NAMING_TIMM}));
    return wh_model_finish(out, model, wh_model_initialise(model, seed));
}

whet_status whet_model_open(whet_model **out, const char *source, const whet_model_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(source);
    WH_READ_OPTIONS(whet_model_options, known, options);
    bool is_directory = wh_is_directory(source);
    if (!is_directory && !wh_is_file(source))
        return open_untrained(out, source, known.seed);
    char *weights = wh_format("%s%s", source, is_directory ? "/model.safetensors" : "");
    sources read = {0};
    whet_status status = weights ? open_files(out, &read, weights, &known) : WHET_OUT_OF_MEMORY;
    release_sources(&read);
    free(weights);
    return status;
}

whet_status whet_model_open_memory(whet_model **out, const void *weights, size_t size,
                                   const char *config, const whet_model_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(weights);
    WH_READ_OPTIONS(whet_model_options, known, options);
    sources read = {0};
    whet_status status = config ? parse_json(&read.json, config, strlen(config)) : WHET_OK;
    if (status == WHET_OK)
        status = wh_config_read(&read.config, read.json, NULL);
    status = wh_in_context(status, "the config");
    if (status == WHET_OK)
        status = wh_in_context(assemble(out, &read, weights, size, &known), "the weights");
    release_sources(&read);
    return status;
}
