/* COCO's average precision, and the threshold with the best F1. Each image's detections are matched
 * as its batch comes back, so a tally holds only their outcomes. */
#include "tasks/detect/metrics.h"

#include "tasks/detect/matching.h"

#include <math.h>
#include <string.h>

enum { OUTCOMES = WH_TASK_RECORDS, OUTCOME_COUNTS };

/* An image keeps its best detections above a floor. COCO's AP takes the best 100 of each class. */
enum { MOST_DETECTIONS = 1000, MOST_IN_CLASS = 100, RECALL_LEVELS = 101 };
static const double least_score = 0.001;

/* The tally's index. */
typedef struct settings {
    size_t candidates; /* in a row */
    bool overlap;
    double threshold; /* once the metrics have been worked out */
} settings;

whet_status wh_size_detection_tally(wh_tally *tally)
{
    settings *kept;
    WH_NEW(kept, 1);
    tally->index = kept;
    tally->sizes[OUTCOMES] = tally->samples * MOST_DETECTIONS * sizeof(wh_outcome) / sizeof(double);
    tally->sizes[OUTCOME_COUNTS] = tally->samples;
    return WHET_OK;
}

void wh_count_candidates(const wh_counter *counter, whet_value *candidates, bool overlap)
{
    *(settings *)counter->tally->index =
        (settings){(size_t)whet_value_size(candidates, 1), .overlap = overlap};
    wh_count_record(counter, "candidates",
                    whet_op_reshape(counter->graph, candidates, 2, (int64_t[]){0, -1}));
}

static wh_outcome *outcomes_of(const wh_tally *tally, size_t sample)
{
    return (wh_outcome *)wh_tally_of(tally, OUTCOMES) + sample * MOST_DETECTIONS;
}

static size_t outcome_count(const wh_tally *tally, size_t sample)
{
    return (size_t)wh_tally_of(tally, OUTCOME_COUNTS)[sample];
}

static whet_status tally_candidates(const wh_tally *tally, size_t sample, const wh_candidates *from,
                                    const wh_affine *fit)
{
    wh_detection *detections;
    size_t count;
    WH_TRY(wh_select_detections(&detections, &count, from, least_score, MOST_DETECTIONS, fit));
    wh_tally_of(tally, OUTCOME_COUNTS)[sample] = (double)count;
    whet_status status = wh_match_detections(outcomes_of(tally, sample), detections, count,
                                             &tally->annotations[sample]);
    free(detections);
    return status;
}

whet_status wh_tally_detections(const wh_tally *tally, size_t sample, const float *row)
{
    const settings *kept = tally->index;
    wh_candidates from = {(const wh_detection *)row, kept->candidates, kept->overlap};
    return tally_candidates(tally, sample, &from, &tally->fits[sample]);
}

/* No loss is defined for joined tiles, so it is left at 0. */
whet_status wh_tally_detected_image(const wh_tally *tally, size_t sample,
                                    const wh_compared_image *image)
{
    wh_candidates from;
    WH_TRY(wh_find_candidates(&from, &image->outputs, 0));
    wh_count_loss(tally, sample, 0, 1);
    return tally_candidates(tally, sample, &from, &image->fit);
}

static bool has_bit(double mask, int range, int level)
{
    return ((uint64_t)mask & wh_outcome_bit(range, level)) != 0;
}

/* ---- Ranking all detections ---- */

typedef struct ranked {
    const wh_outcome *outcome;
    bool beyond_limit; /* of its class in its image */
} ranked;

typedef struct class_figures {
    double objects[WH_SIZE_RANGES];
    double precisions[WH_SIZE_RANGES][WH_IOU_LEVELS]; /* average; NaN without objects */
    double curve[RECALL_LEVELS];                      /* for all sizes, at an IoU of 0.5 */
    double predicted;                                 /* these two are at the threshold */
    double correct;
    size_t in_image; /* while ranking */
} class_figures;

typedef struct ranking {
    ranked *items;
    size_t count;
    class_figures *classes;
} ranking;

/* Equal scores keep the order of their images, and within one that of their selection. */
static int by_score(const void *left, const void *right)
{
    const wh_outcome *a = ((const ranked *)left)->outcome;
    const wh_outcome *b = ((const ranked *)right)->outcome;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : (a > b) - (a < b);
}

static int by_class(const void *left, const void *right)
{
    double a = ((const ranked *)left)->outcome->class;
    double b = ((const ranked *)right)->outcome->class;
    return a != b ? (a > b) - (a < b) : by_score(left, right);
}

static void add_sample(ranking *all, const wh_tally *tally, size_t sample)
{
    const wh_annotation *truth = &tally->annotations[sample];
    for (size_t i = 0; i < truth->object_count; i++)
        for (int range = 0; range < WH_SIZE_RANGES; range++)
            all->classes[truth->model_classes[truth->objects[i].label]].objects[range] +=
                wh_counts_in_range(&truth->objects[i], range);
    const wh_outcome *outcomes = outcomes_of(tally, sample);
    for (size_t i = 0; i < outcome_count(tally, sample); i++)
        all->classes[(size_t)outcomes[i].class].in_image = 0;
    for (size_t i = 0; i < outcome_count(tally, sample); i++)
        all->items[all->count++] = (ranked){
            &outcomes[i], all->classes[(size_t)outcomes[i].class].in_image++ >= MOST_IN_CLASS};
}

/* ---- The threshold ---- */

/* F1 is over all objects, at an IoU of 0.5. The threshold lies halfway to the next lower score, so
 * that it does not sit on the edge of these images. NaN if nothing is ever right. */
static double best_threshold(const ranking *all, double objects)
{
    double threshold = NAN;
    double best = 0;
    double predicted = 0;
    double correct = 0;
    for (size_t i = 0; i < all->count; i++) {
        const wh_outcome *outcome = all->items[i].outcome;
        bool counted = has_bit(outcome->counted, WH_ALL_SIZES, 0);
        predicted += counted;
        correct += counted && has_bit(outcome->matched, WH_ALL_SIZES, 0);
        double next = i + 1 < all->count ? all->items[i + 1].outcome->score : least_score;
        if ((next < outcome->score || i + 1 == all->count) &&
            2 * correct > best * (predicted + objects)) {
            best = 2 * correct / (predicted + objects);
            threshold = (outcome->score + next) / 2;
        }
    }
    return threshold;
}

static void add_best_f1(json_t **metrics, ranking *all, const wh_tally *tally)
{
    double objects = 0;
    for (size_t i = 0; i < tally->classes; i++)
        objects += all->classes[i].objects[WH_ALL_SIZES];
    qsort(all->items, all->count, sizeof *all->items, by_score);
    double threshold = ((settings *)tally->index)->threshold = best_threshold(all, objects);
    double predicted = 0;
    double correct = 0;
    for (size_t i = 0; i < all->count && all->items[i].outcome->score >= threshold; i++) {
        const wh_outcome *outcome = all->items[i].outcome;
        if (!has_bit(outcome->counted, WH_ALL_SIZES, 0))
            continue;
        bool is_correct = has_bit(outcome->matched, WH_ALL_SIZES, 0);
        all->classes[(size_t)outcome->class].predicted++;
        all->classes[(size_t)outcome->class].correct += is_correct;
        predicted++;
        correct += is_correct;
    }
    wh_json_set(metrics, "threshold", wh_json_number(threshold));
    wh_json_set(metrics, "f1", wh_json_number(2 * correct / (predicted + objects)));
    wh_json_set(metrics, "precision", wh_json_number(correct / predicted));
    wh_json_set(metrics, "recall", wh_json_number(correct / objects));
}

double wh_detection_errors(const wh_tally *tally, size_t sample)
{
    const wh_annotation *truth = &tally->annotations[sample];
    const wh_outcome *outcomes = outcomes_of(tally, sample);
    double errors = 0;
    for (size_t i = 0; i < truth->object_count; i++)
        errors += wh_counts_in_range(&truth->objects[i], WH_ALL_SIZES);
    for (size_t i = 0; i < outcome_count(tally, sample); i++)
        if (outcomes[i].score >= ((const settings *)tally->index)->threshold &&
            has_bit(outcomes[i].counted, WH_ALL_SIZES, 0))
            errors += has_bit(outcomes[i].matched, WH_ALL_SIZES, 0) ? -1 : 1;
    return errors;
}

/* ---- Average precision ---- */

/* At each level of recall, the highest precision that is had with at least that recall. */
static void trace_curve(double *curve, const ranked *items, size_t count, double objects, int range,
                        int level)
{
    memset(curve, 0, RECALL_LEVELS * sizeof *curve);
    double predicted = 0;
    double correct = 0;
    int reached = 0;
    for (size_t i = 0; i < count; i++) {
        if (items[i].beyond_limit || !has_bit(items[i].outcome->counted, range, level))
            continue;
        predicted++;
        correct += has_bit(items[i].outcome->matched, range, level);
        while (reached + 1 < RECALL_LEVELS && (reached + 1) * 0.01 <= correct / objects)
            reached++;
        curve[reached] = fmax(curve[reached], correct / predicted);
    }
    for (int i = RECALL_LEVELS - 1; i-- > 0;)
        curve[i] = fmax(curve[i], curve[i + 1]);
}

static double mean_of(const double *values, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += values[i];
    return sum / count;
}

/* The loops run backwards, so that the curve which stays is the first. */
static void measure_class(class_figures *class, const ranked *items, size_t count)
{
    for (int range = WH_SIZE_RANGES; range-- > 0;) {
        for (int level = WH_IOU_LEVELS; level-- > 0;) {
            double objects = class->objects[range];
            if (objects > 0)
                trace_curve(class->curve, items, count, objects, range, level);
            class->precisions[range][level] =
                objects > 0 ? mean_of(class->curve, RECALL_LEVELS) : NAN;
        }
    }
}

static void add_average_precisions(json_t **metrics, ranking *all, const wh_tally *tally)
{
    static const struct {
        const char *key;
        int range;
        int first_level;
        int levels;
    } figures[] = {
        {"map", WH_ALL_SIZES, 0, WH_IOU_LEVELS},     {"map50", WH_ALL_SIZES, 0, 1},
        {"map75", WH_ALL_SIZES, WH_LEVEL_75, 1},     {"map_small", WH_SMALL, 0, WH_IOU_LEVELS},
        {"map_medium", WH_MEDIUM, 0, WH_IOU_LEVELS}, {"map_large", WH_LARGE, 0, WH_IOU_LEVELS}};
    qsort(all->items, all->count, sizeof *all->items, by_class);
    for (size_t class = 0, end = 0; class < tally->classes; class ++) {
        size_t start = end;
        while (end < all->count && (size_t)all->items[end].outcome->class == class)
            end++;
        measure_class(&all->classes[class], all->items + start, end - start);
    }
    for (size_t i = 0; i < WH_COUNT(figures); i++) {
        double sum = 0;
        double present = 0;
        for (size_t class = 0; class < tally->classes; class ++) {
            const double *by_level = all->classes[class].precisions[figures[i].range];
            double mean = mean_of(by_level + figures[i].first_level, figures[i].levels);
            sum += isnan(mean) ? 0 : mean;
            present += !isnan(mean);
        }
        wh_json_set(metrics, figures[i].key, wh_json_number(sum / present));
    }
}

static json_t *class_json(const class_figures *class, const char *name)
{
    double objects = class->objects[WH_ALL_SIZES];
    const double *by_level = class->precisions[WH_ALL_SIZES];
    json_t *curve = json_array();
    for (int i = 0; objects > 0 && i < RECALL_LEVELS; i++)
        wh_json_append(&curve, json_real(round(1000 * class->curve[i]) / 1000));
    return json_pack("{ss sI so so so so so}", "label", name, "count", (json_int_t)objects,
                     "precision", wh_json_number(class->correct / class->predicted), "recall",
                     wh_json_number(class->correct / objects), "average_precision",
                     wh_json_number(mean_of(by_level, WH_IOU_LEVELS)), "ap50",
                     wh_json_number(by_level[0]), "curve", curve);
}

void wh_add_detection_metrics(json_t **metrics, const wh_tally *tally)
{
    size_t total = 0;
    for (size_t i = 0; i < tally->samples; i++)
        total += outcome_count(tally, i);
    ranking all = {.items = wh_allocate(total + 1, sizeof *all.items),
                   .classes = wh_allocate(tally->classes, sizeof *all.classes)};
    json_t *rows = all.items && all.classes ? json_array() : NULL;
    if (rows) {
        for (size_t i = 0; i < tally->samples; i++)
            add_sample(&all, tally, i);
        add_average_precisions(metrics, &all, tally);
        add_best_f1(metrics, &all, tally);
    }
    /* Classes that are neither in the data nor predicted are left out. */
    for (size_t i = 0; rows && i < tally->classes; i++)
        if (all.classes[i].objects[WH_ALL_SIZES] + all.classes[i].predicted > 0)
            wh_json_append(&rows, class_json(&all.classes[i], tally->class_names[i]));
    wh_json_set(metrics, "classes", rows);
    free(all.items);
    free(all.classes);
}
