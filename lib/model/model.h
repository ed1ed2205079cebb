/* A model: a source graph, its weights, and what it takes to use them on images. */
#ifndef WH_MODEL_MODEL_H
#define WH_MODEL_MODEL_H

#include "core/json.h"
#include "core/os/thread.h"
#include "data/transform/preprocess.h"
#include "formats/safetensors.h"
#include "graph/graph.h"
#include "model/kinds/kind.h"
#include "models.h"
#include "tasks/task.h"

#include <whet/model.h>

#define WH_MAX_INPUTS 16
#define WH_MAX_CLASSES (1 << 20)

/* What one of a regression's values is standardised by. model/scales.h says where. */
typedef struct wh_scale {
    float mean;
    float deviation;
    bool is_new; /* its row of the head has learnt nothing */
} wh_scale;

struct whet_model {
    atomic_int references;
    const wh_model_kind *kind;
    whet_graph *graph;                   /* its pool also holds the class names and `places` */
    const wh_architecture *architecture; /* NULL unless it is built in */
    wh_variant variant;                  /* of the architecture, as it was built */
    void *source;       /* what its kind makes its graphs from, shared with its copies; or NULL */
    bool channels_last; /* the graph takes images as [N, H, W, C] */
    bool quantized;
    int adapter_rank; /* of its LoRA adapters, or 0 */
    whet_task task;
    const char **classes;
    size_t class_count;
    const wh_scale *scales; /* by class, in the graph's pool; or NULL */
    const char *warning;    /* a doubt that opening it left, as static text; or NULL */
    bool fine_tuned;
    double threshold;      /* of boxes or of anomalies, from a validation; or 0 */
    json_t *novelty;       /* a fine-tuned classifier's, as model/novelty.h says; or NULL */
    bool untrained;        /* every weight is as it was initialised */
    json_t *source_config; /* a transformers model's, which is carried into what is saved */
    json_t *files;  /* those that it was opened from, for wh_is_noted; never changed. Or NULL */
    size_t *places; /* for each of the graph's weights, its place in `tensors` */

    wh_mutex lock; /* over the rest, which a caller may replace while predictors run */
    atomic_uint version;
    whet_preprocessing preprocessing;
    /* A WH_SETTING bit for each that the caller changed. Any change counts as choosing the size. */
    unsigned chosen_settings;
    bool preprocessing_assumed; /* for a file that says nothing of it */
    bool size_is_open;          /* a new decoder's, which fine-tuning takes from its data */
    bool size_is_unchanged;     /* it was open, and the preprocessing was set with that same size */
    wh_blob_list tensors; /* in the source file's order, with any that the graph does not use */
};

/* Takes the graph, even on failure. The model has no tensors and no classes yet. */
whet_status wh_model_begin(whet_model **out, const wh_model_kind *kind, whet_graph *graph,
                           whet_task task);

/* Hands a model out if `status` is OK, and frees it if not. */
whet_status wh_model_finish(whet_model **out, whet_model *model, whet_status status);

/* Finds each of the graph's weights among the tensors, and checks its shape. */
whet_status wh_model_link(whet_model *model);

/* Gives every weight its initial values. */
whet_status wh_model_initialise(whet_model *model, uint64_t seed);
wh_blob *wh_initial_blob(const whet_value *weight, uint64_t seed);

/* Appends a tensor for each weight from this place in the graph's list on, with initial values. */
whet_status wh_model_add_initial_tensors(whet_model *model, size_t first, uint64_t seed);

/* Copies the names. With none, each class is named by its index. */
whet_status wh_model_set_classes(whet_model *model, const char *const *names, size_t count);

/* For weights that do not name their classes: ImageNet's names for 1000, and else their indices. */
whet_status wh_model_set_default_classes(whet_model *model, size_t count);

/* Gives the classes of a placeholder head a name that no data will have, so that none is kept. */
whet_status wh_model_unname_classes(whet_model *model);

/* For a model with ImageNet-1k's head, the class of a WordNet id such as "n01440764", or of an
 * index such as "7" or "007". Otherwise the class count. */
size_t wh_model_find_imagenet_class(const whet_model *model, const char *name);

/* Whether the path leads, through links too, to a file that the model was opened from: its weights,
 * index, shards, configs, graph or external data. A model that is made from another inherits them.
 */
bool wh_model_came_from(const whet_model *model, const char *path);

/* Release 0.1.0 kept all of a head's numbered classes, and made a single map two. If a checkpoint's
 * tensors have such a head, this replaces `adapted`, which was made from `source`, to suit them. */
whet_status wh_model_suit_checkpoint(whet_model **adapted, const whet_model *source,
                                     const wh_blob_list *saved);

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

/* The size of the first output's axis of classes, or 0 where that is not known. */
size_t wh_output_classes(const whet_graph *graph);

/* Whether it is a segmenter whose one map holds the log-odds of its second class. */
static inline bool wh_has_single_map(const whet_model *model)
{
    return wh_labels_pixels(model->task) && model->class_count == 2 &&
           wh_output_classes(model->graph) == 1;
}

static inline bool wh_has_unet(const whet_model *model)
{
    return wh_find_weight(model->graph, wh_decoder_landmark(WH_UNET)) != NULL;
}

/* The graph with its inputs' unknown batch and image sizes filled in. */
whet_status wh_model_sized_graph(whet_graph **out, const whet_model *model, int64_t batch_size);

/* A source graph for a batch of images of the model's size, and the feature maps in it, for the
 * caller to add a head to. Its inputs and weights have the names that they have in the model's
 * graph. It may also hold the old head, and outputs. The model must have no adapters. */
whet_status wh_model_backbone(whet_graph **out, wh_backbone *backbone, const whet_model *model,
                              int64_t batch_size);

/* Whether it has a last layer with a row per class, which can be replaced. */
static inline bool wh_has_head(const whet_model *model)
{
    return model->kind->has_head(model);
}

/* Whether a weight is outside the backbone. */
static inline bool wh_is_in_head(const whet_model *model, const whet_value *weight)
{
    return model->kind->is_in_head(model, weight);
}

/* The value of the model's graph that the head's last layer reads, or NULL. */
static inline const whet_value *wh_head_input(const whet_model *model)
{
    return model->kind->head_input(model);
}

static inline double wh_model_threshold(const whet_model *model)
{
    return model->threshold > 0 ? model->threshold : 0.3;
}

static inline bool wh_is_own_output(const char *name)
{
    return strncmp(name, WH_OWN_PREFIX, strlen(WH_OWN_PREFIX)) == 0;
}

/* Makes a preprocessing that crops suit a task whose targets are of the whole image: masks,
 * boxes, measurements or anomalies. */
void wh_keep_whole_image(whet_preprocessing *preprocessing, whet_task task);

/* An anomaly detector's size does not follow its data. If it is open, this gives it the usual one,
 * in whole patches of this size. */
void wh_settle_anomaly_size(whet_model *model, int patch);

static inline whet_status wh_refuse_if_quantized(const whet_model *model)
{
    return model->quantized ? WH_FAIL(WHET_UNSUPPORTED,
                                      "the model is quantized, so it cannot be trained or given "
                                      "another head; fine-tune the original, and quantize that")
                            : WHET_OK;
}

/* An error if its fit is tiles, and its task cannot join their results. */
whet_status wh_check_tiling(const whet_model *model);

/* An error for a detector that is to have a task without boxes. */
whet_status wh_check_keeps_boxes(const whet_model *model, whet_task task);

/* Whether an output of the model's graph is for whet's own use, and not for users to see. */
static inline bool wh_is_hidden_output(const whet_model *model, const char *name)
{
    return model->kind->hides_output && model->kind->hides_output(name);
}

/* After an output's name, it names how many of that output's rows a suppression filled. */
#define WH_COUNT_SUFFIX "/whet.count"

#endif
