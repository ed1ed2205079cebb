/* One image's annotation in Pascal VOC's XML. */
#ifndef WH_DATA_BOXES_VOC_FILE_H
#define WH_DATA_BOXES_VOC_FILE_H

#include "data/layouts/boxes/collection.h"

typedef struct wh_voc_file {
    bool is_other; /* XML, but of another kind */
    char image_name[PATH_MAX];
} wh_voc_file;

/* Gives the collection's last image the size and the boxes that are in its file. */
whet_status wh_read_voc_file(wh_voc_file *file, wh_collection *all);

#endif
