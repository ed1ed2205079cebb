/* Whole tasks: fine-tune a model on a data set, and measure it on one. */
#ifndef WHET_FINETUNE_H
#define WHET_FINETUNE_H

#include <whet/dataset.h>
#include <whet/trainer.h>

WHET_BEGIN

typedef enum whet_stage {
    WHET_STAGE_TRAINING = 0,
    WHET_STAGE_EVALUATING = 1,
    WHET_STAGE_EPOCH_END = 2,
    WHET_STAGE_CALIBRATING = 3,  /* these two are whet_quantize's */
    WHET_STAGE_TRYING_LAYERS = 4 /* `done` and `total` then count layers */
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
    double miou; /* in place of top1, for segmentation */
    double map;  /* likewise for several labels, and detection: the mean average precision */
    double rate; /* of the latest step */
    double seconds_left; /* of the whole call */
    double score;        /* at an epoch's end, the metric that picks the best epoch */
    const char *metrics; /* then too, the epoch's line of metrics.jsonl; otherwise NULL */
} whet_progress;

/* Called on the caller's thread. Return false to end the call with WHET_CANCELLED; fine-tuning with
 * a directory saves a checkpoint first. */
typedef bool (*whet_progress_callback)(void *user, const whet_progress *progress);

typedef enum whet_schedule {
    WHET_SCHEDULE_COSINE = 0,
    WHET_SCHEDULE_CONSTANT = 1,
    WHET_SCHEDULE_STEP = 2,      /* times `gamma` after each of the `milestones` */
    WHET_SCHEDULE_POLYNOMIAL = 3 /* the share of steps left, to the `power` */
} whet_schedule;

/* What becomes of the images that do not fill an epoch's last batch. */
typedef enum whet_last_batch {
    WHET_LAST_BATCH_KEEP = 0,
    WHET_LAST_BATCH_DROP = 1,
    WHET_LAST_BATCH_ROLL = 2, /* they start the next epoch's first batch */
    /* The default: kept, but if they are very few, the last two batches are made even. */
    WHET_LAST_BATCH_AUTO = 3
} whet_last_batch;

/* A large JPEG decodes several times faster at 1/2, 1/4 or 1/8 of its size. It is never reduced
 * below the model's input, but the pixels then differ a little from those that prediction sees. */
typedef enum whet_decoding {
    WHET_DECODING_AUTO = 0, /* reduced for random crops only */
    WHET_DECODING_EXACT = 1,
    WHET_DECODING_REDUCED = 2
} whet_decoding;

typedef struct whet_finetune_options {
    size_t struct_size;
    int epochs;     /* 0 (the default): 10, or 30 for detection and regression */
    int batch_size; /* 0 (the default): 32, or 8 for segmentation and detection */
    whet_schedule schedule;
    double warmup; /* the share of all steps over which the rate rises linearly */
    whet_head head;
    /* For detection, a random scale and shift. When off, images are fitted as for prediction.
     * Regression takes crops or flips only if `given` names them. */
    bool random_crop;
    double crop_area; /* the least share of an image that a random crop keeps */
    bool random_flip; /* left to right */
    uint64_t seed;    /* for the new head, the order of images and their augmentation */
    const whet_trainer_options *trainer;
    whet_progress_callback progress;
    void *progress_user;

    const int *milestones; /* in epochs. NULL: after a half and after three quarters of them */
    size_t milestone_count;
    double gamma;
    double power;
    whet_last_batch last_batch;
    int accumulate; /* batches to a step */
    int patience;   /* stop after this many epochs without a better validation score; 0: never */
    bool keep_last; /* give the last epoch's model, not the one that validated best */

    /* Where the model, checkpoint.safetensors, metrics.jsonl and report.html go. NULL: nowhere.
     * One that already holds any of them is an error, unless `overwrite` or `resume` is set. It is
     * locked during the call. */
    const char *directory;
    bool overwrite; /* the old run's files are removed before the first step */
    /* Go on from the directory's checkpoint. Options that are at their defaults, and not named in
     * `given`, take its values. Only those that change no step, and `epochs`, may differ. */
    bool resume;
    /* With both 0, a checkpoint follows an epoch once 30 seconds have passed since the last. */
    int checkpoint_epochs;
    int checkpoint_steps;

    whet_decoding decoding;
    /* The most bytes of decoded images to keep between epochs: 512 MiB by default, 0 for none. It
     * changes no result. */
    size_t image_cache;

    /* "balanced", or weights by name such as "scratch=5,dent=2", where the others get 1. It stands
     * in place of the trainer's list of weights. */
    const char *class_weights;
    /* The options that were chosen on purpose, even if at their default values, with commas
     * between: "optimizer,warmup,size". The names are the fields', or the command's. */
    const char *given;
    /* With WHET_CANCELLED, still hand over a model to free: the best so far, or before any
     * validation the latest. */
    bool model_on_cancel;

    /* These two are negative by default, which is 0.5 and 1 for detection with random_crop, and
     * otherwise 0. The share of samples that are a mosaic of four images, until the last fifth of
     * the epochs; only detection has them. */
    double mosaic;
    double colour_jitter; /* how much brightness, contrast, saturation and hue vary: 0 to 2 */

    /* Each class gets an equal share of every epoch. An image counts under its rarest class. */
    bool balanced_sampling;

    /* More augmentation, all off by default. Masks and boxes move with the pixels. */
    bool flip_vertical;
    bool quarter_turns;
    double rotation; /* the most, either way, in degrees: up to 180 */
    double shift;    /* the most, as a share of the input's width and height: up to 0.5 */
    /* Each varies by a factor of up to 1 plus this, either way. Negative (the default): as
     * colour_jitter has it. */
    double brightness;
    double contrast;

    /* What picks the best epoch, such as "macro_f1" or "val_loss". NULL: the task's own score. */
    const char *best_metric;

    /* For anomalies: the share of good images that may pass the threshold. 0.05 by default. */
    double false_alarm_rate;
} whet_finetune_options;

WHET_API void whet_finetune_options_init(whet_finetune_options *options, size_t size);

/* Adapts the model to the data's task and classes, trains, and returns a new model. Reasons to
 * distrust the result go to the device's log, as warnings. */
WHET_API whet_status whet_finetune(whet_model **out, const whet_model *model,
                                   const whet_dataset *data, whet_device *device,
                                   const whet_finetune_options *options);

typedef struct whet_evaluate_options {
    size_t struct_size;
    whet_split split; /* validation by default */
    int batch_size;   /* 0 (the default): 32, or 8 for segmentation and detection */
    whet_progress_callback progress;
    void *progress_user;
    whet_decoding decoding;
    const char *directory; /* where report.html goes. NULL: nowhere */
} whet_evaluate_options;

WHET_API void whet_evaluate_options_init(whet_evaluate_options *options, size_t size);

/* JSON: split, count and loss; top1, top5, top_k and balanced_accuracy, or miou and pixel_accuracy,
 * or map, and for detection the figures in docs/detection.md; macro_f1; or for regression r2, mae
 * and rmse, which its classes have too; or for anomalies auroc, pixel_auroc and threshold;
 * baseline, the score of always giving the commonest answer; classes: [{label, count, precision,
 * recall}], with iou or average_precision; confusion: a row per true class, in the order of
 * `classes`; mistakes: [{file, loss, true, predicted}], worst first; and warnings. The data's
 * classes are found in the model by name. Free with whet_text_free.
 */
WHET_API whet_status whet_evaluate(char **json, whet_model *model, const whet_dataset *data,
                                   whet_device *device, const whet_evaluate_options *options);

/* Reads a number, such as "top1", from the JSON of whet_evaluate, of whet_progress's `metrics`, or
 * of any other report. With a `label`, it is that class's own, such as its "recall". One that could
 * not be measured is NaN. An unknown name is an error that lists those that there are. */
WHET_API whet_status whet_metric(double *value, const char *report, const char *name,
                                 const char *label);

WHET_END

#endif
