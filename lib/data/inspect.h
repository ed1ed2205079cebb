/* A look at a data set's images before they are used: their formats, depths and values. */
#ifndef WH_DATA_INSPECT_H
#define WH_DATA_INSPECT_H

#include "data/dataset.h"
#include "data/transform/levels.h"

typedef struct wh_inspection {
    size_t images;
    size_t deep; /* of over 8 bits */
    size_t unreadable;
    whet_status first_status; /* why the first of those cannot be read */
    char first_reason[WH_MESSAGE_SIZE];
    wh_value_range range; /* of a few images */
} wh_inspection;

/* Reads the header of every image file in the splits, which have a bit each; of records and
 * callbacks it reads a few images. A file that is missing is left for the loader to report. */
whet_status wh_inspect_images(wh_inspection *found, const whet_dataset *dataset, unsigned splits,
                              const whet_preprocessing *preprocessing);

/* An error if any is unreadable. */
whet_status wh_check_readable(const wh_inspection *found);

#endif
