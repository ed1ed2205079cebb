/* Recognising masks by what they show, where their folder's name says nothing. */
#ifndef WH_DATA_UNNAMED_MASKS_H
#define WH_DATA_UNNAMED_MASKS_H

#include "data/layouts/tree.h"

/* An error if one of the subfolders seems to hold the masks of another, as y/ may those of x/. */
whet_status wh_refuse_unnamed_masks(const wh_folder *folder);

#endif
