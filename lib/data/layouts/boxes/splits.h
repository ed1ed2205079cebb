/* Checking the splits of annotated images, before they become samples. */
#ifndef WH_DATA_BOXES_SPLITS_H
#define WH_DATA_BOXES_SPLITS_H

#include "data/layouts/boxes/collection.h"

/* Takes splits from the images' folders where the files give none, leaves out a split that has no
 * annotations, and reports images that lack theirs or are listed twice. */
whet_status wh_settle_splits(wh_collection *all);

#endif
