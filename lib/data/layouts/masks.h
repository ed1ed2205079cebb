/* The values in a data set's masks, whether they come from files or callbacks. */
#ifndef WH_DATA_MASKS_H
#define WH_DATA_MASKS_H

#include "data/dataset.h"

enum { WH_USUAL_IGNORE_LABEL = 255, WH_MAX_MASK_CLASSES = 4096 };

/* Turns a mask's values into classes, in place; `name` is for the message. */
whet_status wh_classify_mask(const whet_dataset *dataset, const char *name, whet_image *mask);
/* The option's value, or for a negative one the default that suits the named classes. */
int wh_ignore_label(const whet_dataset *dataset, int option);

#endif
