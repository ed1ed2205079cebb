/* Opening a data set of any layout, its classes, and holding out a validation split. */
#include "data/dataset.h"

#include "core/file.h"
#include "core/json.h"
#include "core/random.h"

#include <stdlib.h>

enum { MAX_TEXT_SIZE = 1 << 30 };

void whet_dataset_options_init(whet_dataset_options *options, size_t size)
{
    wh_sized_write(options, size,
                   &(whet_dataset_options){.validation_fraction = 0.2, .ignore_label = -1},
                   sizeof *options);
}

whet_status wh_read_text(whet_dataset *dataset, const char *path, char **text)
{
    char *bytes;
    size_t size;
    WH_TRY(wh_file_read(path, MAX_TEXT_SIZE, &bytes, &size));
    bool valid = strlen(bytes) == size && wh_json_can_hold(bytes);
    *text = valid ? wh_pool_text(&dataset->pool,
                                 bytes + (strncmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0))
                  : NULL;
    free(bytes);
    if (!valid)
        return WH_FAIL(WHET_BAD_FILE,
                       "%s is not UTF-8 text; save it as that (in Excel, 'CSV UTF-8')", path);
    return *text ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* ---- Classes ---- */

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

/* ---- Opening ---- */

/* The samples of one class, or for other tasks all, from which a share is still to be taken. */
typedef struct stratum {
    size_t left;
    size_t wanted;
    uint64_t key;
} stratum;

static size_t stratum_of(const whet_dataset *dataset, const wh_sample *sample)
{
    return wh_task_of(dataset->task)->one_label ? (size_t)wh_labels_of(dataset, sample)[0] : 0;
}

/* Moves a share of each class to validation, by choosing each sample with the odds that remain. */
static whet_status hold_out(whet_dataset *dataset, const whet_dataset_options *options)
{
    wh_sample_list *all = &dataset->splits[WHET_SPLIT_TRAIN];
    stratum *strata = wh_pool_allocate(&dataset->pool, dataset->classes.count, sizeof *strata);
    if (!strata)
        return WHET_OUT_OF_MEMORY;
    for (size_t i = 0; i < all->count; i++)
        strata[stratum_of(dataset, &all->items[i])].left++;
    for (size_t i = 0; i < dataset->classes.count; i++) {
        strata[i].key = wh_hash_text(options->seed, dataset->classes.items[i]);
        strata[i].wanted = (size_t)lround(options->validation_fraction * (double)strata[i].left);
        if (options->validation_fraction < 1)
            strata[i].wanted = WH_MIN(strata[i].wanted, strata[i].left - 1);
    }
    size_t kept = 0;
    for (size_t i = 0; i < all->count; i++) {
        stratum *own = &strata[stratum_of(dataset, &all->items[i])];
        if (wh_mix(own->key, own->left) % own->left >= own->wanted)
            all->items[kept++] = all->items[i];
        else if (WH_PUSH(dataset->splits[WHET_SPLIT_VALIDATION], all->items[i]))
            own->wanted--;
        else
            return WHET_OUT_OF_MEMORY;
        own->left--;
    }
    all->count = kept;
    return WHET_OK;
}

static whet_status read_file(const whet_dataset *dataset, const wh_sample *sample,
                             wh_example *example)
{
    return wh_image_load(&example->image, sample->path, example->view);
}

static whet_status open_layout(whet_dataset *dataset, const char *path,
                               const whet_dataset_options *options, wh_listing *root)
{
    static const struct {
        const char *ending;
        whet_status (*open)(whet_dataset *dataset, const char *const *paths);
    } kinds[] = {{".rec", wh_open_records}, {".csv", wh_open_lists}, {".tsv", wh_open_lists}};
    const char *kept = wh_pool_text(&dataset->pool, path);
    if (!kept)
        return WHET_OUT_OF_MEMORY;
    for (size_t i = 0; i < WH_COUNT(kinds); i++)
        if (wh_is_file(path) && wh_has_ending(path, kinds[i].ending))
            return kinds[i].open(dataset, (const char *[]){kept, NULL});

    WH_TRY(wh_list_directory(dataset, path, root));
    WH_TRY(wh_open_masks(dataset, root, options->ignore_label));
    if (dataset->splits[0].count + dataset->splits[1].count > 0)
        return WHET_OK;
    for (size_t i = 0; i < WH_COUNT(kinds); i++) {
        const char *files[] = {wh_find_named(&root->others, wh_split_names[0], kinds[i].ending),
                               wh_find_named(&root->others, wh_split_names[1], kinds[i].ending)};
        if (files[0] || files[1])
            return kinds[i].open(dataset, files);
    }
    return wh_open_class_folders(dataset, path, root);
}

whet_status wh_dataset_start(whet_dataset **out, whet_dataset_options *known,
                             const whet_dataset_options *callers)
{
    WH_READ_OPTIONS(whet_dataset_options, options, callers);
    WH_REQUIRE(options.validation_fraction >= 0 && options.validation_fraction <= 1,
               "the validation fraction is %g; it must be from 0 to 1",
               options.validation_fraction);
    WH_REQUIRE(options.threads >= 0, "threads is %d; it must be at least 0", options.threads);
    WH_NEW(*out, 1);
    (*out)->task = options.multi_label ? WHET_TASK_MULTI_LABEL : WHET_TASK_CLASSIFY;
    (*out)->skip_bad = options.skip_bad;
    *known = options;
    return WHET_OK;
}

whet_status wh_dataset_finish(whet_dataset **out, whet_dataset *dataset,
                              const whet_dataset_options *options, whet_status status)
{
    if (status == WHET_OK && options->skip_bad)
        status = wh_drop_bad_samples(dataset, options->threads);
    if (status == WHET_OK && dataset->splits[WHET_SPLIT_VALIDATION].count == 0)
        status = hold_out(dataset, options);
    if (status == WHET_OK)
        *out = dataset;
    else
        whet_dataset_free(dataset);
    return status;
}

whet_status whet_dataset_open(whet_dataset **out, const char *path,
                              const whet_dataset_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(path);
    whet_dataset *dataset;
    whet_dataset_options known;
    WH_TRY(wh_dataset_start(&dataset, &known, options));
    dataset->read = read_file;
    wh_listing root = {0};
    whet_status status = open_layout(dataset, path, &known, &root);
    wh_listing_release(&root);
    return wh_dataset_finish(out, dataset, &known, status);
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
