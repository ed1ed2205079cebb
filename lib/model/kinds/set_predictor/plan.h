/* A set predictor's plan, from transformers' config.json. */
#ifndef WH_MODEL_SET_PREDICTOR_PLAN_H
#define WH_MODEL_SET_PREDICTOR_PLAN_H

#include "core/json.h"
#include "set_prediction.h"

typedef struct wh_set_family {
    const char *type;         /* transformers' model_type */
    const char *name;         /* in reports */
    const char *class_weight; /* the name of a tensor with a row for each class, */
    int extra_rows;           /* and this many more */
    whet_status (*read)(wh_set_plan *plan, const json_t *config);
    void (*build)(whet_graph *graph, const wh_set_plan *plan);
    /* How images are prepared where no processor says. */
    int width;
    int height;
    whet_fit fit;
    bool normalises;
} wh_set_family;

/* NULL for the config of any other model, or none. */
const wh_set_family *wh_set_family_of(const json_t *config);

/* The config of a published size, such as "dfine_nano"; NULL for any other name. */
whet_status wh_named_set_config(json_t **config, const char *name);

#endif
