/* Reading a predictor's result: outputs by name, the likeliest classes, and masks. */
#include "data/transform/preprocess.h"
#include "model/predictor.h"
#include "tasks/mask.h"

#include <math.h>

whet_status wh_not_finite(const char *symptom)
{
    return WH_FAIL(WHET_DIVERGED,
                   "%s: the weights or the input hold a number that is not finite, or fp16 "
                   "overflowed; try bf16 or f32",
                   symptom);
}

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
    WH_REQUIRE(wh_is_task(result->model->task) || !result->graph ||
                   wh_find_output(result->graph, "scores"),
               "the model has no head that gives class scores; fine-tune it first, or get its "
               "features with --embed and its outputs with 'whet run'");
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

whet_status whet_result_mask(const whet_result *result, size_t sample, int width, int height,
                             int32_t *classes)
{
    WH_NOT_NULL(classes);
    WH_NOT_NULL(result);
    wh_named_tensors outputs = wh_result_outputs(result);
    wh_predicted_mask mask;
    WH_TRY(wh_find_predicted_mask(&mask, &outputs, sample));
    WH_TRY(wh_in_context(
        wh_image_complete(&(whet_image){.width = width, .height = height, .dtype = WHET_U8}),
        "the mask"));
    if (!wh_all_finite(mask.logits, (size_t)(mask.classes * mask.height * mask.width)))
        return wh_not_finite("the mask's logits are not all finite");
    wh_affine map = wh_fit(&result->preprocessing, width, height);
    wh_unwarp_mask(classes, &mask, &map);
    return WHET_OK;
}
