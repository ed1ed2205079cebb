/* Leaving out the images that cannot be read. */
#ifndef WH_DATA_SKIP_BAD_H
#define WH_DATA_SKIP_BAD_H

#include "data/dataset.h"

/* Takes out the samples that cannot be read, and the classes that only they had. */
whet_status wh_drop_bad_samples(whet_dataset *dataset, int threads);
/* Whether the data set is to go on without a file that gave this status. */
bool wh_may_skip(const whet_dataset *dataset, whet_status status);

#endif
