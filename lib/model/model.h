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
    wh_naming naming;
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

/* The index of a class, or the class count if there is no such class. */
size_t wh_model_find_class(const whet_model *model, const char *name);

/* A private copy that shares the weights as they are now. Its graph may have resized weights,
 * whose tensors the caller then replaces. */
whet_status wh_model_copy(whet_model **out, const whet_model *model, const wh_resize *resizes,
                          size_t count);

static inline wh_blob *wh_model_blob(const whet_model *model, const whet_value *weight)
{
    return model->tensors.items[model->places[weight->slot]].blob;
}

/* Takes the blob. NULL stands for an allocation that failed. */
whet_status wh_model_replace(whet_model *model, const whet_value *weight, wh_blob *blob);

/* Finds a weight by name, and checks that the caller's array has its size. */
whet_status wh_model_find_sized(const whet_model *model, const char *name, const void *values,
                                size_t count, const whet_value **weight);

/* The linear or convolution node that gives the graph's first output, or NULL. */
const wh_node *wh_find_head(const whet_graph *graph);

/* Lists the head's weight and bias, as far as it has them, with their shapes for this many classes.
 */
size_t wh_head_resizes(const whet_graph *graph, size_t classes, wh_resize *resizes);

/* The size of the first output's axis 1, or 0 where that is not known. */
size_t wh_output_classes(const whet_graph *graph);

/* The graph with its inputs' unknown batch and image sizes filled in. */
whet_status wh_model_sized_graph(whet_graph **out, const whet_model *model, int64_t batch_size);

#endif
