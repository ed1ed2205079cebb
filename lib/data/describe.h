/* Saying what was understood of a data set, and what about it may spoil a model. */
#ifndef WH_DATA_DESCRIBE_H
#define WH_DATA_DESCRIBE_H

#include "data/inspect.h"

/* As whet_dataset_describe has it, or NULL if memory ran out. Without `for_training`, it does not
 * warn of classes that a split lacks. */
json_t *wh_describe_dataset(const whet_dataset *dataset, const wh_inspection *images,
                            bool for_training);

#endif
