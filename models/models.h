/* The built-in architectures. They use the public builder and nothing else of the library. */
#ifndef WH_MODELS_MODELS_H
#define WH_MODELS_MODELS_H

#include <whet/whet.h>

/* Whose names the tensors have. Where timm's and torchvision's agree, they count as timm's. */
typedef enum wh_naming {
    WH_NAMING_TIMM,
    WH_NAMING_TORCHVISION,
    WH_NAMING_TRANSFORMERS,
    WH_NAMING_COUNT
} wh_naming;

typedef enum wh_segmenter {
    WH_NO_SEGMENTER,
    WH_FCN,
    WH_DEEPLAB_V3,
    WH_SEGMENTER_COUNT
} wh_segmenter;

/* What a file decides. */
typedef struct wh_variant {
    int64_t channels;
    int64_t classes; /* 0: a transformer without a head */
    wh_naming naming;
    bool auxiliary; /* a segmenter has a second head, for training */
    float epsilon;  /* of a transformer's norms; 0 for the usual one */
} wh_variant;

/* What a name decides. Each family reads the fields that concern it. */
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
    int grid;         /* patches along a side, at the size that the positions were learnt for */
    bool layer_scale; /* as in DINOv2 */
} wh_plan;

typedef struct wh_architecture {
    char name[96];
    void (*build)(whet_graph *graph, const wh_plan *plan, const wh_variant *variant);
    unsigned namings; /* a bit each */
    wh_segmenter segmenter;
    wh_plan plan;
} wh_architecture;

/* The classifiers. Ends with an entry that has no name. */
extern const wh_architecture wh_architectures[];

/* Reads a name such as "resnet50", "fcn_resnet50" or "densenet121:growth=12,depths=4-4-4-4". */
bool wh_find_architecture(const char *name, wh_architecture *found);
/* "fcn" or "deeplabv3", alone or before an underscore. */
wh_segmenter wh_find_segmenter(const char *name);
/* Puts a segmenter on a classifier, in place of any that it has. False unless that is a ResNet. */
bool wh_set_segmenter(wh_architecture *architecture, wh_segmenter segmenter);
void wh_build_architecture(whet_graph *graph, const wh_architecture *architecture,
                           const wh_variant *variant);

#define WH_IMAGENET_CLASS_COUNT 1000
extern const char *const wh_imagenet_classes[WH_IMAGENET_CLASS_COUNT];

void wh_build_resnet(whet_graph *graph, const wh_plan *plan, const wh_variant *variant);
void wh_build_densenet(whet_graph *graph, const wh_plan *plan, const wh_variant *variant);
void wh_build_mobile(whet_graph *graph, const wh_plan *plan, const wh_variant *variant);
void wh_build_convnext(whet_graph *graph, const wh_plan *plan, const wh_variant *variant);
void wh_build_vit(whet_graph *graph, const wh_plan *plan, const wh_variant *variant);
void wh_build_segmenter(whet_graph *graph, const wh_architecture *architecture,
                        const wh_variant *variant);

/* Gives each stage's output of a ResNet named "backbone", whose last two stages dilate in place of
 * striding. Its weights come in the same order as the classifier's. */
void wh_dilated_resnet(whet_graph *graph, const wh_plan *plan, whet_value *image,
                       whet_value **stages);

extern const struct wh_mobile_family wh_mobilenet_v2, wh_mobilenet_v3_large, wh_mobilenet_v3_small,
    wh_efficientnet;

#endif
