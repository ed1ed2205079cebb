/* Images and boxes as annotation files give them, before any image has been looked at. */
#ifndef WH_DATA_BOXES_COLLECTION_H
#define WH_DATA_BOXES_COLLECTION_H

#include "data/layouts/finder.h"
#include "data/layouts/layouts.h"
#include "data/layouts/polygons/drawing.h"

#include <math.h>

typedef struct wh_annotated_image {
    const char *path; /* NULL for one that is left out */
    const char *file; /* that holds its annotation; NULL if none does */
    int split;        /* or WH_NO_SPLIT */
    double stated[2]; /* the width and height that the file gives, or 0 */
} wh_annotated_image;

typedef struct wh_annotated_box {
    wh_object object; /* an area of 0 stands for the box's own */
    uint32_t image;
    uint32_t line;
    uint32_t first_outline; /* in the collection's */
    uint32_t outline_count;
} wh_annotated_box;

typedef struct wh_collection {
    wh_reading *reading;
    wh_finder finder;
    wh_text_list files; /* that look like the format's */
    bool in_shares;     /* of an image's sides, and not in pixels */
    WH_LIST(wh_annotated_image) images;
    WH_LIST(wh_annotated_box) boxes;
    const char *test_fault; /* why the test split cannot be used, or NULL */
    size_t outlined;        /* objects that the files give as more than a box */

    /* For segmentation. */
    bool wants_outlines;
    WH_LIST(wh_outline) outlines;
    size_t first_unclaimed; /* outlines from here on belong to the next box */
    WH_LIST(float) numbers; /* of the outline that is being read */
    WH_LIST(wh_drawing) drawings;
} wh_collection;

void wh_collection_release(wh_collection *all);

/* Adds an image without a path yet. It is then wh_last_image. */
whet_status wh_begin_image(wh_collection *all, const char *file, int split);

static inline wh_annotated_image *wh_last_image(const wh_collection *all)
{
    return &all->images.items[all->images.count - 1];
}

/* Sets an image's path from a name in a file, which may be a path from there, a path on another
 * machine, or a name without its ending. */
whet_status wh_locate_image(wh_collection *all, wh_annotated_image *image, const char *file,
                            const char *name);

/* Takes the status of reading about an image. A fault ends the reading, unless the image may be
 * skipped, or only spoils the test split. */
whet_status wh_end_image(wh_collection *all, wh_annotated_image *image, whet_status status);

/* Likewise for a fault in a whole split's file. */
whet_status wh_end_file(wh_collection *all, int split, whet_status status);

whet_status wh_collect_box(wh_collection *all, size_t image, size_t line, const wh_object *object);

/* Grows a box, which starts as WH_NO_CORNERS, to hold one coordinate of a polygon's point. */
#define WH_NO_CORNERS \
    { \
        INFINITY, INFINITY, -INFINITY, -INFINITY \
    }
void wh_grow_box(float *box, size_t index, double coordinate);

/* Whether a stated width and height are these, or these scaled and rounded. */
static inline bool wh_has_shape(const double *stated, double width, double height)
{
    return fabs(stated[0] * height - stated[1] * width) <=
           fmax(fmax(width, height), fmax(stated[0], stated[1]));
}

/* The formats' readers. Each leaves the collection empty if the files are not what they seemed. */
whet_status wh_read_coco(wh_collection *all);
whet_status wh_read_labelme(wh_collection *all);
whet_status wh_read_voc(wh_collection *all);
whet_status wh_read_yolo(wh_collection *all);

#endif
