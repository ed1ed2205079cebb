/* What the tasks that predict classes share: the cross-entropy loss, counts by class, and the
 * precision and recall that follow from them. */
#ifndef WH_TASKS_CLASSES_H
#define WH_TASKS_CLASSES_H

#include "tasks/task.h"

/* Their sums. A task numbers any more from WH_MORE_SUMS. */
enum {
    WH_ACTUAL = WH_TASK_SUMS, /* these three are by class */
    WH_PREDICTED,
    WH_CORRECT,
    WH_CONFUSION, /* by true class, then predicted */
    WH_MORE_SUMS
};

/* For one class per image or pixel. */
wh_losses wh_cross_entropy(whet_graph *graph, whet_value *logits, whet_value *labels,
                           const wh_loss_options *options);

/* Adds the Dice loss of the whole batch, times its weight in the options, to a mask's losses. */
wh_losses wh_add_dice(whet_graph *graph, wh_losses parts, whet_value *logits, whet_value *labels,
                      const wh_loss_options *options);

/* The confusion matrix is left out anyway where there are too many classes. */
void wh_size_class_counts(wh_tally *tally, bool with_confusion);

/* Counts one predicted class for each true one. A label of -1 is not counted. */
void wh_count_classes(const wh_counter *counter, whet_value *predicted, whet_value *labels);

/* The same on the host, for this many things of one true and one predicted class. */
void wh_count_pair(const wh_tally *tally, size_t actual, size_t predicted, double count);

/* The mean of a metric over the classes for which it is defined, which are those where it is not
 * NaN. */
double wh_mean_over_classes(const wh_tally *tally, const double *by_class);

/* Over the classes that are in the data. */
double wh_mean_recall(const wh_tally *tally);

/* Adds "macro_f1"; "classes", with each one's precision and recall; and "confusion" if it was
 * counted. Unless `key` is NULL, each class also gets its element of `by_class` under it. */
void wh_add_class_metrics(json_t **metrics, const wh_tally *tally, const char *key,
                          const double *by_class);

/* The commonest class's share of all that was counted, and how many classes were. */
double wh_commonest_share(const wh_tally *tally, size_t *present);

/* The names of an image's labels, for a report's `words`. */
json_t *wh_true_names(const wh_tally *tally, size_t sample);

#endif
