/* What differs between a built-in, a user-built and an imported model, as a table of functions.
 * Each kind fills it in a file of its own: built_in.c, user_built.c and imported.c. */
#ifndef WH_MODEL_KIND_H
#define WH_MODEL_KIND_H

#include "backbone.h"
#include "core/json.h"
#include "graph/graph.h"

#include <whet/model.h>

struct wh_specialisation;

/* A head for other classes. */
typedef struct wh_head_change {
    size_t classes;
    size_t kept; /* the first of them are this many of the old head's, with their weights */
    uint64_t seed;
    /* Where none is kept: for each class, the old one whose weights it starts from, or a number
     * past those. May be NULL. */
    const int32_t *starts;
    float bias; /* what a new class's starts at, if not 0 */
} wh_head_change;

/* The tensors of a head that is one layer. */
typedef struct wh_head_layer {
    const whet_value *weight;
    int axis;               /* of the weight's classes */
    const whet_value *bias; /* NULL unless it has one, which is added as it is */
} wh_head_layer;

typedef struct wh_model_kind {
    const char *name; /* stands for the architecture in reports. NULL if the model has its own */
    /* Its caller has the code that builds the graph. So it can be saved without one, and whet knows
     * nothing of how its weights were trained. */
    bool is_user_built;

    /* ---- The graph ---- */

    /* A source graph for images of this [N, C, H, W], with the model's weights in their order. */
    whet_status (*sized_graph)(whet_graph **out, const whet_model *model, const wh_shape *images);
    /* As wh_specialise, for the model's graph. Only that graph's outputs, and the value that
     * `head_input` gives, are sure to be mapped. */
    whet_value **(*specialise)(whet_graph *graph, const whet_model *model,
                               const struct wh_specialisation *how);
    /* A source graph for such images, and the feature maps in it. See wh_model_backbone. */
    whet_status (*backbone)(whet_graph **out, wh_backbone *backbone, const whet_model *model,
                            const wh_shape *images);

    /* ---- The head ---- */

    bool (*has_head)(const whet_model *model);
    bool (*is_in_head)(const whet_model *model, const whet_value *weight);
    const whet_value *(*head_input)(const whet_model *model);
    /* For a model with a head for whole images. May be NULL where no model has one. */
    wh_head_layer (*head_layer)(const whet_model *model);
    /* A copy with new tensors for the layers that have a row per class. The caller names them. */
    whet_status (*resize_head)(whet_model **out, const whet_model *model,
                               const wh_head_change *change);
    /* A model whose head has the form that the task needs. */
    whet_status (*retask)(whet_model **out, const whet_model *model, whet_task task, uint64_t seed);

    /* Whether whet added an output of this name for its own use. May be NULL. */
    bool (*hides_output)(const char *name);

    /* ---- For a kind whose models have a `source`. Otherwise these are NULL. ---- */

    void (*retain_source)(void *source);
    void (*release_source)(void *source);
    /* An input's shape in the source, where the model's graph has that of one sample. */
    wh_shape (*declared_shape)(const whet_model *model, size_t input);
    /* The source without its weights, for a checkpoint. NULL if memory ran out. */
    json_t *(*outline)(const whet_model *model);
} wh_model_kind;

#endif
