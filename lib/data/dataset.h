/* A data set: class names, and the labelled files of each split. */
#ifndef WH_DATA_DATASET_H
#define WH_DATA_DATASET_H

#include "core/memory.h"

#include <whet/dataset.h>

typedef struct wh_sample {
    const char *path;
    int32_t label;
} wh_sample;

typedef WH_LIST(wh_sample) wh_sample_list;
typedef WH_LIST(const char *) wh_text_list;

struct whet_dataset {
    wh_pool pool;
    wh_text_list classes;
    wh_sample_list splits[2]; /* by whet_split */
};

#endif
