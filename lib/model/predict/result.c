/* Reading a predictor's result: outputs by name, the likeliest classes, masks, boxes and anomalies.
 */
#include "data/transform/preprocess.h"
#include "model/predict/predictor.h"
#include "tasks/anomaly.h"
#include "tasks/detect/select.h"
#include "tasks/mask.h"

#include <math.h>

const char *whet_result_name(const whet_result *result, size_t index)
{
    return result && result->graph && index < result->graph->outputs.count
               ? result->graph->outputs.items[index].name
               : NULL;
}

whet_status whet_result_get(const whet_result *result, const char *name, whet_tensor *tensor)
{
    WH_NOT_NULL(result);
    WH_NOT_NULL(name);
    WH_NOT_NULL(tensor);
    wh_named_tensors outputs = wh_result_outputs(result);
    return wh_tensor_named(&outputs, name, tensor);
}

whet_status whet_result_top(const whet_result *result, size_t sample, whet_prediction *predictions,
                            size_t k)
{
    WH_NOT_NULL(predictions);
    WH_NOT_NULL(result);
    WH_REQUIRE(!wh_finds_boxes(result->model->task),
               "a detector gives boxes, and no ranking of classes; call whet_result_boxes");
    WH_REQUIRE(!wh_finds_anomalies(result->model->task),
               "an anomaly detector gives no ranking of classes; call whet_result_anomaly");
    WH_REQUIRE(!wh_predicts_numbers(result->model->task),
               "a regression gives numbers, and no ranking of classes; get its output \"values\"");
    WH_REQUIRE(wh_is_task(result->model->task) || !result->graph ||
                   wh_find_output(result->graph, "scores"),
               "the model has no head that gives class scores, nor one of YOLOX's or YOLOv8's kind "
               "that gives boxes; fine-tune it first, or get its features with --embed and its "
               "outputs with 'whet run'");
    whet_tensor scores;
    WH_TRY(whet_result_get(result, "scores", &scores));
    size_t classes = result->model->class_count;
    WH_REQUIRE(scores.rank == 2 && scores.shape[1] == (int64_t)classes &&
                   scores.dtype == WHET_F32 && scores.memory == WHET_MEMORY_HOST,
               "ranking classes needs a classifier's scores in host memory");
    WH_REQUIRE(sample < (size_t)scores.shape[0],
               "the batch has %lld samples, so there is no sample %zu", (long long)scores.shape[0],
               sample);
    WH_REQUIRE(k >= 1 && k <= classes, "k is %zu; it must be from 1 to the model's %zu classes", k,
               classes);
    const float *row = (const float *)scores.data + sample * classes;
    for (size_t i = 0; i < classes; i++) {
        if (isnan(row[i]))
            return wh_not_finite("the scores are not numbers");
        size_t place = WH_MIN(i, k);
        for (; place > 0 && row[i] > predictions[place - 1].score; place--)
            if (place < k)
                predictions[place] = predictions[place - 1];
        if (place < k)
            predictions[place] = (whet_prediction){i, result->model->classes[i], row[i]};
    }
    return WHET_OK;
}

static whet_status check_size(int width, int height, const char *what)
{
    return wh_in_context(
        wh_image_complete(&(whet_image){.width = width, .height = height, .dtype = WHET_U8}), what);
}

whet_status wh_result_sample(wh_sample_result *found, const whet_result *result, size_t sample,
                             int width, int height)
{
    *found = (wh_sample_result){wh_result_outputs(result), sample,
                                wh_fit(&result->preprocessing, width, height)};
    if (!result->stitched)
        return WHET_OK;
    WH_REQUIRE(sample < result->stitched_count,
               "the batch has %zu samples, so there is no sample %zu", result->stitched_count,
               sample);
    const wh_stitched *own = &result->stitched[sample];
    found->outputs.tensors = own->tensors;
    found->sample = 0;
    found->fit = (wh_affine){.x = {0, width, own->width, 0, own->width},
                             .y = {0, height, own->height, 0, own->height}};
    return WHET_OK;
}

whet_status whet_result_mask(const whet_result *result, size_t sample, int width, int height,
                             int32_t *classes)
{
    WH_NOT_NULL(classes);
    WH_NOT_NULL(result);
    WH_TRY(check_size(width, height, "the mask"));
    wh_sample_result own;
    wh_predicted_mask mask;
    WH_TRY(wh_result_sample(&own, result, sample, width, height));
    WH_TRY(wh_find_predicted_mask(&mask, &own.outputs, own.sample));
    if (!wh_all_finite(mask.logits, (size_t)(mask.classes * mask.height * mask.width)))
        return wh_not_finite("the mask's logits are not all finite");
    wh_unwarp_mask(classes, &mask, &own.fit);
    return WHET_OK;
}

static whet_status find_anomaly(wh_predicted_anomaly *found, const whet_result *result,
                                const wh_sample_result *own)
{
    const whet_model *model = result->model;
    WH_REQUIRE(wh_finds_anomalies(model->task),
               "a verdict or a heat map needs an anomaly detector, and the model's task is '%s'",
               wh_task_of(model->task)->name);
    WH_REQUIRE(model->threshold > 0,
               "the anomaly detector has seen no good images; fine-tune it first");
    return wh_find_predicted_anomaly(found, &own->outputs, own->sample);
}

whet_status whet_result_anomaly(const whet_result *result, size_t sample, whet_anomaly *verdict)
{
    WH_NOT_NULL(verdict);
    WH_NOT_NULL(result);
    wh_sample_result own;
    wh_predicted_anomaly found;
    WH_TRY(wh_result_sample(&own, result, sample, 1, 1));
    WH_TRY(find_anomaly(&found, result, &own));
    float threshold = (float)result->model->threshold;
    *verdict = (whet_anomaly){found.score, threshold, found.score > threshold};
    return WHET_OK;
}

whet_status whet_result_heat_map(const whet_result *result, size_t sample, int width, int height,
                                 float *scores)
{
    WH_NOT_NULL(scores);
    WH_NOT_NULL(result);
    WH_TRY(check_size(width, height, "the heat map"));
    wh_sample_result own;
    wh_predicted_anomaly found;
    WH_TRY(wh_result_sample(&own, result, sample, width, height));
    WH_TRY(find_anomaly(&found, result, &own));
    wh_unwarp_heat(scores, &found.heat, &own.fit);
    return WHET_OK;
}

whet_status whet_result_boxes(const whet_result *result, size_t sample, int width, int height,
                              double threshold, whet_detection *detections, size_t capacity,
                              size_t *count)
{
    WH_NOT_NULL(count);
    *count = 0;
    WH_NOT_NULL(result);
    WH_REQUIRE(detections || capacity == 0, "the detections are NULL, and their capacity is not 0");
    WH_REQUIRE(threshold <= 1, "the threshold is %g; it must be at most 1", threshold);
    const whet_model *model = result->model;
    WH_REQUIRE(wh_finds_boxes(model->task), "boxes need a detector, and the model's task is '%s'",
               wh_task_of(model->task)->name);
    WH_TRY(check_size(width, height, "the image"));
    wh_sample_result own;
    wh_candidates from;
    WH_TRY(wh_result_sample(&own, result, sample, width, height));
    WH_TRY(wh_find_candidates(&from, &own.outputs, own.sample));
    if (!wh_all_finite((const float *)from.rows, from.count * WH_DETECTION_COLUMNS))
        return wh_not_finite("the boxes or their scores are not all finite");
    wh_detection *found;
    WH_TRY(wh_select_detections(&found, count, &from,
                                threshold < 0 ? wh_model_threshold(model) : threshold, SIZE_MAX,
                                &own.fit));
    for (size_t i = 0; i < WH_MIN(*count, capacity); i++) {
        size_t index = (size_t)found[i].class;
        detections[i] = (whet_detection){index, model->classes[index], .score = found[i].score};
        memcpy(detections[i].box, found[i].box, sizeof found[i].box);
    }
    free(found);
    return WHET_OK;
}
