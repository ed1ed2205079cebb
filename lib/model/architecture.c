/* Models of the built-in architectures: by name, by their tensors, and on another's backbone. */
#include "model/model.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

/* Pascal VOC's classes, and the size at which FCN is usually trained. */
enum { SEGMENTER_CLASSES = 21, SEGMENTER_SIDE = 480 };

static void list_architectures(const char *problem, const char *name)
{
    char known[WH_MESSAGE_SIZE] = "";
    size_t used = 0;
    for (const wh_architecture *entry = wh_architectures; entry->name[0] && used < sizeof known;
         entry++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s, ", entry->name);
    wh_set_error("%s '%s'; the architectures are %sand any ResNet after fcn_ or deeplabv3_",
                 problem, name, known);
}
#define UNKNOWN_ARCHITECTURE(status, problem, name) (list_architectures(problem, name), (status))

whet_status wh_model_build(whet_model **out, const wh_architecture *architecture,
                           const wh_variant *variant)
{
    whet_graph *graph;
    whet_model *model;
    *out = NULL;
    WH_TRY(whet_graph_create(&graph));
    wh_build_architecture(graph, architecture, variant);
    WH_TRY(wh_model_begin(&model, graph,
                          architecture->segmenter ? WHET_TASK_SEGMENT
                          : variant->classes      ? WHET_TASK_CLASSIFY
                                                  : WHET_TASK_NONE));
    model->architecture = wh_pool_copy(&graph->pool, architecture, sizeof *architecture);
    model->variant = *variant;
    if (architecture->plan.patch)
        model->preprocessing.width = model->preprocessing.height =
            architecture->plan.patch * architecture->plan.grid;
    if (architecture->segmenter) {
        model->preprocessing.width = model->preprocessing.height = SEGMENTER_SIDE;
        model->preprocessing.fit = WHET_FIT_STRETCH;
        model->size_is_open = true;
    }
    return wh_model_finish(out, model, model->architecture ? WHET_OK : WHET_OUT_OF_MEMORY);
}

whet_status wh_model_untrained(whet_model **out, const char *name, uint64_t seed)
{
    wh_architecture architecture;
    if (!wh_find_architecture(name, &architecture))
        return UNKNOWN_ARCHITECTURE(WHET_IO_ERROR, "there is no file, directory or architecture",
                                    name);
    wh_variant variant = {3, architecture.segmenter ? SEGMENTER_CLASSES : WH_IMAGENET_CLASS_COUNT,
                          (wh_naming)__builtin_ctz(architecture.namings), .auxiliary = true};
    whet_model *model;
    WH_TRY(wh_model_build(&model, &architecture, &variant));
    return wh_model_finish(out, model, wh_model_initialise(model, seed));
}

/* ---- Recognising ---- */

typedef struct search {
    const wh_blob_list *tensors;
    json_t *places; /* of each tensor, by name */
    wh_variant given;
    long best;
    wh_architecture *architecture;
    wh_variant *variant;
} search;

static const wh_blob *find_blob(const search *at, const char *name)
{
    json_t *place = json_object_get(at->places, name);
    return place ? at->tensors->items[json_integer_value(place)].blob : NULL;
}

/* A weight scores 2 where the file has it, 1 where that is in another shape, and -2 if not. */
static long agreement(const search *at, const whet_graph *graph)
{
    long score = 0;
    for (size_t i = 0; i < graph->weights.count; i++) {
        const wh_blob *blob = find_blob(at, graph->weights.items[i]->name);
        score += blob ? 1 + wh_shape_equal(&blob->shape, &graph->weights.items[i]->shape) : -2;
    }
    return score;
}

static whet_status consider_variant(search *at, const wh_architecture *candidate,
                                    wh_variant variant)
{
    whet_model *model;
    WH_TRY(wh_model_build(&model, candidate, &variant));
    long score = agreement(at, model->graph);
    const wh_blob *head =
        variant.classes ? find_blob(at, wh_find_head(model->graph)->in[1]->name) : NULL;
    whet_model_free(model);
    if (score <= at->best)
        return WHET_OK;
    at->best = score;
    *at->architecture = *candidate;
    *at->variant = variant;
    if (variant.classes && at->given.classes)
        at->variant->classes = at->given.classes;
    else if (head && head->shape.rank > 0)
        at->variant->classes = WH_MAX(WH_MIN(head->shape.dim[0], WH_MAX_CLASSES), 1);
    return WHET_OK;
}

static whet_status consider(search *at, const wh_architecture *candidate)
{
    wh_variant variant = at->given;
    for (int naming = 0; naming < WH_NAMING_COUNT; naming++) {
        variant.naming = (wh_naming)naming;
        /* A transformer may come without a head. */
        for (variant.classes = !candidate->plan.patch;
             candidate->namings >> naming & 1 && variant.classes <= 1; variant.classes++)
            WH_TRY(consider_variant(at, candidate, variant));
    }
    return WHET_OK;
}

bool wh_holds_segmenter(const wh_blob_list *tensors)
{
    /* The first norm of a backbone, under each name that a family gives it. */
    static const char *const norms[] = {"backbone.bn1.weight", "backbone.features.norm0.weight",
                                        "backbone.features.0.1.weight", "backbone.stem.1.weight"};
    bool found = false;
    for (size_t i = 0; i < WH_COUNT(norms); i++)
        found |= wh_blob_list_find(tensors, norms[i]) != NULL;
    return found;
}

static whet_status consider_all(search *at, const char *name)
{
    wh_architecture candidate;
    at->given.auxiliary = find_blob(at, "aux_classifier.0.weight") != NULL;
    if (name && !wh_find_architecture(name, &candidate))
        return UNKNOWN_ARCHITECTURE(WHET_UNSUPPORTED, "whet has no architecture", name);
    if (name)
        return consider(at, &candidate);
    wh_segmenter segmenter = !wh_holds_segmenter(at->tensors)       ? WH_NO_SEGMENTER
                             : find_blob(at, "classifier.0.weight") ? WH_FCN
                                                                    : WH_DEEPLAB_V3;
    for (const wh_architecture *entry = wh_architectures; entry->name[0]; entry++) {
        candidate = *entry;
        if (wh_set_segmenter(&candidate, segmenter))
            WH_TRY(consider(at, &candidate));
    }
    return at->best > 0
               ? WHET_OK
               : UNKNOWN_ARCHITECTURE(WHET_UNSUPPORTED, "no architecture has tensors such as",
                                      at->tensors->items[0].name);
}

whet_status wh_recognise(const wh_blob_list *tensors, const char *name,
                         wh_architecture *architecture, wh_variant *variant)
{
    search at = {tensors, json_object(), *variant, name ? LONG_MIN : 0, architecture, variant};
    whet_status status = WHET_OK;
    for (size_t i = 0; status == WHET_OK && i < tensors->count; i++)
        if (json_object_set_new(at.places, tensors->items[i].name, json_integer((json_int_t)i)) !=
            0)
            status = WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    if (status == WHET_OK)
        status = consider_all(&at, name);
    json_decref(at.places);
    return status;
}

/* ---- Segmenters ---- */

static whet_status take_backbone(whet_model *segmenter, const whet_model *source, uint64_t seed)
{
    WH_TRY(wh_model_initialise(segmenter, seed));
    const wh_value_list *weights = &segmenter->graph->weights;
    for (size_t i = 0; !wh_is_in_head(segmenter, weights->items[i]); i++)
        WH_TRY(wh_model_replace(
            segmenter, weights->items[i],
            wh_blob_retain(wh_model_blob(source, source->graph->weights.items[i]))));
    segmenter->untrained = source->untrained;
    whet_preprocessing preprocessing = source->preprocessing;
    segmenter->size_is_open =
        source->size_is_open || (source->task != WHET_TASK_SEGMENT && !source->chosen_settings);
    if (segmenter->size_is_open)
        preprocessing.width = preprocessing.height = SEGMENTER_SIDE;
    /* A crop would leave the edges of a photo without a mask. */
    if (preprocessing.fit == WHET_FIT_CROP)
        preprocessing.fit = WHET_FIT_STRETCH;
    segmenter->preprocessing = preprocessing;
    segmenter->chosen_settings = source->chosen_settings;
    return WHET_OK;
}

whet_status wh_attach_segmenter(whet_model **out, const whet_model *model, wh_segmenter segmenter,
                                uint64_t seed)
{
    wh_architecture architecture =
        model->architecture ? *model->architecture : (wh_architecture){.name = "a graph"};
    *out = NULL;
    if (!model->architecture || !wh_set_segmenter(&architecture, segmenter))
        return WH_FAIL(WHET_UNSUPPORTED,
                       "segmentation needs a segmenter or a ResNet, and the model is %s",
                       architecture.name);
    bool keeps_naming = architecture.namings >> model->variant.naming & 1;
    wh_variant variant = {model->graph->inputs.items[0]->shape.dim[1], SEGMENTER_CLASSES,
                          keeps_naming ? model->variant.naming : WH_NAMING_TIMM, .auxiliary = true};
    whet_model *source;
    whet_model *attached;
    WH_TRY(wh_model_merged(&source, model));
    whet_status status = wh_model_build(&attached, &architecture, &variant);
    if (status == WHET_OK)
        status = take_backbone(attached, source, seed);
    whet_model_free(source);
    WH_TRY(wh_model_finish(out, attached, status));
    return wh_model_restore_adapters(out, model->adapter_rank, seed);
}

/* ---- Classifiers ---- */

/* The two graphs have the same weights in the same order, under names that may differ. */
static whet_status take_features(whet_model *classifier, const whet_model *source, uint64_t seed)
{
    wh_blob_list_release(&classifier->tensors);
    classifier->tensors = (wh_blob_list){0};
    for (size_t i = 0; i < classifier->graph->weights.count; i++) {
        const whet_value *weight = classifier->graph->weights.items[i];
        wh_blob *blob = i < source->graph->weights.count
                            ? wh_blob_retain(wh_model_blob(source, source->graph->weights.items[i]))
                            : wh_initial_blob(weight, seed);
        whet_status status =
            blob ? wh_blob_list_add(&classifier->tensors, weight->name, blob) : WHET_OUT_OF_MEMORY;
        wh_blob_release(blob);
        WH_TRY(status);
    }
    WH_TRY(wh_model_link(classifier));
    classifier->fine_tuned = false;
    classifier->variant.classes = (int64_t)wh_output_classes(classifier->graph);
    return wh_model_unname_classes(classifier);
}

whet_status wh_attach_classifier(whet_model **out, const whet_model *model, whet_task task,
                                 uint64_t seed)
{
    wh_variant variant = model->variant;
    variant.classes = 2;
    whet_model *source;
    whet_model *attached = NULL;
    whet_graph *graph;
    WH_TRY(wh_model_merged(&source, model));
    whet_status status = whet_graph_create(&graph);
    if (status == WHET_OK) {
        wh_build_architecture(graph, model->architecture, &variant);
        status = wh_model_rebuild(&attached, source, graph, task);
    }
    if (status == WHET_OK)
        status = take_features(attached, source, seed);
    whet_model_free(source);
    WH_TRY(wh_model_finish(out, attached, status));
    return wh_model_restore_adapters(out, model->adapter_rank, seed);
}
