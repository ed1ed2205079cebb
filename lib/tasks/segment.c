/* Semantic segmentation: one class for each pixel, by softmax and cross-entropy, scored by mean
 * intersection over union. */
#include "tasks/classes.h"
#include "tasks/mask.h"

static void write_mask(void *out, const wh_annotation *annotation, const wh_affine *map,
                       const wh_batch_sizes *sizes)
{
    wh_warp_mask(out, annotation, map);
}

static void add_outputs(whet_graph *graph, const wh_task_values *values)
{
    whet_value *logits = wh_task_value(values, "logits");
    wh_offer_output(graph, "logits", logits);
    wh_offer_output(graph, "scores", wh_class_scores(graph, values));
    wh_offer_output(graph, "mask", whet_op_argmax(graph, logits, 1));
}

static wh_losses losses(whet_graph *graph, const wh_task_values *values,
                        const wh_loss_options *options)
{
    whet_value *logits = wh_task_value(values, "logits");
    whet_value *mask = wh_task_value(values, "mask");
    return wh_add_dice(graph, wh_cross_entropy(graph, logits, mask, options), logits, mask,
                       options);
}

static whet_status size_tally(wh_tally *tally)
{
    wh_size_class_counts(tally, true);
    return WHET_OK;
}

static void count(const wh_counter *counter, const wh_task_values *values)
{
    whet_value *predicted = whet_op_argmax(counter->graph, wh_task_value(values, "logits"), 1);
    wh_count_classes(counter, predicted, wh_task_value(values, "mask"));
}

/* A tiled image's mask has the image's own size. */
static whet_status find_tiled_mask(wh_predicted_mask *mask, const wh_compared_image *image)
{
    WH_TRY(wh_find_predicted_mask(mask, &image->outputs, 0));
    WH_REQUIRE(mask->width == image->truth.mask->width && mask->height == image->truth.mask->height,
               "the mask differs in size from its image");
    return WHET_OK;
}

/* Tiles' logits are not kept, so the loss is the share of wrong pixels. */
static whet_status count_image(const wh_tally *tally, size_t sample, const wh_compared_image *image)
{
    wh_predicted_mask mask;
    WH_TRY(find_tiled_mask(&mask, image));
    const uint16_t *truth = image->truth.mask->data;
    size_t area = (size_t)(mask.width * mask.height);
    for (size_t start = 0, end = 0; start < area; start = end) {
        while (end < area && truth[end] == truth[start] && mask.best[end] == mask.best[start])
            end++;
        if (truth[start] == WH_IGNORED)
            continue;
        int32_t actual = image->truth.model_classes[truth[start]];
        wh_count_pair(tally, (size_t)actual, (size_t)mask.best[start], (double)(end - start));
        size_t wrong = actual != mask.best[start] ? end - start : 0;
        wh_count_loss(tally, sample, (double)wrong, (double)(end - start));
    }
    return WHET_OK;
}

/* The middle of the square that has the most wrong pixels. */
static whet_status focus(wh_point *point, const wh_compared_image *image)
{
    enum { SQUARE = 64 };
    wh_predicted_mask mask;
    WH_TRY(find_tiled_mask(&mask, image));
    const uint16_t *truth = image->truth.mask->data;
    int most = -1;
    for (int64_t top = 0; top < mask.height; top += SQUARE) {
        for (int64_t left = 0; left < mask.width; left += SQUARE) {
            int wrong = 0;
            for (int64_t y = top; y < WH_MIN(top + SQUARE, mask.height); y++)
                for (int64_t i = y * mask.width + left;
                     i < y * mask.width + WH_MIN(left + SQUARE, mask.width); i++)
                    wrong += truth[i] != WH_IGNORED &&
                             image->truth.model_classes[truth[i]] != mask.best[i];
            if (wrong > most)
                *point = (wh_point){(double)left + SQUARE / 2.0, (double)top + SQUARE / 2.0};
            most = WH_MAX(most, wrong);
        }
    }
    return WHET_OK;
}

static void add_metrics(json_t **metrics, const wh_tally *tally)
{
    double *iou = wh_allocate(tally->classes, sizeof *iou);
    if (!iou) {
        wh_json_set(metrics, "miou", NULL);
        return;
    }
    double all_correct = 0;
    for (size_t i = 0; i < tally->classes; i++) {
        double correct = wh_tally_of(tally, WH_CORRECT)[i];
        iou[i] = correct /
                 (wh_tally_of(tally, WH_ACTUAL)[i] + wh_tally_of(tally, WH_PREDICTED)[i] - correct);
        all_correct += correct;
    }
    wh_json_set(metrics, "miou", wh_json_number(wh_mean_over_classes(tally, iou)));
    wh_json_set(metrics, "pixel_accuracy",
                wh_json_number(all_correct / *wh_tally_of(tally, WH_WEIGHT_SUM)));
    wh_add_class_metrics(metrics, tally, "iou", iou);
    free(iou);
}

/* The commonest class then has its share as its IoU, and each of the others has 0. */
static double baseline(const wh_tally *tally)
{
    size_t present;
    double share = wh_commonest_share(tally, &present);
    return share / (double)present;
}

static size_t area_of(const wh_canvas *canvas)
{
    return (size_t)canvas->width * (size_t)canvas->height;
}

/* What is ignored is white. */
static void paint(const wh_canvas *canvas, const int32_t *mask)
{
    for (size_t i = 0; i < area_of(canvas); i++) {
        uint32_t colour = mask[i] < 0 ? 0xffffff : whet_class_colour((size_t)mask[i]);
        for (size_t channel = 0; channel < 3; channel++)
            canvas->pixels[3 * i + channel] = (uint8_t)(colour >> (16 - 8 * channel));
    }
}

static whet_status draw_truth(const wh_canvas *canvas, const wh_annotation *annotation,
                              const wh_affine *image_to_canvas)
{
    WH_TRY(wh_scratch_reserve(canvas->scratch, area_of(canvas) * sizeof(int32_t)));
    wh_warp_mask(canvas->scratch->data, annotation, image_to_canvas);
    paint(canvas, canvas->scratch->data);
    return WHET_OK;
}

static whet_status draw_prediction(const wh_canvas *canvas, const wh_named_tensors *outputs,
                                   const wh_affine *canvas_to_input)
{
    wh_predicted_mask mask;
    WH_TRY(wh_find_predicted_mask(&mask, outputs, 0));
    WH_TRY(wh_scratch_reserve(canvas->scratch, area_of(canvas) * sizeof(int32_t)));
    wh_unwarp_mask(canvas->scratch->data, &mask, canvas_to_input);
    paint(canvas, canvas->scratch->data);
    return WHET_OK;
}

const wh_task wh_task_segment = {
    .name = "segment",
    .batch_size = 8,
    .epochs = 10,
    .head = WH_PIXEL_HEAD,
    .masks = true,
    .spatial_targets = true,
    .targets = {{
        .name = "mask",
        .dtype = WHET_I32,
        .axes = {WH_AXIS_HEIGHT, WH_AXIS_WIDTH},
        .write = write_mask,
        .check = wh_check_classes,
        .synthesise = wh_synthetic_class,
    }},
    .add_outputs = add_outputs,
    .answers = wh_class_scores,
    .losses = losses,
    .size_tally = size_tally,
    .count = count,
    .count_image = count_image,
    .add_metrics = add_metrics,
    .score = {"miou", "mean IoU"},
    .baseline = baseline,
    .least_gain = 0.01,
    .report.counted = "Pixels",
    .report.class_metric = {"iou", "IoU"},
    .report.most_mistakes = 6,
    .report.picture = "mask",
    .report.draw_truth = draw_truth,
    .report.draw_prediction = draw_prediction,
    .report.focus = focus,
};
