/* The built-in architectures. They use the public builder and nothing else of the library. */
#ifndef WH_MODELS_MODELS_H
#define WH_MODELS_MODELS_H

#include "families.h"

typedef enum wh_segmenter {
    WH_NO_SEGMENTER,
    WH_FCN,
    WH_DEEPLAB_V3,
    WH_SEGMENTER_COUNT
} wh_segmenter;

/* In a segmenter, the names of the backbone's weights start with this. */
#define WH_BACKBONE_PREFIX "backbone."

typedef struct wh_architecture {
    char name[96];
    wh_backbone_builder *backbone;
    unsigned namings; /* a bit for each wh_naming that its weights are published under */
    wh_segmenter segmenter;
    wh_plan plan;
} wh_architecture;

/* The classifiers. Ends with an entry that has no name. */
extern const wh_architecture wh_architectures[];
/* More of them, which differ from one of those only in width, depth or input size. Ends likewise.
 */
extern const wh_architecture wh_other_sizes[];

/* Reads a name such as "resnet50", "fcn_resnet50" or "densenet121:growth=12,depths=4-4-4-4". */
bool wh_find_architecture(const char *name, wh_architecture *found);
/* "fcn" or "deeplabv3", alone or before an underscore. */
wh_segmenter wh_find_segmenter(const char *name);
/* Puts a segmenter on a classifier, in place of any that it has. False for a transformer, whose
 * tokens form a map only once the image's size is known. */
bool wh_set_segmenter(wh_architecture *architecture, wh_segmenter segmenter);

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
