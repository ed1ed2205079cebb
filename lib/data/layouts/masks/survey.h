/* Reading all of a data set's masks, to learn which values they hold. */
#ifndef WH_DATA_SURVEY_H
#define WH_DATA_SURVEY_H

#include "data/layouts/masks/code.h"

typedef struct wh_value_count {
    uint32_t value;
    uint32_t colour; /* what the palette makes of an index; else the value again */
    uint64_t pixels;
    uint64_t inner; /* those whose four neighbours are the same, which a soft edge's are not */
} wh_value_count;

/* One mask. One that was skipped has no values. */
typedef struct wh_mask_summary {
    wh_sample *sample;
    wh_value_count *values;
    size_t count;
    int width;
    int height;
    int orientation;
    int image_orientation;
    bool lossy;
    bool indexed;
} wh_mask_summary;

/* Zero it to start, and release it even after a failure. */
typedef struct wh_survey {
    wh_mask_summary *masks;
    size_t mask_count;
    wh_value_count *values; /* of all masks together, sorted */
    size_t count;
    uint64_t pixels;
    bool lossy;
    bool by_colour; /* palettes' indices mean nothing, so the values above are their colours */
} wh_survey;

/* Also sets each sample's checksum. */
whet_status wh_survey_masks(wh_survey *survey, whet_dataset *dataset, int threads);
void wh_survey_release(wh_survey *survey);

/* The first mask that holds a value. */
const char *wh_find_holder(const wh_survey *survey, uint32_t value);

#endif
