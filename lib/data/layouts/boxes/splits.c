/* Checks the splits of annotated images for what would spoil a model or flatter its score. */
#include "data/layouts/boxes/splits.h"

static int split_of(const wh_annotated_image *image)
{
    return WH_MAX(image->split, WHET_SPLIT_TRAIN);
}

/* One file for all images may keep them in train/ and val/. */
static void split_by_folders(const wh_collection *all)
{
    const whet_dataset *dataset = all->reading->dataset;
    bool has_training = false;
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < all->images.count; i++) {
            wh_annotated_image *image = &all->images.items[i];
            if (!image->path || image->split != WH_NO_SPLIT)
                continue;
            int split = wh_split_in_path(dataset, image->path);
            has_training |= split == WHET_SPLIT_TRAIN;
            if (pass && has_training)
                image->split = split;
        }
    }
}

/* Tools write no file for an image without objects, nor for one that nobody has looked at. */
static whet_status judge_unannotated(const wh_collection *all, int split)
{
    whet_dataset *dataset = all->reading->dataset;
    size_t count = 0;
    wh_name_list lacking = {0};
    for (size_t i = 0; i < all->images.count; i++) {
        const wh_annotated_image *image = &all->images.items[i];
        if (!image->path || split_of(image) != split)
            continue;
        count++;
        if (!image->file)
            wh_list_name(&lacking, wh_short_path(dataset, image->path));
    }
    if (lacking.count == 0)
        return WHET_OK;
    if (2 * lacking.count <= count)
        return wh_note(dataset, "%s images without an annotation file hold no objects: %s",
                       wh_split_title(split), lacking.text);
    if (lacking.count < count)
        return wh_warn(dataset,
                       "%zu of the %zu %s images have no annotation file, and so hold no objects: "
                       "%s; if they are not annotated yet, take them out",
                       lacking.count, count, wh_split_title(split), lacking.text);
    if (split != WHET_SPLIT_TEST)
        return WH_FAIL(WHET_BAD_FILE, "none of the %zu %s images of %s has an annotation file: %s",
                       count, wh_split_title(split), dataset->root, lacking.text);
    for (size_t i = 0; i < all->images.count; i++)
        if (all->images.items[i].split == split)
            all->images.items[i].path = NULL;
    return WHET_OK;
}

static int by_path(const void *left, const void *right)
{
    const wh_annotated_image *a = left;
    const wh_annotated_image *b = right;
    int order = strcmp(a->path, b->path);
    return order ? order : split_of(a) - split_of(b);
}

static whet_status judge_repeats(const wh_collection *all, wh_annotated_image *sorted)
{
    whet_dataset *dataset = all->reading->dataset;
    size_t count = 0;
    for (size_t i = 0; i < all->images.count; i++)
        if (all->images.items[i].path)
            sorted[count++] = all->images.items[i];
    qsort(sorted, count, sizeof *sorted, by_path);
    wh_name_list twice = {0};
    wh_name_list leaked = {0};
    for (const wh_annotated_image *next = sorted + 1; next < sorted + count; next++) {
        const wh_annotated_image *last = next - 1;
        if (strcmp(last->path, next->path) != 0)
            continue;
        bool same_split = split_of(last) == split_of(next);
        if (same_split && last->file && next->file && strcmp(last->file, next->file) != 0)
            return WH_FAIL(WHET_BAD_FILE,
                           "both %s and %s annotate %s; give a part of the right files' paths "
                           "with --labels (in C, labels)",
                           last->file, next->file, next->path);
        if (same_split || split_of(last) == WHET_SPLIT_TRAIN)
            wh_list_name(same_split ? &twice : &leaked, wh_short_path(dataset, next->path));
    }
    if (twice.count)
        WH_TRY(wh_warn(dataset, "these images are listed twice in a split, and count twice: %s",
                       twice.text));
    return leaked.count ? wh_warn(dataset,
                                  "these images are trained on and scored too, which flatters the "
                                  "score: %s; keep each in one split",
                                  leaked.text)
                        : WHET_OK;
}

whet_status wh_settle_splits(wh_collection *all)
{
    split_by_folders(all);
    for (int split = 0; split < WH_SPLITS; split++)
        WH_TRY(judge_unannotated(all, split));
    wh_annotated_image *sorted;
    WH_NEW(sorted, all->images.count + 1);
    whet_status status = judge_repeats(all, sorted);
    free(sorted);
    return status;
}
