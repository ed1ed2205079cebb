/* The steps before and after a layout's reader. */
#ifndef WH_DATA_OPENING_H
#define WH_DATA_OPENING_H

#include "data/dataset.h"

/* Makes an empty data set, and completes the caller's options in `known`. */
whet_status wh_dataset_start(whet_dataset **out, whet_dataset_options *known,
                             const whet_dataset_options *callers);

/* If `status` is OK, skips bad images, holds out a split and hands the data set out. If that or
 * anything here fails, frees it. */
whet_status wh_dataset_finish(whet_dataset **out, whet_dataset *dataset,
                              const whet_dataset_options *options, whet_status status);

#endif
