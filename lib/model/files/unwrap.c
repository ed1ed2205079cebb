/* Finds the network among a file's tensors. Lightning, DataParallel, torch.compile and users' own
 * modules each put a prefix before its names, so it is found by a name that its family always has,
 * and whatever comes before that is the wrapper's. */
#include "model/files/unwrap.h"

#include "model/files/architecture.h"
#include "models.h"

#include <ctype.h>
#include <fnmatch.h>

enum { MAX_NETWORKS = 16, MAX_PREFIX = 256 };

/* nn.Sequential(*resnet.children()) numbers the modules that had names. */
static const wh_renaming resnet_children[] = {
    {"0.", "0", "conv1"},  {"1.", "1", "bn1"},    {"4.", "4", "layer1"}, {"5.", "5", "layer2"},
    {"6.", "6", "layer3"}, {"7.", "7", "layer4"}, {NULL, NULL, NULL}};

/* transformers 5 has other names in a state_dict than in the files of save_pretrained. */
static const wh_renaming transformers_modules[] = {
    {"layers.", ".mlp.fc1.", ".intermediate.dense."}, {"layers.", ".mlp.fc2.", ".output.dense."},
    {"layers.", "layers.", "encoder.layer."},         {"encoder.", ".q_proj.", ".attention.query."},
    {"encoder.", ".k_proj.", ".attention.key."},      {"encoder.", ".v_proj.", ".attention.value."},
    {"encoder.", ".o_proj.", ".output.dense."},       {NULL, NULL, NULL}};

/* Each name occurs once in a network, and in no other part of it under a longer name. */
static const struct landmark {
    const char *name;
    const wh_renaming *renames;
} landmarks[] = {
    {"layer4.0.conv1.weight", NULL},                /* ResNets */
    {"7.0.conv1.weight", resnet_children},          /* the same, in a Sequential */
    {"embedder.embedder.convolution.weight", NULL}, /* transformers' ResNets */
    {"features.conv0.weight", NULL},                /* DenseNets */
    {"conv_stem.weight", NULL},                     /* timm's mobile networks */
    {"features.0.0.weight", NULL},                  /* torchvision's, and its ConvNeXts */
    {"stem.0.weight", NULL},                        /* timm's ConvNeXts */
    {"patch_embed.proj.weight", NULL},              /* timm's ViTs */
    {"embeddings.patch_embeddings.projection.weight", transformers_modules}, /* transformers' */
};

typedef struct network {
    char prefix[MAX_PREFIX];
    const struct landmark *landmark;
} network;

typedef struct networks {
    network items[MAX_NETWORKS];
    size_t count;
} networks;

bool wh_drops_head(const whet_model_options *options)
{
    return options->head && strcmp(options->head, "none") == 0;
}

bool wh_part_matches(const char *part, size_t length, const char *const *patterns)
{
    char text[64];
    if (length >= sizeof text)
        return false;
    for (size_t i = 0; i < length; i++)
        text[i] = (char)tolower((unsigned char)part[i]);
    text[length] = '\0';
    while (*patterns && fnmatch(*patterns, text, 0) != 0)
        patterns++;
    return *patterns != NULL;
}

static void find_networks(networks *found, const wh_blob_list *tensors)
{
    found->count = 0;
    for (size_t i = 0; i < tensors->count * WH_COUNT(landmarks); i++) {
        const char *name = tensors->items[i / WH_COUNT(landmarks)].name;
        const struct landmark *landmark = &landmarks[i % WH_COUNT(landmarks)];
        /* It wraps around for a name that is too short. */
        size_t length = strlen(name) - strlen(landmark->name);
        if (length >= MAX_PREFIX || strcmp(name + length, landmark->name) != 0 ||
            (length && isalnum((unsigned char)name[length - 1])) || found->count == MAX_NETWORKS)
            continue;
        snprintf(found->items[found->count].prefix, MAX_PREFIX, "%.*s", (int)length, name);
        found->items[found->count++].landmark = landmark;
    }
}

/* ---- Several networks ---- */

/* Where the last module of a prefix such as "student.backbone." starts. */
static char *last_module(char *prefix)
{
    char *start = prefix + strlen(prefix) - (*prefix != '\0');
    while (start > prefix && start[-1] != '.')
        start--;
    return start;
}

/* Cuts "student.backbone." and "teacher.backbone." to what tells them apart, since each copy's head
 * may lie beside its backbone. */
static void cut_to_copies(networks *found)
{
    for (;;) {
        const char *last = last_module(found->items[0].prefix);
        for (size_t i = 0; i < found->count; i++)
            if (!*last || strcmp(last_module(found->items[i].prefix), last) != 0)
                return;
        for (size_t i = 0; i < found->count; i++)
            *last_module(found->items[i].prefix) = '\0';
    }
}

static bool is_under(const void *prefix, const wh_named_blob *tensor)
{
    return wh_starts_with(tensor->name, prefix);
}

static bool is_outside(const void *prefix, const wh_named_blob *tensor)
{
    return !is_under(prefix, tensor);
}

static void cut_start(char *name, size_t length)
{
    memmove(name, name + length, strlen(name + length) + 1);
}

/* The last dot of the prefix may be left out. */
static whet_status keep_only(wh_blob_list *tensors, const char *given)
{
    char prefix[MAX_PREFIX];
    bool is_open = *given && isalnum((unsigned char)given[strlen(given) - 1]);
    snprintf(prefix, sizeof prefix, "%s%s", given, is_open ? "." : "");
    wh_blob_list_take(tensors, NULL, is_outside, prefix);
    WH_REQUIRE(
        tensors->count > 0,
        "no tensor's name starts with '%s'; correct --prefix (in C, prefix), or leave it out",
        prefix);
    for (size_t i = 0; i < tensors->count; i++)
        cut_start(tensors->items[i].name, strlen(prefix));
    return WHET_OK;
}

/* If one copy lies right under the prefix that was given, the others are not meant. */
static whet_status choose_copy(wh_blob_list *tensors, networks *found, const char *given)
{
    bool is_chosen = false;
    char list[WH_MESSAGE_SIZE / 2] = "";
    cut_to_copies(found);
    for (size_t i = 0; i < found->count; i++) {
        is_chosen |= given && !*found->items[i].prefix;
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s'%s%s%s'", i ? " and " : "",
                 given ? given : "",
                 given && *given && isalnum((unsigned char)given[strlen(given) - 1]) ? "." : "",
                 found->items[i].prefix);
    }
    for (size_t i = 0; is_chosen && i < found->count; i++)
        if (*found->items[i].prefix)
            wh_blob_list_take(tensors, NULL, is_under, found->items[i].prefix);
    find_networks(found, tensors);
    WH_REQUIRE(
        found->count <= 1,
        "it holds more than one network, under %s; pass --prefix (in C, prefix) with the one "
        "to use",
        list);
    return WHET_OK;
}

/* ---- One network ---- */

/* What no forward pass reads. A single float may be a temperature, so that alone is not enough. */
static bool is_training_state(const void *user, const wh_named_blob *tensor)
{
    static const char *const modules[] = {
        "loss",       "loss_*",  "*_loss",    "losses",     "criterion*", "*_criterion",
        "optimizer*", "*metric", "*metrics",  "*scheduler", "mask_token", "class_weight*",
        "pos_weight", "queue",   "queue_ptr", NULL};
    static const char *const counters[] = {
        "n_averaged", "num_updates", "*step", "*steps", "*epoch", "*epochs",   "iter*", "*count",
        "*counter",   "*decay",      "lr",    "*_acc",  "*_seen", "*accuracy", NULL};
    const char *part = tensor->name;
    for (size_t length;; part += length + 1) {
        length = strcspn(part, ".");
        /* DINOv2's mask token under transformers' name is one of its graph's weights. */
        if (wh_part_matches(part, length, modules))
            return strcmp(tensor->name, "embeddings.mask_token") != 0 &&
                   strcmp(tensor->name, WH_BACKBONE_PREFIX "dinov2.embeddings.mask_token") != 0;
        if (!part[length])
            break;
    }
    if (strcmp(part, "num_batches_tracked") == 0 || wh_shape_count(&tensor->blob->shape) != 1)
        return false;
    return tensor->blob->dtype != WHET_F32 || wh_part_matches(part, strlen(part), counters);
}

/* A decoder's names start before its backbone's. */
static void include_decoder(char *prefix, const wh_blob_list *tensors)
{
    for (char *at = prefix; (at = strstr(at, WH_BACKBONE_PREFIX)); at++)
        if (wh_decoder_in(tensors, WH_NAME("%.*s", (int)(at - prefix), prefix))) {
            *at = '\0';
            return;
        }
}

/* The length of the whole modules that both start with. */
static size_t shared_modules(const char *name, const char *prefix)
{
    size_t shared = 0;
    for (size_t i = 0; name[i] && name[i] == prefix[i]; i++)
        shared = name[i] == '.' ? i + 1 : shared;
    return shared;
}

whet_status wh_restore_name(wh_named_blob *tensor, const wh_renaming *row)
{
    for (; row && row->start; row++) {
        const char *name = tensor->name;
        const char *part = wh_starts_with(name, row->start) ? strstr(name, row->part) : NULL;
        if (part)
            WH_TRY(wh_rename_tensor(tensor, wh_format("%.*s%s%s", (int)(part - name), name,
                                                      row->replacement, part + strlen(row->part))));
    }
    return WHET_OK;
}

whet_status wh_unwrap(wh_blob_list *tensors, wh_blob_list *outside,
                      const whet_model_options *options)
{
    networks found;
    if (options->prefix)
        WH_TRY(keep_only(tensors, options->prefix));
    find_networks(&found, tensors);
    if (found.count > 1)
        WH_TRY(choose_copy(tensors, &found, options->prefix));
    if (found.count == 0)
        return WHET_OK;
    char *prefix = found.items[0].prefix;
    if (!wh_drops_head(options))
        include_decoder(prefix, tensors);
    WH_TRY(wh_blob_list_take(tensors, outside, is_outside, prefix));
    for (size_t i = 0; i < outside->count; i++)
        cut_start(outside->items[i].name, shared_modules(outside->items[i].name, prefix));
    for (size_t i = 0; i < tensors->count; i++) {
        cut_start(tensors->items[i].name, strlen(prefix));
        WH_TRY(wh_restore_name(&tensors->items[i], found.items[0].landmark->renames));
    }
    wh_blob_list_take(tensors, NULL, is_training_state, NULL);
    return wh_blob_list_take(outside, NULL, is_training_state, NULL);
}
