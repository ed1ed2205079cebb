/* The task table. A row holds all that differs between tasks, so the loader, the trainer, the
 * predictor, evaluation and the report call the row and never ask which task it is. */
#ifndef WH_TASKS_TASK_H
#define WH_TASKS_TASK_H

#include "core/json.h"
#include "tasks/tally.h"

#include <whet/model.h>

enum { WH_MAX_TASKS = 16 };

/* The most outputs that a task adds to a model's own, and that it reads from the model's head. */
enum { WH_MAX_TASK_OUTPUTS = 6, WH_MAX_HEAD_OUTPUTS = 24 };

typedef enum wh_task_head {
    WH_NO_HEAD,
    WH_IMAGE_HEAD, /* logits [N, C] */
    WH_PIXEL_HEAD, /* logits [N, C, H, W] */
    WH_BOX_HEAD,   /* logits [N, boxes, C], and the other outputs in tasks/detect/heads.h */
    WH_PATCH_HEAD  /* a heat map [N, 1, H, W] and a score [N], from a memory bank of patches */
} wh_task_head;

/* What a task's nodes read: the head's outputs, such as "logits"; "deviations", where the model
 * scales its values; and any targets. */
typedef struct wh_task_values {
    int64_t height; /* of the input */
    int64_t width;
    size_t count;
    wh_named_value items[WH_MAX_HEAD_OUTPUTS + WH_MAX_TARGETS];
} wh_task_values;

/* NULL if there is none, as after a failure of the graph. */
whet_value *wh_task_value(const wh_task_values *values, const char *name);

typedef struct wh_loss_options {
    int64_t ignore_label;
    double smoothing;
    whet_value *class_weights; /* [C], or NULL */
    double dice_weight;
    double focal_gamma;
} wh_loss_options;

/* What a predictor computed: a tensor for each of the graph's named outputs. */
typedef struct wh_named_tensors {
    const whet_graph *graph; /* NULL for none */
    const whet_tensor *tensors;
    bool is_stitched; /* they are of one image, and were joined from those of its tiles */
} wh_named_tensors;

whet_status wh_tensor_named(const wh_named_tensors *outputs, const char *name, whet_tensor *tensor);

/* WHET_DIVERGED, with the causes that results which are not finite can have. */
whet_status wh_not_finite(const char *symptom);

/* One image's truth, with any mask, beside a predictor's result for it alone. */
typedef struct wh_compared_image {
    wh_annotation truth;
    wh_named_tensors outputs;
    wh_affine fit; /* from the image to what the outputs describe */
    wh_scratch *scratch;
} wh_compared_image;

/* A metric's key in JSON, and what the report calls it. */
typedef struct wh_metric {
    const char *key;
    const char *title;
} wh_metric;

/* Packed RGB pixels to draw on, which start as a thumbnail of the image. */
typedef struct wh_canvas {
    uint8_t *pixels;
    int width;
    int height;
    wh_scratch *scratch;
    double threshold; /* the evaluation's, for a task that has one */
} wh_canvas;

enum { WH_MOST_MISTAKES = 18, WH_LARGEST_PICTURE = 320 };

/* How the report shows a task. Each of the worst validation images comes with its true and its
 * predicted answer, in words or as pictures. */
typedef struct wh_task_report {
    const char *counted;    /* heads the column of each class's count */
    wh_metric class_metric; /* a column after precision and recall; may be left out */
    size_t most_mistakes;   /* from 1 to WH_MOST_MISTAKES */
    /* NULL if any image may be shown. */
    bool (*is_mistake)(const wh_tally *tally, size_t sample);
    bool shows_near_misses; /* the gallery is filled up with the images that were nearly wrong */
    /* How many things are wrong in an image. Where it is left out, the loss tells the worst. */
    double (*errors)(const wh_tally *tally, size_t sample);
    /* An array of strings, or NULL if memory ran out. Left out where pictures say it all. */
    json_t *(*words)(const wh_tally *tally, size_t sample, bool predicted);
    /* For a plot of each class: a sample's true number as x, and its predicted one as y. False
     * where it has none. May be left out. */
    bool (*point)(wh_point *point, const wh_tally *tally, size_t sample, size_t class);
    /* What the pictures show, such as "mask". Without it, the rest are left out too. */
    const char *picture;
    int side;            /* their longer one, if a thumbnail's is too small */
    size_t first_colour; /* in whet_class_colour's palette, whose first is black */
    whet_status (*draw_truth)(const wh_canvas *canvas, const wh_annotation *annotation,
                              const wh_affine *image_to_canvas);
    whet_status (*draw_prediction)(const wh_canvas *canvas, const wh_named_tensors *outputs,
                                   const wh_affine *canvas_to_input);
    /* The point of a tiled image that is most worth a close look. Where it is left out, the
     * pictures show the whole image. */
    whet_status (*focus)(wh_point *point, const wh_compared_image *image);
} wh_task_report;

typedef struct wh_task {
    const char *name; /* in saved files and messages */
    int batch_size;   /* these two are the defaults */
    int epochs;

    /* The model. */
    wh_task_head head;
    bool independent_classes; /* each is scored alone, so a head may have only one */

    /* The data. */
    bool one_label;       /* each image has exactly one */
    bool masks;           /* each image has a mask, and needs no label */
    bool boxes;           /* each image has objects, perhaps none, and needs no label */
    bool numbers;         /* each image has measurements; the model's classes are their names */
    bool spatial_targets; /* they depend on the affine map. Other tasks' `write` may get NULL for it
                           */
    wh_target targets[WH_MAX_TARGETS]; /* up to the first without a name */

    /* Prediction: adds named outputs, each with wh_offer_output. May be left out. */
    void (*add_outputs)(whet_graph *graph, const wh_task_values *values);

    /* The numbers, by sample, that quantizing should change little. Where it is left out, they are
     * the model's first output. */
    whet_value *(*answers)(whet_graph *graph, const wh_task_values *values);

    /* Training. Left out where the model learns without gradients. */
    wh_losses (*losses)(whet_graph *graph, const wh_task_values *values,
                        const wh_loss_options *options);

    /* Evaluation: sets the sizes of the task's parts of a tally, adds a batch to them, and turns
     * them into named metrics with wh_json_set. */
    whet_status (*size_tally)(wh_tally *tally);
    void (*count)(const wh_counter *counter, const wh_task_values *values);
    /* In place of `count` for tiled images, and always where that is left out: adds one image on
     * the host, with wh_count_loss. Left out where images cannot be tiled. */
    whet_status (*count_image)(const wh_tally *tally, size_t sample,
                               const wh_compared_image *image);
    void (*add_metrics)(json_t **metrics, const wh_tally *tally);
    wh_metric score;                           /* by default, the best epoch has the highest */
    double (*baseline)(const wh_tally *tally); /* the score of the best constant answer */
    /* These three may be left out. */
    const char *constant_answer; /* that answer in words, if it is not the commonest class */
    double least_gain; /* over the baseline for a model of any use, where images are no measure */
    double guessing_loss; /* roughly, if it is not the logarithm of the number of classes */
    /* For a record that is too large to keep, such as every class's logit: its rows go to these
     * functions instead, on the host. All rows go to `first`; then, once `between` has seen the
     * sums of all shards, all go to `second`. Those two may be left out, and all three are where
     * the records are kept. */
    struct {
        whet_status (*first)(const wh_tally *tally, size_t sample, const float *row);
        void (*between)(const wh_tally *tally);
        void (*second)(const wh_tally *tally, size_t sample, const float *row);
    } passes;

    wh_task_report report;
} wh_task;

extern const wh_task wh_task_classify;
extern const wh_task wh_task_multi_label;
extern const wh_task wh_task_segment;
extern const wh_task wh_task_detect;
extern const wh_task wh_task_regress;
extern const wh_task wh_task_anomaly;

/* NULL for a number past the table's end. WHET_TASK_NONE has a row with only a name. */
const wh_task *wh_task_of(whet_task task);

/* Whether it is known, and not WHET_TASK_NONE. */
bool wh_is_task(whet_task task);

static inline bool wh_labels_pixels(whet_task task)
{
    return wh_task_of(task)->head == WH_PIXEL_HEAD;
}

static inline bool wh_finds_boxes(whet_task task)
{
    return wh_task_of(task)->head == WH_BOX_HEAD;
}

static inline bool wh_finds_anomalies(whet_task task)
{
    return wh_task_of(task)->head == WH_PATCH_HEAD;
}

static inline bool wh_predicts_numbers(whet_task task)
{
    return wh_task_of(task)->numbers;
}

static inline const char *wh_constant_answer(const wh_task *task)
{
    return task->constant_answer ? task->constant_answer : "always giving the commonest answer";
}

/* For a model that does not state its task: the first with such a head, or WHET_TASK_NONE. */
whet_task wh_task_for_head(wh_task_head head, bool independent_classes);

size_t wh_target_count(const wh_task *task);

/* An error for a row without a loss. */
whet_status wh_check_trainable(const wh_task *task);

/* Checks a caller's targets, with their values where those are in host memory. */
whet_status wh_check_targets(const wh_task *task, const wh_targets *targets, size_t classes,
                             int64_t ignore_label);

/* The softmax of the logits. */
whet_value *wh_class_scores(whet_graph *graph, const wh_task_values *values);

/* Adds an output, unless the model's own graph has taken the name. */
void wh_offer_output(whet_graph *graph, const char *name, whet_value *value);

/* These three wrap the row's evaluation with the loss, which every task reports. The tally starts
 * with its samples and classes set. The metrics are NULL if memory ran out. */
whet_status wh_start_tally(const wh_task *task, wh_tally *tally);
void wh_count_batch(const wh_task *task, const wh_counter *counter, const wh_task_values *values);
json_t *wh_metrics_json(const wh_task *task, const wh_tally *tally);

#endif
