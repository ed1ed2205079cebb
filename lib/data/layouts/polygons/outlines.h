/* Reading outlines into a collection. Each belongs to the next box that is collected, and grows
 * `box`, which starts as WH_NO_CORNERS, to hold it. */
#ifndef WH_DATA_POLYGONS_OUTLINES_H
#define WH_DATA_POLYGONS_OUTLINES_H

#include "data/layouts/boxes/collection.h"
#include "formats/json_outline.h"

/* `count` numbers: x and y of each corner. */
whet_status wh_collect_polygon(wh_collection *all, float *box, const float *points, size_t count);

/* Appends the numbers in a JSON list to the collection's `numbers`. */
whet_status wh_read_coordinates(wh_collection *all, wh_json_outline *json,
                                const wh_json_span *list);

/* A COCO annotation's "segmentation": a list of polygons, or RLE. */
whet_status wh_read_segmentation(wh_collection *all, float *box, wh_json_outline *json,
                                 const wh_json_span *value);

#endif
