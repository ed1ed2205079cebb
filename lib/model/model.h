/* A model: a source graph, its weights, and what it takes to use them on images. */
#ifndef WH_MODEL_MODEL_H
#define WH_MODEL_MODEL_H

#include "core/json.h"
#include "data/preprocess.h"
#include "formats/safetensors.h"
#include "graph/graph.h"
#include "models.h"

#include <pthread.h>
#include <whet/model.h>

#define WH_MAX_INPUTS 16
#define WH_MAX_CLASSES (1 << 20)

struct whet_model {
    atomic_int references;
    whet_graph *graph;                   /* its pool also holds the class names and `places` */
    const wh_architecture *architecture; /* NULL for a user's graph */
    wh_variant variant;                  /* of the architecture, as it was built */
    struct wh_onnx *onnx;                /* an imported model's document, or NULL */
    int adapter_rank;                    /* of its LoRA adapters, or 0 */
    whet_task task;
    const char **classes;
    size_t class_count;
    bool fine_tuned;
    bool untrained;        /* every weight is as it was initialised */
    json_t *source_config; /* a transformers model's, which is carried into what is saved */
    size_t *places;        /* for each of the graph's weights, its place in `tensors` */

    pthread_mutex_t lock; /* over the rest, which a caller may replace while predictors run */
    atomic_uint version;
    whet_preprocessing preprocessing;
    unsigned chosen_settings;   /* those that the caller changed, and the size once it set any */
    bool preprocessing_assumed; /* for a file that says nothing of it */
    bool size_is_open;          /* a new segmenter's, which fine-tuning takes from its data */
    wh_blob_list tensors; /* in the source file's order, with any that the graph does not use */
};

/* Takes the graph, even on failure. The model has no tensors and no classes yet. */
whet_status wh_model_begin(whet_model **out, whet_graph *graph, whet_task task);

/* Hands a model out if `status` is OK, and frees it if not. */
whet_status wh_model_finish(whet_model **out, whet_model *model, whet_status status);

/* Finds each of the graph's weights among the tensors, and checks its shape. */
whet_status wh_model_link(whet_model *model);

/* Gives every weight its initial values. */
whet_status wh_model_initialise(whet_model *model, uint64_t seed);
wh_blob *wh_initial_blob(const whet_value *weight, uint64_t seed);

/* Copies the names. With none, each class is named by its index. */
whet_status wh_model_set_classes(whet_model *model, const char *const *names, size_t count);

/* For a head that is only a placeholder: names that no data will have. */
whet_status wh_model_unname_classes(whet_model *model);

/* The index of a class, or the class count if there is no such class. */
size_t wh_model_find_class(const whet_model *model, const char *name);

/* A private copy that shares the weights as they are now. Its graph may have resized weights,
 * whose tensors the caller then replaces. */
whet_status wh_model_copy(whet_model **out, const whet_model *model, const wh_resize *resizes,
                          size_t count);

/* Likewise with another graph, which it takes even on failure. The caller links the tensors. */
whet_status wh_model_rebuild(whet_model **out, const whet_model *model, whet_graph *graph,
                             whet_task task);

static inline wh_blob *wh_model_blob(const whet_model *model, const whet_value *weight)
{
    return model->tensors.items[model->places[weight->slot]].blob;
}

/* Takes the blob. NULL stands for an allocation that failed. */
whet_status wh_model_replace(whet_model *model, const whet_value *weight, wh_blob *blob);

/* Finds a weight by name, and checks that the caller's array has its size. */
whet_status wh_model_find_sized(const whet_model *model, const char *name, const void *values,
                                size_t count, const whet_value **weight);

/* The graph's inputs, less a last one named "targets", which only its own loss reads. */
size_t wh_model_input_count(const whet_model *model);

/* ---- In head.c ---- */

/* The linear or convolution node that gives the graph's first output, perhaps resized; or NULL. */
const wh_node *wh_find_head(const whet_graph *graph);

/* Lists the weights and biases of the head and of any auxiliary head, with their shapes for this
 * many classes. */
#define WH_MAX_HEAD_WEIGHTS 4
size_t wh_head_resizes(const whet_graph *graph, size_t classes, wh_resize *resizes);

/* Whether a weight is outside the backbone. */
bool wh_is_in_head(const whet_model *model, const whet_value *weight);
bool wh_has_head(const whet_model *model);

/* The size of the first output's axis 1, or 0 where that is not known. */
size_t wh_output_classes(const whet_graph *graph);

/* The graph with its inputs' unknown batch and image sizes filled in. */
whet_status wh_model_sized_graph(whet_graph **out, const whet_model *model, int64_t batch_size);

/* ---- In architecture.c ---- */

/* A model of a built-in architecture, with no tensors and no classes yet. */
whet_status wh_model_build(whet_model **out, const wh_architecture *architecture,
                           const wh_variant *variant);

/* The same with random weights, from a name. */
whet_status wh_model_untrained(whet_model **out, const char *name, uint64_t seed);

/* Picks the architecture, unless one is named, and the naming that agree best with the tensors.
 * It takes the class count from them too, unless that is set. */
whet_status wh_recognise(const wh_blob_list *tensors, const char *name,
                         wh_architecture *architecture, wh_variant *variant);

/* Whether the tensors are those of a built-in segmenter, and not of a classifier. */
bool wh_holds_segmenter(const wh_blob_list *tensors);

/* A segmenter with a new head, on the backbone of a built-in classifier or of another segmenter. */
whet_status wh_attach_segmenter(whet_model **out, const whet_model *model, wh_segmenter segmenter,
                                uint64_t seed);

/* A classifier with a placeholder head, on a built-in network that has none. */
whet_status wh_attach_classifier(whet_model **out, const whet_model *model, whet_task task,
                                 uint64_t seed);

/* ---- In adapters.c ---- */

/* By a tensor's name. */
bool wh_is_adapter(const char *name);

/* Replaces a graph, which has the model's weights, with one that has adapters. */
whet_status wh_graph_add_adapters(whet_graph **graph, const whet_model *model, int rank);

/* A private copy, with any adapters added into the weights. */
whet_status wh_model_merged(whet_model **out, const whet_model *model);

/* Unless the rank is 0, replaces a model with one that has new adapters. */
whet_status wh_model_restore_adapters(whet_model **model, int rank, uint64_t seed);

/* ---- In open.c ---- */

/* A checkpoint is a model's tensors, more whose names start with this, and a JSON note that holds
 * the model's config. */
#define WH_STATE_PREFIX "whet/"

/* Reads a whole safetensors file. `note` is NULL unless it is a checkpoint. The caller releases
 * both, even after a failure. */
whet_status wh_read_weights(const char *path, wh_blob_list *tensors, json_t **note);

#endif
