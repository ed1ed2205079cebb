/* The images that a model gets wrong: as a list, and as the report's thumbnails. */
#include "train/evaluation/mistakes.h"

#include "core/os/file.h"
#include "data/transform/preprocess.h"
#include "model/predict/predictor.h"
#include "train/evaluation/by_image.h"
#include "train/evaluation/html.h"

#include <math.h>
#include <png.h>
#include <stdlib.h>

enum { SIDE = 160, AREA = WH_LARGEST_PICTURE * WH_LARGEST_PICTURE };

typedef struct gallery {
    FILE *page;
    const wh_task_report *shown;
    const wh_evaluation *evaluation;
    whet_predictor *predictor; /* NULL unless the task draws its answers */
    whet_preprocessing thumbnail;
    wh_scratch scratch;
    uint8_t image[3 * AREA];
    uint8_t drawing[3 * AREA];
    uint8_t png[4 * AREA];
} gallery;

static whet_status put_picture(gallery *show, const uint8_t *pixels, const char *adjective,
                               const char *noun)
{
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)show->thumbnail.width,
                       .height = (png_uint_32)show->thumbnail.height,
                       .format = PNG_FORMAT_RGB};
    png_alloc_size_t size = sizeof show->png;
    if (!png_image_write_to_memory(&image, show->png, &size, 0, pixels, 0, NULL))
        return WH_FAIL(WHET_OUT_OF_MEMORY, "cannot make a thumbnail: %s", image.message);
    fprintf(show->page, "<img alt=\"%s%s\" src=\"data:image/png;base64,", adjective, noun);
    wh_put_base64(show->page, show->png, size);
    fputs("\">", show->page);
    return WHET_OK;
}

static wh_canvas fresh_canvas(gallery *show)
{
    memcpy(show->drawing, show->image, sizeof show->drawing);
    return (wh_canvas){show->drawing, show->thumbnail.width, show->thumbnail.height, &show->scratch,
                       wh_json_get(show->evaluation->metrics, "threshold")};
}

static whet_status put_image(gallery *show, const whet_image *image, const wh_affine *map)
{
    WH_TRY(wh_resample(show->image, WHET_U8, image, map, &show->thumbnail, &show->scratch));
    return put_picture(show, show->image, "", "image");
}

/* A window of the image at its own scale, and the map from there to the image. */
static void look_closely(wh_axis_map *to_canvas, wh_axis_map *from_canvas, double focus)
{
    int length = to_canvas->length;
    int size = WH_MIN(length, WH_LARGEST_PICTURE);
    int start = WH_MAX(WH_MIN((int)focus - size / 2, length - size), 0);
    *to_canvas = wh_tile_axis(start, length, size);
    *from_canvas = (wh_axis_map){0, size, size, -start, length};
}

/* The image, and the truth and the prediction drawn on it. They have the image's shape. */
static whet_status put_drawings(gallery *show, const whet_image *image,
                                const wh_annotation *annotation)
{
    whet_preprocessing *size = &show->thumbnail;
    int longest = WH_MAX(image->width, image->height);
    int side = show->shown->side ? show->shown->side : SIDE;
    size->width = WH_MAX(side * image->width / longest, 1);
    size->height = WH_MAX(side * image->height / longest, 1);
    size->fit = WHET_FIT_STRETCH;
    wh_compared_image compared;
    wh_sample_result small;
    WH_TRY(wh_compare_image(&compared, show->predictor, image, annotation, &show->scratch));
    WH_TRY(wh_result_sample(&small, &show->predictor->result, 0, size->width, size->height));
    wh_affine to_canvas = wh_fit(size, image->width, image->height);
    if (compared.outputs.is_stitched && show->shown->focus) {
        wh_point focus = {0};
        WH_TRY(show->shown->focus(&focus, &compared));
        look_closely(&to_canvas.x, &small.fit.x, focus.x);
        look_closely(&to_canvas.y, &small.fit.y, focus.y);
        size->width = to_canvas.x.size;
        size->height = to_canvas.y.size;
    }
    WH_TRY(put_image(show, image, &to_canvas));
    wh_canvas canvas = fresh_canvas(show);
    WH_TRY(show->shown->draw_truth(&canvas, annotation, &to_canvas));
    WH_TRY(put_picture(show, canvas.pixels, "true ", show->shown->picture));
    canvas = fresh_canvas(show);
    WH_TRY(show->shown->draw_prediction(&canvas, &compared.outputs, &small.fit));
    return put_picture(show, canvas.pixels, "predicted ", show->shown->picture);
}

/* A thumbnail that is not drawn on is padded to a square. */
static whet_status put_pictures(gallery *show, whet_image *image, const wh_annotation *annotation)
{
    WH_TRY(wh_image_complete(image));
    if (show->shown->picture)
        return put_drawings(show, image, annotation);
    show->thumbnail.width = show->thumbnail.height = show->shown->side ? show->shown->side : SIDE;
    show->thumbnail.fit = WHET_FIT_LETTERBOX;
    wh_affine map = wh_fit(&show->thumbnail, image->width, image->height);
    return put_image(show, image, &map);
}

static whet_status put_words(const gallery *show, size_t index, bool predicted)
{
    json_t *words = show->shown->words(&show->evaluation->tally, index, predicted);
    if (!words)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    fputs(predicted ? "Predicted: " : "True: ", show->page);
    for (size_t i = 0; i < json_array_size(words); i++) {
        fputs(i ? ", " : "", show->page);
        wh_put_escaped(show->page, json_string_value(json_array_get(words, i)));
    }
    fputs(json_array_size(words) ? "<br>" : "none<br>", show->page);
    json_decref(words);
    return WHET_OK;
}

static whet_status put_figure(gallery *show, size_t index)
{
    const wh_loader_plan *plan = &show->evaluation->plan;
    const wh_sample *sample = &plan->data->splits[plan->split].items[index];
    wh_example example = {0};
    fputs("<figure>", show->page);
    whet_status status = plan->data->read(plan->data, sample, &example);
    wh_annotation annotation = wh_annotation_of(plan->data, sample, example.mask, plan->labels);
    if (status == WHET_OK)
        status = put_pictures(show, example.image, &annotation);
    wh_example_release(&example);
    WH_TRY(status);
    fputs("<figcaption>", show->page);
    for (int predicted = 0; show->shown->words && predicted < 2; predicted++)
        WH_TRY(put_words(show, index, predicted));
    if (show->shown->errors)
        fprintf(show->page, "%.0f missed or false<br>",
                show->shown->errors(&show->evaluation->tally, index));
    fputs("<small>", show->page);
    wh_put_escaped(show->page, wh_short_path(plan->data, sample->path));
    fputs("</small></figcaption></figure>\n", show->page);
    return WHET_OK;
}

typedef struct mistake {
    size_t sample;
    double errors; /* 0 where the task does not count them */
    double loss;
} mistake;

static int worst_first(const void *left, const void *right)
{
    const mistake *a = left;
    const mistake *b = right;
    if (a->errors != b->errors)
        return (a->errors < b->errors) - (a->errors > b->errors);
    return a->loss != b->loss ? (a->loss < b->loss) - (a->loss > b->loss)
                              : (a->sample > b->sample) - (a->sample < b->sample);
}

/* Lists the mistakes, from the worst on, for the caller to free. Where any image may be
 * shown, only the worst few count. */
static mistake *find_mistakes(const wh_task_report *shown, const wh_tally *tally, size_t *count)
{
    mistake *found = wh_allocate(tally->samples, sizeof *found);
    *count = 0;
    for (size_t i = 0; found && i < tally->samples; i++)
        if (!shown->is_mistake || shown->is_mistake(tally, i))
            found[(*count)++] = (mistake){i, shown->errors ? shown->errors(tally, i) : 0,
                                          fmin(wh_tally_of(tally, WH_SAMPLE_LOSSES)[i], INFINITY)};
    if (found)
        qsort(found, *count, sizeof *found, worst_first);
    *count = shown->is_mistake ? *count : WH_MIN(*count, shown->most_mistakes);
    return found;
}

json_t *wh_mistakes_json(const wh_evaluation *evaluation)
{
    const wh_loader_plan *plan = &evaluation->plan;
    const wh_task *task = wh_task_of(plan->data->task);
    const wh_tally *tally = &evaluation->tally;
    double pixels = wh_is_tiled(&plan->preprocessing)
                        ? *wh_tally_of(tally, WH_WEIGHT_SUM) / (double)tally->samples
                        : (double)plan->preprocessing.width * plan->preprocessing.height;
    size_t count;
    mistake *found = find_mistakes(&task->report, &evaluation->tally, &count);
    json_t *list = found ? json_array() : NULL;
    for (size_t i = 0; list && i < count; i++) {
        const wh_sample *sample = &plan->data->splits[plan->split].items[found[i].sample];
        json_t *row = json_pack("{so so}", "file", wh_json_bytes(sample->path), "loss",
                                wh_json_number(found[i].loss / (task->masks ? pixels : 1)));
        if (task->report.errors)
            wh_json_set(&row, "errors", json_integer((json_int_t)found[i].errors));
        if (wh_has_ending(sample->path, ".rec"))
            wh_json_set(&row, "offset", json_integer((json_int_t)sample->place));
        for (int predicted = 0; task->report.words && predicted < 2; predicted++)
            wh_json_set(&row, predicted ? "predicted" : "true",
                        task->report.words(&evaluation->tally, found[i].sample, predicted));
        wh_json_append(&list, row);
    }
    free(found);
    return list;
}

static void put_legend(FILE *page, const whet_model *model, const wh_task_report *shown)
{
    fprintf(page, "<p>The image, its true %s, and the predicted %s.<br>\n", shown->picture,
            shown->picture);
    if (wh_is_tiled(&model->preprocessing) && shown->focus)
        fputs("Each shows the worst part of its image, at full size.<br>\n", page);
    if (wh_finds_anomalies(model->task))
        fputs("Yellow is below the threshold, orange at it, and red above.\n", page);
    for (size_t i = 0; !wh_finds_anomalies(model->task) && i < model->class_count; i++) {
        fprintf(page, "<span style=\"color:#%06x\">&#9632;</span>&nbsp;",
                (unsigned)whet_class_colour(i + shown->first_colour));
        wh_put_escaped(page, model->classes[i]);
        putc('\n', page);
    }
    fputs("</p>\n", page);
}

whet_status wh_write_mistakes(FILE *page, whet_model *model, whet_device *device,
                              const wh_evaluation *evaluation)
{
    const wh_task_report *shown = &wh_task_of(model->task)->report;
    gallery *show;
    WH_NEW(show, 1);
    size_t count;
    wh_task_report chosen = *shown;
    chosen.is_mistake = shown->shows_near_misses ? NULL : shown->is_mistake;
    mistake *worst = find_mistakes(&chosen, &evaluation->tally, &count);
    fprintf(page, "<h2>Worst mistakes%s</h2>\n%s",
            shown->shows_near_misses ? " and near misses" : "", count ? "" : "<p>None.\n");
    if (shown->picture)
        put_legend(page, model, shown);
    show->page = page;
    show->shown = shown;
    show->evaluation = evaluation;
    show->thumbnail = (whet_preprocessing){.mean = {238, 238, 238}};
    memcpy(show->thumbnail.levels, evaluation->plan.preprocessing.levels,
           sizeof show->thumbnail.levels);
    whet_status status = worst ? WHET_OK : WHET_OUT_OF_MEMORY;
    if (status == WHET_OK && shown->picture)
        status = whet_predictor_create(&show->predictor, model, device, NULL);
    for (size_t i = 0; status == WHET_OK && i < WH_MIN(count, shown->most_mistakes); i++)
        status = put_figure(show, worst[i].sample);
    free(worst);
    whet_predictor_free(show->predictor);
    free(show->scratch.data);
    free(show);
    return status;
}
