/* The report's thumbnails of the validation images with the highest loss. */
#ifndef WH_TRAIN_MISTAKES_H
#define WH_TRAIN_MISTAKES_H

#include "train/evaluation/evaluate.h"

#include <stdio.h>

whet_status wh_write_mistakes(FILE *page, whet_model *model, whet_device *device,
                              const wh_evaluation *evaluation);

#endif
