/* Works out what head a classifier's weights were saved with. Scripts remove the family's last
 * layer, wrap it in a Sequential, or put one of their own beside the network. Tensors cannot show
 * what runs between two layers, so only a single linear layer is followed. */
#include "model/files/saved_head.h"

#include "model/adapt/head.h"
#include "model/files/unwrap.h"
#include "model/kinds/built_in.h"

/* What scripts call a layer that gives classes, and the modules around it. */
#define CLASSIFIER_NAMES \
    "fc", "fc[0-9_]*", "*_fc", "head", "heads", "class*", "cls", "cls_head", "linear*", \
        "last_linear", "logit*", "out", "out_*", "output*", "final*", "dense", "[0-9]*"

/* The graphs that the file may hold. Each has the weights of the one before it first. */
typedef struct forms {
    whet_model *backbone; /* up to the pooling */
    whet_model *features; /* with the family's norm or hidden layer, unless the head is plain */
    whet_model *whole;
} forms;

static whet_status build(whet_model **model, const wh_architecture *architecture,
                         wh_variant variant, int64_t classes)
{
    whet_model_free(*model);
    variant.classes = classes;
    return wh_model_build(model, architecture, &variant);
}

/* Whether the family's norm or hidden layer is gone, and not merely damaged. */
static bool is_plain(const wh_blob_list *tensors, const forms *built)
{
    const whet_value *last = wh_find_head(built->whole->graph)->in[1];
    const wh_named_blob *saved = wh_blob_list_find(tensors, last->name);
    if (saved && saved->blob->shape.rank == 2 && saved->blob->shape.dim[1] == last->shape.dim[1])
        return false;
    const wh_value_list *weights = &built->features->graph->weights;
    for (size_t i = built->backbone->graph->weights.count; i < weights->count; i++) {
        saved = wh_blob_list_find(tensors, weights->items[i]->name);
        if (!saved || !wh_shape_equal(&saved->blob->shape, &weights->items[i]->shape))
            return true;
    }
    return false;
}

static bool is_head_part(const void *features, const wh_named_blob *tensor)
{
    static const char *const names[] = {CLASSIFIER_NAMES, "*_head", "proj*", "neck", "aux*", NULL};
    /* timm's fc_norm follows a mean of the tokens, so it belongs to another network. */
    return !wh_find_weight(features, tensor->name) && !wh_starts_with(tensor->name, "fc_norm.") &&
           wh_part_matches(tensor->name, strcspn(tensor->name, "."), names);
}

/* transformers' bare models have these, for pretraining. Its classifiers leave them out. */
static bool is_pretraining_part(const void *features, const wh_named_blob *tensor)
{
    return wh_starts_with(tensor->name, "pooler.dense.") ||
           (strcmp(tensor->name, "embeddings.mask_token") == 0 &&
            !wh_find_weight(features, tensor->name));
}

/* The length of "fc.1." in the name of a classifier's weight, and 0 for any other name. */
static size_t classifier_prefix(const char *name)
{
    static const char *const names[] = {CLASSIFIER_NAMES, NULL};
    const char *part = name;
    for (size_t length; part[length = strcspn(part, ".")]; part += length + 1)
        if (!wh_part_matches(part, length, names))
            return 0;
    return strcmp(part, "weight") == 0 ? (size_t)(part - name) : 0;
}

typedef struct linear_layer {
    const wh_named_blob *weight;
    const wh_named_blob *bias; /* NULL if it has none */
} linear_layer;

/* False unless the tensors are those of one layer with this many inputs. */
static bool find_layer(linear_layer *layer, const wh_blob_list *head, int64_t inputs)
{
    if (head->count > 2)
        return false;
    size_t first = classifier_prefix(head->items[0].name) ? 0 : head->count - 1;
    *layer = (linear_layer){&head->items[first], head->count == 2 ? &head->items[!first] : NULL};
    size_t length = classifier_prefix(layer->weight->name);
    const wh_shape *shape = &layer->weight->blob->shape;
    return length && shape->rank == 2 && shape->dim[1] == inputs &&
           shape->dim[0] <= WH_MAX_CLASSES &&
           (!layer->bias || (strncmp(layer->bias->name, layer->weight->name, length) == 0 &&
                             strcmp(layer->bias->name + length, "bias") == 0));
}

/* torchvision has the hidden layer in the Sequential that holds the last one. If that has moved,
 * the layers between them are not the family's. */
static bool has_moved(const linear_layer *layer, const forms *built)
{
    const wh_value_list *weights = &built->features->graph->weights;
    const char *name = layer->weight->name;
    const char *usual = wh_find_head(built->whole->graph)->in[1]->name;
    return weights->count > built->backbone->graph->weights.count &&
           wh_starts_with(weights->items[weights->count - 1]->name, "classifier.") &&
           wh_starts_with(name, "classifier.") &&
           strncmp(name, usual, strlen(usual) - strlen("weight")) != 0;
}

static whet_status refuse_head(const wh_blob_list *head, const forms *built)
{
    char names[WH_MESSAGE_SIZE / 2] = "";
    for (size_t i = 0; i < WH_MIN(head->count, 6); i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "'%s' %s, ",
                 head->items[i].name, wh_show(&head->items[i].blob->shape).text);
    return WH_FAIL(WHET_UNSUPPORTED,
                   "besides %s it holds %s%swhich whet cannot read as one linear layer on its %lld "
                   "features; pass --head none (in C, head) to leave them out, and fine-tune a new "
                   "head",
                   built->whole->architecture->name, names, head->count > 6 ? "and more, " : "",
                   (long long)wh_find_head(built->whole->graph)->in[1]->shape.dim[1]);
}

/* transformers puts the model's type before a classifier's other names. */
static whet_status add_type_prefix(wh_blob_list *tensors, const forms *built)
{
    char prefix[32];
    const char *name = built->whole->graph->weights.items[0]->name;
    size_t length = strlen(name) - strlen(built->features->graph->weights.items[0]->name);
    snprintf(prefix, sizeof prefix, "%.*s", (int)length, name);
    for (size_t i = 0; length && i < tensors->count; i++)
        WH_TRY(wh_rename_tensor(&tensors->items[i],
                                wh_format("%s%s", prefix, tensors->items[i].name)));
    return WHET_OK;
}

static whet_status add_layer(wh_blob_list *tensors, const linear_layer *layer, const forms *built)
{
    const wh_node *usual = wh_find_head(built->whole->graph);
    WH_TRY(add_type_prefix(tensors, built));
    WH_TRY(wh_blob_list_add(tensors, usual->in[1]->name, layer->weight->blob));
    if (layer->bias)
        return wh_blob_list_add(tensors, usual->in[2]->name, layer->bias->blob);
    wh_blob *zeros = wh_blob_create(WHET_F32, &WH_SHAPE(layer->weight->blob->shape.dim[0]));
    if (!zeros)
        return WHET_OUT_OF_MEMORY;
    memset(zeros->data, 0, wh_bytes(WHET_F32, &zeros->shape));
    whet_status status = wh_blob_list_add(tensors, usual->in[2]->name, zeros);
    wh_blob_release(zeros);
    return status;
}

/* Whether every weight is there in its shape. If not, linking names the one at fault. */
static bool is_complete(const wh_blob_list *tensors, const whet_graph *graph)
{
    for (size_t i = 0; i < graph->weights.count; i++) {
        const wh_named_blob *saved = wh_blob_list_find(tensors, graph->weights.items[i]->name);
        if (!saved || !wh_shape_equal(&saved->blob->shape, &graph->weights.items[i]->shape))
            return false;
    }
    return true;
}

static whet_status match(const wh_saved_weights *saved, const wh_architecture *architecture,
                         wh_variant *variant, forms *built)
{
    variant->classes = 0;
    variant->plain_head = true;
    WH_TRY(build(&built->backbone, architecture, *variant, 0));
    variant->plain_head = false;
    WH_TRY(build(&built->features, architecture, *variant, 0));
    WH_TRY(build(&built->whole, architecture, *variant, 1));
    if (is_plain(saved->tensors, built)) {
        variant->plain_head = true;
        WH_TRY(build(&built->features, architecture, *variant, 0));
        WH_TRY(build(&built->whole, architecture, *variant, 1));
    }
    const whet_graph *features = built->features->graph;
    wh_blob_list *head = saved->outside;
    WH_TRY(wh_blob_list_take(saved->tensors, head, is_head_part, features));
    bool is_headless = saved->drops_head || head->count == 0;
    WH_TRY(wh_blob_list_take(saved->tensors, is_headless || saved->drops_pooler ? NULL : head,
                             is_pretraining_part, features));
    if (is_headless || !is_complete(saved->tensors, features))
        return WHET_OK;
    /* A tensor that is in no layer, such as a temperature or a mean, is no part of a head. */
    for (size_t i = 0; i < head->count; i++)
        if (!strchr(head->items[i].name, '.'))
            return WH_FAIL(WHET_BAD_FILE,
                           "the tensor '%s' lies beside the network, and may change its input or "
                           "result; to run without it, pass --prefix (in C, prefix) with the "
                           "network's own, or --head none",
                           head->items[i].name);
    linear_layer layer;
    if (!find_layer(&layer, head, wh_find_head(built->whole->graph)->in[1]->shape.dim[1]) ||
        has_moved(&layer, built))
        return refuse_head(head, built);
    variant->classes = layer.weight->blob->shape.dim[0];
    return add_layer(saved->tensors, &layer, built);
}

whet_status wh_match_head(const wh_saved_weights *saved, const wh_architecture *architecture,
                          wh_variant *variant)
{
    forms built = {0};
    whet_status status = match(saved, architecture, variant, &built);
    whet_model_free(built.backbone);
    whet_model_free(built.features);
    whet_model_free(built.whole);
    return status;
}
