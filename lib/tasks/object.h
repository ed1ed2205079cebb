/* An object in an image, as a data set labels it. */
#ifndef WH_TASKS_OBJECT_H
#define WH_TASKS_OBJECT_H

#include <whet/image.h>

/* The most in one image. */
enum { WH_MAX_OBJECTS = 1 << 14 };

typedef struct wh_object {
    float box[4]; /* x0, y0, x1, y1 in the upright image's pixels: inside it, and with an area */
    float area;   /* what COCO's AP by size goes by: the file's figure, or else the box's */
    int32_t label;
    whet_box_kind kind;
} wh_object;

#endif
