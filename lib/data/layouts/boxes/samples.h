/* Turning annotated images into a data set's samples. */
#ifndef WH_DATA_BOXES_SAMPLES_H
#define WH_DATA_BOXES_SAMPLES_H

#include "data/layouts/boxes/collection.h"

/* Measures the images, fits the boxes to them, and says what was odd about them. */
whet_status wh_add_annotated_images(wh_collection *all);

#endif
