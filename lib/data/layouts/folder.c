/* Data sets laid out as a folder per class. */
#include "data/layouts/layouts.h"

#include <stdlib.h>

static whet_status add_class(whet_dataset *dataset, json_t *known, const char *folder,
                             wh_sample_list *samples)
{
    wh_text_list images = {0};
    whet_status status = wh_list_images(dataset, folder, &images);
    for (size_t i = 0; status == WHET_OK && i < images.count; i++) {
        wh_sample sample = {.path = images.items[i]};
        status = wh_add_named_label(dataset, known, &sample, wh_last_part(folder));
        if (status == WHET_OK && !WH_PUSH(*samples, sample))
            status = WHET_OUT_OF_MEMORY;
    }
    free(images.items);
    return status;
}

static whet_status add_classes(whet_dataset *dataset, json_t *known, const wh_listing *root,
                               wh_listing *splits)
{
    for (int split = 0; split < 2; split++) {
        const char *folder = wh_find_named(&root->folders, wh_split_names[split], "");
        if (folder)
            WH_TRY(wh_list_directory(dataset, folder, &splits[split]));
    }
    /* "train" and "valid" are also fair names for a class: then they hold images, not folders. */
    bool has_splits = splits[0].folders.count + splits[1].folders.count > 0;
    for (int split = 0; split < 1 + has_splits; split++) {
        const wh_text_list *folders = has_splits ? &splits[split].folders : &root->folders;
        for (size_t i = 0; i < folders->count; i++)
            WH_TRY(add_class(dataset, known, folders->items[i], &dataset->splits[split]));
    }
    return wh_sort_classes(dataset);
}

whet_status wh_open_class_folders(whet_dataset *dataset, const char *directory,
                                  const wh_listing *root)
{
    wh_listing splits[2] = {0};
    json_t *known = json_object();
    whet_status status = add_classes(dataset, known, root, splits);
    json_decref(known);
    wh_listing_release(&splits[0]);
    wh_listing_release(&splits[1]);
    if (status == WHET_OK && dataset->classes.count == 0)
        return WH_FAIL(WHET_BAD_FILE,
                       "%s has no class folders with images; lay it out as train/CLASS/photo.jpg "
                       "and val/CLASS/photo.jpg, as CLASS/photo.jpg, as images/ and masks/, or "
                       "with a train.csv or train.rec",
                       directory);
    return status;
}
