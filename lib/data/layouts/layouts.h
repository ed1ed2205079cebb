/* The readers of the layouts on disk. Each fills an empty data set, and sets its task if the files
 * show one. */
#ifndef WH_DATA_LAYOUTS_H
#define WH_DATA_LAYOUTS_H

#include "data/layouts/listing.h"

whet_status wh_open_class_folders(whet_dataset *dataset, const char *directory,
                                  const wh_listing *root);
/* Leaves the data set empty where the directory has no folders of images and masks. */
whet_status wh_open_masks(whet_dataset *dataset, const wh_listing *root, int ignore_label);
/* A file per split. Either may be NULL. */
whet_status wh_open_lists(whet_dataset *dataset, const char *const *paths);
whet_status wh_open_records(whet_dataset *dataset, const char *const *paths);

#endif
