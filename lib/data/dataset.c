/* A data set of any layout: its classes and labels, and what a caller may ask about it. */
#include "data/dataset.h"

#include "core/os/file.h"
#include "core/random.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

whet_status wh_add_label(whet_dataset *dataset, wh_sample *sample, int32_t label)
{
    for (uint32_t i = 0; i < sample->label_count; i++)
        if (wh_labels_of(dataset, sample)[i] == label)
            return WHET_OK;
    if (sample->label_count++ == 0)
        sample->first_label = (uint32_t)dataset->labels.count;
    return WH_PUSH(dataset->labels, label) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

whet_status wh_add_value(whet_dataset *dataset, wh_sample *sample, int32_t label, double value)
{
    if (isnan(value))
        return WHET_OK;
    if (fabs(value) > WH_LARGEST_VALUE)
        return WH_FAIL(WHET_UNSUPPORTED, "'%s' is %g, and a value must be within %g of 0",
                       dataset->classes.items[label], value, WH_LARGEST_VALUE);
    if (sample->label_count++ == 0)
        sample->first_label = (uint32_t)dataset->labels.count;
    return WH_PUSH(dataset->labels, label) && WH_PUSH(dataset->values, (float)value)
               ? WHET_OK
               : WHET_OUT_OF_MEMORY;
}

/* Until the end, `deviation` is Welford's sum of squared distances from the mean. */
void wh_summarise_values(wh_value_summary *by_class, const whet_dataset *dataset, whet_split split)
{
    const wh_sample_list *samples = &dataset->splits[split];
    for (size_t i = 0; i < samples->count; i++) {
        for (size_t j = 0; j < samples->items[i].label_count; j++) {
            wh_value_summary *own = &by_class[wh_labels_of(dataset, &samples->items[i])[j]];
            double value = dataset->values.items[samples->items[i].first_label + j];
            double distance = value - own->mean;
            own->lowest = own->count ? fmin(own->lowest, value) : value;
            own->highest = own->count ? fmax(own->highest, value) : value;
            own->mean += distance / (double)++own->count;
            own->deviation += distance * (value - own->mean);
        }
    }
    for (size_t i = 0; i < dataset->classes.count; i++)
        by_class[i].deviation = sqrt(by_class[i].deviation / fmax((double)by_class[i].count, 1));
}

whet_status wh_add_object(whet_dataset *dataset, wh_sample *sample, wh_object object)
{
    float *box = object.box;
    for (int i = 0; i < 4; i++)
        box[i] = fminf(fmaxf(box[i], 0), (float)(i % 2 ? sample->height : sample->width));
    if (box[2] <= box[0] || box[3] <= box[1])
        return WHET_OK;
    if (sample->object_count == WH_MAX_OBJECTS)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "%s has over %d boxes, which is the limit; cut it into tiles", sample->path,
                       WH_MAX_OBJECTS);
    if (object.area <= 0)
        object.area = (box[2] - box[0]) * (box[3] - box[1]);
    if (sample->object_count++ == 0)
        sample->first_object = (uint32_t)dataset->objects.count;
    return WH_PUSH(dataset->objects, object) ? wh_add_label(dataset, sample, object.label)
                                             : WHET_OUT_OF_MEMORY;
}

whet_status wh_add_class(whet_dataset *dataset, const char *name)
{
    const char *kept = wh_pool_text(&dataset->pool, name);
    return kept && WH_PUSH(dataset->classes, kept) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

const char *wh_split_key(whet_split split)
{
    static const char *const keys[WH_SPLITS] = {"train", "val", "test"};
    return keys[split];
}

const char *wh_split_title(whet_split split)
{
    static const char *const titles[WH_SPLITS] = {"training", "validation", "test"};
    return titles[split];
}

const char *wh_short_path(const whet_dataset *dataset, const char *path)
{
    size_t length = dataset->root ? strlen(dataset->root) : 0;
    return length && strncmp(path, dataset->root, length) == 0 && path[length] == '/'
               ? path + length + 1
               : path;
}

static whet_status WH_PRINTF(3, 0)
    add_sentence(whet_dataset *dataset, wh_text_list *list, const char *format, va_list values)
{
    char text[WH_MESSAGE_SIZE];
    wh_format_line(text, sizeof text, format, values);
    const char *kept = wh_pool_text(&dataset->pool, text);
    return kept && WH_PUSH(*list, kept) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

whet_status wh_note(whet_dataset *dataset, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    whet_status status = add_sentence(dataset, &dataset->notes, format, values);
    va_end(values);
    return status;
}

whet_status wh_warn(whet_dataset *dataset, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    whet_status status = add_sentence(dataset, &dataset->warnings, format, values);
    va_end(values);
    return status;
}

uint64_t wh_dataset_fingerprint(const whet_dataset *dataset)
{
    uint64_t key = dataset->task;
    for (size_t i = 0; i < dataset->classes.count; i++)
        key = wh_hash_text(key, dataset->classes.items[i]);
    for (size_t i = 0; i < dataset->splits[WHET_SPLIT_TRAIN].count; i++) {
        const wh_sample *sample = &dataset->splits[WHET_SPLIT_TRAIN].items[i];
        key = wh_mix(wh_hash_text(key, wh_last_part(sample->path)), sample->place);
    }
    return key;
}

void whet_dataset_free(whet_dataset *dataset)
{
    if (!dataset)
        return;
    free(dataset->classes.items);
    free(dataset->skipped.items);
    free(dataset->labels.items);
    free(dataset->values.items);
    free(dataset->objects.items);
    free(dataset->notes.items);
    free(dataset->warnings.items);
    free(dataset->unused.items);
    for (int split = 0; split < WH_SPLITS; split++)
        free(dataset->splits[split].items);
    wh_pool_release(&dataset->pool);
    free(dataset);
}

whet_task whet_dataset_task(const whet_dataset *dataset)
{
    return dataset ? dataset->task : WHET_TASK_NONE;
}

size_t whet_dataset_count(const whet_dataset *dataset, whet_split split)
{
    return dataset && (unsigned)split < WH_SPLITS ? dataset->splits[split].count : 0;
}

size_t whet_dataset_class_count(const whet_dataset *dataset)
{
    return dataset ? dataset->classes.count : 0;
}

const char *const *whet_dataset_classes(const whet_dataset *dataset)
{
    return dataset ? dataset->classes.items : NULL;
}

const char *whet_dataset_skipped(const whet_dataset *dataset, size_t index)
{
    return dataset && index < dataset->skipped.count ? dataset->skipped.items[index] : NULL;
}
