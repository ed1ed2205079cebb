/* Multi-label classification: any number of classes for each image, by a sigmoid and binary
 * cross-entropy for each, scored by mean average precision. */
#include "tasks/classes.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Average precision needs only the logit of each true label, and how many false ones rank above it.
 * So a tally grows with the labels that images have, not with images times classes. */
enum {
    POSITIVES = WH_TASK_RECORDS, /* the true labels' logits, class after class */
    MISTAKEN,                    /* by sample: whether its predicted labels are not its true ones */
    PREDICTIONS,                 /* by sample: its highest predicted classes, from 1 */
    NEGATIVES = WH_SECOND_PASS   /* by positive: the false labels between it and the one above */
};

enum { MOST_PREDICTIONS = 8 };

/* The tally's index is three lists: where each class's positives start, where each sample's labels
 * start in the third, and each label's place among the positives. */
static size_t *class_starts(const wh_tally *tally)
{
    return tally->index;
}

static size_t *places_of(const wh_tally *tally, size_t sample)
{
    size_t *sample_starts = class_starts(tally) + tally->classes + 2;
    return sample_starts + tally->samples + sample_starts[sample];
}

static void write_labels(void *out, const wh_annotation *annotation, const wh_affine *map,
                         const wh_batch_sizes *sizes)
{
    float *present = out;
    memset(present, 0, (size_t)sizes->classes * sizeof *present);
    for (size_t i = 0; i < annotation->label_count; i++)
        present[annotation->model_classes[annotation->labels[i]]] = 1;
}

static whet_value *scores(whet_graph *graph, const wh_task_values *values)
{
    return whet_op_sigmoid(graph, wh_task_value(values, "logits"));
}

static void add_outputs(whet_graph *graph, const wh_task_values *values)
{
    whet_value *logits = wh_task_value(values, "logits");
    wh_offer_output(graph, "logits", logits);
    wh_offer_output(graph, "scores", scores(graph, values));
}

static wh_losses losses(whet_graph *graph, const wh_task_values *values,
                        const wh_loss_options *options)
{
    return wh_sigmoid_losses(graph, wh_task_value(values, "logits"),
                             wh_task_value(values, "labels"), options->smoothing,
                             options->class_weights);
}

static whet_status size_tally(wh_tally *tally)
{
    size_t labels = 0;
    for (size_t i = 0; i < tally->samples; i++)
        labels += tally->annotations[i].label_count;
    wh_size_class_counts(tally, false);
    tally->sizes[POSITIVES] = tally->sizes[NEGATIVES] = labels;
    tally->sizes[MISTAKEN] = tally->samples;
    tally->sizes[PREDICTIONS] = tally->samples * MOST_PREDICTIONS;
    size_t *starts;
    WH_NEW(starts, tally->classes + 2 + tally->samples + labels);
    tally->index = starts;
    /* A counting sort, in which each start is first kept one place further on. */
    for (size_t i = 0, before = 0; i < tally->samples;
         before += tally->annotations[i++].label_count) {
        starts[tally->classes + 2 + i] = before;
        for (size_t j = 0; j < tally->annotations[i].label_count; j++)
            starts[wh_label_of(&tally->annotations[i], j) + 2]++;
    }
    for (size_t i = 2; i < tally->classes + 2; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < tally->samples; i++)
        for (size_t j = 0; j < tally->annotations[i].label_count; j++)
            places_of(tally, i)[j] = starts[wh_label_of(&tally->annotations[i], j) + 1]++;
    return WHET_OK;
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

/* A NaN ranks last. The sums of shards need finite numbers. */
static double rank_of(float logit)
{
    return isnan(logit) ? -FLT_MAX : fminf(fmaxf(logit, -FLT_MAX), FLT_MAX);
}

static whet_status note_positives(const wh_tally *tally, size_t sample, const float *logits)
{
    const wh_annotation *annotation = &tally->annotations[sample];
    size_t found = 0;
    for (size_t i = 0; i < annotation->label_count; i++) {
        float logit = logits[wh_label_of(annotation, i)];
        wh_tally_of(tally, POSITIVES)[places_of(tally, sample)[i]] = rank_of(logit);
        found += logit > 0;
    }
    size_t best[MOST_PREDICTIONS];
    size_t count = 0;
    for (size_t class = 0; class < tally->classes; class ++) {
        if (!(logits[class] > 0))
            continue;
        size_t place = WH_MIN(count, MOST_PREDICTIONS);
        count++;
        for (; place > 0 && logits[class] > logits[best[place - 1]]; place--)
            if (place < MOST_PREDICTIONS)
                best[place] = best[place - 1];
        if (place < MOST_PREDICTIONS)
            best[place] = class;
    }
    for (size_t i = 0; i < WH_MIN(count, MOST_PREDICTIONS); i++)
        wh_tally_of(tally, PREDICTIONS)[sample * MOST_PREDICTIONS + i] = (double)best[i] + 1;
    wh_tally_of(tally, MISTAKEN)[sample] = found != count || found != annotation->label_count;
    return WHET_OK;
}

static int highest_first(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a < b) - (a > b);
}

static void sort_positives(const wh_tally *tally)
{
    const size_t *starts = class_starts(tally);
    for (size_t i = 0; i < tally->classes; i++)
        qsort(wh_tally_of(tally, POSITIVES) + starts[i], starts[i + 1] - starts[i], sizeof(double),
              highest_first);
}

/* Adds `count` at the class's highest positive that is not above the logit. */
static void add_negatives(const wh_tally *tally, size_t class, float logit, int count)
{
    const double *positives = wh_tally_of(tally, POSITIVES);
    size_t low = class_starts(tally)[class];
    size_t end = class_starts(tally)[class + 1];
    if (low == end || positives[end - 1] > logit)
        return;
    double rank = rank_of(logit);
    for (size_t high = end; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (positives[middle] > rank)
            low = middle + 1;
        else
            high = middle;
    }
    if (low < end)
        wh_tally_of(tally, NEGATIVES)[low] += count;
}

static void count_negatives(const wh_tally *tally, size_t sample, const float *logits)
{
    const wh_annotation *annotation = &tally->annotations[sample];
    for (size_t class = 0; class < tally->classes; class ++)
        add_negatives(tally, class, logits[class], 1);
    for (size_t i = 0; i < annotation->label_count; i++)
        add_negatives(tally, wh_label_of(annotation, i), logits[wh_label_of(annotation, i)], -1);
}

/* The precision at each positive, averaged. Equal scores count together, as in scikit-learn. */
static double average_precision(const wh_tally *tally, size_t class)
{
    size_t start = class_starts(tally)[class];
    size_t count = class_starts(tally)[class + 1] - start;
    const double *positives = wh_tally_of(tally, POSITIVES) + start;
    double sum = 0;
    double negatives = 0;
    for (size_t found = 1, counted = 0; found <= count; found++) {
        negatives += wh_tally_of(tally, NEGATIVES)[start + found - 1];
        if (found == count || positives[found] != positives[found - 1]) {
            sum += (double)(found - counted) * (double)found / ((double)found + negatives);
            counted = found;
        }
    }
    return count ? sum / (double)count : NAN;
}

static void add_metrics(json_t **metrics, const wh_tally *tally)
{
    double *by_class = wh_allocate(tally->classes, sizeof *by_class);
    if (!by_class) {
        wh_json_set(metrics, "map", NULL);
        return;
    }
    for (size_t i = 0; i < tally->classes; i++)
        by_class[i] = average_precision(tally, i);
    wh_json_set(metrics, "map", wh_json_number(wh_mean_over_classes(tally, by_class)));
    wh_add_class_metrics(metrics, tally, "average_precision", by_class);
    free(by_class);
}

/* With equal scores for all images, a class's average precision is its share of them. */
static double baseline(const wh_tally *tally)
{
    size_t present;
    wh_commonest_share(tally, &present);
    return (double)tally->sizes[POSITIVES] / (double)tally->samples / (double)present;
}

static bool is_mistake(const wh_tally *tally, size_t sample)
{
    return wh_tally_of(tally, MISTAKEN)[sample] != 0;
}

static json_t *words(const wh_tally *tally, size_t sample, bool predicted)
{
    if (!predicted)
        return wh_true_names(tally, sample);
    const double *classes = wh_tally_of(tally, PREDICTIONS) + sample * MOST_PREDICTIONS;
    json_t *names = json_array();
    for (size_t i = 0; i < MOST_PREDICTIONS && classes[i] != 0; i++)
        wh_json_append(&names, json_string(tally->class_names[(size_t)classes[i] - 1]));
    return names;
}

const wh_task wh_task_multi_label = {
    .name = "multi-label",
    .batch_size = 32,
    .epochs = 10,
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
    .answers = scores,
    .losses = losses,
    .size_tally = size_tally,
    .count = count,
    .add_metrics = add_metrics,
    .score = {"map", "mean average precision"},
    .baseline = baseline,
    .passes = {note_positives, sort_positives, count_negatives},
    .report.counted = "Images",
    .report.class_metric = {"average_precision", "Average precision"},
    .report.most_mistakes = WH_MOST_MISTAKES,
    .report.is_mistake = is_mistake,
    .report.words = words,
};
