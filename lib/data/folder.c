/* Data sets laid out as a folder per class. Everything is sorted, so that the order of samples does
 * not depend on the file system. */
#include "core/file.h"
#include "core/json.h"
#include "core/random.h"
#include "data/dataset.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <strings.h>

/* Also what ends a loop of symbolic links. */
enum { MAX_DEPTH = 8 };

void whet_dataset_options_init(whet_dataset_options *options, size_t size)
{
    wh_sized_write(options, size, &(whet_dataset_options){.validation_fraction = 0.2},
                   sizeof *options);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void sort_texts(wh_text_list *list)
{
    if (list->count > 1)
        qsort(list->items, list->count, sizeof *list->items, by_text);
}

static bool is_one_of(const char *text, const char *const *choices, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcasecmp(text, choices[i]) == 0)
            return true;
    return false;
}

/* Formats that whet cannot decode are listed too: an error is better than training without them. */
static bool is_image_name(const char *name)
{
    static const char *const endings[] = {".jpg",  ".jpeg", ".jpe",  ".jfif", ".png",  ".bmp",
                                          ".gif",  ".tga",  ".pgm",  ".ppm",  ".pnm",  ".webp",
                                          ".heic", ".heif", ".avif", ".tif",  ".tiff", ".jxl"};
    const char *dot = strrchr(name, '.');
    return dot && is_one_of(dot, endings, WH_COUNT(endings));
}

static const char *last_part(const char *path)
{
    return strrchr(path, '/') + 1;
}

typedef struct listing {
    wh_text_list folders; /* whole paths, in the data set's pool */
    wh_text_list images;
} listing;

static whet_status add_entry(whet_dataset *dataset, const char *directory,
                             const struct dirent *entry, listing *found)
{
    if (entry->d_name[0] == '.' || strcmp(entry->d_name, "__MACOSX") == 0)
        return WHET_OK;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", directory, entry->d_name) >= (int)sizeof path)
        return WH_FAIL(WHET_IO_ERROR, "a path in %s is longer than %d bytes", directory, PATH_MAX);
    bool is_folder = entry->d_type != DT_REG && wh_is_directory(path);
    if (!is_folder && !is_image_name(entry->d_name))
        return WHET_OK;
    const char *kept = wh_pool_text(&dataset->pool, path);
    wh_text_list *list = is_folder ? &found->folders : &found->images;
    return kept && WH_PUSH(*list, kept) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status list_directory(whet_dataset *dataset, const char *path, listing *found)
{
    DIR *directory = opendir(path);
    if (!directory)
        return WH_FAIL(WHET_IO_ERROR, "cannot read the directory %s: %s", path, strerror(errno));
    whet_status status = WHET_OK;
    for (const struct dirent *entry; status == WHET_OK && (entry = readdir(directory));)
        status = add_entry(dataset, path, entry, found);
    closedir(directory);
    sort_texts(&found->folders);
    sort_texts(&found->images);
    return status;
}

static void release_listing(listing *found)
{
    free(found->folders.items);
    free(found->images.items);
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH */
static whet_status add_images(whet_dataset *dataset, const char *path, int depth, int32_t label,
                              wh_sample_list *samples)
{
    if (depth > MAX_DEPTH)
        return WH_FAIL(WHET_BAD_FILE,
                       "%s is over %d folders deep in its class; is there a loop of links?", path,
                       MAX_DEPTH);
    listing found = {0};
    whet_status status = list_directory(dataset, path, &found);
    for (size_t i = 0; status == WHET_OK && i < found.images.count; i++)
        if (!WH_PUSH(*samples, ((wh_sample){found.images.items[i], label})))
            status = WHET_OUT_OF_MEMORY;
    for (size_t i = 0; status == WHET_OK && i < found.folders.count; i++)
        status = add_images(dataset, found.folders.items[i], depth + 1, label, samples);
    release_listing(&found);
    return status;
}

/* Merges the splits' sorted class folders. A class with no image anywhere is left out. */
static whet_status add_classes(whet_dataset *dataset, const listing *splits)
{
    size_t next[2] = {0, 0};
    for (;;) {
        const char *names[2];
        for (int split = 0; split < 2; split++)
            names[split] = next[split] < splits[split].folders.count
                               ? last_part(splits[split].folders.items[next[split]])
                               : NULL;
        const char *name =
            !names[0] || (names[1] && strcmp(names[1], names[0]) < 0) ? names[1] : names[0];
        if (!name)
            return WHET_OK;
        size_t before = dataset->splits[0].count + dataset->splits[1].count;
        for (int split = 0; split < 2; split++)
            if (names[split] && strcmp(names[split], name) == 0)
                WH_TRY(add_images(dataset, splits[split].folders.items[next[split]++], 0,
                                  (int32_t)dataset->classes.count, &dataset->splits[split]));
        if (dataset->splits[0].count + dataset->splits[1].count == before)
            continue;
        if (!wh_json_can_hold(name))
            return WH_FAIL(WHET_BAD_FILE,
                           "the name of the class folder '%s' is not UTF-8; rename it", name);
        if (!WH_PUSH(dataset->classes, name))
            return WHET_OUT_OF_MEMORY;
    }
}

/* Moves a share of each class to validation, by choosing each sample with the odds that remain. */
static whet_status hold_out(whet_dataset *dataset, const whet_dataset_options *options)
{
    wh_sample_list *all = &dataset->splits[WHET_SPLIT_TRAIN];
    size_t kept = 0;
    for (size_t start = 0, end = 0; start < all->count; start = end) {
        while (end < all->count && all->items[end].label == all->items[start].label)
            end++;
        size_t wanted = (size_t)lround(options->validation_fraction * (double)(end - start));
        if (options->validation_fraction < 1)
            wanted = WH_MIN(wanted, end - start - 1);
        uint64_t key = wh_hash_text(options->seed, dataset->classes.items[all->items[start].label]);
        for (size_t i = start; i < end; i++) {
            if (wh_mix(key, i - start) % (end - i) >= wanted)
                all->items[kept++] = all->items[i];
            else if (WH_PUSH(dataset->splits[WHET_SPLIT_VALIDATION], all->items[i]))
                wanted--;
            else
                return WHET_OUT_OF_MEMORY;
        }
    }
    all->count = kept;
    return WHET_OK;
}

static const char *find_folder(const listing *root, const char *const *names, size_t count)
{
    for (size_t i = 0; i < root->folders.count; i++)
        if (is_one_of(last_part(root->folders.items[i]), names, count))
            return root->folders.items[i];
    return NULL;
}

static whet_status scan(whet_dataset *dataset, const char *directory,
                        const whet_dataset_options *options, listing *root, listing *splits)
{
    static const char *const train_names[] = {"train", "training"};
    static const char *const validation_names[] = {"val", "valid", "validation"};
    WH_TRY(list_directory(dataset, directory, root));
    const char *train = find_folder(root, train_names, WH_COUNT(train_names));
    const char *validation = find_folder(root, validation_names, WH_COUNT(validation_names));
    if (train)
        WH_TRY(list_directory(dataset, train, &splits[WHET_SPLIT_TRAIN]));
    if (validation)
        WH_TRY(list_directory(dataset, validation, &splits[WHET_SPLIT_VALIDATION]));
    /* "train" and "valid" are also fair names for a class: then they hold images, not folders. */
    bool has_splits = splits[0].folders.count + splits[1].folders.count > 0;
    WH_TRY(add_classes(dataset, has_splits ? splits : (listing[]){*root, {.folders = {0}}}));
    if (dataset->classes.count == 0)
        return WH_FAIL(WHET_BAD_FILE,
                       "%s has no class folders with images; lay it out as train/CLASS/photo.jpg "
                       "and val/CLASS/photo.jpg, or as CLASS/photo.jpg",
                       directory);
    return dataset->splits[WHET_SPLIT_VALIDATION].count == 0 ? hold_out(dataset, options) : WHET_OK;
}

whet_status whet_dataset_open(whet_dataset **out, const char *directory,
                              const whet_dataset_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(directory);
    WH_READ_OPTIONS(whet_dataset_options, known, options);
    WH_REQUIRE(known.validation_fraction >= 0 && known.validation_fraction <= 1,
               "the validation fraction is %g; it must be from 0 to 1", known.validation_fraction);
    whet_dataset *dataset;
    WH_NEW(dataset, 1);
    listing listings[3] = {0};
    whet_status status = scan(dataset, directory, &known, &listings[2], listings);
    for (size_t i = 0; i < WH_COUNT(listings); i++)
        release_listing(&listings[i]);
    if (status == WHET_OK)
        *out = dataset;
    else
        whet_dataset_free(dataset);
    return status;
}

void whet_dataset_free(whet_dataset *dataset)
{
    if (!dataset)
        return;
    free(dataset->classes.items);
    free(dataset->splits[0].items);
    free(dataset->splits[1].items);
    wh_pool_release(&dataset->pool);
    free(dataset);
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
