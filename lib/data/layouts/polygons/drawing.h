/* A mask as annotation tools store it: outlines, which are filled when the sample is read. */
#ifndef WH_DATA_POLYGONS_DRAWING_H
#define WH_DATA_POLYGONS_DRAWING_H

#include "data/decode/decode.h"
#include "tasks/target.h"

/* A polygon, or COCO's run-length encoding (RLE). The numbers are in the data set's pool. */
typedef struct wh_outline {
    const float *points;  /* x and y of each corner, in the file's units; NULL for RLE */
    const uint32_t *runs; /* outside and inside by turns, down each column of `size` */
    uint32_t count;       /* of either's numbers */
    int size[2];
    int32_t label; /* or WH_IGNORED */
} wh_outline;

typedef struct wh_drawing {
    wh_image_size frame;  /* the image that was drawn on, and the turn that makes it upright */
    double scale[2];      /* from a polygon's units to the frame's pixels */
    wh_outline *outlines; /* each covers those before it */
    size_t count;
} wh_drawing;

/* An upright u16 mask, with class 0 outside all outlines. A pixel belongs to a polygon if its
 * centre does, by the even-odd rule. */
whet_status wh_rasterise(whet_image **mask, const wh_drawing *drawing);

#endif
