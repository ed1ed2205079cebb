/* The built-in architectures. They use the public builder and nothing else of the library. */
#ifndef WH_MODELS_MODELS_H
#define WH_MODELS_MODELS_H

#include <whet/ops.h>

/* Whose names the tensors have. timm's and torchvision's ResNets agree. */
typedef enum wh_naming { WH_NAMING_TIMM, WH_NAMING_TRANSFORMERS, WH_NAMING_COUNT } wh_naming;

typedef struct wh_variant {
    int64_t channels;
    int64_t classes;
    wh_naming naming;
} wh_variant;

typedef struct wh_architecture {
    const char *name;
    void (*build)(whet_graph *graph, const void *plan, const wh_variant *variant);
    const void *plan;
} wh_architecture;

/* Ends with an entry that has no name. */
extern const wh_architecture wh_architectures[];

#define WH_IMAGENET_CLASS_COUNT 1000
extern const char *const wh_imagenet_classes[WH_IMAGENET_CLASS_COUNT];

typedef struct wh_resnet_plan {
    bool bottleneck;
    int depths[4];
} wh_resnet_plan;

void wh_build_resnet(whet_graph *graph, const void *plan, const wh_variant *variant);

#endif
