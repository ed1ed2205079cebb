/* Pairing images with their masks, by the names of their folders and files. */
#ifndef WH_DATA_PAIRS_H
#define WH_DATA_PAIRS_H

#include "data/layouts/layouts.h"

/* Adds a sample for each pair, or none if the files are not laid out so. `home` becomes the folder
 * of the first mask. Under skip_bad, a sample's mask may be NULL. */
whet_status wh_pair_masks(wh_reading *reading, const wh_folder **home);

#endif
