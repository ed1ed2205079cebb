/* Segmentation data: images/ and masks/, paired by name, with class names in classes.txt. */
#include "data/layouts/masks.h"

#include "data/layouts/layouts.h"
#include "data/layouts/skip_bad.h"

#include <limits.h>
#include <stdlib.h>

/* With classes.txt, opening looks at only this many masks; the loader checks the rest. */
enum { SAMPLED_MASKS = 32 };

whet_status wh_classify_mask(const whet_dataset *dataset, const char *name, whet_image *mask)
{
    for (int row = 0; row < mask->height; row++) {
        uint16_t *values = wh_mask_row(mask, row);
        for (int column = 0; column < mask->width; column++) {
            if (values[column] == dataset->ignore_label)
                values[column] = WH_IGNORED;
            else if (dataset->binary_masks && values[column] == UINT8_MAX)
                values[column] = 1;
            else if (values[column] >= dataset->classes.count)
                return WH_FAIL(WHET_BAD_FILE,
                               "%s holds the value %d, and the classes are 0 to %zu; if it marks "
                               "pixels to leave out, pass --ignore-label %d (in C, ignore_label)",
                               name, values[column], dataset->classes.count - 1, values[column]);
        }
    }
    return WHET_OK;
}

int wh_ignore_label(const whet_dataset *dataset, int option)
{
    int usual = dataset->classes.count > WH_USUAL_IGNORE_LABEL ? WH_IGNORED : WH_USUAL_IGNORE_LABEL;
    return option < 0 ? usual : option;
}

static whet_status read_pair(const whet_dataset *dataset, const wh_sample *sample,
                             wh_example *example)
{
    WH_TRY(whet_image_load(&example->image, sample->path));
    WH_TRY(wh_mask_load(&example->mask, sample->mask));
    const whet_image *mask = example->mask;
    if (mask->width != example->image->width || mask->height != example->image->height)
        return WH_FAIL(WHET_BAD_FILE, "%s is %dx%d, and its image, turned upright, is %dx%d",
                       sample->mask, mask->width, mask->height, example->image->width,
                       example->image->height);
    return wh_classify_mask(dataset, sample->mask, example->mask);
}

static whet_status add_pair(whet_dataset *dataset, const char *image, const char *name,
                            const char *masks, wh_sample_list *samples)
{
    char path[PATH_MAX];
    bool found = false;
    for (int upper = 1; upper >= 0 && !found; upper--)
        found = snprintf(path, sizeof path, "%s%.*s.%s", masks, (int)(strrchr(name, '.') - name),
                         name, upper ? "PNG" : "png") < PATH_MAX &&
                wh_is_file(path);
    if (!found && !dataset->skip_bad)
        return WH_FAIL(WHET_BAD_FILE, "%s has no mask: there is no %s", image, path);
    wh_sample sample = {.path = image, .mask = wh_pool_text(&dataset->pool, path)};
    return sample.mask && WH_PUSH(*samples, sample) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status add_pairs(whet_dataset *dataset, const char *images, const char *masks,
                             int split)
{
    wh_text_list found = {0};
    whet_status status = wh_list_images(dataset, images, &found);
    for (size_t i = 0; status == WHET_OK && i < found.count; i++)
        status = add_pair(dataset, found.items[i], found.items[i] + strlen(images), masks,
                          &dataset->splits[split]);
    free(found.items);
    return status;
}

/* Either images/train/ with masks/train/, or train/images/ with train/masks/, or no splits. */
static whet_status find_pairs(whet_dataset *dataset, const wh_listing *root, wh_listing *inside)
{
    const char *images = wh_find_named(&root->folders, "images", "");
    const char *masks = wh_find_named(&root->folders, "masks", "");
    bool kind_first = images && masks;
    const char *outer[] = {
        kind_first ? images : wh_find_named(&root->folders, wh_split_names[0], ""),
        kind_first ? masks : wh_find_named(&root->folders, wh_split_names[1], "")};
    for (int i = 0; i < 2; i++)
        if (outer[i])
            WH_TRY(wh_list_directory(dataset, outer[i], &inside[i]));
    for (int split = 0; split < 2; split++) {
        const char *pair[2];
        for (int i = 0; i < 2; i++)
            pair[i] = kind_first
                          ? wh_find_named(&inside[i].folders, wh_split_names[split], "")
                          : wh_find_named(&inside[split].folders, i ? "masks" : "images", "");
        if (kind_first && pair[0] && !pair[1])
            return WH_FAIL(WHET_BAD_FILE, "%s has no folder to match %s", masks, pair[0]);
        if (pair[0] && pair[1])
            WH_TRY(add_pairs(dataset, pair[0], pair[1], split));
    }
    if (!kind_first || dataset->splits[0].count + dataset->splits[1].count > 0)
        return WHET_OK;
    WH_TRY(add_pairs(dataset, images, masks, WHET_SPLIT_TRAIN));
    return dataset->splits[0].count ? WHET_OK
                                    : WH_FAIL(WHET_BAD_FILE, "%s holds no images", images);
}

static whet_status read_names(whet_dataset *dataset, const char *path)
{
    char *text;
    char *rest;
    WH_TRY(wh_read_text(dataset, path, &text));
    for (char *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
        line += strspn(line, " \t");
        for (size_t end = strlen(line); end > 0 && strchr(" \t", line[end - 1]); end--)
            line[end - 1] = '\0';
        if (*line && !WH_PUSH(dataset->classes, line))
            return WHET_OUT_OF_MEMORY;
    }
    if (dataset->classes.count == 0 || dataset->classes.count > WH_MAX_MASK_CLASSES)
        return WH_FAIL(WHET_BAD_FILE, "%s must name from 1 to %d classes, one a line", path,
                       WH_MAX_MASK_CLASSES);
    return WHET_OK;
}

/* Notes, for each value, a mask that holds it. */
static whet_status survey(whet_dataset *dataset, size_t most, const char **holders)
{
    for (int split = 1; split >= 0; split--) {
        for (size_t i = WH_MIN(most, dataset->splits[split].count); i-- > 0;) {
            const char *path = dataset->splits[split].items[i].mask;
            whet_image *mask;
            whet_status status = wh_mask_load(&mask, path);
            if (wh_may_skip(dataset, status))
                continue;
            WH_TRY(status);
            for (int row = 0; row < mask->height; row++)
                for (int column = 0; column < mask->width; column++)
                    holders[wh_mask_row(mask, row)[column]] = path;
            dataset->mask_size[0] = mask->width;
            dataset->mask_size[1] = mask->height;
            whet_image_free(mask);
        }
    }
    return WHET_OK;
}

static whet_status number_classes(whet_dataset *dataset, int count, const char *holder)
{
    if (count > WH_MAX_MASK_CLASSES)
        return WH_FAIL(WHET_BAD_FILE,
                       "%s holds the value %d, over the limit of %d classes; if it marks pixels to "
                       "leave out, pass --ignore-label %d",
                       holder, count - 1, WH_MAX_MASK_CLASSES, count - 1);
    for (int i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        const char *kept = wh_pool_text(&dataset->pool, name);
        if (!kept || !WH_PUSH(dataset->classes, kept))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

static whet_status settle_classes(whet_dataset *dataset, int ignore_label, const char **holders)
{
    size_t named = dataset->classes.count;
    WH_TRY(survey(dataset, named ? SAMPLED_MASKS : SIZE_MAX, holders));
    dataset->ignore_label = wh_ignore_label(dataset, ignore_label);
    int largest = UINT16_MAX;
    while (largest > 0 && (!holders[largest] || largest == dataset->ignore_label))
        largest--;
    dataset->binary_masks =
        ignore_label < 0 && largest == 0 && holders[UINT8_MAX] && (named == 0 || named == 2);
    if (dataset->binary_masks)
        dataset->ignore_label = -1;
    if (!named)
        return number_classes(dataset, dataset->binary_masks ? 2 : largest + 1, holders[largest]);
    uint16_t value = (uint16_t)largest;
    return holders[largest] ? wh_classify_mask(dataset, holders[largest],
                                               &(whet_image){&value, .width = 1, .height = 1})
                            : WHET_OK;
}

whet_status wh_open_masks(whet_dataset *dataset, const wh_listing *root, int ignore_label)
{
    wh_listing inside[2] = {0};
    whet_status status = find_pairs(dataset, root, inside);
    wh_listing_release(&inside[0]);
    wh_listing_release(&inside[1]);
    if (status != WHET_OK || dataset->splits[0].count + dataset->splits[1].count == 0)
        return status;
    dataset->task = WHET_TASK_SEGMENT;
    dataset->classes_are_listed = true;
    dataset->read = read_pair;
    const char *names = wh_find_named(&root->others, "classes", ".txt");
    if (names)
        WH_TRY(read_names(dataset, names));
    const char **holders;
    WH_NEW(holders, UINT16_MAX + 1);
    status = settle_classes(dataset, ignore_label, holders);
    free(holders);
    return status;
}
