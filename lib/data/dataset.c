/* A data set of any layout: its classes and labels, and what a caller may ask about it. */
#include "data/dataset.h"

#include "core/json.h"
#include "core/os/file.h"
#include "core/random.h"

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

whet_status wh_add_named_label(whet_dataset *dataset, json_t *known, wh_sample *sample,
                               const char *name)
{
    if (!json_object_get(known, name)) {
        if (!wh_json_can_hold(name))
            return WH_FAIL(WHET_BAD_FILE, "the name of the class '%s' is not UTF-8; rename it",
                           name);
        const char *kept = wh_pool_text(&dataset->pool, name);
        if (!kept ||
            json_object_set_new(known, name, json_integer((json_int_t)dataset->classes.count)) !=
                0 ||
            !WH_PUSH(dataset->classes, kept))
            return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    }
    return wh_add_label(dataset, sample, (int32_t)json_integer_value(json_object_get(known, name)));
}

typedef struct ranked {
    const char *name;
    size_t digits; /* 0 unless every name is a number */
    int32_t was;
} ranked;

static int by_rank(const void *left, const void *right)
{
    const ranked *a = left;
    const ranked *b = right;
    return a->digits != b->digits ? (a->digits > b->digits) - (a->digits < b->digits)
                                  : strcmp(a->name, b->name);
}

whet_status wh_sort_classes(whet_dataset *dataset)
{
    size_t count = dataset->classes.count;
    const char **names = dataset->classes.items;
    ranked *order = wh_pool_allocate(&dataset->pool, count, sizeof *order);
    int32_t *becomes = wh_pool_allocate(&dataset->pool, count, sizeof *becomes);
    if (!order || !becomes)
        return WHET_OUT_OF_MEMORY;
    bool numbers = true;
    for (size_t i = 0; i < count; i++)
        numbers &= strspn(names[i], "0123456789") == strlen(names[i]);
    for (size_t i = 0; i < count; i++)
        order[i] = (ranked){names[i], numbers ? strlen(names[i]) : 0, (int32_t)i};
    qsort(order, count, sizeof *order, by_rank);
    for (size_t i = 0; i < count; i++) {
        names[i] = order[i].name;
        becomes[order[i].was] = (int32_t)i;
    }
    for (size_t i = 0; i < dataset->labels.count; i++)
        dataset->labels.items[i] = becomes[dataset->labels.items[i]];
    return WHET_OK;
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
    free(dataset->splits[0].items);
    free(dataset->splits[1].items);
    wh_pool_release(&dataset->pool);
    free(dataset);
}

whet_task whet_dataset_task(const whet_dataset *dataset)
{
    return dataset ? dataset->task : WHET_TASK_NONE;
}

size_t whet_dataset_count(const whet_dataset *dataset, whet_split split)
{
    return dataset && (unsigned)split <= WHET_SPLIT_VALIDATION ? dataset->splits[split].count : 0;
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
