/* Classification: one class for each image, by softmax and cross-entropy, scored by top-1 accuracy.
 */
#include "tasks/classes.h"

enum { MAX_TOP_K = 10 };

enum {
    RANKS = WH_MORE_SUMS, /* how often the true class came first, second... */
    PREDICTED_CLASSES = WH_TASK_RECORDS
};

static void write_label(void *out, const wh_annotation *annotation, const wh_affine *map,
                        const wh_batch_sizes *sizes)
{
    *(int32_t *)out = annotation->model_classes[annotation->labels[0]];
}

static void add_outputs(whet_graph *graph, const wh_task_values *values)
{
    whet_value *logits = wh_task_value(values, "logits");
    wh_offer_output(graph, "logits", logits);
    wh_offer_output(graph, "scores", wh_class_scores(graph, values));
}

static wh_losses losses(whet_graph *graph, const wh_task_values *values,
                        const wh_loss_options *options)
{
    return wh_cross_entropy(graph, wh_task_value(values, "logits"), wh_task_value(values, "label"),
                            options);
}

static whet_status size_tally(wh_tally *tally)
{
    wh_size_class_counts(tally, true);
    tally->sizes[RANKS] = WH_MIN(tally->classes, (size_t)MAX_TOP_K);
    tally->sizes[PREDICTED_CLASSES] = tally->samples;
    return WHET_OK;
}

static void count(const wh_counter *counter, const wh_task_values *values)
{
    whet_graph *graph = counter->graph;
    whet_value *logits = wh_task_value(values, "logits");
    whet_value *labels = wh_task_value(values, "label");
    whet_value *predicted = whet_op_argmax(graph, logits, 1);
    wh_count_classes(counter, predicted, labels);
    whet_value *best;
    whet_op_top_k(graph, logits, 1, (int64_t)counter->tally->sizes[RANKS], &best);
    whet_value *column = whet_op_reshape(graph, labels, 2, (int64_t[]){0, 1});
    wh_count_sum(counter, RANKS, wh_sum(graph, WH_MAP(graph, equal, best, column), 1));
    wh_count_record(counter, "predicted",
                    wh_convert(graph, predicted, WHET_F32, WHET_LAYOUT_PLAIN));
}

static void add_metrics(json_t **metrics, const wh_tally *tally)
{
    json_t *top_k = json_array();
    double found = 0;
    for (size_t k = 0; k < tally->sizes[RANKS]; k++) {
        found += wh_tally_of(tally, RANKS)[k];
        wh_json_append(&top_k, json_real(found / (double)tally->samples));
    }
    wh_json_set(metrics, "top1", json_incref(json_array_get(top_k, 0)));
    wh_json_set(metrics, "top5", json_incref(json_array_get(top_k, WH_MIN(tally->classes, 5) - 1)));
    wh_json_set(metrics, "top_k", top_k);
    wh_json_set(metrics, "balanced_accuracy", wh_json_number(wh_mean_recall(tally)));
    wh_add_class_metrics(metrics, tally, NULL, NULL);
}

static double baseline(const wh_tally *tally)
{
    size_t present;
    return wh_commonest_share(tally, &present);
}

static size_t predicted_class(const wh_tally *tally, size_t sample)
{
    return (size_t)wh_tally_of(tally, PREDICTED_CLASSES)[sample];
}

static bool is_mistake(const wh_tally *tally, size_t sample)
{
    return predicted_class(tally, sample) != wh_label_of(&tally->annotations[sample], 0);
}

static json_t *words(const wh_tally *tally, size_t sample, bool predicted)
{
    return predicted ? json_pack("[s]", tally->class_names[predicted_class(tally, sample)])
                     : wh_true_names(tally, sample);
}

const wh_task wh_task_classify = {
    .name = "classify",
    .batch_size = 32,
    .epochs = 10,
    .head = WH_IMAGE_HEAD,
    .one_label = true,
    .targets = {{
        .name = "label",
        .dtype = WHET_I32,
        .write = write_label,
        .check = wh_check_classes,
        .synthesise = wh_synthetic_class,
    }},
    .add_outputs = add_outputs,
    .answers = wh_class_scores,
    .losses = losses,
    .size_tally = size_tally,
    .count = count,
    .add_metrics = add_metrics,
    .score = {"top1", "top-1 accuracy"},
    .baseline = baseline,
    .report.counted = "Images",
    .report.most_mistakes = WH_MOST_MISTAKES,
    .report.is_mistake = is_mistake,
    .report.words = words,
};
