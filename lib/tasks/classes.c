/* What the tasks that predict classes share. A metric that divides nothing by nothing is null. */
#include "tasks/classes.h"

#include <math.h>

enum { MAX_CONFUSED_CLASSES = 1024 };

wh_losses wh_cross_entropy(whet_graph *graph, whet_value *logits, whet_value *labels,
                           const wh_loss_options *options)
{
    if (options->ignore_label != -1) {
        whet_value *ignored =
            WH_MAP(graph, equal, labels, wh_number(graph, (double)options->ignore_label));
        labels = WH_MAP(graph, select, ignored, wh_number(graph, -1), labels);
    }
    return wh_softmax_losses(graph, logits, labels, options->smoothing, options->class_weights);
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
