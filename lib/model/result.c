/* Reading a predictor's result: outputs by name, the likeliest classes, and masks. */
#include "data/preprocess.h"
#include "model/predictor.h"

#include <math.h>
#include <string.h>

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
    for (size_t i = 0; whet_result_name(result, i); i++) {
        if (strcmp(whet_result_name(result, i), name) == 0) {
            *tensor = result->tensors[i];
            return WHET_OK;
        }
    }
    return WH_FAIL(WHET_INVALID_ARGUMENT,
                   "the result has no output '%s'; whet_result_name lists them", name);
}

whet_status whet_result_top(const whet_result *result, size_t sample, whet_prediction *predictions,
                            size_t k)
{
    WH_NOT_NULL(predictions);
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
            return WH_FAIL(WHET_DIVERGED,
                           "the scores are not numbers: the weights or the input hold one that is "
                           "not finite, or fp16 overflowed; try bf16 or f32");
        size_t place = WH_MIN(i, k);
        for (; place > 0 && row[i] > predictions[place - 1].score; place--)
            if (place < k)
                predictions[place] = predictions[place - 1];
        if (place < k)
            predictions[place] = (whet_prediction){i, result->model->classes[i], row[i]};
    }
    return WHET_OK;
}

/* The two pixels of the logits between which one of an image falls, and the second's share. */
typedef struct between {
    int64_t first;
    int64_t second;
    float share;
} between;

static between locate(const wh_span *span, int inputs, int64_t outputs, int position)
{
    double scaled = (position + 0.5) * (double)span->scaled / span->length - (double)span->shift;
    double centre = fmin(fmax(scaled * (double)outputs / inputs - 0.5, 0), (double)(outputs - 1));
    return (between){(int64_t)centre, WH_MIN((int64_t)centre + 1, outputs - 1),
                     (float)(centre - floor(centre))};
}

static int32_t likeliest(const whet_tensor *logits, const whet_tensor *mask, size_t sample,
                         between y, between x)
{
    int64_t width = logits->shape[3];
    int64_t area = logits->shape[2] * width;
    int64_t at[] = {y.first * width + x.first, y.first * width + x.second,
                    y.second * width + x.first, y.second * width + x.second};
    const int32_t *best = (const int32_t *)mask->data + (int64_t)sample * area;
    /* A class that wins at all four corners wins between them. */
    int32_t winner = best[at[0]];
    if (winner == best[at[1]] && winner == best[at[2]] && winner == best[at[3]])
        return winner;
    float highest = -INFINITY;
    for (int32_t i = 0; i < logits->shape[1]; i++) {
        const float *plane =
            (const float *)logits->data + ((int64_t)sample * logits->shape[1] + i) * area;
        float value = (plane[at[0]] * (1 - x.share) + plane[at[1]] * x.share) * (1 - y.share) +
                      (plane[at[2]] * (1 - x.share) + plane[at[3]] * x.share) * y.share;
        if (value > highest) {
            highest = value;
            winner = i;
        }
    }
    return winner;
}

whet_status whet_result_mask(const whet_result *result, size_t sample, int width, int height,
                             int32_t *classes)
{
    WH_NOT_NULL(classes);
    whet_tensor logits;
    whet_tensor mask;
    WH_TRY(whet_result_get(result, "logits", &logits));
    WH_TRY(whet_result_get(result, "mask", &mask));
    WH_REQUIRE(logits.rank == 4 && logits.dtype == WHET_F32 && logits.memory == WHET_MEMORY_HOST &&
                   mask.rank == 3 && mask.dtype == WHET_I32 && mask.shape[0] == logits.shape[0] &&
                   mask.shape[1] == logits.shape[2] && mask.shape[2] == logits.shape[3],
               "a mask needs a segmenter's result in host memory");
    WH_REQUIRE(sample < (size_t)logits.shape[0],
               "the batch has %lld samples, so there is no sample %zu", (long long)logits.shape[0],
               sample);
    WH_TRY(wh_in_context(
        wh_image_complete(&(whet_image){.width = width, .height = height, .dtype = WHET_U8}),
        "the mask"));
    wh_placement placement = wh_fit(&result->preprocessing, width, height);
    for (int row = 0; row < height; row++) {
        between y = locate(&placement.y, result->preprocessing.height, logits.shape[2], row);
        for (int column = 0; column < width; column++)
            *classes++ = likeliest(
                &logits, &mask, sample, y,
                locate(&placement.x, result->preprocessing.width, logits.shape[3], column));
    }
    return WHET_OK;
}
