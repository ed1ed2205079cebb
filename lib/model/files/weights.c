/* Makes a model from a file's tensors and its config: finds the network among them, works out its
 * architecture and head, and accounts for every tensor. */
#include "model/files/weights.h"

#include "model/adapt/head.h"
#include "model/adapt/positions.h"
#include "model/files/architecture.h"
#include "model/files/saved_head.h"
#include "model/files/unwrap.h"
#include "model/kinds/built_in.h"
#include "model/kinds/set_predictor/kind.h"
#include "model/kinds/user_built.h"
#include "model/novelty.h"
#include "model/scales.h"

typedef struct source {
    wh_blob_list *tensors;
    wh_blob_list outside; /* the wrapper's own */
    wh_blob_list order;   /* the tensors as the file had them */
    const wh_config *config;
    json_t *json;
    const whet_model_options *options;
} source;

/* Whether the caller names a decoder to put on what the file holds. "fcn" always does. A whole
 * name such as "fcn_resnet50" does unless the file holds a decoder, which it then describes. */
static bool wants_decoder(const source *from)
{
    const char *name = from->options->architecture;
    return name && wh_find_decoder(name) &&
           (!strchr(name, '_') || !wh_decoder_in(from->tensors, ""));
}

static whet_status begin_user_built(whet_model **out, const source *from)
{
    const whet_graph *given = from->options->graph;
    size_t classes = from->config->class_count;
    whet_graph *graph;
    /* The head may have been adapted since the graph was built. */
    wh_resize resizes[WH_MAX_HEAD_WEIGHTS];
    size_t count = classes ? wh_head_resizes(given, classes, resizes) : 0;
    WH_TRY(wh_graph_clone(&graph, given, resizes, count));
    return wh_model_begin(out, &wh_user_built_kind, graph,
                          from->json ? from->config->task : WHET_TASK_NONE);
}

static const char *stated_architecture(const source *from)
{
    const char *name = from->options->architecture && !wants_decoder(from)
                           ? from->options->architecture
                           : from->config->architecture;
    /* Without its decoder, a network is its backbone. */
    bool has_prefix = name && wh_find_decoder(name) && strchr(name, '_');
    return has_prefix && wh_drops_head(from->options) ? strchr(name, '_') + 1 : name;
}

static whet_status check_against_config(const wh_architecture *architecture,
                                        const wh_config *config)
{
    if (config->heads && config->heads != architecture->plan.heads)
        return WH_FAIL(WHET_UNSUPPORTED, "the config has %d attention heads, and %s has %d",
                       config->heads, architecture->name, architecture->plan.heads);
    if (config->pools_by_mean && architecture->plan.patch)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "'global_pool' is 'avg', and whet's %s reads the class token; export the "
                       "model as ONNX",
                       architecture->name);
    return WHET_OK;
}

static whet_status refuse_tensor(const char *name)
{
    return WH_FAIL(WHET_BAD_FILE,
                   "the tensor '%s' has no place in the network; if the result does not depend on "
                   "it, remove it from the file",
                   name);
}

static whet_status find_head(source *from, const wh_architecture *architecture, wh_variant *variant)
{
    const wh_config *config = from->config;
    bool drops_head = wh_drops_head(from->options);
    if (!architecture->decoder)
        WH_TRY(wh_match_head(&(wh_saved_weights){from->tensors, &from->outside, drops_head,
                                                 config->from_transformers},
                             architecture, variant));
    else if (from->outside.count)
        return refuse_tensor(from->outside.items[0].name);
    /* Linking then names a head that differs from the config's. Others' configs state classes for a
     * network that has no head, too. */
    bool is_single_map = wh_labels_pixels(wh_decoder_task(architecture->decoder)) &&
                         variant->classes == 1 && config->class_count == 2;
    if (config->class_count && !is_single_map &&
        (variant->classes || (config->from_whet && !drops_head)))
        variant->classes = (int64_t)config->class_count;
    return WHET_OK;
}

/* A softmax of one logit would always be 1. */
static whet_task classifier_task(const wh_config *config, int64_t classes)
{
    if (!wh_is_task(config->task))
        return WHET_TASK_NONE;
    if (wh_predicts_numbers(config->task))
        return config->task;
    return wh_task_for_head(WH_IMAGE_HEAD,
                            classes == 1 || wh_task_of(config->task)->independent_classes);
}

static bool has_tf_variant(const wh_architecture *architecture, const wh_variant *variant)
{
    return architecture->plan.mobile && architecture->plan.mobile != &wh_mobilenet_v2 &&
           variant->naming == WH_NAMING_TIMM;
}

static whet_status begin_built_in(whet_model **out, source *from)
{
    const wh_config *config = from->config;
    const char *name = stated_architecture(from);
    WH_REQUIRE(name || !config->own_graph,
               "these weights belong to a graph that a program built, and model.onnx is not beside "
               "them; copy it there, or open them from that program (in C, graph)");
    wh_architecture architecture;
    wh_variant variant = {.epsilon = config->epsilon};
    WH_TRY(wh_recognise(from->tensors, name, &architecture, &variant));
    WH_TRY(check_against_config(&architecture, config));
    WH_TRY(wh_find_grid(&architecture, from->tensors, config->image_size));
    WH_TRY(find_head(from, &architecture, &variant));
    WH_TRY(wh_model_build(out, &architecture, &variant));
    if (!architecture.decoder && variant.classes)
        (*out)->task = classifier_task(config, variant.classes);
    if (!name && has_tf_variant(&architecture, &variant))
        (*out)->warning =
            "timm's tf_ models have these tensors too, and would give wrong answers here; if this "
            "is one, export it as ONNX, and if not, say so: pass --arch (in C, architecture)";
    return WHET_OK;
}

/* A tensor that is left over means another network, which would run and give wrong answers. */
static whet_status link_exactly(whet_model *model)
{
    WH_TRY(wh_model_link(model));
    for (size_t i = 0; i < model->tensors.count; i++) {
        const char *name = model->tensors.items[i].name;
        const whet_value *weight = wh_find_weight(model->graph, name);
        /* Renaming can give two tensors one name. */
        if (weight ? model->places[weight->slot] != i : !wh_is_step_counter(name))
            return refuse_tensor(name);
    }
    return WHET_OK;
}

static void average(double *triple)
{
    triple[0] = triple[1] = triple[2] = (triple[0] + triple[1] + triple[2]) / 3;
}

static void take_preprocessing(whet_model *model, const wh_config *config)
{
    whet_preprocessing *preprocessing = &model->preprocessing;
    bool is_grey = model->architecture && model->variant.channels == 1;
    model->preprocessing_assumed =
        model->architecture && (!config->has_preprocessing || config->lacks_processor);
    if (config->has_preprocessing) {
        *preprocessing = config->preprocessing;
        model->size_is_open = false;
    }
    /* A model made for one channel keeps the config of the colour model that it came from. */
    if (is_grey && !config->from_whet) {
        preprocessing->channels = WHET_PIXEL_GREY;
        average(preprocessing->mean);
        average(preprocessing->std);
    }
}

static whet_status take_classes(whet_model *model, const wh_config *config)
{
    size_t count = wh_is_task(model->task) ? wh_output_classes(model->graph) : 0;
    if (wh_finds_anomalies(model->task) || (!model->architecture && !config->classes))
        return wh_model_set_classes(model, NULL, count);
    if (model->architecture && wh_labels_pixels(model->task) && count == 1) {
        count = 2;
        /* A config names a single map by its second class, or by a number. */
        if (config->class_count == 1 && config->classes)
            return wh_model_set_classes(
                model,
                strcmp(config->classes[0], "0") ? (const char *[]){"0", config->classes[0]} : NULL,
                count);
    }
    if (count && config->classes && config->class_count != count)
        return WH_FAIL(WHET_BAD_FILE, "the config names %zu classes, and the network has %zu",
                       config->class_count, count);
    return config->classes ? wh_model_set_classes(model, config->classes, count)
                           : wh_model_set_default_classes(model, count);
}

static whet_status fill_model(whet_model *model, const source *from)
{
    const wh_config *config = from->config;
    model->tensors = *from->tensors;
    *from->tensors = (wh_blob_list){0};
    whet_status status = link_exactly(model);
    if (status != WHET_OK && !model->architecture)
        return WH_FAIL(status, "%s (read as the given graph)", whet_last_error());
    if (status != WHET_OK)
        return WH_FAIL(status,
                       "%s (read as %s). If it is another network, pass --arch (in C, "
                       "architecture), or export it as ONNX",
                       whet_last_error(), model->architecture->name);
    model->fine_tuned = config->fine_tuned && !wh_drops_head(from->options);
    model->threshold = model->fine_tuned ? config->threshold : 0;
    if (config->from_transformers && !model->source_config)
        model->source_config = json_incref(from->json);
    take_preprocessing(model, config);
    WH_TRY(take_classes(model, config));
    WH_TRY(wh_read_novelty(model, model->fine_tuned ? config->novelty : NULL));
    return wh_read_scales(model, config->scales, config->scales_are_folded);
}

/* A head that was taken out and put back would otherwise be saved last. */
static void restore_order(wh_blob_list *tensors, const wh_blob_list *order)
{
    size_t placed = 0;
    for (size_t i = 0; i < order->count; i++) {
        size_t at = placed;
        while (at < tensors->count && tensors->items[at].blob != order->items[i].blob)
            at++;
        if (at == tensors->count)
            continue;
        wh_named_blob tensor = tensors->items[at];
        memmove(&tensors->items[placed + 1], &tensors->items[placed],
                (at - placed) * sizeof tensor);
        tensors->items[placed++] = tensor;
    }
}

/* A config says that the weights are DETR's or D-FINE's, or else the architecture's name does. */
static whet_status begin_set_predictor(whet_model **out, const source *from)
{
    json_t *named;
    *out = NULL;
    WH_TRY(wh_named_set_config(&named, from->options->architecture));
    json_t *config = wh_set_family_of(from->json) ? from->json : named;
    whet_status status = config ? wh_begin_set_predictor(out, config, from->tensors) : WHET_OK;
    json_decref(named);
    return status;
}

static whet_status make_model(whet_model **out, source *from)
{
    const whet_model_options *options = from->options;
    whet_model *model = NULL;
    if (!options->graph)
        WH_TRY(begin_set_predictor(&model, from));
    if (model)
        return wh_model_finish(out, model, fill_model(model, from));
    for (size_t i = 0; i < from->tensors->count; i++)
        WH_TRY(wh_blob_list_add(&from->order, "", from->tensors->items[i].blob));
    if (!options->graph)
        WH_TRY(wh_unwrap(from->tensors, &from->outside, options));
    WH_TRY(options->graph ? begin_user_built(&model, from) : begin_built_in(&model, from));
    restore_order(from->tensors, &from->order);
    return wh_model_finish(out, model, fill_model(model, from));
}

whet_status wh_model_from_weights(whet_model **out, wh_blob_list *tensors, const wh_config *config,
                                  json_t *json, const whet_model_options *options)
{
    if (tensors->count == 0 || tensors->count > WH_MAX_TENSORS)
        return WH_FAIL(WHET_BAD_FILE, "it holds %zu tensors; a model has from 1 to %d",
                       tensors->count, WH_MAX_TENSORS);
    source from = {tensors, .config = config, .json = json, .options = options};
    whet_status status = make_model(out, &from);
    wh_blob_list_release(&from.outside);
    wh_blob_list_release(&from.order);
    return status;
}
