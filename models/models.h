/* The built-in architectures. They use the public builder and nothing else of the library. */
#ifndef WH_MODELS_MODELS_H
#define WH_MODELS_MODELS_H

#include "families.h"

/* What stands on a backbone in place of its classifier. */
typedef enum wh_decoder {
    WH_NO_DECODER,
    WH_FCN,
    WH_DEEPLAB_V3,
    WH_PYRAMID,
    WH_UNET,
    WH_PATCHCORE,
    WH_DECODER_COUNT
} wh_decoder;

/* Under a decoder, the names of the backbone's weights start with this. */
#define WH_BACKBONE_PREFIX "backbone."

typedef struct wh_architecture {
    char name[96];
    wh_backbone_builder *backbone;
    unsigned namings; /* a bit for each wh_naming that its weights are published under */
    wh_decoder decoder;
    wh_plan plan;
} wh_architecture;

/* The classifiers. Ends with an entry that has no name. */
extern const wh_architecture wh_architectures[];
/* More of them, which differ from one of those only in width, depth or input size. Ends likewise.
 */
extern const wh_architecture wh_other_sizes[];

/* Reads a name such as "resnet50", "fcn_resnet50" or "densenet121:growth=12,depths=4-4-4-4". */
bool wh_find_architecture(const char *name, wh_architecture *found);
/* "fcn", "deeplabv3", "unet", "fpn" or "patchcore", alone or before an underscore. */
wh_decoder wh_find_decoder(const char *name);
/* The task that a model with it has. */
whet_task wh_decoder_task(wh_decoder decoder);
/* The name of a weight that only this decoder has. */
const char *wh_decoder_landmark(wh_decoder decoder);
/* Puts a decoder on a classifier, in place of any that it has. False for FCN or DeepLabV3 on
 * a transformer. */
bool wh_set_decoder(wh_architecture *architecture, wh_decoder decoder);

/* Adds the input, the backbone, and the head with its outputs. */
void wh_build_architecture(whet_graph *graph, const wh_architecture *architecture,
                           const wh_variant *variant);

/* Adds the backbone alone, with the weights that come first in the whole architecture. */
void wh_build_backbone(wh_backbone *out, whet_graph *graph, whet_value *image,
                       const wh_architecture *architecture, const wh_variant *variant);

#define WH_IMAGENET_CLASS_COUNT 1000
/* Each is a WordNet id, a space and a name: "n01440764 tench". */
extern const char *const wh_imagenet_classes[WH_IMAGENET_CLASS_COUNT];

#endif
