/* A checkpoint in memory, on its way to or from its file. docs/formats.md describes that. */
#ifndef WH_CHECKPOINT_H
#define WH_CHECKPOINT_H

#include "train/step/trainer.h"

/* Zero it to start, and release it even after a failure. */
typedef struct wh_checkpoint {
    wh_blob_list tensors;
    json_t *note;
} wh_checkpoint;

void wh_checkpoint_release(wh_checkpoint *checkpoint);

/* Copies the trainer's state. It fails if a weight is not finite, so that a diverged run cannot
 * replace its last good checkpoint. */
whet_status wh_checkpoint_take(wh_checkpoint *checkpoint, whet_trainer *trainer);
/* Changes nothing unless the checkpoint fits the trainer. */
whet_status wh_checkpoint_restore(const wh_checkpoint *checkpoint, whet_trainer *trainer);

/* Another set of the model's weights, under a name such as "best". */
whet_status wh_checkpoint_add_model(wh_checkpoint *checkpoint, const char *name,
                                    const whet_model *model);
whet_status wh_checkpoint_fill_model(const wh_checkpoint *checkpoint, const char *name,
                                     whet_model *model);

whet_status wh_checkpoint_write(const wh_checkpoint *checkpoint, const char *path);
whet_status wh_checkpoint_read(wh_checkpoint *checkpoint, const char *path);

#endif
