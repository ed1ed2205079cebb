/* Segmentation data from the files that hold boxes. It is read as detection data first. */
#ifndef WH_DATA_POLYGONS_H
#define WH_DATA_POLYGONS_H

#include "data/layouts/boxes/collection.h"

/* Gives a sample the outlines of its boxes. `drawing` has its frame and scale. */
whet_status wh_add_drawing(wh_collection *all, wh_sample *sample, wh_drawing drawing,
                           const wh_annotated_box *boxes, size_t count);

/* Makes the data set one of masks, with the background as class 0. */
whet_status wh_turn_into_masks(wh_collection *all);

#endif
