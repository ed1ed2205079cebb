/* Class weights that are given by name, or as "balanced". */
#ifndef WH_TRAIN_CLASS_WEIGHTS_H
#define WH_TRAIN_CLASS_WEIGHTS_H

#include "data/dataset.h"
#include "model/model.h"

/* Writes a weight for each of the model's classes. */
whet_status wh_read_class_weights(float *weights, const char *text, const whet_model *model,
                                  const whet_dataset *data);

#endif
