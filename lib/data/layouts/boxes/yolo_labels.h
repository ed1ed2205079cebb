/* YOLO's label files: where an image's is, and what it holds. */
#ifndef WH_DATA_BOXES_YOLO_LABELS_H
#define WH_DATA_BOXES_YOLO_LABELS_H

#include "data/layouts/boxes/collection.h"
#include "data/layouts/boxes/yolo_config.h"

enum { WH_MOST_LABEL_FOLDERS = 4 };

/* Where the labels may be, for the folder of the last image. Zero it to start. */
typedef struct wh_label_folders {
    char images[PATH_MAX];
    size_t count;
    char items[WH_MOST_LABEL_FOLDERS][PATH_MAX];
} wh_label_folders;

/* Gives a path in the data set's pool, or NULL if the image has no label file. */
whet_status wh_find_label_file(const char **file, wh_label_folders *folders,
                               const wh_reading *reading, const char *image);

/* Gives the collection's last image the boxes that are in its file. */
whet_status wh_read_label_file(wh_collection *all, const wh_yolo_config *config);

#endif
