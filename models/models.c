/* The table of built-in architectures, the names that vary them, and ImageNet's classes. */
#include "models.h"

#include "dense_head.h"
#include "heads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    TIMM = 1U << WH_NAMING_TIMM,
    TORCHVISION = 1U << WH_NAMING_TORCHVISION,
    TRANSFORMERS = 1U << WH_NAMING_TRANSFORMERS
};

#define RESNET(name, namings, ...) \
    { \
        name, wh_build_resnet, namings, .plan = {.depths = __VA_ARGS__ } \
    }
#define DENSENET(name, ...) \
    { \
        name, wh_build_densenet, TIMM, .plan = {.depths = __VA_ARGS__ } \
    }
#define MOBILE(name, namings, ...) \
    { \
        name, wh_build_mobile, namings, .plan = {.mobile = __VA_ARGS__ } \
    }
#define CONVNEXT(name, ...) \
    { \
        name, wh_build_convnext, TIMM | TORCHVISION, .plan = {.depths = __VA_ARGS__ } \
    }
#define VIT(name, ...) \
    { \
        name, wh_build_vit, TIMM | TRANSFORMERS, .plan = { __VA_ARGS__ } \
    }
#define TINY .features = 192, .layers = 12, .heads = 3
#define SMALL .features = 384, .layers = 12, .heads = 6
#define BASE .features = 768, .layers = 12, .heads = 12
#define LARGE .features = 1024, .layers = 24, .heads = 16
#define DINOV2 .patch = 14, .grid = {37, 37}, .layer_scale = true
#define V1D .deep_stem = 32, .pooled_shortcut = true

const wh_architecture wh_architectures[] = {
    RESNET("resnet18", TIMM | TRANSFORMERS, {2, 2, 2, 2}),
    RESNET("resnet34", TIMM | TRANSFORMERS, {3, 4, 6, 3}),
    RESNET("resnet26", TIMM | TRANSFORMERS, {2, 2, 2, 2}, .inner_width = 64),
    RESNET("resnet50", TIMM | TRANSFORMERS, {3, 4, 6, 3}, .inner_width = 64),
    RESNET("resnet101", TIMM | TRANSFORMERS, {3, 4, 23, 3}, .inner_width = 64),
    RESNET("resnet152", TIMM | TRANSFORMERS, {3, 8, 36, 3}, .inner_width = 64),
    RESNET("resnet18d", TIMM, {2, 2, 2, 2}, V1D),
    RESNET("resnet34d", TIMM, {3, 4, 6, 3}, V1D),
    RESNET("resnet50d", TIMM, {3, 4, 6, 3}, .inner_width = 64, V1D),
    RESNET("resnet101d", TIMM, {3, 4, 23, 3}, .inner_width = 64, V1D),
    RESNET("resnet152d", TIMM, {3, 8, 36, 3}, .inner_width = 64, V1D),
    RESNET("resnet50s", TIMM, {3, 4, 6, 3}, .inner_width = 64, .deep_stem = 64),
    RESNET("resnet101s", TIMM, {3, 4, 23, 3}, .inner_width = 64, .deep_stem = 64),
    RESNET("resnet152s", TIMM, {3, 8, 36, 3}, .inner_width = 64, .deep_stem = 64),
    RESNET("resnext50_32x4d", TIMM, {3, 4, 6, 3}, .inner_width = 4, .groups = 32),
    RESNET("resnext101_32x4d", TIMM, {3, 4, 23, 3}, .inner_width = 4, .groups = 32),
    RESNET("resnext101_32x8d", TIMM, {3, 4, 23, 3}, .inner_width = 8, .groups = 32),
    RESNET("resnext101_64x4d", TIMM, {3, 4, 23, 3}, .inner_width = 4, .groups = 64),
    RESNET("wide_resnet50_2", TIMM, {3, 4, 6, 3}, .inner_width = 128),
    DENSENET("densenet121", {6, 12, 24, 16}, .growth = 32),
    DENSENET("densenet161", {6, 12, 36, 24}, .growth = 48),
    DENSENET("densenet169", {6, 12, 32, 32}, .growth = 32),
    DENSENET("densenet201", {6, 12, 48, 32}, .growth = 32),
    MOBILE("mobilenet_v2", TORCHVISION, &wh_mobilenet_v2),
    MOBILE("mobilenet_v3_large", TORCHVISION, &wh_mobilenet_v3_large),
    MOBILE("mobilenet_v3_small", TORCHVISION, &wh_mobilenet_v3_small),
    MOBILE("mobilenetv2_100", TIMM, &wh_mobilenet_v2),
    MOBILE("mobilenetv3_large_100", TIMM, &wh_mobilenet_v3_large),
    MOBILE("mobilenetv3_small_100", TIMM, &wh_mobilenet_v3_small),
    MOBILE("efficientnet_b0", TIMM | TORCHVISION, &wh_efficientnet),
    CONVNEXT("convnext_tiny", {3, 3, 9, 3}, .features = 96),
    CONVNEXT("convnext_small", {3, 3, 27, 3}, .features = 96),
    CONVNEXT("convnext_base", {3, 3, 27, 3}, .features = 128),
    CONVNEXT("convnext_large", {3, 3, 27, 3}, .features = 192),
    VIT("vit_tiny_patch16_224", TINY, .patch = 16, .grid = {14, 14}),
    VIT("vit_small_patch16_224", SMALL, .patch = 16, .grid = {14, 14}),
    VIT("vit_small_patch32_224", SMALL, .patch = 32, .grid = {7, 7}),
    VIT("vit_base_patch16_224", BASE, .patch = 16, .grid = {14, 14}),
    VIT("vit_base_patch16_384", BASE, .patch = 16, .grid = {24, 24}),
    VIT("vit_base_patch32_224", BASE, .patch = 32, .grid = {7, 7}),
    VIT("vit_large_patch16_224", LARGE, .patch = 16, .grid = {14, 14}),
    VIT("vit_small_patch14_dinov2", SMALL, DINOV2),
    VIT("vit_base_patch14_dinov2", BASE, DINOV2),
    VIT("vit_large_patch14_dinov2", LARGE, DINOV2),
    {.name = ""},
};

const wh_architecture wh_other_sizes[] = {
    RESNET("resnet26d", TIMM, {2, 2, 2, 2}, .inner_width = 64, V1D),
    RESNET("resnet200d", TIMM, {3, 24, 36, 3}, .inner_width = 64, V1D),
    RESNET("resnext50d_32x4d", TIMM, {3, 4, 6, 3}, .inner_width = 4, .groups = 32, V1D),
    RESNET("resnext101_32x16d", TIMM, {3, 4, 23, 3}, .inner_width = 16, .groups = 32),
    RESNET("wide_resnet101_2", TIMM, {3, 4, 23, 3}, .inner_width = 128),
    MOBILE("mobilenetv2_035", TIMM, &wh_mobilenet_v2, .width = 0.35),
    MOBILE("mobilenetv2_050", TIMM, &wh_mobilenet_v2, .width = 0.5),
    MOBILE("mobilenetv2_075", TIMM, &wh_mobilenet_v2, .width = 0.75),
    MOBILE("mobilenetv2_140", TIMM, &wh_mobilenet_v2, .width = 1.4),
    MOBILE("mobilenetv3_large_075", TIMM, &wh_mobilenet_v3_large, .width = 0.75),
    MOBILE("mobilenetv3_small_050", TIMM, &wh_mobilenet_v3_small, .width = 0.5),
    MOBILE("mobilenetv3_small_075", TIMM, &wh_mobilenet_v3_small, .width = 0.75),
    MOBILE("efficientnet_b1", TIMM | TORCHVISION, &wh_efficientnet, .depth = 1.1),
    MOBILE("efficientnet_b2", TIMM | TORCHVISION, &wh_efficientnet, .width = 1.1, .depth = 1.2),
    MOBILE("efficientnet_b3", TIMM | TORCHVISION, &wh_efficientnet, .width = 1.2, .depth = 1.4),
    MOBILE("efficientnet_b4", TIMM | TORCHVISION, &wh_efficientnet, .width = 1.4, .depth = 1.8),
    CONVNEXT("convnext_xlarge", {3, 3, 27, 3}, .features = 256),
    VIT("vit_tiny_patch16_384", TINY, .patch = 16, .grid = {24, 24}),
    VIT("vit_small_patch8_224", SMALL, .patch = 8, .grid = {28, 28}),
    VIT("vit_small_patch16_384", SMALL, .patch = 16, .grid = {24, 24}),
    VIT("vit_small_patch32_384", SMALL, .patch = 32, .grid = {12, 12}),
    VIT("vit_base_patch8_224", BASE, .patch = 8, .grid = {28, 28}),
    VIT("vit_base_patch32_384", BASE, .patch = 32, .grid = {12, 12}),
    VIT("vit_large_patch16_384", LARGE, .patch = 16, .grid = {24, 24}),
    VIT("vit_large_patch32_224", LARGE, .patch = 32, .grid = {7, 7}),
    VIT("vit_large_patch32_384", LARGE, .patch = 32, .grid = {12, 12}),
    VIT("deit_tiny_patch16_224", TINY, .patch = 16, .grid = {14, 14}),
    VIT("deit_small_patch16_224", SMALL, .patch = 16, .grid = {14, 14}),
    VIT("deit_base_patch16_224", BASE, .patch = 16, .grid = {14, 14}),
    VIT("deit_base_patch16_384", BASE, .patch = 16, .grid = {24, 24}),
    {.name = ""},
};

const char *const wh_imagenet_classes[WH_IMAGENET_CLASS_COUNT] = {
#include "imagenet_classes.inc"
};

typedef void decoder_builder(whet_graph *graph, const wh_backbone *backbone, whet_value *image,
                             const wh_variant *variant);

static void add_segmenter(whet_graph *graph, const wh_backbone *backbone, whet_value *image,
                          const wh_variant *variant, whet_value *logits)
{
    whet_graph_output(graph, "logits", logits);
    if (variant->auxiliary)
        whet_graph_output(graph, "aux_logits",
                          wh_fcn_head(graph, "aux_classifier", wh_map_from_end(backbone, 1), image,
                                      variant->classes));
}

static void add_fcn(whet_graph *graph, const wh_backbone *backbone, whet_value *image,
                    const wh_variant *variant)
{
    add_segmenter(
        graph, backbone, image, variant,
        wh_fcn_head(graph, "classifier", wh_map_from_end(backbone, 0), image, variant->classes));
}

static void add_deeplab(whet_graph *graph, const wh_backbone *backbone, whet_value *image,
                        const wh_variant *variant)
{
    add_segmenter(graph, backbone, image, variant,
                  wh_deeplab_head(graph, "classifier", wh_map_from_end(backbone, 0), image,
                                  variant->classes));
}

static void add_pyramid(whet_graph *graph, const wh_backbone *backbone, whet_value *image,
                        const wh_variant *variant)
{
    wh_dense_layers layers = wh_pyramid_head(graph, backbone, image, variant->classes);
    wh_offer_dense_outputs(graph, &layers);
    whet_graph_output(graph, "output", wh_exported_detections(graph, &layers));
}

static void add_unet(whet_graph *graph, const wh_backbone *backbone, whet_value *image,
                     const wh_variant *variant)
{
    whet_graph_output(graph, "logits", wh_unet_head(graph, backbone, image, variant->classes));
}

static void add_patchcore(whet_graph *graph, const wh_backbone *backbone, whet_value *image,
                          const wh_variant *variant)
{
    wh_patch_outputs outputs = wh_patchcore_head(graph, backbone, image);
    whet_graph_output(graph, "heat_map", outputs.heat_map);
    whet_graph_output(graph, "score", outputs.score);
    whet_graph_output(graph, WH_OWN_PATCHES, outputs.patches);
}

static const struct {
    const char *prefix; /* of the architecture's name */
    decoder_builder *build;
    const char *landmark;
    int output_stride;
    whet_task task;
} decoders[WH_DECODER_COUNT] = {
    [WH_NO_DECODER] = {.prefix = ""},
    [WH_FCN] = {"fcn_", add_fcn, "classifier.0.weight", WH_SEGMENTER_STRIDE, WHET_TASK_SEGMENT},
    [WH_DEEPLAB_V3] = {"deeplabv3_", add_deeplab, "classifier.0.project.0.weight",
                       WH_SEGMENTER_STRIDE, WHET_TASK_SEGMENT},
    [WH_PYRAMID] = {"fpn_", add_pyramid, WH_PYRAMID_PREFIX "smooth.0.conv.weight", 0,
                    WHET_TASK_DETECT},
    [WH_UNET] = {"unet_", add_unet, WH_UNET_PREFIX "merge.0.conv.weight", 0, WHET_TASK_SEGMENT},
    [WH_PATCHCORE] = {"patchcore_", add_patchcore, WH_MEMORY_BANK, 0, WHET_TASK_ANOMALY},
};

wh_decoder wh_find_decoder(const char *name)
{
    size_t length = strcspn(name, "_");
    for (int i = WH_NO_DECODER + 1; i < WH_DECODER_COUNT; i++)
        if (strncmp(name, decoders[i].prefix, length) == 0 && decoders[i].prefix[length] == '_')
            return (wh_decoder)i;
    return WH_NO_DECODER;
}

whet_task wh_decoder_task(wh_decoder decoder)
{
    return decoders[decoder].task;
}

const char *wh_decoder_landmark(wh_decoder decoder)
{
    return decoders[decoder].landmark;
}

bool wh_set_decoder(wh_architecture *architecture, wh_decoder decoder)
{
    wh_architecture changed = *architecture;
    const char *backbone = architecture->name + strlen(decoders[architecture->decoder].prefix);
    int length =
        snprintf(changed.name, sizeof changed.name, "%s%s", decoders[decoder].prefix, backbone);
    if (length >= (int)sizeof changed.name ||
        (decoders[decoder].output_stride && architecture->plan.patch))
        return false;
    changed.decoder = decoder;
    /* transformers has no such decoders, so its ResNets take timm's names under one. Its ViTs keep
     * theirs, since they have other tensors than timm's. */
    changed.namings &= decoder && !architecture->plan.patch ? TIMM | TORCHVISION : ~0U;
    *architecture = changed;
    return true;
}

/* Reads a whole number from 1 to 999. Returns what follows it, or NULL. */
static const char *read_count(const char *text, int *count)
{
    size_t digits = strspn(text, "0123456789");
    *count = digits <= 3 ? (int)strtol(text, NULL, 10) : 0;
    return digits && *count ? text + digits : NULL;
}

static const char *read_percentage(const char *text, double *factor)
{
    int percent;
    text = read_count(text, &percent);
    *factor = percent / 100.0;
    return text && *text == '%' ? text + 1 : NULL;
}

/* Reads one setting that the family has. Returns what follows it, or NULL. */
static const char *read_setting(const char *text, wh_plan *plan)
{
    if (strncmp(text, "width=", 6) == 0 && !plan->growth)
        return read_percentage(text + 6, &plan->width);
    if (strncmp(text, "depth=", 6) == 0 && (plan->mobile || plan->patch))
        return read_percentage(text + 6, &plan->depth);
    if (strncmp(text, "growth=", 7) == 0 && plan->growth)
        return read_count(text + 7, &plan->growth);
    if (strncmp(text, "grid=", 5) == 0 && plan->patch) {
        text = read_count(text + 5, &plan->grid[1]);
        return text && *text == 'x' ? read_count(text + 1, &plan->grid[0]) : NULL;
    }
    if (strncmp(text, "depths=", 7) != 0 || plan->mobile || plan->patch)
        return NULL;
    text += 6;
    for (int i = 0; text && i < 4; i++)
        text = *text == (i ? '-' : '=') ? read_count(text + 1, &plan->depths[i]) : NULL;
    return text;
}

/* The table's last entry if it has no such name. */
static const wh_architecture *find_row(const wh_architecture *row, const char *name, size_t length)
{
    while (row->name[0] && (strncmp(row->name, name, length) != 0 || row->name[length]))
        row++;
    return row;
}

bool wh_find_architecture(const char *name, wh_architecture *found)
{
    wh_decoder decoder = strchr(name, '_') ? wh_find_decoder(name) : WH_NO_DECODER;
    name += strlen(decoders[decoder].prefix);
    size_t length = strcspn(name, ":");
    const wh_architecture *known = find_row(wh_architectures, name, length);
    if (!known->name[0])
        known = find_row(wh_other_sizes, name, length);
    *found = *known;
    const char *rest = name + length;
    while (rest && (*rest == ':' || *rest == ','))
        rest = read_setting(rest + 1, &found->plan);
    return known->name[0] && rest && !*rest &&
           snprintf(found->name, sizeof found->name, "%s", name) < (int)sizeof found->name &&
           wh_set_decoder(found, decoder);
}

void wh_build_backbone(wh_backbone *out, whet_graph *graph, whet_value *image,
                       const wh_architecture *architecture, const wh_variant *variant)
{
    wh_backbone_request request = {&architecture->plan, variant, .prefix = ""};
    if (architecture->decoder) {
        request.prefix = WH_BACKBONE_PREFIX;
        request.output_stride = decoders[architecture->decoder].output_stride;
    }
    *out = (wh_backbone){0};
    architecture->backbone(out, graph, image, &request);
    if (variant->plain_head && out->classifier.plain_logits)
        out->classifier = (wh_classifier_layers){.dropout = out->classifier.dropout,
                                                 .logits = out->classifier.plain_logits};
}

void wh_build_architecture(whet_graph *graph, const wh_architecture *architecture,
                           const wh_variant *variant)
{
    wh_backbone backbone;
    whet_value *image = wh_image_input(graph, variant->channels);
    wh_build_backbone(&backbone, graph, image, architecture, variant);
    if (architecture->decoder) {
        decoders[architecture->decoder].build(graph, &backbone, image, variant);
    } else if (variant->classes) {
        whet_graph_output(graph, "logits", wh_classifier_head(graph, &backbone, variant->classes));
    } else {
        whet_graph_output(graph, "embedding", wh_image_features(graph, &backbone));
        if (architecture->plan.patch)
            whet_graph_output(graph, "tokens", wh_map_from_end(&backbone, 0)->value);
    }
}
