/* The vision transformer (Dosovitskiy et al., 2020), and DINOv2's form of it (Oquab et al., 2023).
 * The learnt positions are resized to the image's patches, so any size runs. */
#include "families.h"

#include <math.h>

/* One library's names. timm has a single layer for the query, key and value: `inputs[0]`. */
typedef struct names {
    const char *prefix; /* of all but the head, in a model that has one */
    const char *token, *positions, *patches, *block;
    const char *norms[2], *scales[2], *inputs[3], *output, *widen, *narrow;
    const char *norm, *head;
} names;

#define TRANSFORMERS_NAMES \
    .token = "embeddings.cls_token", .positions = "embeddings.position_embeddings", \
    .patches = "embeddings.patch_embeddings.projection", .block = "encoder.layer", \
    .inputs = {"attention.attention.query", "attention.attention.key", \
               "attention.attention.value"}, \
    .output = "attention.output.dense", .norm = "layernorm", .head = "classifier"

static const names timm = {"",
                           "cls_token",
                           "pos_embed",
                           "patch_embed.proj",
                           "blocks",
                           {"norm1", "norm2"},
                           {"ls1.gamma", "ls2.gamma"},
                           {"attn.qkv"},
                           "attn.proj",
                           "mlp.fc1",
                           "mlp.fc2",
                           "norm",
                           "head"};
static const names vit = {"vit.", TRANSFORMERS_NAMES,
                          .norms = {"layernorm_before", "layernorm_after"},
                          .widen = "intermediate.dense", .narrow = "output.dense"};
static const names dinov2 = {"dinov2.",
                             TRANSFORMERS_NAMES,
                             .norms = {"norm1", "norm2"},
                             .scales = {"layer_scale1.lambda1", "layer_scale2.lambda1"},
                             .widen = "mlp.fc1",
                             .narrow = "mlp.fc2"};

typedef struct place {
    whet_graph *graph;
    const wh_plan *plan;
    const names *names;
    wh_name path; /* what the names here start with */
    int64_t heads;
    int64_t width;
    float epsilon;
} place;

#define HERE(at, name) WH_NAME("%s%s", (at)->path.text, name)

/* From [N, C, H, W] to [N, H * W, C]. */
static whet_value *as_tokens(const place *at, whet_value *x)
{
    x = whet_op_transpose(at->graph, x, 4, (int[]){0, 2, 3, 1});
    return whet_op_reshape(at->graph, x, 3, (int64_t[]){0, -1, at->width});
}

/* Gives the first tokens, and in `patch_map` the patches before they are put in a row. */
static whet_value *embed(const place *at, whet_value *image, whet_value **patch_map)
{
    whet_graph *graph = at->graph;
    const int *grid = at->plan->grid;
    whet_value *token = whet_graph_parameter(graph, HERE(at, at->names->token), WHET_INIT_UNIFORM,
                                             3, (int64_t[]){1, 1, at->width});
    /* Only its pretraining reads this. */
    if (at->names == &dinov2)
        whet_graph_buffer(graph, HERE(at, "embeddings.mask_token"), WHET_INIT_ZEROS, 2,
                          (int64_t[]){1, at->width});
    whet_value *positions =
        whet_graph_parameter(graph, HERE(at, at->names->positions), WHET_INIT_UNIFORM, 3,
                             (int64_t[]){1, 1 + grid[0] * grid[1], at->width});
    whet_resizing how;
    whet_resizing_init(&how, sizeof how);
    how.mode = WHET_RESIZE_BICUBIC;
    how.like = wh_conv_layer(graph, HERE(at, at->names->patches), image,
                             (wh_conv){at->width, at->plan->patch, .bias = true, .patches = true});
    *patch_map = how.like;

    whet_value *map = whet_op_reshape(graph, whet_op_slice(graph, positions, 1, 1, -1), 4,
                                      (int64_t[]){1, grid[0], grid[1], at->width});
    map = whet_op_resize(graph, whet_op_transpose(graph, map, 4, (int[]){0, 3, 1, 2}), &how);
    whet_value *patches = as_tokens(at, whet_op_add(graph, how.like, map));
    token = whet_op_add(graph, token, whet_op_slice(graph, positions, 1, 0, 1));
    token = whet_op_broadcast(graph, token, whet_op_slice(graph, patches, 1, 0, 1));
    return whet_op_concat(graph, 2, (whet_value *[]){token, patches}, 1);
}

static whet_value *attend(const place *at, whet_value *x)
{
    whet_graph *graph = at->graph;
    int64_t size = at->width / at->heads;
    whet_value *joint = at->names == &timm ? wh_linear_layer(graph, HERE(at, at->names->inputs[0]),
                                                             x, 3 * at->width)
                                           : NULL;
    whet_value *parts[3];
    for (int i = 0; i < 3; i++) {
        parts[i] = at->names == &timm
                       ? whet_op_slice(graph, joint, 2, i * at->width, at->width)
                       : wh_linear_layer(graph, HERE(at, at->names->inputs[i]), x, at->width);
        parts[i] = whet_op_reshape(graph, parts[i], 4, (int64_t[]){0, 0, at->heads, size});
    }
    x = whet_op_attention(graph, parts[0], parts[1], parts[2], 1 / sqrtf((float)size));
    x = whet_op_reshape(graph, x, 3, (int64_t[]){0, 0, at->width});
    return wh_linear_layer(graph, HERE(at, at->names->output), x, at->width);
}

static whet_value *feed_forward(const place *at, whet_value *x)
{
    x = wh_linear_layer(at->graph, HERE(at, at->names->widen), x, 4 * at->width);
    return wh_linear_layer(at->graph, HERE(at, at->names->narrow), whet_op_gelu(at->graph, x),
                           at->width);
}

static whet_value *block(place at, int index, whet_value *x)
{
    at.path = wh_make_name("%s%s.%d.", at.path.text, at.names->block, index);
    for (int half = 0; half < 2; half++) {
        whet_value *y =
            wh_layer_norm_layer(at.graph, HERE(&at, at.names->norms[half]), x, at.epsilon);
        y = half ? feed_forward(&at, y) : attend(&at, y);
        if (at.plan->layer_scale)
            y = whet_op_multiply(at.graph, y,
                                 whet_graph_parameter(at.graph, HERE(&at, at.names->scales[half]),
                                                      WHET_INIT_ONES, 1, &at.width));
        x = whet_op_add(at.graph, x, y);
    }
    return x;
}

static int scaled(int count, double factor)
{
    return factor ? (int)(count * factor + 0.999) : count;
}

void wh_build_vit(wh_backbone *out, whet_graph *graph, whet_value *image,
                  const wh_backbone_request *request)
{
    const wh_plan *plan = request->plan;
    const wh_variant *variant = request->variant;
    place at = {graph, plan,
                variant->naming == WH_NAMING_TIMM ? &timm
                : plan->layer_scale               ? &dinov2
                                                  : &vit,
                .heads = scaled(plan->heads, plan->width)};
    at.path = wh_make_name("%s%s", request->prefix, variant->classes ? at.names->prefix : "");
    at.width = plan->features / plan->heads * at.heads;
    at.epsilon = variant->epsilon ? variant->epsilon : at.names == &vit ? 1e-12F : 1e-6F;

    whet_value *patches;
    whet_value *x = embed(&at, image, &patches);
    whet_value *early = NULL;
    int layers = scaled(plan->layers, plan->depth);
    for (int i = 0; i < layers; i++) {
        x = block(at, i, x);
        early = i == (layers - 1) / 3 ? x : early;
    }
    x = wh_layer_norm_layer(graph, HERE(&at, at.names->norm), x, at.epsilon);
    wh_add_map(out, &(wh_feature_map){
                        {"norm"}, {plan->patch, plan->patch}, at.width, x, patches, 1, early});
    out->classifier =
        (wh_classifier_layers){.mean_of_patches = at.names == &dinov2, .logits = at.names->head};
}
