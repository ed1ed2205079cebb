/* Reads DETR's and D-FINE's configs. A setting that would change the network, and that whet does
 * not follow, is an error. Those that only weigh the losses are passed over. */
#include "model/kinds/set_predictor/plan.h"

#include "models.h"

#include <math.h>
#include <stddef.h>
#include <string.h>

/* One number, or a list of up to four. A flag counts as 0 or 1. */
typedef struct setting {
    const char *key;
    size_t offset;
    int count; /* of ints; 0 for one double */
    double least;
    double most;
    double defaults[WH_HGNET_STAGES];
} setting;

#define AT(field) offsetof(wh_set_plan, field)

static whet_status read_settings(wh_set_plan *plan, const json_t *config, const setting *row)
{
    for (; row->key; row++) {
        const json_t *given = json_object_get(config, row->key);
        for (int i = 0; i < WH_MAX(row->count, 1); i++) {
            const json_t *item = json_is_array(given) ? json_array_get(given, (size_t)i) : given;
            double number = !item || json_is_null(item) ? row->defaults[i]
                            : json_is_boolean(item)     ? json_is_true(item)
                            : json_is_number(item)      ? json_number_value(item)
                                                        : NAN;
            if (!(number >= row->least && number <= row->most) ||
                (row->count && number != floor(number)) ||
                json_array_size(given) > (size_t)row->count)
                return WH_FAIL(WHET_UNSUPPORTED, "'%s' must be %s from %g to %g", row->key,
                               row->count > 1 ? "a few whole numbers"
                               : row->count   ? "a whole number"
                                              : "a number",
                               row->least, row->most);
            if (row->count)
                ((int *)((char *)plan + row->offset))[i] = (int)number;
            else
                *(double *)((char *)plan + row->offset) = number;
        }
    }
    return WHET_OK;
}

static bool has_value(const json_t *given, const json_t *wanted)
{
    return !given || json_equal(given, wanted) ||
           (json_is_number(given) && json_is_number(wanted) &&
            json_number_value(given) == json_number_value(wanted));
}

/* Takes the object of the only values that whet supports. */
static whet_status require(const json_t *config, json_t *wanted)
{
    const char *key;
    const json_t *value;
    whet_status status =
        wanted ? WHET_OK : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    json_object_foreach (wanted, key, value)
        if (status == WHET_OK && !has_value(json_object_get(config, key), value))
            status = WH_FAIL(WHET_UNSUPPORTED,
                             "'%s' asks for a variant of the network that whet does not have; "
                             "export the model as ONNX to run it",
                             key);
    json_decref(wanted);
    return status;
}

static whet_status check_widths(const wh_set_plan *plan)
{
    bool fits = plan->encoder.width % 4 == 0 && plan->encoder.width % plan->encoder.heads == 0 &&
                plan->decoder.width % plan->decoder.heads == 0;
    return fits ? WHET_OK
                : WH_FAIL(WHET_BAD_FILE,
                          "the transformer's width must be a multiple of 4, and of its heads");
}

/* transformers' own ResNet gives its sizes, and timm's has a name. */
static whet_status read_resnet(wh_set_plan *plan, const json_t *config)
{
    static const setting depths[] = {{"depths", AT(resnet.depths), 4, 1, 99, {3, 4, 6, 3}},
                                     {"embedding_size", AT(resnet.features), 1, 1, 1024, {64}},
                                     {.key = NULL}};
    const json_t *inner = json_object_get(config, "backbone_config");
    const char *type = json_string_value(json_object_get(inner, "model_type"));
    if (type && strcmp(type, "resnet") == 0) {
        const char *block = json_string_value(json_object_get(inner, "layer_type"));
        WH_TRY(read_settings(plan, inner, depths));
        plan->naming = WH_NAMING_TRANSFORMERS;
        plan->resnet.width = plan->resnet.features / 64.0;
        plan->resnet.inner_width = block && strcmp(block, "basic") == 0 ? 0 : 64;
        plan->dilated = false;
        return require(inner,
                       json_pack("{ss sb sb}", "hidden_act", "relu", "downsample_in_first_stage",
                                 false, "downsample_in_bottleneck", false));
    }
    const char *name =
        json_string_value(json_object_get(json_is_object(inner) ? inner : config, "backbone"));
    name = name ? name : type ? type : "resnet50";
    wh_architecture found;
    if (!wh_find_architecture(name, &found) || found.backbone != wh_build_resnet || found.decoder)
        return WH_FAIL(WHET_UNSUPPORTED, "its backbone is '%s', and whet's DETR takes a ResNet",
                       name);
    plan->resnet = found.plan;
    plan->dilated |= json_integer_value(json_object_get(inner, "output_stride")) == 16;
    return WHET_OK;
}

static whet_status read_detr(wh_set_plan *plan, const json_t *config)
{
    static const setting settings[] = {
        {"num_queries", AT(queries), 1, 1, 4096, {100}},
        {"d_model", AT(encoder.width), 1, 4, WH_MAX_SET_WIDTH, {256}},
        {"d_model", AT(decoder.width), 1, 4, WH_MAX_SET_WIDTH, {256}},
        {"encoder_layers", AT(encoder.layers), 1, 0, WH_MAX_SET_LAYERS, {6}},
        {"decoder_layers", AT(decoder.layers), 1, 1, WH_MAX_SET_LAYERS, {6}},
        {"encoder_attention_heads", AT(encoder.heads), 1, 1, 64, {8}},
        {"decoder_attention_heads", AT(decoder.heads), 1, 1, 64, {8}},
        {"encoder_ffn_dim", AT(encoder.hidden), 1, 1, 16384, {2048}},
        {"decoder_ffn_dim", AT(decoder.hidden), 1, 1, 16384, {2048}},
        {"dropout", AT(dropout), 0, 0, 0.9, {0.1}},
        {"auxiliary_loss", AT(auxiliary), 1, 0, 1, {0}},
        {"dilation", AT(dilated), 1, 0, 1, {0}},
        {"freeze_backbone_batch_norms", AT(frozen_norms), 1, 0, 1, {1}},
        {.key = NULL}};
    WH_TRY(read_settings(plan, config, settings));
    WH_TRY(require(config, json_pack("{ss ss}", "activation_function", "relu",
                                     "position_embedding_type", "sine")));
    WH_TRY(check_widths(plan));
    return read_resnet(plan, config);
}

static whet_status read_hgnet(wh_set_plan *plan, const json_t *config)
{
    static const setting settings[] = {
        {"stem_channels", AT(hgnet.stem), 3, 2, 1024, {3, 32, 48}},
        {"stage_mid_channels", AT(hgnet.middle), 4, 1, 4096, {48, 96, 192, 384}},
        {"stage_out_channels", AT(hgnet.out), 4, 2, 8192, {128, 512, 1024, 2048}},
        {"stage_num_blocks", AT(hgnet.blocks), 4, 1, WH_MAX_SET_LAYERS, {1, 1, 3, 1}},
        {"stage_numb_of_layers", AT(hgnet.layers), 4, 1, WH_MAX_SET_LAYERS, {6, 6, 6, 6}},
        {"stage_kernel_size", AT(hgnet.kernel), 4, 1, 15, {3, 3, 5, 5}},
        {"stage_light_block", AT(hgnet.light), 4, 0, 1, {0, 0, 1, 1}},
        {"use_learnable_affine_block", AT(hgnet.affine), 1, 0, 1, {0}},
        {.key = NULL}};
    WH_TRY(read_settings(plan, config, settings));
    json_t *last = json_array();
    for (int stage = WH_HGNET_STAGES - plan->levels; stage < WH_HGNET_STAGES; stage++)
        wh_json_append(&last, json_integer(stage + 1));
    return require(config,
                   json_pack("{ss ss so s[bbbb] s[iiii] s[iiiii]}", "model_type", "hgnet_v2",
                             "hidden_act", "relu", "out_indices", last, "stage_downsample", false,
                             true, true, true, "stage_downsample_strides", 2, 2, 2, 2,
                             "stem_strides", 2, 1, 1, 2, 1));
}

static whet_status read_dfine(wh_set_plan *plan, const json_t *config)
{
    static const setting settings[] = {
        {"num_queries", AT(queries), 1, 1, 4096, {300}},
        {"encoder_hidden_dim", AT(encoder.width), 1, 4, WH_MAX_SET_WIDTH, {256}},
        {"d_model", AT(decoder.width), 1, 4, WH_MAX_SET_WIDTH, {256}},
        {"encoder_layers", AT(encoder.layers), 1, 0, WH_MAX_SET_LAYERS, {1}},
        {"decoder_layers", AT(decoder.layers), 1, 1, WH_MAX_SET_LAYERS, {6}},
        {"encoder_attention_heads", AT(encoder.heads), 1, 1, 64, {8}},
        {"decoder_attention_heads", AT(decoder.heads), 1, 1, 64, {8}},
        {"encoder_ffn_dim", AT(encoder.hidden), 1, 1, 16384, {1024}},
        {"decoder_ffn_dim", AT(decoder.hidden), 1, 1, 16384, {1024}},
        {"dropout", AT(dropout), 0, 0, 0.9, {0}},
        {"auxiliary_loss", AT(auxiliary), 1, 0, 1, {1}},
        {"freeze_backbone_batch_norms", AT(frozen_norms), 1, 0, 1, {1}},
        {"num_feature_levels", AT(levels), 1, 1, WH_HGNET_STAGES, {3}},
        {"decoder_n_points", AT(points), WH_HGNET_STAGES, 1, WH_MAX_SET_POINTS, {4, 4, 4, 4}},
        {"hidden_expansion", AT(expansion), 0, 0.01, 8, {1}},
        {"depth_mult", AT(depth), 0, 0, 8, {1}},
        {"decoder_offset_scale", AT(offset_scale), 0, 0, 100, {0.5}},
        {"max_num_bins", AT(bins), 1, 4, WH_MAX_SET_BINS, {32}},
        {"reg_scale", AT(reg_scale), 0, 0.01, 100, {4}},
        {"up", AT(up), 0, 0.01, 100, {0.5}},
        {"top_prob_values", AT(top_shares), 1, 1, WH_MAX_SET_BINS, {4}},
        {"lqe_hidden_dim", AT(quality_width), 1, 1, 4096, {64}},
        {"num_denoising", AT(denoising), 1, 0, 1e6, {100}},
        {.key = NULL}};
    WH_TRY(read_settings(plan, config, settings));
    bool counts_from_start = json_integer_value(json_object_get(config, "eval_idx")) >= 0;
    WH_TRY(require(
        config,
        json_pack("{ss ss ss ss sb sb sn si si si si s[i] sf sf}", "activation_function", "silu",
                  "encoder_activation_function", "gelu", "decoder_activation_function", "relu",
                  "decoder_method", "default", "normalize_before", false, "learn_initial_query",
                  false, "eval_size", "lqe_layers", 2, "eval_idx",
                  counts_from_start ? plan->decoder.layers - 1 : -1, "max_num_bins",
                  plan->bins & ~1, "positional_encoding_temperature", 10000, "encode_proj_layers",
                  plan->levels - 1, "layer_norm_eps", 1e-5, "batch_norm_eps", 1e-5)));
    WH_TRY(check_widths(plan));
    return read_hgnet(plan, json_object_get(config, "backbone_config"));
}

const wh_set_family *wh_set_family_of(const json_t *config)
{
    static const wh_set_family families[] = {
        {"detr", "detr", "class_labels_classifier.weight", 1, read_detr, wh_build_detr, 1066, 800,
         WHET_FIT_LETTERBOX, true},
        {"d_fine", "dfine", "model.enc_score_head.weight", 0, read_dfine, wh_build_dfine, 640, 640,
         WHET_FIT_STRETCH, false}};
    const char *type = json_string_value(json_object_get(config, "model_type"));
    for (size_t i = 0; type && i < WH_COUNT(families); i++)
        if (strcmp(type, families[i].type) == 0)
            return &families[i];
    return NULL;
}

/* Each has what differs from transformers' defaults, as JSON with single quotes. */
#define DETR(backbone) \
    "{'model_type': 'detr', 'architectures': ['DetrForObjectDetection'], 'backbone': '" backbone \
    "'}"
#define DFINE(settings) \
    "{'model_type': 'd_fine', 'architectures': ['DFineForObjectDetection'], " settings "}"
#define B0(stages) \
    "'backbone_config': {'model_type': 'hgnet_v2', 'out_indices': " stages ", " \
    "'stem_channels': [3, 16, 16], 'stage_in_channels': [16, 64, 256, 512], " \
    "'stage_mid_channels': [16, 32, 64, 128], 'stage_out_channels': [64, 256, 512, 1024], " \
    "'hidden_sizes': [128, 256, 512, 1024], 'stage_num_blocks': [1, 1, 2, 1], " \
    "'stage_numb_of_layers': [3, 3, 3, 3], 'use_learnable_affine_block': true}, "

static const struct {
    const char *name;
    const char *config;
} sizes[] = {
    {"detr_resnet50", DETR("resnet50")},
    {"detr_resnet101", DETR("resnet101")},
    {"dfine_nano",
     DFINE(B0(
         "[3, 4]") "'num_feature_levels': 2, 'encode_proj_layers': [1], "
                   "'encoder_in_channels': [512, 1024], 'feat_strides': [16, 32], "
                   "'encoder_hidden_dim': 128, 'd_model': 128, 'decoder_in_channels': [128, 128], "
                   "'encoder_ffn_dim': 512, 'decoder_ffn_dim': 512, 'decoder_layers': 3, "
                   "'decoder_n_points': [6, 6], 'depth_mult': 0.5, 'hidden_expansion': 0.34")},
    {"dfine_small",
     DFINE(B0("[2, 3, 4]") "'encoder_in_channels': [256, 512, 1024], 'decoder_layers': 3, "
                           "'decoder_n_points': [3, 6, 3], 'depth_mult': 0.34, 'hidden_expansion': "
                           "0.5")},
    {"dfine_large", DFINE("'decoder_n_points': [3, 6, 3]")},
};

whet_status wh_named_set_config(json_t **config, const char *name)
{
    *config = NULL;
    for (size_t i = 0; name && i < WH_COUNT(sizes); i++) {
        if (strcmp(name, sizes[i].name) != 0)
            continue;
        char text[1024];
        snprintf(text, sizeof text, "%s", sizes[i].config);
        for (char *quote = text; (quote = strchr(quote, '\''));)
            *quote = '"';
        return wh_json_parse(config, text, strlen(text), name);
    }
    return WHET_OK;
}
