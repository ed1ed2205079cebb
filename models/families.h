/* The families of built-in backbones, and the settings that pick one network of a family. */
#ifndef WH_MODELS_FAMILIES_H
#define WH_MODELS_FAMILIES_H

#include "backbone.h"

/* Whose names the tensors have. Where timm's and torchvision's agree, they count as timm's. */
typedef enum wh_naming {
    WH_NAMING_TIMM,
    WH_NAMING_TORCHVISION,
    WH_NAMING_TRANSFORMERS,
    WH_NAMING_COUNT
} wh_naming;

/* The settings that follow from a file of weights and its config. */
typedef struct wh_variant {
    int64_t channels;
    int64_t classes; /* 0: no head */
    wh_naming naming;
    bool auxiliary; /* a segmenter has a second head, for training */
    /* The head lacks the norm or hidden layer that its family has before the last one. */
    bool plain_head;
    bool frozen_norms; /* in a ResNet: its BatchNorms never change */
    float epsilon;     /* of a transformer's norms; 0 for the usual one */
} wh_variant;

/* The settings that follow from an architecture's name. Each family reads its own fields. */
typedef struct wh_plan {
    int depths[4]; /* blocks in each stage of a ResNet, DenseNet or ConvNeXt */
    int growth;    /* DenseNet: channels that a layer adds */
    double width;  /* multiplies the channels, or a transformer's heads; 0 for 1 */
    double depth;  /* multiplies the repeats of a mobile network or transformer; 0 for 1 */
    /* ResNets */
    int inner_width; /* of a group in the first bottlenecks; 0 for basic blocks */
    int groups;
    int deep_stem; /* the width of a stem of three 3x3 convolutions; 0 for one 7x7 */
    bool pooled_shortcut;
    const struct wh_mobile_family *mobile;
    int features; /* of a transformer's tokens, or a ConvNeXt's first stage */
    /* Transformers */
    int layers;
    int heads;
    int patch;        /* pixels along a side */
    int grid[2];      /* patches down and across, at the size that the positions were learnt for */
    bool layer_scale; /* as in DINOv2 */
} wh_plan;

typedef struct wh_backbone_request {
    const wh_plan *plan;
    const wh_variant *variant;
    const char *prefix; /* of every weight's name */
    /* ResNets and the mobile networks dilate where a stride would take them past this. The other
     * families ignore it, so a head must go by the strides of the maps. 0 for no limit. */
    int output_stride;
} wh_backbone_request;

/* Whether a layer that would halve a map of this stride must dilate instead. */
static inline bool wh_must_dilate(const wh_backbone_request *request, int stride)
{
    return request->output_stride && stride >= request->output_stride;
}

/* Adds a backbone's layers after `image`, and lists its maps in `out`, which starts zeroed. The
 * maps are named after timm's modules, whichever names the weights have. */
typedef void wh_backbone_builder(wh_backbone *out, whet_graph *graph, whet_value *image,
                                 const wh_backbone_request *request);

wh_backbone_builder wh_build_resnet, wh_build_densenet, wh_build_mobile, wh_build_convnext,
    wh_build_vit;

extern const struct wh_mobile_family wh_mobilenet_v2, wh_mobilenet_v3_large, wh_mobilenet_v3_small,
    wh_efficientnet;

#endif
