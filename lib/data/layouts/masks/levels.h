/* Deciding, from all masks, what their values stand for. */
#ifndef WH_DATA_LEVELS_H
#define WH_DATA_LEVELS_H

#include "data/layouts/masks/legend.h"
#include "data/layouts/masks/survey.h"

/* Sets the data set's classes, its ignore label and its mask code. `ignore_label` is the option. */
whet_status wh_choose_mask_code(whet_dataset *dataset, const wh_survey *survey,
                                const wh_legend *legend, int ignore_label);

#endif
