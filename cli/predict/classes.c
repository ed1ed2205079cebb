/* What `whet predict` makes of a classifier's result: a ranking, its novelty, and a picture of what
 * speaks for the best class. */
#include "predict.h"

#include <limits.h>
#include <png.h>
#include <stdlib.h>

/* Weaker evidence than this share of the strongest is not drawn. */
static const float faintest_heat = 0.15F;

static void print_as_text(const json_t *answer, const char *path, const char *picture)
{
    print_plain(path);
    if (picture) {
        fputs(" -> ", stdout);
        print_plain(picture);
    }
    if (json_is_true(json_object_get(answer, "unknown")))
        printf("\n  unknown: with a novelty of %.4f, it is unlike the training images",
               number_in(answer, "novelty"));
    print_ranking(json_object_get(answer, "top"));
}

static int print_answer(const job *work, const whet_result *result, size_t sample, const char *path,
                        const char *picture, json_t *answer)
{
    whet_tensor scores;
    whet_tensor novelty;
    whet_tensor unknown;
    TRY(whet_result_get(result, "scores", &scores));
    if (has_novelty(result)) {
        TRY(whet_result_get(result, "novelty", &novelty));
        TRY(whet_result_get(result, "unknown", &unknown));
        json_object_set_new(answer, "novelty", json_real(((const float *)novelty.data)[sample]));
        json_object_set_new(answer, "unknown",
                            json_boolean(((const float *)unknown.data)[sample] != 0));
    }
    if (picture)
        json_object_set_new(answer, "picture", json_path(picture));
    if (work->given.csv) {
        print_csv_classes(work, path, json_object_get(answer, "top"),
                          (const float *)scores.data + sample * (size_t)scores.shape[1], NULL,
                          NULL);
        end_csv_classes(answer, picture);
    } else if (work->given.json) {
        print_json(json_incref(answer));
    } else {
        print_as_text(answer, path, picture);
    }
    return EXIT_DONE;
}

static int write_explanation(const job *work, const whet_image *image, size_t index,
                             const char *picture)
{
    size_t area = (size_t)image->width * (size_t)image->height;
    float *heat = calloc(area, sizeof *heat);
    uint8_t *pixels = calloc(area, 3);
    int status = heat && pixels
                     ? exit_for(whet_predictor_explain(work->explainer, image, index, heat))
                     : failure("out of memory for %s", picture);
    if (heat && pixels && status == EXIT_DONE) {
        draw_image(pixels, image, work->model);
        draw_heat(pixels, heat, area, faintest_heat, 1);
        status = write_png(picture, image, pixels, PNG_FORMAT_RGB, NULL);
    }
    free(heat);
    free(pixels);
    return status;
}

int print_classes(const job *work, const whet_result *result, size_t sample, const char *path,
                  const whet_image *image, whet_prediction *top, size_t k)
{
    char picture[PATH_MAX];
    TRY(whet_result_top(result, sample, top, k));
    if (work->explainer) {
        TRY_EXIT(prepare_picture_path(picture, &work->given, path, HEAT_PICTURE));
        TRY_EXIT(write_explanation(work, image, top[0].index, picture));
    }
    json_t *list = json_array();
    for (size_t i = 0; i < k; i++)
        json_array_append_new(list, json_pack("{sI ss sf}", "index", (json_int_t)top[i].index,
                                              "label", top[i].label, "score", top[i].score));
    json_t *answer = json_pack("{so so}", "file", json_path(path), "top", list);
    int status = print_answer(work, result, sample, path, work->explainer ? picture : NULL, answer);
    json_decref(answer);
    return status;
}

void print_ranking(const json_t *top)
{
    size_t index;
    const json_t *row;
    json_array_foreach (top, index, row) {
        printf("\n  %.4f  ", number_in(row, "score"));
        print_plain(text_in(row, "label"));
    }
    putchar('\n');
}

/* An imported graph may have an output of either name, with another meaning. */
bool has_novelty(const whet_result *result)
{
    whet_tensor novelty = {0};
    whet_tensor unknown = {0};
    return whet_result_get(result, "novelty", &novelty) == WHET_OK && novelty.rank == 1 &&
           novelty.dtype == WHET_F32 && whet_result_get(result, "unknown", &unknown) == WHET_OK &&
           unknown.rank == 1 && unknown.dtype == WHET_F32;
}

/* It has a predictor of its own, since explaining would end the batch's result. */
int open_explainer(job *work)
{
    whet_task task = whet_model_task(work->model);
    if (task != WHET_TASK_CLASSIFY && task != WHET_TASK_MULTI_LABEL)
        return usage_error("--explain is for a classifier");
    if (!work->given.output || work->given.embed)
        return usage_error("--explain needs -o DIR for its pictures, and does not go with --embed");
    return exit_for(whet_predictor_create(&work->explainer, work->model, work->device, NULL));
}
