/* Detectors that predict a set, with one box for each query: DETR and D-FINE, under transformers'
 * tensor names. */
#ifndef WH_MODELS_SET_PREDICTION_H
#define WH_MODELS_SET_PREDICTION_H

#include "families.h"

enum {
    WH_HGNET_STAGES = 4,
    WH_MAX_SET_LAYERS = 24,
    WH_MAX_SET_WIDTH = 2048,
    WH_MAX_SET_POINTS = 32,
    WH_MAX_SET_BINS = 256
};

typedef struct wh_transformer_plan {
    int width;
    int layers;
    int heads;
    int hidden; /* of the feed-forward layer */
} wh_transformer_plan;

/* HGNetV2. A light stage has depthwise convolutions. */
typedef struct wh_hgnet_plan {
    int stem[3]; /* the channels of the image, inside the stem, and after it */
    int middle[WH_HGNET_STAGES];
    int out[WH_HGNET_STAGES];
    int blocks[WH_HGNET_STAGES];
    int layers[WH_HGNET_STAGES];
    int kernel[WH_HGNET_STAGES];
    int light[WH_HGNET_STAGES];
    int affine; /* a learnt scale and shift follow each activation */
} wh_hgnet_plan;

typedef struct wh_set_plan {
    int64_t classes;
    int queries;
    wh_transformer_plan encoder;
    wh_transformer_plan decoder;
    double dropout;
    int auxiliary; /* earlier layers have losses too */
    int frozen_norms;

    /* DETR */
    wh_plan resnet;
    wh_naming naming;
    int dilated; /* the last stage keeps a stride of 16 */

    /* D-FINE */
    wh_hgnet_plan hgnet;
    int levels;
    int points[WH_HGNET_STAGES]; /* that a head samples on each level */
    double expansion;            /* of the width inside the encoder's blocks */
    double depth;                /* multiplies their three repeats */
    double offset_scale;
    int bins; /* of an edge's distribution, less one */
    double reg_scale;
    double up;
    int top_shares; /* the largest of each distribution, by which a box's quality is judged */
    int quality_width;
    int denoising; /* the weights have an embedding for that, which whet keeps but does not train */
} wh_set_plan;

/* Each adds the input, transformers' outputs "logits" and "pred_boxes", and before those what the
 * detection task reads. */
void wh_build_detr(whet_graph *graph, const wh_set_plan *plan);
void wh_build_dfine(whet_graph *graph, const wh_set_plan *plan);

/* D-FINE's parts. The second gives a map for each level, from the finest on. */
void wh_build_hgnet(wh_backbone *out, whet_graph *graph, whet_value *image,
                    const wh_set_plan *plan);
void wh_dfine_encoder(whet_value **maps, whet_graph *graph, const wh_backbone *backbone,
                      const wh_set_plan *plan);

/* An element of one of D-FINE's buffers that only repeats a setting; 0 for any other tensor. */
float wh_dfine_setting(const wh_set_plan *plan, const char *name, int64_t index);

#endif
