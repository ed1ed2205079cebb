/* Whole tasks: fine-tune a model on a data set, and measure it on one. */
#ifndef WHET_FINETUNE_H
#define WHET_FINETUNE_H

#include <whet/dataset.h>
#include <whet/trainer.h>

WHET_BEGIN

typedef enum whet_stage {
    WHET_STAGE_TRAINING = 0,
    WHET_STAGE_EVALUATING = 1,
    WHET_STAGE_EPOCH_END = 2
} whet_stage;

/* Made by whet, which may add fields at the end. A figure that is not known is NaN. */
typedef struct whet_progress {
    whet_stage stage;
    int epoch; /* from 1 */
    int epochs;
    size_t done; /* images of this stage in this epoch */
    size_t total;
    double loss;         /* the mean training loss of this epoch so far */
    double images_per_s; /* of this stage; of training at an epoch's end */
    double top1;         /* on the validation split, at an epoch's end */
    double validation_loss;
} whet_progress;

/* Called on the caller's thread. Return false to end the call with WHET_CANCELLED. */
typedef bool (*whet_progress_callback)(void *user, const whet_progress *progress);

typedef enum whet_schedule { WHET_SCHEDULE_COSINE = 0, WHET_SCHEDULE_CONSTANT = 1 } whet_schedule;

typedef struct whet_finetune_options {
    size_t struct_size;
    int epochs;
    int batch_size;
    whet_schedule schedule;
    double warmup; /* the share of all steps over which the rate rises linearly */
    whet_head head;
    bool random_crop; /* when off, training images are fitted as for prediction */
    double crop_area; /* the least share of an image that a random crop keeps */
    bool random_flip; /* left to right */
    uint64_t seed;    /* for the new head, the order of images and their augmentation */
    const whet_trainer_options *trainer;
    whet_progress_callback progress;
    void *progress_user;
} whet_finetune_options;

WHET_API void whet_finetune_options_init(whet_finetune_options *options, size_t size);

/* Adapts the model's head to the data's classes, trains, and returns a new model. */
WHET_API whet_status whet_finetune(whet_model **out, const whet_model *model,
                                   const whet_dataset *data, whet_device *device,
                                   const whet_finetune_options *options);

typedef struct whet_evaluate_options {
    size_t struct_size;
    whet_split split; /* validation by default */
    int batch_size;
    whet_progress_callback progress;
    void *progress_user;
} whet_evaluate_options;

WHET_API void whet_evaluate_options_init(whet_evaluate_options *options, size_t size);

/* JSON: count, loss, top1, top5, and classes: [{label, count, top1}]. The data's classes are found
 * in the model by name. Free with whet_text_free. */
WHET_API whet_status whet_evaluate(char **json, whet_model *model, const whet_dataset *data,
                                   whet_device *device, const whet_evaluate_options *options);

WHET_END

#endif
