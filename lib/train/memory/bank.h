/* Filling an anomaly detector's memory bank with the patches of good images. */
#ifndef WH_TRAIN_BANK_H
#define WH_TRAIN_BANK_H

#include "train/evaluation/evaluate.h"

/* Replaces the bank with a coreset of the patches of the good images in these splits, which have a
 * bit each; and of the bank as it is, if it `extends` that. The plan says how they are loaded.
 * `patches` gets how many the images had. */
whet_status wh_fill_bank(whet_model *model, size_t *patches, const wh_loader_plan *plan,
                         unsigned splits, bool extends, whet_device *device, wh_reporter *reporter);

#endif
