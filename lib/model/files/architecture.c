/* Works out a built-in architecture from its name, or from a file's tensors. */
#include "model/files/architecture.h"

#include "model/adapt/head.h"
#include "model/kinds/built_in.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

static void list_architectures(const char *problem, const char *name)
{
    char known[WH_MESSAGE_SIZE] = "";
    size_t used = 0;
    for (const wh_architecture *entry = wh_architectures; entry->name[0] && used < sizeof known;
         entry++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s, ", entry->name);
    wh_set_error(
        "%s '%s'; the architectures are %sother sizes of them such as efficientnet_b2, any "
        "after fpn_, unet_ or patchcore_, any convolutional one after fcn_ or deeplabv3_; "
        "detr_resnet50 and dfine_nano",
        problem, name, known);
}
#define UNKNOWN_ARCHITECTURE(status, problem, name) (list_architectures(problem, name), (status))

whet_status wh_named_architecture(wh_architecture *architecture, const char *name)
{
    return wh_find_architecture(name, architecture)
               ? WHET_OK
               : UNKNOWN_ARCHITECTURE(WHET_IO_ERROR, "there is no file, directory or architecture",
                                      name);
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

/* The first convolution shows whether the images are grey. */
static int64_t input_channels(const search *at, const whet_graph *graph)
{
    size_t first = 0;
    while (graph->weights.items[first]->shape.rank != 4)
        first++;
    const wh_blob *stem = find_blob(at, graph->weights.items[first]->name);
    return stem && stem->shape.rank == 4 && stem->shape.dim[1] == 1 ? 1 : 3;
}

static whet_status consider_variant(search *at, const wh_architecture *candidate,
                                    wh_variant variant)
{
    whet_model *model;
    WH_TRY(wh_model_build(&model, candidate, &variant));
    long score = agreement(at, model->graph);
    const wh_node *layer = variant.classes ? wh_find_head(model->graph) : NULL;
    const wh_blob *head = layer ? find_blob(at, layer->in[1]->name) : NULL;
    variant.channels = input_channels(at, model->graph);
    whet_model_free(model);
    if (score <= at->best)
        return WHET_OK;
    if (head && head->shape.rank > 0)
        variant.classes = WH_MAX(WH_MIN(head->shape.dim[0], WH_MAX_CLASSES), 1);
    at->best = score;
    *at->architecture = *candidate;
    *at->variant = variant;
    return WHET_OK;
}

/* A classifier is judged by its backbone alone, since scripts replace its head. */
static whet_status consider(search *at, const wh_architecture *candidate)
{
    wh_variant variant = at->given;
    variant.channels = 3;
    variant.plain_head = !candidate->decoder;
    variant.classes = candidate->decoder != WH_NO_DECODER;
    for (int naming = 0; naming < WH_NAMING_COUNT; naming++) {
        variant.naming = (wh_naming)naming;
        if (candidate->namings >> naming & 1)
            WH_TRY(consider_variant(at, candidate, variant));
    }
    return WHET_OK;
}

static whet_status consider_table(search *at, const wh_architecture *table, wh_decoder decoder)
{
    for (; table->name[0]; table++) {
        wh_architecture candidate = *table;
        if (wh_set_decoder(&candidate, decoder))
            WH_TRY(consider(at, &candidate));
    }
    return WHET_OK;
}

wh_decoder wh_decoder_in(const wh_blob_list *tensors, const char *prefix)
{
    for (int i = WH_NO_DECODER + 1; i < WH_DECODER_COUNT; i++) {
        const wh_named_blob *landmark =
            wh_blob_list_find(tensors, WH_NAME("%s%s", prefix, wh_decoder_landmark((wh_decoder)i)));
        if (landmark && landmark->blob->shape.rank == (i == WH_PATCHCORE ? 2 : 4))
            return (wh_decoder)i;
    }
    return WH_NO_DECODER;
}

static whet_status consider_all(search *at, const char *name)
{
    wh_architecture candidate;
    at->given.auxiliary = find_blob(at, "aux_classifier.0.weight") != NULL;
    if (name && !wh_find_architecture(name, &candidate))
        return UNKNOWN_ARCHITECTURE(WHET_UNSUPPORTED, "whet has no architecture", name);
    if (name)
        return consider(at, &candidate);
    wh_decoder decoder = wh_decoder_in(at->tensors, "");
    WH_TRY(consider_table(at, wh_architectures, decoder));
    WH_TRY(consider_table(at, wh_other_sizes, decoder));
    if (at->best > 0)
        return WHET_OK;
    return WH_FAIL(
        WHET_UNSUPPORTED,
        "no architecture has tensors such as '%s'; for another width or depth of a "
        "built-in one, pass --arch (in C, architecture), and export any other network as ONNX",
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
