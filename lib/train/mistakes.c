/* The report's thumbnails of the validation images with the highest loss. */
#include "data/preprocess.h"
#include "train/run.h"

#include <whet/predictor.h>

#include <png.h>
#include <stdlib.h>

enum { SIDE = 160, AREA = SIDE * SIDE, MOST_SHOWN = 18, MOST_MASKS_SHOWN = 6 };

typedef struct gallery {
    FILE *page;
    const whet_model *model;
    const wh_evaluation *evaluation;
    whet_predictor *predictor; /* a segmenter's */
    whet_preprocessing thumbnail;
    wh_scratch scratch;
    int32_t mask[AREA];
    uint8_t pixels[3 * AREA];
    uint8_t png[4 * AREA];
} gallery;

static void put_base64(FILE *page, const uint8_t *bytes, size_t size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t i = 0; i < size; i += 3) {
        uint32_t bits = 0;
        for (size_t j = i; j < i + 3; j++)
            bits = bits << 8 | (j < size ? bytes[j] : 0);
        for (size_t j = 0; j < 4; j++)
            putc(i + j <= size ? digits[bits >> (18 - 6 * j) & 63] : '=', page);
    }
}

static whet_status put_picture(gallery *show, const char *description)
{
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)show->thumbnail.width,
                       .height = (png_uint_32)show->thumbnail.height,
                       .format = PNG_FORMAT_RGB};
    png_alloc_size_t size = sizeof show->png;
    if (!png_image_write_to_memory(&image, show->png, &size, 0, show->pixels, 0, NULL))
        return WH_FAIL(WHET_OUT_OF_MEMORY, "cannot make a thumbnail: %s", image.message);
    fprintf(show->page, "<img alt=\"%s\" src=\"data:image/png;base64,", description);
    put_base64(show->page, show->png, size);
    fputs("\">", show->page);
    return WHET_OK;
}

/* What is ignored is white. */
static whet_status put_mask(gallery *show, const char *description)
{
    for (int i = 0; i < 3 * show->thumbnail.width * show->thumbnail.height; i++)
        show->pixels[i] =
            show->mask[i / 3] < 0
                ? 255
                : (uint8_t)(whet_class_colour((size_t)show->mask[i / 3]) >> (16 - i % 3 * 8));
    return put_picture(show, description);
}

static whet_status put_pictures(gallery *show, wh_example *example)
{
    whet_image *image = example->image;
    whet_preprocessing *size = &show->thumbnail;
    WH_TRY(wh_image_complete(image));
    int longest = WH_MAX(image->width, image->height);
    size->width = show->predictor ? WH_MAX(SIDE * image->width / longest, 1) : SIDE;
    size->height = show->predictor ? WH_MAX(SIDE * image->height / longest, 1) : SIDE;
    size->fit = show->predictor ? WHET_FIT_STRETCH : WHET_FIT_LETTERBOX;
    wh_placement placement = wh_fit(size, image->width, image->height);
    WH_TRY(wh_resample(show->pixels, WHET_U8, image, &placement, size, &show->scratch));
    WH_TRY(put_picture(show, "image"));
    if (!show->predictor)
        return WHET_OK;
    const whet_result *result;
    wh_resample_mask(show->mask, example->mask, &placement, size, show->evaluation->plan.labels);
    WH_TRY(put_mask(show, "true mask"));
    WH_TRY(whet_predictor_run_images(show->predictor, image, 1, &result));
    WH_TRY(whet_result_mask(result, 0, size->width, size->height, show->mask));
    return put_mask(show, "predicted mask");
}

static bool is_true(const wh_evaluation *evaluation, size_t index, size_t class)
{
    const wh_loader_plan *plan = &evaluation->plan;
    const wh_sample *sample = &plan->data->splits[plan->split].items[index];
    bool found = false;
    for (uint32_t i = 0; i < sample->label_count; i++)
        found |= (size_t)plan->labels[wh_labels_of(plan->data, sample)[i]] == class;
    return found;
}

static bool is_predicted(const wh_evaluation *evaluation, size_t index, size_t class)
{
    const wh_tally *tally = &evaluation->tally;
    const double *scores = wh_tally_of(tally, WH_SAMPLE_SCORES);
    return tally->task == WHET_TASK_CLASSIFY ? scores[index] == (double)class
                                             : scores[index * tally->classes + class] > 0;
}

static bool is_mistake(const wh_evaluation *evaluation, size_t index)
{
    bool wrong = evaluation->tally.task == WHET_TASK_SEGMENT;
    for (size_t class = 0; !wrong && class < evaluation->tally.classes; class ++)
        wrong = is_true(evaluation, index, class) != is_predicted(evaluation, index, class);
    return wrong;
}

static void put_classes(const gallery *show, size_t index, bool predicted)
{
    int count = 0;
    fputs(predicted ? "Predicted: " : "True: ", show->page);
    for (size_t i = 0; i < show->model->class_count; i++) {
        if ((predicted ? is_predicted : is_true)(show->evaluation, index, i)) {
            fputs(count++ ? ", " : "", show->page);
            wh_put_escaped(show->page, show->model->classes[i]);
        }
    }
    fputs(count ? "<br>" : "none<br>", show->page);
}

static whet_status put_figure(gallery *show, size_t index)
{
    const wh_loader_plan *plan = &show->evaluation->plan;
    const wh_sample *sample = &plan->data->splits[plan->split].items[index];
    wh_example example = {0};
    fputs("<figure>", show->page);
    whet_status status = plan->data->read(plan->data, sample, &example);
    if (status == WHET_OK)
        status = put_pictures(show, &example);
    wh_example_release(&example);
    fputs("<figcaption>", show->page);
    for (int predicted = 0; !show->predictor && predicted < 2; predicted++)
        put_classes(show, index, predicted);
    fputs("<small>", show->page);
    wh_put_escaped(show->page, wh_last_part(sample->path));
    fputs("</small></figcaption></figure>\n", show->page);
    return status;
}

/* Lists the mistakes with the highest loss, worst first, and returns how many. */
static size_t find_worst(const wh_evaluation *evaluation, size_t *worst, size_t most)
{
    const double *losses = wh_tally_of(&evaluation->tally, WH_SAMPLE_LOSSES);
    size_t count = 0;
    for (size_t i = 0; i < evaluation->tally.samples; i++) {
        if ((count == most && !(losses[i] > losses[worst[most - 1]])) || !is_mistake(evaluation, i))
            continue;
        count += count < most;
        size_t place = count - 1;
        for (; place > 0 && losses[i] > losses[worst[place - 1]]; place--)
            worst[place] = worst[place - 1];
        worst[place] = i;
    }
    return count;
}

static void put_legend(FILE *page, const whet_model *model)
{
    fputs("<p>The image, its true mask, and the predicted one.<br>\n", page);
    for (size_t i = 0; i < model->class_count; i++) {
        fprintf(page, "<span style=\"color:#%06x\">&#9632;</span>&nbsp;",
                (unsigned)whet_class_colour(i));
        wh_put_escaped(page, model->classes[i]);
        putc('\n', page);
    }
    fputs("</p>\n", page);
}

whet_status wh_write_mistakes(FILE *page, const wh_run *run, whet_model *model,
                              const wh_evaluation *evaluation)
{
    bool masks = model->task == WHET_TASK_SEGMENT;
    size_t worst[MOST_SHOWN] = {0};
    size_t count = find_worst(evaluation, worst, masks ? MOST_MASKS_SHOWN : MOST_SHOWN);
    fprintf(page, "<h2>Worst mistakes</h2>\n%s", count ? "" : "<p>None.\n");
    if (masks)
        put_legend(page, model);
    gallery *show;
    WH_NEW(show, 1);
    show->page = page;
    show->model = model;
    show->evaluation = evaluation;
    show->thumbnail = (whet_preprocessing){.mean = {238, 238, 238}};
    whet_status status =
        masks ? whet_predictor_create(&show->predictor, model, run->device, NULL) : WHET_OK;
    for (size_t i = 0; status == WHET_OK && i < count; i++)
        status = put_figure(show, worst[i]);
    whet_predictor_free(show->predictor);
    free(show->scratch.data);
    free(show);
    return status;
}
