/* What the readers of boxes share: finding images, and deciding what a fault costs. */
#include "data/layouts/boxes/collection.h"

#include "data/layouts/skip_bad.h"

enum { MAX_COUNT = INT32_MAX };

void wh_collection_release(wh_collection *all)
{
    free(all->finder.images.items);
    free(all->files.items);
    free(all->images.items);
    free(all->boxes.items);
    free(all->outlines.items);
    free(all->numbers.items);
    free(all->drawings.items);
}

whet_status wh_begin_image(wh_collection *all, const char *file, int split)
{
    wh_annotated_image image = {.file = file, .split = split};
    all->first_unclaimed = all->outlines.count;
    return WH_PUSH(all->images, image) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status find(wh_finder *finder, wh_found *found, int split, const char *name)
{
    char folder[PATH_MAX];
    size_t length = (size_t)(wh_last_part(finder->near) - finder->near);
    snprintf(folder, sizeof folder, "%.*s", length ? (int)length - 1 : 1,
             length ? finder->near : ".");
    wh_find_by_path(finder, found, &(wh_folder){.path = folder}, name);
    /* A path that leaves the data set is the last resort, as a copy's files name the original's. */
    bool leaves = *name == '/' || strncmp(name, "..", 2) == 0;
    const char *direct = found->path && wh_is_image_name(name) ? found->path : NULL;
    if (direct && !leaves)
        return WHET_OK;
    WH_TRY(wh_find_by_name(finder, found, split, name));
    const char *last = name + strlen(name);
    while (last > name && last[-1] != '/' && last[-1] != '\\')
        last--;
    if (!found->path && last > name && !direct)
        WH_TRY(wh_find_by_name(finder, found, split, last));
    if (direct && (!found->path || found->rival)) {
        found->path = direct;
        found->rival = NULL;
    }
    return WHET_OK;
}

whet_status wh_locate_image(wh_collection *all, wh_annotated_image *image, const char *file,
                            const char *name)
{
    wh_found found;
    all->finder.near = file;
    WH_TRY(find(&all->finder, &found, image->split, name));
    if (found.rival)
        return WH_FAIL(WHET_BAD_FILE, "the image '%s' could be %s or %s; move one away", name,
                       found.path, found.rival);
    if (!found.path)
        return WH_FAIL(WHET_BAD_FILE,
                       "there is no image '%s' in %s; --skip-bad (in C, skip_bad) leaves it out",
                       name, all->reading->tree.root->path);
    image->path = found.path == found.direct
                      ? wh_pool_text(&all->reading->dataset->pool, found.direct)
                      : found.path;
    return image->path ? WHET_OK : WHET_OUT_OF_MEMORY;
}

whet_status wh_end_file(wh_collection *all, int split, whet_status status)
{
    if (split != WHET_SPLIT_TEST || (status != WHET_BAD_FILE && status != WHET_UNSUPPORTED))
        return status;
    if (!all->test_fault)
        all->test_fault = wh_pool_text(&all->reading->dataset->pool, whet_last_error());
    return all->test_fault ? WHET_OK : WHET_OUT_OF_MEMORY;
}

whet_status wh_end_image(wh_collection *all, wh_annotated_image *image, whet_status status)
{
    whet_dataset *dataset = all->reading->dataset;
    if (status != WHET_OK)
        image->path = NULL;
    if (!wh_may_skip(dataset, status))
        return wh_end_file(all, image->split, status);
    const char *reason = wh_pool_text(&dataset->pool, whet_last_error());
    return reason && WH_PUSH(dataset->skipped, reason) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

whet_status wh_collect_box(wh_collection *all, size_t image, size_t line, const wh_object *object)
{
    if (all->boxes.count == MAX_COUNT || all->outlines.count > MAX_COUNT)
        return WH_FAIL(WHET_UNSUPPORTED, "the data has over %d boxes", MAX_COUNT);
    wh_annotated_box box = {*object, (uint32_t)image, (uint32_t)line,
                            (uint32_t)all->first_unclaimed,
                            (uint32_t)(all->outlines.count - all->first_unclaimed)};
    all->first_unclaimed = all->outlines.count;
    return WH_PUSH(all->boxes, box) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

void wh_grow_box(float *box, size_t index, double coordinate)
{
    box[index % 2] = fminf(box[index % 2], (float)coordinate);
    box[index % 2 + 2] = fmaxf(box[index % 2 + 2], (float)coordinate);
}
