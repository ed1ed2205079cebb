/* Data sets laid out as a folder per class. Any tree can be read that way, so the folders' names
 * are checked for signs of another layout. */
#include "data/layouts/classes.h"
#include "data/layouts/layouts.h"
#include "data/layouts/masks/unnamed.h"

static const char *name_of(const wh_folder *folder)
{
    return wh_last_part(folder->path);
}

/* How many of its subfolders hold images, and the last of those. */
static size_t count_inner(const wh_folder *folder, wh_folder **last)
{
    size_t count = 0;
    for (size_t i = 0; i < folder->folders.count; i++) {
        if (!wh_holds_images(folder->folders.items[i]))
            continue;
        count++;
        *last = folder->folders.items[i];
    }
    return count;
}

/* Whether its name is one that layouts use: alone, as "train2017" is, or together with a sibling's,
 * as "seg_train" is beside "seg_test", and "skin_images_1" beside "skin_images_2". */
static bool has_layout_name(const wh_folder *folder)
{
    const wh_name *own = &folder->name;
    if (!own->rest || (own->split == WH_NO_SPLIT && own->content == WH_ANY_CONTENT))
        return wh_is_layout_name(own);
    for (size_t i = 0; i < folder->parent->folders.count; i++) {
        const wh_folder *other = folder->parent->folders.items[i];
        if (other != folder && other->name.rest == own->rest &&
            (own->split != WH_NO_SPLIT ? other->name.split != WH_NO_SPLIT
                                       : own->content == WH_IMAGES && other->name.content))
            return true;
    }
    return false;
}

/* "train" and "valid" are also fair names for a class: then they hold images, not folders. */
static bool is_split(const wh_folder *folder)
{
    wh_folder *last;
    return folder->name.split != WH_NO_SPLIT && count_inner(folder, &last) > 0 &&
           has_layout_name(folder);
}

static bool has_usual_name(const wh_folder *folder)
{
    return wh_usual_split(name_of(folder), strlen(name_of(folder))) != WH_NO_SPLIT;
}

/* Goes into train/train/ or train/images/. NULL if the images there are in no class. */
static wh_folder *find_classes(wh_folder *split)
{
    wh_folder *inner;
    while (count_inner(split, &inner) == 1 &&
           (inner->name.content == WH_IMAGES
                ? !inner->name.rest
                : inner->name.split == split->name.split && inner->name.split != WH_NO_SPLIT)) {
        split = inner;
        if (count_inner(split, &inner) == 0)
            return NULL;
    }
    return split;
}

/* Finds the folder that holds each split's classes. Without one for training, that is `level`. */
static whet_status find_splits(wh_folder **splits, wh_folder *level)
{
    for (int usual = 1; usual >= 0; usual--) {
        for (size_t i = 0; i < level->folders.count; i++) {
            wh_folder *folder = level->folders.items[i];
            if (!is_split(folder) || has_usual_name(folder) != usual)
                continue;
            wh_folder **place = &splits[folder->name.split];
            if (*place && !has_usual_name(*place) && folder->name.split != WHET_SPLIT_TEST)
                return WH_FAIL(WHET_BAD_FILE,
                               "both %s and %s could be the %s split; rename the one to use '%s'",
                               (*place)->path, folder->path, wh_split_key(folder->name.split),
                               wh_split_key(folder->name.split));
            if (!*place)
                *place = folder;
        }
    }
    bool has_training = splits[WHET_SPLIT_TRAIN] != NULL;
    for (int split = 0; split < WH_SPLITS; split++)
        if (splits[split])
            splits[split] = find_classes(splits[split]);
    if (!has_training)
        splits[WHET_SPLIT_TRAIN] = level;
    return WHET_OK;
}

/* `level` may hold splits beside its classes. */
static bool is_class(const wh_folder *folder, const wh_folder *level)
{
    return wh_holds_images(folder) && !(folder->parent == level && is_split(folder));
}

typedef struct candidates {
    size_t count;
    wh_name_list suspects; /* those with a layout's name */
    wh_name_list unlikely; /* of them, those that no thing is called */
} candidates;

static candidates judge_names(const wh_folder *classes, const wh_folder *level)
{
    candidates found = {0};
    for (size_t i = 0; classes && i < classes->folders.count; i++) {
        const wh_folder *folder = classes->folders.items[i];
        const char *name = name_of(folder);
        if (!is_class(folder, level))
            continue;
        found.count++;
        if (!has_layout_name(folder))
            continue;
        wh_list_name(&found.suspects, name);
        if (!folder->name.rest &&
            !wh_is_one_of(name, strlen(name),
                          "train valid mask masks label labels photo photos frames target targets"))
            wh_list_name(&found.unlikely, name);
    }
    return found;
}

static bool is_another_layout(const wh_reading *reading, const candidates *found)
{
    size_t suspects = found->suspects.count;
    return !wh_wants_labels(reading) && suspects > 0 &&
           (suspects == found->count || (suspects >= 2 && 2 * suspects >= found->count));
}

bool wh_has_class_folders(const wh_reading *reading, wh_folder *level)
{
    wh_folder *splits[WH_SPLITS] = {0};
    if (find_splits(splits, level) != WHET_OK)
        return false;
    candidates found = judge_names(splits[WHET_SPLIT_TRAIN], level);
    return found.count >= 2 + found.unlikely.count && !is_another_layout(reading, &found);
}

static whet_status check_names(wh_reading *reading, const wh_folder *classes,
                               const wh_folder *level)
{
    candidates found = judge_names(classes, level);
    if (is_another_layout(reading, &found))
        return WH_FAIL(WHET_BAD_FILE,
                       "%s holds %s, which are not the names of classes, and whet found no labels "
                       "for the images there; add a folder per class, a list such as train.csv, or "
                       "masks. If those are the classes, pass --task classify (in C, task)",
                       classes->path, found.suspects.text);
    if (found.unlikely.count == 0 || wh_wants_labels(reading))
        return WHET_OK;
    return wh_warn(reading->dataset,
                   "the folder %s is read as a class; move it away if it is none, or pass --task "
                   "classify",
                   found.unlikely.text);
}

/* fold1/cat/ beside fold2/cat/ has its classes one level down, and cat/day/ beside dog/day/ has
 * not.
 */
static whet_status check_level(wh_reading *reading, const wh_folder *classes,
                               const wh_folder *level)
{
    const wh_folder *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < classes->folders.count; i++) {
        const wh_folder *folder = classes->folders.items[i];
        if (!is_class(folder, level))
            continue;
        first = first ? first : folder;
        count++;
        if (folder->images.count || folder->folders.count < 2 ||
            folder->folders.count != first->folders.count)
            return WHET_OK;
        for (size_t j = 0; j < folder->folders.count; j++)
            if (strcmp(name_of(folder->folders.items[j]), name_of(first->folders.items[j])) != 0)
                return WHET_OK;
    }
    if (count < 2 || wh_wants_labels(reading))
        return WHET_OK;
    return wh_warn(reading->dataset,
                   "the classes are folders such as %s, and each holds the same ones, such as %s; "
                   "if those are the classes, put them on top. If not, pass --task classify",
                   name_of(first), name_of(first->folders.items[0]));
}

typedef struct class_reader {
    wh_reading *reading;
    wh_folder *class;
    wh_sample_list *samples;
} class_reader;

/* Whether a.jpg stands beside this a_mask.png, which sorts soon after it. */
static bool is_mask_of_neighbour(const wh_text_list *images, size_t index)
{
    enum { NEIGHBOURS = 4 };
    const char *name = wh_last_part(images->items[index]);
    for (size_t i = index - WH_MIN(index, NEIGHBOURS); i < index; i++) {
        const char *other = wh_last_part(images->items[i]);
        size_t length = wh_stem_length(other);
        if (strncmp(name, other, length) == 0 && length < wh_stem_length(name) &&
            wh_read_name(name + length, wh_stem_length(name) - length).content == WH_MASKS)
            return true;
    }
    return false;
}

static whet_status add_images(void *user, wh_folder *folder)
{
    const class_reader *into = user;
    bool skips_masks = wh_wants_labels(into->reading);
    bool holds_masks = folder != into->class && folder->name.content == WH_MASKS &&
                       !folder->name.rest && wh_find_folder(folder->parent, "images image");
    for (size_t i = 0; i < folder->images.count; i++) {
        if (skips_masks && (holds_masks || is_mask_of_neighbour(&folder->images, i))) {
            into->class->taken = false;
            continue;
        }
        wh_sample sample = {.path = folder->images.items[i]};
        WH_TRY(wh_add_named_label(into->reading->dataset, into->reading->known, &sample,
                                  name_of(into->class)));
        if (!WH_PUSH(*into->samples, sample))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

static whet_status add_classes(wh_reading *reading, int split, const wh_folder *classes,
                               const wh_folder *level)
{
    wh_name_list empty = {0};
    for (size_t i = 0; i < classes->folders.count; i++) {
        wh_folder *folder = classes->folders.items[i];
        if (!wh_holds_images(folder))
            wh_list_name(&empty, name_of(folder));
        if (!is_class(folder, level))
            continue;
        folder->taken = true;
        WH_TRY(wh_walk(&reading->tree, folder, add_images,
                       &(class_reader){reading, folder, &reading->dataset->splits[split]}));
    }
    if (empty.count == 0 || split != WHET_SPLIT_TRAIN || classes == level)
        return WHET_OK;
    return wh_warn(reading->dataset, "these class folders in %s hold no images: %s", classes->path,
                   empty.text);
}

whet_status wh_read_class_folders(wh_reading *reading, wh_folder *level)
{
    whet_dataset *dataset = reading->dataset;
    const char *path = level->path;
    wh_folder *splits[WH_SPLITS] = {0};
    if (reading->options->labels)
        return WH_FAIL(
            WHET_BAD_FILE,
            "%s has no list with a column '%s', and no masks of its images in a folder or "
            "with a suffix of that name; correct --labels, or leave it out",
            path, reading->options->labels);
    WH_TRY(find_splits(splits, level));
    const wh_folder *training = splits[WHET_SPLIT_TRAIN];
    if (training) {
        if (!wh_wants_labels(reading))
            WH_TRY(wh_refuse_unnamed_masks(training));
        WH_TRY(check_names(reading, training, level));
        WH_TRY(check_level(reading, training, level));
    }
    dataset->has_training_split = training != level;
    for (int split = 0; split < WH_SPLITS; split++) {
        wh_folder *only;
        /* Unlabelled test images often lie in one folder, such as test/unknown/. */
        bool unlabelled = split == WHET_SPLIT_TEST && splits[split] && dataset->classes.count &&
                          count_inner(splits[split], &only) == 1 &&
                          !json_object_get(reading->known, name_of(only));
        if (splits[split] && !unlabelled)
            WH_TRY(add_classes(reading, split, splits[split], level));
    }
    if (dataset->classes.count == 0)
        return WH_FAIL(WHET_BAD_FILE,
                       "%s has no class folders with images; lay it out as train/CLASS/photo.jpg "
                       "and val/CLASS/photo.jpg, as CLASS/photo.jpg, as images/ and masks/, or "
                       "with a train.csv or train.rec",
                       path);
    return WHET_OK;
}
