/* config.json: reading timm's, transformers' and whet's own, and writing one that all three read.
 */
#ifndef WH_MODEL_CONFIG_H
#define WH_MODEL_CONFIG_H

#include "model/model.h"

#define WH_FORMAT_VERSION 1

enum { WH_PILLOW_BILINEAR = 2, WH_PILLOW_BICUBIC = 3 };

/* Each list is in the order of its enum, and ends with NULL. */
extern const char *const wh_fit_names[], *const wh_timm_fit_names[], *const wh_filter_names[],
                                                                         *const wh_channel_names[];

/* What a config says. Its strings belong to the JSON that it was read from. */
typedef struct wh_config {
    const char *architecture; /* NULL: not stated */
    bool own_graph;
    bool from_transformers;
    bool from_whet;
    bool fine_tuned;
    double threshold;     /* 0: not stated */
    const json_t *scales; /* a regression's, or NULL */
    bool scales_are_folded;
    const json_t *novelty; /* a classifier's, or NULL */
    const json_t *outline; /* a checkpoint's ONNX graph, or NULL */
    int adapter_rank;
    int heads;         /* a transformer's; 0: not stated */
    float epsilon;     /* of its norms; likewise */
    int image_size[2]; /* the height and width that its positions were learnt for; likewise */
    bool pools_by_mean;
    whet_task task;
    size_t class_count;   /* 0: not stated */
    const char **classes; /* NULL: not named. For the caller to free */
    bool has_preprocessing;
    bool lacks_processor; /* so the preprocessing is only its model type's usual one */
    whet_preprocessing preprocessing;
} wh_config;

/* `processor` is transformers' preprocessor_config.json. Either JSON may be NULL. */
whet_status wh_config_read(wh_config *config, json_t *json, json_t *processor);

/* Each is NULL when memory ran out. The model must be a private copy. */
json_t *wh_saved_config_json(const whet_model *model);
json_t *wh_config_json(const whet_model *model); /* a checkpoint's: with any imported graph */
json_t *wh_processor_json(const whet_model *model);
json_t *wh_preprocessing_json(const whet_preprocessing *preprocessing);

#endif
