/* Synthetic batches of random tensors, for checking and timing. */
#ifndef WH_TRAIN_SYNTHETIC_H
#define WH_TRAIN_SYNTHETIC_H

#include "model/model.h"
#include "tasks/task.h"

#include <whet/trainer.h>

typedef struct wh_synthetic {
    wh_pool pool;
    whet_tensor tensors[WH_MAX_INPUTS + WH_MAX_TARGETS]; /* the inputs, then any targets */
    size_t count;
    whet_batch batch; /* points into `tensors` */
} wh_synthetic;

/* Inputs have zero mean and unit variance. The struct must be zeroed, and its pool released even
 * if this fails. */
whet_status wh_synthetic_fill(wh_synthetic *synthetic, const whet_model *model, int batch_size,
                              uint64_t seed);

#endif
