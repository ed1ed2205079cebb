/* Data sets whose images come from the caller's functions. */
#include "core/json.h"
#include "core/text.h"
#include "data/layouts/masks/code.h"
#include "data/layouts/opening.h"
#include "data/layouts/skip_bad.h"
#include "data/transform/preprocess.h"
#include "tasks/anomaly.h"

#include <inttypes.h>
#include <stdio.h>

enum { MAX_CLASSES = 1 << 20, MAX_IMAGES = INT32_MAX };

void whet_dataset_source_init(whet_dataset_source *source, size_t size)
{
    wh_sized_write(source, size, &(whet_dataset_source){.task = WHET_TASK_CLASSIFY},
                   sizeof *source);
}

static whet_status complete(whet_image *image)
{
    WH_REQUIRE(image->data && image->memory == WHET_MEMORY_HOST,
               "its data must be set, and in host memory");
    return wh_image_complete(image);
}

static whet_status take_image(wh_example *example)
{
    const whet_sample *lent = &example->lent;
    WH_REQUIRE(!lent->encoded || !lent->image.data, "it has pixels and encoded bytes; give one");
    if (lent->encoded)
        return wh_image_decode(&example->image, lent->encoded, lent->encoded_size, example->view);
    WH_NEW(example->image, 1);
    *example->image = lent->image;
    return complete(example->image);
}

static whet_status take_mask(const whet_dataset *dataset, wh_example *example)
{
    whet_image given = example->lent.mask;
    WH_TRY(wh_in_context(complete(&given), "the mask"));
    if (wh_finds_anomalies(dataset->task))
        return wh_take_defects(example, &given);
    WH_REQUIRE(given.format == WHET_PIXEL_GREY && given.dtype != WHET_F32 &&
                   given.width == example->image->width && given.height == example->image->height,
               "the mask must be grey u8 or u16, and %dx%d like its image", example->image->width,
               example->image->height);
    return wh_classify_mask(&example->mask, dataset, "the mask", &(wh_decoded){.image = &given}, 0);
}

static whet_status borrow(const whet_dataset *dataset, size_t index, wh_example *example)
{
    example->lender = &dataset->source;
    whet_status status = dataset->source.read(dataset->source.user, index, &example->lent);
    if (status != WHET_OK)
        return WH_FAIL(status, "%s",
                       example->lent.error ? example->lent.error : "the read callback failed");
    bool has_defects = wh_finds_anomalies(dataset->task) && example->lent.mask.data;
    if (!wh_task_of(dataset->task)->masks && !has_defects)
        return take_image(example);
    example->view = NULL;
    WH_TRY(take_image(example));
    return take_mask(dataset, example);
}

static whet_status read_lent(const whet_dataset *dataset, const wh_sample *sample,
                             wh_example *example)
{
    return wh_in_context(borrow(dataset, sample->place, example), sample->path);
}

static bool has_labels(const wh_task *task)
{
    return !task->masks && !task->boxes && !task->numbers;
}

static whet_status add_classes(whet_dataset *dataset, json_t *known)
{
    for (size_t i = 0; i < dataset->source.class_count; i++) {
        const char *name = dataset->source.classes[i];
        WH_REQUIRE(name && wh_json_can_hold(name), "the name of class %zu is NULL, or not UTF-8",
                   i);
        WH_REQUIRE(!json_object_get(known, name), "two classes are named '%s'", name);
        if (json_object_set_new(known, name, json_true()) != 0)
            return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
        WH_TRY(wh_add_class(dataset, name));
    }
    return WHET_OK;
}

static whet_status add_values(whet_dataset *dataset, wh_sample *sample, float *values)
{
    const whet_dataset_source *source = &dataset->source;
    for (size_t i = 0; i < source->class_count; i++)
        values[i] = NAN;
    source->values(source->user, sample->place, values);
    for (size_t i = 0; i < source->class_count; i++)
        WH_TRY(wh_add_value(dataset, sample, (int32_t)i, values[i]));
    WH_REQUIRE(sample->label_count > 0, "all its values are NaN; it needs at least one");
    return WHET_OK;
}

/* `room` holds a label or a value for each class. */
static whet_status add_sample(whet_dataset *dataset, size_t index, void *room)
{
    int32_t *labels = room;
    const whet_dataset_source *source = &dataset->source;
    const wh_task *task = wh_task_of(dataset->task);
    char name[32];
    snprintf(name, sizeof name, "image %zu", index);
    wh_sample sample = {.path = wh_pool_text(&dataset->pool, name), .place = index};
    if (task->numbers)
        WH_TRY(wh_in_context(add_values(dataset, &sample, room), name));
    size_t count = !has_labels(task) ? 0 : source->labels(source->user, index, labels);
    WH_REQUIRE(task->one_label ? count == 1 : count <= source->class_count,
               "image %zu has %zu labels; this task takes %s", index, count,
               task->one_label ? "one" : "each class at most once");
    for (size_t i = 0; i < count; i++) {
        WH_REQUIRE(labels[i] >= 0 && (size_t)labels[i] < source->class_count,
                   "image %zu has the label %" PRId32 ", and the classes are 0 to %zu", index,
                   labels[i], source->class_count - 1);
        WH_TRY(wh_add_label(dataset, &sample, labels[i]));
    }
    return sample.path && WH_PUSH(dataset->splits[index >= source->count], sample)
               ? WHET_OK
               : WHET_OUT_OF_MEMORY;
}

static whet_status take_boxes(whet_dataset *dataset, wh_sample *sample, const wh_example *example,
                              wh_name_list *no_area)
{
    const whet_sample *lent = &example->lent;
    WH_REQUIRE(lent->boxes || lent->box_count == 0, "its boxes are NULL, and box_count is not 0");
    sample->width = example->view->reducible ? example->view->width : example->image->width;
    sample->height = example->view->reducible ? example->view->height : example->image->height;
    for (size_t i = 0; i < lent->box_count; i++) {
        const whet_box *given = &lent->boxes[i];
        WH_REQUIRE(given->label >= 0 && (size_t)given->label < dataset->classes.count,
                   "box %zu has the label %" PRId32 ", and the classes are 0 to %zu", i,
                   given->label, dataset->classes.count - 1);
        WH_REQUIRE(wh_all_finite(given->box, 4) && (unsigned)given->kind <= WHET_BOX_CROWD,
                   "box %zu has a corner that is not finite, or an unknown kind", i);
        wh_object object = {.label = given->label, .kind = given->kind};
        memcpy(object.box, given->box, sizeof object.box);
        WH_TRY(wh_add_object(dataset, sample, object));
    }
    if (sample->object_count < lent->box_count)
        wh_list_name(no_area, sample->path);
    return WHET_OK;
}

/* An image that cannot be read is left for skip_bad to find. */
static whet_status read_boxes(whet_dataset *dataset)
{
    wh_name_list no_area = {0};
    for (int split = 0; split < 2; split++) {
        for (size_t i = 0; i < dataset->splits[split].count; i++) {
            wh_sample *sample = &dataset->splits[split].items[i];
            wh_example example = {.view = &(wh_view){.choose = wh_choose_smallest}};
            whet_status status = read_lent(dataset, sample, &example);
            if (status == WHET_OK)
                status =
                    wh_in_context(take_boxes(dataset, sample, &example, &no_area), sample->path);
            else if (wh_may_skip(dataset, status))
                status = WHET_OK;
            wh_example_release(&example);
            WH_TRY(status);
        }
    }
    return no_area.count
               ? wh_warn(dataset, "boxes with no area inside their images are left out of %s",
                         no_area.text)
               : WHET_OK;
}

/* A new segmenter takes its size from the first mask that can be read. */
static whet_status find_mask_size(whet_dataset *dataset)
{
    whet_status status = WHET_OK;
    for (int split = 0; split < 2; split++) {
        for (size_t i = 0; i < dataset->splits[split].count; i++) {
            wh_example example = {0};
            status = read_lent(dataset, &dataset->splits[split].items[i], &example);
            if (status == WHET_OK) {
                dataset->mask_size[0] = example.mask->width;
                dataset->mask_size[1] = example.mask->height;
            }
            wh_example_release(&example);
            if (!wh_may_skip(dataset, status))
                return status;
        }
    }
    return status;
}

static whet_status fill(whet_dataset *dataset, int ignore_label)
{
    const whet_dataset_source *source = &dataset->source;
    int32_t *labels;
    WH_NEW(labels, source->class_count);
    json_t *known = json_object();
    whet_status status = add_classes(dataset, known);
    json_decref(known);
    for (size_t i = 0; status == WHET_OK && i < source->count + source->validation_count; i++)
        status = add_sample(dataset, i, labels);
    free(labels);
    dataset->ignore_label = wh_ignore_label(dataset, ignore_label);
    WH_TRY(status);
    const wh_task *task = wh_task_of(dataset->task);
    return task->masks ? find_mask_size(dataset) : task->boxes ? read_boxes(dataset) : WHET_OK;
}

static whet_status check_source(const whet_dataset_source *source)
{
    WH_REQUIRE(wh_is_task(source->task), "a data set needs a task, and %d is none",
               (int)source->task);
    bool masks = wh_task_of(source->task)->masks;
    size_t most_classes = masks ? (size_t)WH_MAX_MASK_CLASSES : (size_t)MAX_CLASSES;
    WH_REQUIRE(source->read && (source->labels || !has_labels(wh_task_of(source->task))),
               "the source's %s callback is NULL", source->read ? "labels" : "read");
    WH_REQUIRE(source->values || !wh_predicts_numbers(source->task),
               "the source's values callback is NULL");
    WH_REQUIRE(source->classes && source->class_count >= 1 && source->class_count <= most_classes,
               "the source must name from 1 to %zu classes", most_classes);
    WH_REQUIRE(source->count <= MAX_IMAGES && source->validation_count <= MAX_IMAGES &&
                   source->count + source->validation_count > 0,
               "the source has %zu and %zu images; it needs some, and at most %d in a split",
               source->count, source->validation_count, MAX_IMAGES);
    return WHET_OK;
}

static size_t label_as_good(void *user, size_t index, int32_t *labels)
{
    labels[0] = WH_GOOD;
    return 1;
}

whet_status whet_dataset_create(whet_dataset **out, const whet_dataset_source *source,
                                const whet_dataset_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(source);
    WH_READ_OPTIONS(whet_dataset_source, given, source);
    if (wh_is_task(given.task) && wh_finds_anomalies(given.task)) {
        given.classes = wh_verdict_names;
        given.class_count = WH_VERDICTS;
        given.labels = given.labels ? given.labels : label_as_good;
    }
    WH_TRY(check_source(&given));
    whet_dataset *dataset;
    whet_dataset_options known;
    WH_TRY(wh_dataset_start(&dataset, &known, options));
    /* The option `multi_label` may have turned one label for each image into several. */
    if (!wh_task_of(given.task)->one_label || !has_labels(wh_task_of(dataset->task)) ||
        wh_finds_anomalies(given.task) || wh_finds_anomalies(dataset->task))
        dataset->task = given.task;
    dataset->layout = "callbacks";
    dataset->classes_are_listed = true;
    dataset->source = given;
    dataset->read = read_lent;
    return wh_dataset_finish(out, dataset, &known, fill(dataset, known.ignore_label));
}
