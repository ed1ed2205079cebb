/* What YOLO's files say of a whole data set: its classes, and where each split's images are. */
#ifndef WH_DATA_BOXES_YOLO_CONFIG_H
#define WH_DATA_BOXES_YOLO_CONFIG_H

#include "data/layouts/layouts.h"

/* Zero it to start, and release it even after a failure. The texts are in the data set's pool. */
typedef struct wh_yolo_config {
    const char *path;               /* of the file that names the classes, or NULL */
    WH_LIST(int32_t) classes;       /* the data set's for each number, or -1 */
    const char *base;               /* what the places start from, or NULL */
    wh_text_list places[WH_SPLITS]; /* folders of images, or lists of them */
    bool has_keypoints;
} wh_yolo_config;

whet_status wh_read_data_yaml(wh_yolo_config *config, wh_reading *reading, const char *path);

/* A name on each line, as in classes.txt or obj.names. */
whet_status wh_read_class_lines(wh_yolo_config *config, wh_reading *reading, const char *path);

void wh_yolo_config_release(wh_yolo_config *config);

#endif
