/* Dense detection heads, which give a box from every position of a few feature maps: turning their
 * last layers' results into boxes, and a feature pyramid that puts one on any backbone. */
#ifndef WH_MODELS_DENSE_HEAD_H
#define WH_MODELS_DENSE_HEAD_H

#include "backbone.h"

#define WH_MAX_LEVELS 6

/* The names of a feature pyramid's weights, and of its head's, start with this. */
#define WH_PYRAMID_PREFIX "fpn."

/* How boxes are coded, and the one output in which the head's exporter gives them. */
typedef enum wh_dense_form {
    /* The centre's offset and the logarithm of the size, both in strides. The output is
     * [N, A, 5 + C]: those four, the objectness, and the classes' scores. */
    WH_YOLOX,
    /* The same with the centre and the size in pixels. */
    WH_YOLOX_DECODED,
    /* A distribution over each edge's distance, and no objectness. The output is [N, 4 + C, A]: the
     * centre and the size in pixels, and the classes' scores. */
    WH_YOLOV8
} wh_dense_form;

/* The last layers' results on one map, each [N, channels, H, W]. */
typedef struct wh_dense_level {
    whet_value *boxes;
    whet_value *objectness; /* NULL for YOLOv8's form */
    whet_value *classes;
} wh_dense_level;

typedef struct wh_dense_layers {
    wh_dense_form form;
    whet_value *image; /* [N, C, H, W] */
    wh_dense_level levels[WH_MAX_LEVELS];
    int count;
} wh_dense_layers;

/* Adds what the detection task reads as outputs, whose names start with WH_OWN_PREFIX. */
void wh_offer_dense_outputs(whet_graph *graph, const wh_dense_layers *layers);

/* The exporter's output, in the layers' form. */
whet_value *wh_exported_detections(whet_graph *graph, const wh_dense_layers *layers);

/* Adds a feature pyramid on the backbone, and a head of YOLOv8's form on that. */
wh_dense_layers wh_pyramid_head(whet_graph *graph, const wh_backbone *backbone, whet_value *image,
                                int64_t classes);

#endif
