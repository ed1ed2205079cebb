/* Multi-label classification: any number of classes for each image, by a sigmoid and binary
 * cross-entropy for each, scored by mean average precision. */
#include "tasks/classes.h"

#include <math.h>
#include <string.h>

enum { LOGITS = WH_TASK_RECORDS };

static void write_labels(void *out, const wh_annotation *annotation, const wh_affine *map,
                         size_t classes)
{
    float *present = out;
    memset(present, 0, classes * sizeof *present);
    for (size_t i = 0; i < annotation->label_count; i++)
        present[annotation->model_classes[annotation->labels[i]]] = 1;
}

static void add_outputs(whet_graph *graph, const wh_task_values *values)
{
    whet_value *logits = wh_task_value(values, "logits");
    wh_offer_output(graph, "logits", logits);
    wh_offer_output(graph, "scores", whet_op_sigmoid(graph, logits));
}

static wh_losses losses(whet_graph *graph, const wh_task_values *values,
                        const wh_loss_options *options)
{
    return wh_sigmoid_losses(graph, wh_task_value(values, "logits"),
                             wh_task_value(values, "labels"), options->smoothing,
                             options->class_weights);
}

static void size_tally(wh_tally *tally)
{
    wh_size_class_counts(tally, false);
    tally->sizes[LOGITS] = tally->samples * tally->classes;
}

/* A label counts as predicted above a probability of one half, which is a logit of 0. */
static void count(const wh_counter *counter, const wh_task_values *values)
{
    whet_graph *graph = counter->graph;
    whet_value *logits = wh_task_value(values, "logits");
    whet_value *labels = wh_task_value(values, "labels");
    whet_value *predicted = WH_MAP(graph, less, wh_number(graph, 0), logits);
    wh_count_sum(counter, WH_ACTUAL, wh_sum(graph, labels, 1));
    wh_count_sum(counter, WH_PREDICTED, wh_sum(graph, predicted, 1));
    wh_count_sum(counter, WH_CORRECT, wh_sum(graph, WH_MAP(graph, multiply, predicted, labels), 1));
    wh_count_record(counter, "logits", logits);
}

static double logit_of(const wh_tally *tally, size_t sample, size_t class)
{
    return wh_tally_of(tally, LOGITS)[sample * tally->classes + class];
}

typedef struct scored {
    double score;
    bool positive;
} scored;

static int highest_first(const void *left, const void *right)
{
    double a = ((const scored *)left)->score;
    double b = ((const scored *)right)->score;
    return (a < b) - (a > b);
}

/* The precision at each positive, averaged. Equal scores count together, as in scikit-learn. */
static double average_precision(const wh_tally *tally, size_t class, scored *ranking)
{
    if (wh_tally_of(tally, WH_ACTUAL)[class] == 0)
        return NAN;
    /* fmax ranks a NaN last. */
    for (size_t i = 0; i < tally->samples; i++)
        ranking[i] = (scored){fmax(logit_of(tally, i, class), -INFINITY),
                              wh_has_label(&tally->annotations[i], class)};
    qsort(ranking, tally->samples, sizeof *ranking, highest_first);
    double sum = 0;
    double found = 0;
    double counted = 0;
    for (size_t i = 0; i < tally->samples; i++) {
        found += ranking[i].positive;
        if (i + 1 == tally->samples || ranking[i + 1].score != ranking[i].score) {
            sum += (found - counted) * found / (double)(i + 1);
            counted = found;
        }
    }
    return sum / found;
}

static void add_metrics(json_t **metrics, const wh_tally *tally)
{
    scored *ranking = wh_allocate(tally->samples, sizeof *ranking);
    double *by_class = wh_allocate(tally->classes, sizeof *by_class);
    if (ranking && by_class) {
        for (size_t i = 0; i < tally->classes; i++)
            by_class[i] = average_precision(tally, i, ranking);
        wh_json_set(metrics, "map", wh_json_number(wh_mean_over_classes(tally, by_class)));
        wh_add_class_metrics(metrics, tally, "average_precision", by_class);
    } else {
        wh_json_set(metrics, "map", NULL);
    }
    free(ranking);
    free(by_class);
}

static bool is_predicted(const wh_tally *tally, size_t sample, size_t class)
{
    return logit_of(tally, sample, class) > 0;
}

static bool is_mistake(const wh_tally *tally, size_t sample)
{
    return wh_labels_differ(tally, sample, is_predicted);
}

static json_t *words(const wh_tally *tally, size_t sample, bool predicted)
{
    return wh_label_names(tally, sample, predicted, is_predicted);
}

const wh_task wh_task_multi_label = {
    .name = "multi-label",
    .batch_size = 32,
    .head = WH_IMAGE_HEAD,
    .independent_classes = true,
    .targets = {{
        .name = "labels",
        .dtype = WHET_F32,
        .axes = {WH_AXIS_CLASSES},
        .write = write_labels,
        .check = wh_check_probabilities,
        .synthesise = wh_synthetic_probability,
    }},
    .add_outputs = add_outputs,
    .losses = losses,
    .size_tally = size_tally,
    .count = count,
    .add_metrics = add_metrics,
    .score = {"map", "mean average precision"},
    .report.counted = "Images",
    .report.class_metric = {"average_precision", "Average precision"},
    .report.most_mistakes = WH_MOST_MISTAKES,
    .report.is_mistake = is_mistake,
    .report.words = words,
};
