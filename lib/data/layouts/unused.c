/* Finds the files of a data set that no sample reads, and groups them by folder. */
#include "core/random.h"
#include "data/layouts/layouts.h"

typedef struct census {
    wh_reading *reading;
    WH_LIST(uint64_t) used; /* hashes of paths, sorted */
    bool has_samples;       /* `used` holds theirs too, which class folders rarely need */
    wh_unused *group;
    wh_name_list wasted; /* the groups with images that were probably meant to be read */
    size_t wasted_images;
} census;

static int by_value(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static bool add_path(census *job, const char *path)
{
    return !path || WH_PUSH(job->used, wh_hash_text(0, path));
}

static whet_status list_used(census *job, bool with_samples)
{
    const wh_reading *reading = job->reading;
    job->has_samples = with_samples;
    job->used.count = 0;
    bool added = add_path(job, "");
    for (size_t i = 0; i < reading->used.count; i++)
        added &= add_path(job, reading->used.items[i]);
    for (int split = 0; with_samples && split < WH_SPLITS; split++) {
        const wh_sample_list *samples = &reading->dataset->splits[split];
        for (size_t i = 0; i < samples->count; i++)
            added &= add_path(job, samples->items[i].path) && add_path(job, samples->items[i].mask);
    }
    if (!added)
        return WHET_OUT_OF_MEMORY;
    qsort(job->used.items, job->used.count, sizeof *job->used.items, by_value);
    return WHET_OK;
}

static bool is_unused(const census *job, const char *path)
{
    const char *name = wh_last_part(path);
    uint64_t hash = wh_hash_text(0, path);
    return !wh_is_one_of(name, strlen(name), "thumbs.db desktop.ini") &&
           !bsearch(&hash, job->used.items, job->used.count, sizeof hash, by_value);
}

static whet_status count_images(census *job, const wh_folder *folder)
{
    for (const wh_folder *above = folder; above; above = above->parent)
        if (above->taken)
            return WHET_OK;
    if (folder->images.count && !job->has_samples)
        WH_TRY(list_used(job, true));
    for (size_t i = 0; i < folder->images.count; i++) {
        bool unused = is_unused(job, folder->images.items[i]);
        job->group->images += unused;
        job->wasted_images += unused && wh_split_of(folder) != WHET_SPLIT_TEST &&
                              folder->name.split != WHET_SPLIT_TEST;
    }
    return WHET_OK;
}

static whet_status count_files(void *user, wh_folder *folder)
{
    census *job = user;
    WH_TRY(count_images(job, folder));
    for (size_t i = 0; i < folder->others.count; i++)
        job->group->files += is_unused(job, folder->others.items[i]);
    return WHET_OK;
}

/* Counts a folder's own images, or with `whole` all files in and below it. */
static whet_status add_group(census *job, wh_folder *folder, bool whole)
{
    whet_dataset *dataset = job->reading->dataset;
    char name[PATH_MAX + 1];
    snprintf(name, sizeof name, "%s/", folder->parent ? wh_short_path(dataset, folder->path) : ".");
    wh_unused group = {0};
    size_t wasted = job->wasted_images;
    job->group = &group;
    whet_status status = whole ? wh_explore(&job->reading->tree, folder, count_files, job)
                               : count_images(job, folder);
    job->group = NULL;
    WH_TRY(status);
    if (job->wasted_images > wasted)
        wh_list_name(&job->wasted, name);
    if (group.images + group.files == 0)
        return WHET_OK;
    group.path = wh_pool_text(&dataset->pool, name);
    return group.path && WH_PUSH(dataset->unused, group) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status add_level(census *job, wh_folder *level, const wh_folder *inner)
{
    whet_dataset *dataset = job->reading->dataset;
    WH_TRY(add_group(job, level, false));
    for (size_t i = 0; i < level->folders.count; i++)
        if (level->folders.items[i] != inner)
            WH_TRY(add_group(job, level->folders.items[i], true));
    for (size_t i = 0; i < level->others.count; i++) {
        wh_unused file = {.path = wh_short_path(dataset, level->others.items[i]), .files = 1};
        if (is_unused(job, level->others.items[i]) && !WH_PUSH(dataset->unused, file))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

whet_status wh_find_unused(wh_reading *reading)
{
    census job = {.reading = reading};
    whet_status status = list_used(&job, false);
    for (wh_folder *level = reading->tree.root, *inner; status == WHET_OK && level; level = inner) {
        inner = wh_only_folder(level);
        inner = inner && inner->folders.count && !inner->taken ? inner : NULL;
        status = add_level(&job, level, inner);
    }
    free(job.used.items);
    WH_TRY(status);
    /* A few pictures beside the data are ordinary, and so are masks of other kinds. */
    size_t used = wh_sample_count(reading->dataset);
    bool chose_masks = reading->options->labels && wh_task_of(reading->dataset->task)->masks;
    if (10 * job.wasted_images <= used || chose_masks)
        return WHET_OK;
    return wh_warn(reading->dataset,
                   "%zu images are used, and %zu in %s are not; if those belong to the data, label "
                   "them as the others are",
                   used, job.wasted_images, job.wasted.text);
}
