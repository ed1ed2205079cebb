/* Warns of classes whose objects do not survive the shrinking of their images to the model's size.
 */
#include "core/text.h"
#include "train/loop/run.h"

#include <math.h>

/* Masks are read for this many images of each class, and no more than so many in all. */
enum { MASKS_PER_CLASS = 3, MOST_MASKS = 24 };

/* With fewer of the input's pixels across, a region is lost between a decoder's positions, and a
 * box between a detector's. */
enum { LEAST_REGION = 3, LEAST_BOX = 6 };

/* An object that is shrunk less than this was too small to begin with. */
static const double least_shrinking = 1.5;

/* One class's objects, or for masks its images. The rest is about those that are lost. */
typedef struct class_survey {
    size_t measured;
    size_t lost;
    double before; /* sums of their widths */
    double after;
    int image[2]; /* the last one's size */
} class_survey;

/* The pixels of the input for each of the image's, across and down. */
static wh_point scale_of(const wh_run *run, int width, int height)
{
    wh_affine fit = wh_fit(&run->plan.preprocessing, width, height);
    return (wh_point){(double)fit.x.scaled / fit.x.length, (double)fit.y.scaled / fit.y.length};
}

static void add_object(class_survey *class, const wh_run *run, wh_point extent, const int *image,
                       int least)
{
    wh_point scale = scale_of(run, image[0], image[1]);
    double before = fmin(extent.x, extent.y);
    double after = fmin(extent.x * scale.x, extent.y * scale.y);
    class->measured++;
    if (after >= least || before < least_shrinking * after)
        return;
    class->lost++;
    class->before += before;
    class->after += after;
    memcpy(class->image, image, sizeof class->image);
}

static void survey_boxes(class_survey *classes, const wh_run *run, const wh_sample *sample)
{
    for (uint32_t i = 0; i < sample->object_count; i++) {
        const wh_object *object = &run->data->objects.items[sample->first_object + i];
        wh_point extent = {object->box[2] - object->box[0], object->box[3] - object->box[1]};
        if (object->kind == WHET_BOX_ORDINARY)
            add_object(&classes[object->label], run, extent, (int[]){sample->width, sample->height},
                       LEAST_BOX);
    }
}

/* A class's extent is the mean length of its runs of pixels, along rows and along columns. */
static whet_status survey_mask(class_survey *classes, const wh_run *run, const whet_image *mask)
{
    size_t count = run->data->classes.count;
    struct {
        size_t pixels, runs_across, runs_down;
    } * sums;
    WH_NEW(sums, count);
    for (int y = 0; y < mask->height; y++) {
        const uint16_t *row = wh_mask_row(mask, y);
        for (int x = 0; x < mask->width; x++) {
            if (row[x] >= count)
                continue;
            sums[row[x]].pixels++;
            sums[row[x]].runs_across += x == 0 || row[x - 1] != row[x];
            sums[row[x]].runs_down += y == 0 || row[x - mask->width] != row[x];
        }
    }
    for (size_t i = 0; i < count; i++)
        if (sums[i].pixels)
            add_object(&classes[i], run,
                       (wh_point){(double)sums[i].pixels / (double)sums[i].runs_across,
                                  (double)sums[i].pixels / (double)sums[i].runs_down},
                       (int[]){mask->width, mask->height}, LEAST_REGION);
    free(sums);
    return WHET_OK;
}

/* Callbacks give no labels, so any of their masks may show something new. */
static bool has_unmeasured_class(const class_survey *classes, const whet_dataset *data,
                                 const wh_sample *sample)
{
    bool has = data->source.read != NULL;
    for (uint32_t i = 0; i < sample->label_count; i++)
        has |= classes[wh_labels_of(data, sample)[i]].measured < MASKS_PER_CLASS;
    return has;
}

static bool is_shrunk(const wh_run *run, const wh_sample *sample)
{
    const whet_dataset *data = run->data;
    wh_image_size size = {data->mask_size[0], data->mask_size[1], 0};
    if (data->images_are_files && wh_measure_image(&size, sample->path) != WHET_OK)
        return false;
    wh_point scale = size.width ? scale_of(run, size.width, size.height) : (wh_point){1, 1};
    return fmin(scale.x, scale.y) * least_shrinking <= 1;
}

/* A file that cannot be read is met again, and reported, in training. */
static whet_status survey_masks(class_survey *classes, const wh_run *run)
{
    const whet_dataset *data = run->data;
    const wh_sample_list *samples = &data->splits[WHET_SPLIT_TRAIN];
    for (size_t i = 0, tried = 0; i < samples->count && tried < MOST_MASKS; i++) {
        if (!has_unmeasured_class(classes, data, &samples->items[i]))
            continue;
        tried++;
        if (!is_shrunk(run, &samples->items[i]))
            continue;
        wh_example example = {0};
        whet_status status = data->read(data, &samples->items[i], &example);
        if (status == WHET_OK)
            status = survey_mask(classes, run, example.mask);
        wh_example_release(&example);
        if (status == WHET_OUT_OF_MEMORY)
            return status;
    }
    return WHET_OK;
}

static whet_status warn_of_lost(wh_run *run, const class_survey *classes)
{
    wh_name_list lost = {0};
    const class_survey *first = NULL;
    for (size_t i = 0; i < run->data->classes.count; i++) {
        const class_survey *own = &classes[i];
        if (own->lost == 0 || 2 * own->lost < own->measured)
            continue;
        char words[160];
        long tenths = lround(10 * own->after / (double)own->lost);
        snprintf(words, sizeof words, "'%.60s' goes from about %.0f pixels across to %ld.%ld",
                 run->data->classes.items[i], own->before / (double)own->lost, tenths / 10,
                 tenths % 10);
        wh_list_name(&lost, words);
        first = first ? first : own;
    }
    if (!first)
        return WHET_OK;
    return wh_distrust(&run->findings,
                       "shrinking images of %dx%d to the model's %dx%d leaves too little of the "
                       "labelled objects: %s; pass --tile 512 (in C, WHET_FIT_TILE) to learn at "
                       "full size, or a larger --size",
                       first->image[0], first->image[1], run->plan.preprocessing.width,
                       run->plan.preprocessing.height, lost.text);
}

whet_status wh_judge_shrinking(wh_run *run)
{
    const wh_task *task = wh_task_of(run->data->task);
    const wh_sample_list *samples = &run->data->splits[WHET_SPLIT_TRAIN];
    if (wh_is_tiled(&run->plan.preprocessing))
        return WHET_OK;
    class_survey *classes;
    WH_NEW(classes, run->data->classes.count);
    for (size_t i = 0; task->boxes && i < samples->count; i++)
        survey_boxes(classes, run, &samples->items[i]);
    whet_status status = task->masks ? survey_masks(classes, run) : WHET_OK;
    if (status == WHET_OK)
        status = warn_of_lost(run, classes);
    free(classes);
    return status;
}
