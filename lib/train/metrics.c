/* The figures that follow from a tally. One that divides nothing by nothing is null. */
#include "train/metrics.h"

#include "core/json.h"

#include <math.h>
#include <stdlib.h>

const char *wh_score_name(whet_task task)
{
    return task == WHET_TASK_SEGMENT ? "miou" : task == WHET_TASK_MULTI_LABEL ? "map" : "top1";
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
static double average_precision(const wh_tally *tally, const wh_loader_plan *plan, size_t class,
                                scored *ranking)
{
    for (size_t i = 0; i < tally->samples; i++) {
        const wh_sample *sample = &plan->data->splits[plan->split].items[i];
        ranking[i] = (scored){
            fmax(wh_tally_of(tally, WH_SAMPLE_SCORES)[i * tally->classes + class], -INFINITY),
            false};
        for (uint32_t j = 0; j < sample->label_count; j++)
            ranking[i].positive |=
                (size_t)plan->labels[wh_labels_of(plan->data, sample)[j]] == class;
    }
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

/* Classes that are neither in the data nor predicted are left out. */
static bool is_seen(const wh_tally *tally, size_t class)
{
    return wh_tally_of(tally, WH_ACTUAL)[class] + wh_tally_of(tally, WH_PREDICTED)[class] > 0;
}

/* Also gives the mean of the classes' IoU or average precision. */
static json_t *classes_json(const wh_tally *tally, const whet_model *model,
                            const wh_loader_plan *plan, double *mean)
{
    scored *ranking = wh_allocate(tally->samples, sizeof *ranking);
    json_t *list = ranking ? json_array() : NULL;
    double sum = 0;
    double count = 0;
    for (size_t i = 0; list && i < tally->classes; i++) {
        if (!is_seen(tally, i))
            continue;
        double actual = wh_tally_of(tally, WH_ACTUAL)[i];
        double predicted = wh_tally_of(tally, WH_PREDICTED)[i];
        double correct = wh_tally_of(tally, WH_CORRECT)[i];
        bool several = tally->task == WHET_TASK_MULTI_LABEL;
        double own = several ? average_precision(tally, plan, i, ranking)
                             : correct / (actual + predicted - correct);
        sum += isnan(own) ? 0 : own;
        count += !isnan(own);
        json_t *row =
            json_pack("{ss sI so so so*}", "label", model->classes[i], "count", (json_int_t)actual,
                      "precision", wh_json_number(correct / predicted), "recall",
                      wh_json_number(correct / actual), several ? "average_precision" : "iou",
                      tally->task == WHET_TASK_CLASSIFY ? NULL : wh_json_number(own));
        wh_json_append(&list, row);
    }
    free(ranking);
    *mean = sum / count;
    return list;
}

static json_t *confusion_json(const wh_tally *tally)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < tally->classes; i++) {
        if (!is_seen(tally, i))
            continue;
        json_t *row = json_array();
        for (size_t j = 0; j < tally->classes; j++)
            if (is_seen(tally, j))
                wh_json_append(&row, json_integer((json_int_t)wh_tally_of(
                                         tally, WH_CONFUSION)[i * tally->classes + j]));
        wh_json_append(&rows, row);
    }
    return rows;
}

static void add_ranks(json_t **report, const wh_tally *tally)
{
    json_t *list = json_array();
    double found = 0;
    for (size_t k = 0; k < tally->sizes[WH_RANKS]; k++) {
        found += wh_tally_of(tally, WH_RANKS)[k];
        wh_json_append(&list, json_real(found / (double)tally->samples));
    }
    wh_json_set(report, "top1", json_incref(json_array_get(list, 0)));
    wh_json_set(report, "top5", json_incref(json_array_get(list, WH_MIN(tally->classes, 5) - 1)));
    wh_json_set(report, "top_k", list);
}

json_t *wh_metrics_json(const wh_tally *tally, const whet_model *model, const wh_loader_plan *plan)
{
    double weight = *wh_tally_of(tally, WH_WEIGHT);
    double mean;
    double correct = 0;
    json_t *classes = classes_json(tally, model, plan, &mean);
    json_t *report = json_pack("{sI so}", "count", (json_int_t)tally->samples, "loss",
                               wh_json_number(*wh_tally_of(tally, WH_LOSS_SUM) / weight));
    if (tally->task == WHET_TASK_CLASSIFY)
        add_ranks(&report, tally);
    else
        wh_json_set(&report, wh_score_name(tally->task), wh_json_number(mean));
    for (size_t i = 0; i < tally->classes; i++)
        correct += wh_tally_of(tally, WH_CORRECT)[i];
    if (tally->task == WHET_TASK_SEGMENT)
        wh_json_set(&report, "pixel_accuracy", wh_json_number(correct / weight));
    wh_json_set(&report, "classes", classes);
    if (tally->sizes[WH_CONFUSION])
        wh_json_set(&report, "confusion", confusion_json(tally));
    return report;
}
