/* A run's roster: a hash of each image's name and one of its labels, split by split. With it,
 * resuming finds what has changed, and keeps the run's split and order although a file has gone. */
#ifndef WH_TRAIN_ROSTER_H
#define WH_TRAIN_ROSTER_H

#include "data/dataset.h"
#include "train/step/checkpoint.h"

/* Zero it to start, and release it even after a failure. */
typedef struct wh_roster {
    wh_blob *splits[2]; /* training and validation: I64 [images, 2] */
    /* The data as the checkpoint has it. Only the lists of samples are its own. */
    whet_dataset restored;
} wh_roster;

whet_status wh_roster_take(wh_roster *roster, const whet_dataset *data);
whet_status wh_roster_store(const wh_roster *roster, wh_checkpoint *checkpoint);

/* Takes the checkpoint's roster, and makes `*data` the data set to go on with. It fails if the data
 * has changed in any way but that `gone` images have vanished. */
whet_status wh_roster_resume(wh_roster *roster, const wh_checkpoint *checkpoint,
                             const whet_dataset **data, size_t *gone);

void wh_roster_release(wh_roster *roster);

/* What the checkpoint's note says of the data. */
json_t *wh_data_note(const whet_dataset *data);

#endif
