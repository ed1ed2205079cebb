/* Anomaly detection: a score for each image and pixel, judged by the area under the ROC curve. The
 * model learns from good images alone, in lib/train/memory. */
#include "tasks/anomaly.h"

#include "tasks/classes.h"

#include <math.h>

/* Pixels are too many to sort, so their scores are counted in bins: by verdict, then by score. */
enum { PIXEL_SCORES = WH_MORE_SUMS, IMAGE_SCORES = WH_TASK_RECORDS };
enum { PIXEL_BINS = 1 << 16, SHOWN_BINS = 30 };

const char *const wh_verdict_names[WH_VERDICTS] = {"good", "anomalous"};

whet_status wh_find_predicted_anomaly(wh_predicted_anomaly *found, const wh_named_tensors *outputs,
                                      size_t sample)
{
    whet_tensor heat;
    whet_tensor score;
    WH_TRY(wh_tensor_named(outputs, "heat_map", &heat));
    WH_TRY(wh_tensor_named(outputs, "score", &score));
    WH_REQUIRE(heat.rank == 4 && heat.shape[1] == 1 && heat.dtype == WHET_F32 &&
                   heat.memory == WHET_MEMORY_HOST && score.rank == 1 && score.dtype == WHET_F32 &&
                   score.shape[0] == heat.shape[0],
               "a verdict or a heat map needs an anomaly detector's result in host memory");
    WH_REQUIRE(sample < (size_t)heat.shape[0],
               "the batch has %lld samples, so there is no sample %zu", (long long)heat.shape[0],
               sample);
    const float *values =
        (const float *)heat.data + (int64_t)sample * heat.shape[2] * heat.shape[3];
    *found = (wh_predicted_anomaly){{values, heat.shape[2], heat.shape[3]},
                                    ((const float *)score.data)[sample]};
    return isfinite(found->score) ? WHET_OK : wh_not_finite("the anomaly score is not finite");
}

/* ---- Counting ---- */

static whet_status size_tally(wh_tally *tally)
{
    wh_size_class_counts(tally, true);
    tally->sizes[PIXEL_SCORES] = (size_t)WH_VERDICTS * PIXEL_BINS;
    tally->sizes[IMAGE_SCORES] = tally->samples;
    return WHET_OK;
}

double wh_anomaly_score(const wh_tally *tally, size_t sample)
{
    return wh_tally_of(tally, IMAGE_SCORES)[sample];
}

static size_t truth_of(const wh_tally *tally, size_t sample)
{
    return wh_label_of(&tally->annotations[sample], 0);
}

static size_t verdict_of(const wh_tally *tally, size_t sample)
{
    return (float)wh_anomaly_score(tally, sample) > (float)tally->threshold ? WH_ANOMALOUS
                                                                            : WH_GOOD;
}

static bool is_mistake(const wh_tally *tally, size_t sample)
{
    return verdict_of(tally, sample) != truth_of(tally, sample);
}

/* The loss is the share of wrong verdicts. An image's own is how far it is on the wrong side. */
static void count_verdict(const wh_tally *tally, size_t sample)
{
    double excess = wh_anomaly_score(tally, sample) - tally->threshold;
    wh_count_pair(tally, truth_of(tally, sample), verdict_of(tally, sample), 1);
    wh_count_loss(tally, sample, is_mistake(tally, sample), 1);
    wh_tally_of(tally, WH_SAMPLE_LOSSES)[sample] =
        truth_of(tally, sample) == WH_GOOD ? excess : -excess;
}

void wh_change_threshold(wh_tally *tally, double threshold)
{
    tally->threshold = threshold;
    memset(tally->values, 0, tally->starts[PIXEL_SCORES] * sizeof *tally->values);
    for (size_t i = 0; i < tally->samples; i++)
        count_verdict(tally, i);
}

/* An anomalous image without a mask says nothing of its pixels. */
static whet_status count_image(const wh_tally *tally, size_t sample, const wh_compared_image *image)
{
    wh_predicted_anomaly found;
    WH_TRY(wh_find_predicted_anomaly(&found, &image->outputs, 0));
    wh_tally_of(tally, IMAGE_SCORES)[sample] = found.score;
    count_verdict(tally, sample);
    const uint16_t *defects = image->truth.mask ? image->truth.mask->data : NULL;
    if (!defects && truth_of(tally, sample) != WH_GOOD)
        return WHET_OK;
    size_t area = (size_t)image->fit.x.length * (size_t)image->fit.y.length;
    WH_TRY(wh_scratch_reserve(image->scratch, area * sizeof(float)));
    float *heat = image->scratch->data;
    wh_unwarp_heat(heat, &found.heat, &image->fit);
    double *counts = wh_tally_of(tally, PIXEL_SCORES);
    for (size_t i = 0; i < area; i++) {
        int bin = heat[i] > 0 ? (int)WH_MIN(heat[i] * PIXEL_BINS, PIXEL_BINS - 1) : 0;
        counts[(defects && defects[i] ? PIXEL_BINS : 0) + bin]++;
    }
    return WHET_OK;
}

/* ---- Metrics ---- */

/* The chance that an anomalous thing scores above a good one, where a tie counts as half. It is
 * added up from the lowest score on. */
typedef struct roc {
    double counts[WH_VERDICTS];
    double ordered_pairs;
} roc;

static void add_ties(roc *area, double good, double anomalous)
{
    area->ordered_pairs += anomalous * (area->counts[WH_GOOD] + good / 2);
    area->counts[WH_GOOD] += good;
    area->counts[WH_ANOMALOUS] += anomalous;
}

static json_t *auroc_json(const roc *area)
{
    return wh_json_number(area->ordered_pairs / area->counts[WH_GOOD] / area->counts[WH_ANOMALOUS]);
}

typedef struct scored {
    double score;
    size_t truth;
} scored;

static int by_score(const void *left, const void *right)
{
    double a = ((const scored *)left)->score;
    double b = ((const scored *)right)->score;
    return (a > b) - (a < b);
}

static json_t *image_auroc(const scored *images, size_t count)
{
    roc area = {0};
    for (size_t start = 0, end = 0; start < count; start = end) {
        double ties[WH_VERDICTS] = {0};
        while (end < count && images[end].score == images[start].score)
            ties[images[end++].truth]++;
        add_ties(&area, ties[WH_GOOD], ties[WH_ANOMALOUS]);
    }
    return auroc_json(&area);
}

static json_t *pixel_auroc(const wh_tally *tally)
{
    const double *counts = wh_tally_of(tally, PIXEL_SCORES);
    roc area = {0};
    for (int bin = 0; bin < PIXEL_BINS; bin++)
        add_ties(&area, counts[bin], counts[PIXEL_BINS + bin]);
    return auroc_json(&area);
}

/* Even bins from the lowest score to the highest, with the threshold among them. */
static json_t *histogram(const scored *images, const wh_tally *tally)
{
    double low = fmin(images[0].score, tally->threshold);
    double high = fmax(fmax(images[tally->samples - 1].score, tally->threshold), low + 1e-6);
    int counts[WH_VERDICTS][SHOWN_BINS] = {{0}};
    for (size_t i = 0; i < tally->samples; i++)
        counts[images[i].truth]
              [(int)fmin((images[i].score - low) / (high - low) * SHOWN_BINS, SHOWN_BINS - 1)]++;
    json_t *json = json_pack("{sf sf}", "low", low, "high", high);
    for (int verdict = 0; verdict < WH_VERDICTS; verdict++) {
        json_t *list = json_array();
        for (int bin = 0; bin < SHOWN_BINS; bin++)
            wh_json_append(&list, json_integer(counts[verdict][bin]));
        wh_json_set(&json, wh_verdict_names[verdict], list);
    }
    return json;
}

static void add_metrics(json_t **metrics, const wh_tally *tally)
{
    scored *images = wh_allocate(tally->samples, sizeof *images);
    if (!images) {
        wh_json_set(metrics, "auroc", NULL);
        return;
    }
    for (size_t i = 0; i < tally->samples; i++)
        images[i] = (scored){wh_anomaly_score(tally, i), truth_of(tally, i)};
    qsort(images, tally->samples, sizeof *images, by_score);
    wh_json_set(metrics, "auroc", image_auroc(images, tally->samples));
    wh_json_set(metrics, "pixel_auroc", pixel_auroc(tally));
    wh_json_set(metrics, "threshold", wh_json_number(tally->threshold));
    wh_json_set(metrics, "histogram", histogram(images, tally));
    wh_add_class_metrics(metrics, tally, NULL, NULL);
    free(images);
}

static double baseline(const wh_tally *tally)
{
    return 0.5;
}

/* ---- The report ---- */

static json_t *words(const wh_tally *tally, size_t sample, bool predicted)
{
    return predicted ? json_pack("[s]", wh_verdict_names[verdict_of(tally, sample)])
                     : wh_true_names(tally, sample);
}

static void tint(uint8_t *pixel, float cover, float green)
{
    float colour[] = {255, green, 0};
    for (int channel = 0; channel < 3; channel++)
        pixel[channel] = (uint8_t)((1 - cover) * (float)pixel[channel] + cover * colour[channel]);
}

static whet_status draw_truth(const wh_canvas *canvas, const wh_annotation *annotation,
                              const wh_affine *image_to_canvas)
{
    uint8_t *pixel = canvas->pixels;
    for (int y = 0; annotation->mask && y < canvas->height; y++) {
        const uint16_t *row =
            (const uint16_t *)annotation->mask->data +
            (ptrdiff_t)wh_source_row(image_to_canvas, y) * annotation->mask->width;
        for (int x = 0; x < canvas->width; x++, pixel += 3)
            if (row[wh_source_column(image_to_canvas, x)])
                tint(pixel, 0.6F, 0);
    }
    return WHET_OK;
}

/* As `whet predict` draws it: clear up to 3/4 of the threshold, orange at it, and red from 5/4. */
static whet_status draw_prediction(const wh_canvas *canvas, const wh_named_tensors *outputs,
                                   const wh_affine *canvas_to_input)
{
    wh_predicted_anomaly found;
    size_t area = (size_t)canvas->width * (size_t)canvas->height;
    WH_TRY(wh_find_predicted_anomaly(&found, outputs, 0));
    WH_TRY(wh_scratch_reserve(canvas->scratch, area * sizeof(float)));
    float *heat = canvas->scratch->data;
    wh_unwarp_heat(heat, &found.heat, canvas_to_input);
    for (size_t i = 0; i < area; i++) {
        float level = fminf(2 * heat[i] / (float)canvas->threshold - 1.5F, 1);
        if (level > 0)
            tint(canvas->pixels + 3 * i, 0.6F * fminf(2 * level, 1), 255 * (1 - level));
    }
    return WHET_OK;
}

static whet_status focus(wh_point *point, const wh_compared_image *image)
{
    wh_predicted_anomaly found;
    WH_TRY(wh_find_predicted_anomaly(&found, &image->outputs, 0));
    int64_t hottest = 0;
    for (int64_t i = 0; i < found.heat.height * found.heat.width; i++)
        hottest = found.heat.values[i] > found.heat.values[hottest] ? i : hottest;
    int64_t row = hottest / found.heat.width;
    *point = (wh_point){(double)(hottest % found.heat.width), (double)row};
    return WHET_OK;
}

const wh_task wh_task_anomaly = {
    .name = "anomaly",
    .batch_size = 8,
    .epochs = 1,
    .head = WH_PATCH_HEAD,
    .one_label = true,
    .size_tally = size_tally,
    .count_image = count_image,
    .add_metrics = add_metrics,
    .score = {"auroc", "AUROC"},
    .baseline = baseline,
    .constant_answer = "guessing",
    .least_gain = 0.1,
    .report.counted = "Images",
    .report.most_mistakes = 8,
    .report.is_mistake = is_mistake,
    .report.shows_near_misses = true,
    .report.words = words,
    .report.picture = "defects",
    .report.draw_truth = draw_truth,
    .report.draw_prediction = draw_prediction,
    .report.focus = focus,
};
