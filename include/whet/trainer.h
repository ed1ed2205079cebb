/* Trainers: training one step at a time, on batches that the caller brings. */
#ifndef WHET_TRAINER_H
#define WHET_TRAINER_H

#include <whet/device.h>
#include <whet/model.h>

WHET_BEGIN

typedef struct whet_trainer whet_trainer;

typedef enum whet_optimizer { WHET_OPTIMIZER_ADAMW = 0, WHET_OPTIMIZER_SGD = 1 } whet_optimizer;

typedef struct whet_trainer_options {
    size_t struct_size;
    whet_optimizer optimizer;
    double rate; /* negative (the default): one that suits the model, and what is frozen */
    /* The head learns this many times faster. Negative (the default): 10, or 100 where a whole
     * transformer is trained at AdamW's default rate. */
    double head_rate_factor;
    double weight_decay; /* negative (the default): one that suits the optimizer */
    bool decay_vectors;  /* decay biases and normalisation scales too */
    double momentum;     /* SGD's momentum, or AdamW's first beta */
    double beta2;        /* AdamW only */
    double epsilon;      /* AdamW only */
    double loss_scale;   /* where fp16's dynamic loss scale starts */
    /* What not to train: "backbone" (all but the head), or a comma list of layers or
     * parameters such as "conv1,bn1,layer1". NULL trains everything. */
    const char *freeze;
    void *stream;     /* a cudaStream_t that orders the work; NULL: a stream of the trainer's own */
    bool nesterov;    /* SGD only */
    double clip_norm; /* a gradient with a larger norm is scaled down to it; 0: none is */
    double label_smoothing;
    /* What each of the model's classes counts for in the loss; with several labels, what its
     * positives do. NULL: all alike. */
    const float *class_weights;
    size_t class_weight_count;
    double aux_weight; /* of the loss on an output named "aux_logits" */
    /* Above 0, snapshots hold a moving average of the weights. Its decay at update t, from 1, is
     * the smaller of this and t / (t + 9). */
    double ema_decay;
    uint64_t seed;        /* for dropout and stochastic depth */
    bool sync_batch_norm; /* replicas share their statistics, as if the batch were on one device */
    /* Segmentation adds this much of the Dice loss. Negative (the default): 1 with tiles or a
     * U-Net, and otherwise 0.
     */
    double dice_weight;
    /* Above 0, the cross-entropy of classification or segmentation becomes the focal loss. */
    double focal_gamma;
} whet_trainer_options;

WHET_API void whet_trainer_options_init(whet_trainer_options *options, size_t size);

/* Either images, prepared as for prediction, or one tensor per input of the graph. Host memory may
 * be reused as soon as a call returns; device memory once the trainer's stream has passed it.
 * A device list splits the batch. Among several processes each gives its own part, which may be
 * empty: no images, or tensors and targets whose shape[0] is 0. */
typedef struct whet_batch {
    size_t struct_size;
    const whet_image *images;
    size_t image_count;
    const whet_tensor *inputs;
    size_t input_count;
    const whet_tensor *targets; /* as whet_task says; NULL when the graph's own loss takes none */
    int64_t ignore_label;       /* a target with this value does not count; -1 by default */
} whet_batch;

WHET_API void whet_batch_init(whet_batch *batch, size_t size);

typedef struct whet_step {
    size_t struct_size;
    double loss;          /* the mean over the step's batches so far */
    double gradient_norm; /* of the latest update */
    double loss_scale;    /* for the next step */
    bool skipped; /* the latest update met a gradient that is not finite, and changed nothing */
} whet_step;

WHET_API void whet_step_init(whet_step *step, size_t size);

/* The trainer works on its own copy of the model's weights. */
WHET_API whet_status whet_trainer_create(whet_trainer **out, const whet_model *model,
                                         whet_device *device, const whet_trainer_options *options);
WHET_API void whet_trainer_free(whet_trainer *trainer);

/* Forward, backward and update. With a NULL `step`, it may return before a GPU has finished.
 * Otherwise it gives WHET_DIVERGED, and names the first node whose result is not finite, once three
 * updates in a row were skipped and a lower loss scale cannot help. */
WHET_API whet_status whet_trainer_step(whet_trainer *trainer, const whet_batch *batch,
                                       whet_step *step);

/* A step in two halves: add the gradients of any number of batches, then apply their mean. */
WHET_API whet_status whet_trainer_accumulate(whet_trainer *trainer, const whet_batch *batch,
                                             whet_step *step);
WHET_API whet_status whet_trainer_update(whet_trainer *trainer, whet_step *step);

/* Applies from the next update. Nothing is recompiled. */
WHET_API whet_status whet_trainer_set_rate(whet_trainer *trainer, double rate);

/* The graph's first output for the latest batch, in host memory, until the trainer's next call. */
WHET_API whet_status whet_trainer_logits(whet_trainer *trainer, whet_tensor *logits);

/* Parameters and buffers by name, in plain layout; `count` must be the element count. */
WHET_API whet_status whet_trainer_read(whet_trainer *trainer, const char *name, float *values,
                                       size_t count);
WHET_API whet_status whet_trainer_write(whet_trainer *trainer, const char *name,
                                        const float *values, size_t count);

/* The mean gradient that this process has accumulated since the last update. */
WHET_API whet_status whet_trainer_read_gradient(whet_trainer *trainer, const char *name,
                                                float *values, size_t count);

/* A new model with the current weights. */
WHET_API whet_status whet_trainer_snapshot(whet_model **out, whet_trainer *trainer);

/* A checkpoint: one file with all of a trainer's state, which replaces any older one whole or not
 * at all. whet_model_open reads the model in it. It loads, on any device, into a trainer of the
 * same model, optimizer and frozen layers. */
WHET_API whet_status whet_trainer_save(whet_trainer *trainer, const char *path);
WHET_API whet_status whet_trainer_load(whet_trainer *trainer, const char *path);

WHET_END

#endif
