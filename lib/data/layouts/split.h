/* Holding out a validation split, for data that comes without one. */
#ifndef WH_DATA_SPLIT_H
#define WH_DATA_SPLIT_H

#include "data/dataset.h"

/* Moves a share of the training samples to validation: of each class, where images have one. */
whet_status wh_hold_out(whet_dataset *dataset, double fraction, uint64_t seed);

/* The same for anomalies, unless the validation split has good images. Once it has any, the
 * anomalous training images join them. */
whet_status wh_hold_out_good(whet_dataset *dataset, double fraction, uint64_t seed);

#endif
