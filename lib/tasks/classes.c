/* What the tasks that predict classes share. A metric that divides nothing by nothing is null. */
#include "tasks/classes.h"

#include <math.h>

enum { MAX_CONFUSED_CLASSES = 1024 };

/* What is ignored becomes -1. */
static whet_value *counted_labels(whet_graph *graph, whet_value *labels,
                                  const wh_loss_options *options)
{
    if (options->ignore_label == -1)
        return labels;
    whet_value *ignored =
        WH_MAP(graph, equal, labels, wh_number(graph, (double)options->ignore_label));
    return WH_MAP(graph, select, ignored, wh_number(graph, -1), labels);
}

/* The focal loss (Lin et al., 2017) scales each by (1 - p)^gamma, where p is the true class's
 * probability. The floor keeps the gradient finite for a gamma below 1. */
wh_losses wh_cross_entropy(whet_graph *graph, whet_value *logits, whet_value *labels,
                           const wh_loss_options *options)
{
    labels = counted_labels(graph, labels, options);
    wh_losses parts =
        wh_softmax_losses(graph, logits, labels, options->smoothing, options->class_weights);
    if (options->focal_gamma == 0)
        return parts;
    whet_value *plain = wh_softmax_losses(graph, logits, labels, 0, NULL).losses;
    whet_value *miss = WH_MAP(graph, subtract, wh_number(graph, 1),
                              WH_MAP(graph, exp, WH_MAP(graph, negate, plain)));
    miss = WH_MAP(graph, maximum, miss, wh_number(graph, 1e-7));
    parts.losses = WH_MAP(graph, multiply, parts.losses,
                          WH_MAP(graph, power, miss, wh_number(graph, options->focal_gamma)));
    return parts;
}

/* Milletari et al., 2016: 1 - (2 |P T| + 1) / (|P| + |T| + 1), averaged over the classes that the
 * batch has. A small region counts as much as a large one. */
wh_losses wh_add_dice(whet_graph *graph, wh_losses parts, whet_value *logits, whet_value *labels,
                      const wh_loss_options *options)
{
    if (options->dice_weight == 0 || !wh_graph_ok(graph))
        return parts;
    const unsigned classes = 1U << 1;
    unsigned pixels = wh_all_axes(logits) & ~classes;
    whet_value *one = wh_number(graph, 1);
    labels = wh_reshape(graph, counted_labels(graph, labels, options), parts.weights->shape);
    whet_value *truth = WH_MAP(graph, equal, labels,
                               wh_positions(graph, logits->shape.dim[1], 1, logits->shape.rank));
    whet_value *predicted = WH_MAP(graph, multiply, whet_op_softmax(graph, logits, 1),
                                   WH_MAP(graph, less, wh_number(graph, -1), labels));
    whet_value *shared = wh_sum(graph, WH_MAP(graph, multiply, predicted, truth), pixels);
    whet_value *area = wh_sum(graph, truth, pixels);
    whet_value *total = WH_MAP(graph, add, wh_sum(graph, predicted, pixels), area);
    whet_value *dice =
        WH_MAP(graph, divide, WH_MAP(graph, add, WH_MAP(graph, add, shared, shared), one),
               WH_MAP(graph, add, total, one));
    whet_value *present = WH_MAP(graph, less, wh_number(graph, 0), area);
    whet_value *sum = wh_sum(
        graph, WH_MAP(graph, multiply, WH_MAP(graph, subtract, one, dice), present), classes);
    whet_value *loss =
        WH_MAP(graph, divide, WH_MAP(graph, multiply, sum, wh_number(graph, options->dice_weight)),
               WH_MAP(graph, maximum, wh_sum(graph, present, classes), one));
    /* The step divides by the total weight. */
    parts.losses = WH_MAP(graph, add, parts.losses, WH_MAP(graph, multiply, parts.weights, loss));
    return parts;
}

void wh_size_class_counts(wh_tally *tally, bool with_confusion)
{
    size_t classes = tally->classes;
    tally->sizes[WH_ACTUAL] = classes;
    tally->sizes[WH_PREDICTED] = classes;
    tally->sizes[WH_CORRECT] = classes;
    if (with_confusion && classes <= MAX_CONFUSED_CLASSES)
        tally->sizes[WH_CONFUSION] = classes * classes;
}

void wh_count_classes(const wh_counter *counter, whet_value *predicted, whet_value *labels)
{
    whet_graph *graph = counter->graph;
    whet_value *counted = WH_MAP(graph, less, wh_number(graph, -1), labels);
    whet_value *row =
        WH_MAP(graph, multiply, labels, wh_number(graph, (double)counter->tally->classes));
    wh_count_histogram(counter, WH_ACTUAL, counted, labels);
    wh_count_histogram(counter, WH_PREDICTED, counted, predicted);
    wh_count_histogram(counter, WH_CORRECT, WH_MAP(graph, equal, labels, predicted), labels);
    wh_count_histogram(counter, WH_CONFUSION, counted, WH_MAP(graph, add, row, predicted));
}

void wh_count_pair(const wh_tally *tally, size_t actual, size_t predicted, double count)
{
    wh_tally_of(tally, WH_ACTUAL)[actual] += count;
    wh_tally_of(tally, WH_PREDICTED)[predicted] += count;
    wh_tally_of(tally, WH_CORRECT)[actual] += actual == predicted ? count : 0;
    if (tally->sizes[WH_CONFUSION])
        wh_tally_of(tally, WH_CONFUSION)[actual * tally->classes + predicted] += count;
}

double wh_mean_over_classes(const wh_tally *tally, const double *by_class)
{
    double sum = 0;
    double count = 0;
    for (size_t i = 0; i < tally->classes; i++) {
        sum += isnan(by_class[i]) ? 0 : by_class[i];
        count += !isnan(by_class[i]);
    }
    return sum / count;
}

/* Classes that are neither in the data nor predicted are left out of the metrics. */
static bool is_seen(const wh_tally *tally, size_t class)
{
    return wh_tally_of(tally, WH_ACTUAL)[class] + wh_tally_of(tally, WH_PREDICTED)[class] > 0;
}

static json_t *classes_json(const wh_tally *tally, const char *key, const double *by_class)
{
    json_t *list = json_array();
    for (size_t i = 0; list && i < tally->classes; i++) {
        if (!is_seen(tally, i))
            continue;
        double actual = wh_tally_of(tally, WH_ACTUAL)[i];
        double predicted = wh_tally_of(tally, WH_PREDICTED)[i];
        double correct = wh_tally_of(tally, WH_CORRECT)[i];
        json_t *row =
            json_pack("{ss sI so so}", "label", tally->class_names[i], "count", (json_int_t)actual,
                      "precision", wh_json_number(correct / predicted), "recall",
                      wh_json_number(correct / actual));
        if (key)
            wh_json_set(&row, key, wh_json_number(by_class[i]));
        wh_json_append(&list, row);
    }
    return list;
}

static json_t *confusion_json(const wh_tally *tally)
{
    const double *counts = wh_tally_of(tally, WH_CONFUSION);
    json_t *rows = json_array();
    for (size_t i = 0; i < tally->classes; i++) {
        if (!is_seen(tally, i))
            continue;
        json_t *row = json_array();
        for (size_t j = 0; j < tally->classes; j++)
            if (is_seen(tally, j))
                wh_json_append(&row, json_integer((json_int_t)counts[i * tally->classes + j]));
        wh_json_append(&rows, row);
    }
    return rows;
}

/* The mean, over the classes that have any, of correct answers among the true ones and `share` of
 * the way to the predicted ones. */
static double mean_hit_rate(const wh_tally *tally, double share)
{
    double sum = 0;
    double count = 0;
    for (size_t i = 0; i < tally->classes; i++) {
        double all = (1 - share) * wh_tally_of(tally, WH_ACTUAL)[i] +
                     share * wh_tally_of(tally, WH_PREDICTED)[i];
        sum += all > 0 ? wh_tally_of(tally, WH_CORRECT)[i] / all : 0;
        count += all > 0;
    }
    return sum / count;
}

double wh_mean_recall(const wh_tally *tally)
{
    return mean_hit_rate(tally, 0);
}

void wh_add_class_metrics(json_t **metrics, const wh_tally *tally, const char *key,
                          const double *by_class)
{
    wh_json_set(metrics, "macro_f1", wh_json_number(mean_hit_rate(tally, 0.5)));
    wh_json_set(metrics, "classes", classes_json(tally, key, by_class));
    if (tally->sizes[WH_CONFUSION])
        wh_json_set(metrics, "confusion", confusion_json(tally));
}

double wh_commonest_share(const wh_tally *tally, size_t *present)
{
    double most = 0;
    double all = 0;
    *present = 0;
    for (size_t i = 0; i < tally->classes; i++) {
        double actual = wh_tally_of(tally, WH_ACTUAL)[i];
        most = fmax(most, actual);
        all += actual;
        *present += actual > 0;
    }
    return most / all;
}

json_t *wh_true_names(const wh_tally *tally, size_t sample)
{
    const wh_annotation *annotation = &tally->annotations[sample];
    json_t *names = json_array();
    for (size_t i = 0; i < annotation->label_count; i++)
        wh_json_append(&names, json_string(tally->class_names[wh_label_of(annotation, i)]));
    return names;
}
