/* The images that a model gets wrong: as a list, and as the report's thumbnails. */
#ifndef WH_TRAIN_MISTAKES_H
#define WH_TRAIN_MISTAKES_H

#include "train/evaluation/evaluate.h"

#include <stdio.h>

/* [{file, loss, true, predicted}], or NULL if memory ran out. */
json_t *wh_mistakes_json(const wh_evaluation *evaluation);

whet_status wh_write_mistakes(FILE *page, whet_model *model, whet_device *device,
                              const wh_evaluation *evaluation);

#endif
