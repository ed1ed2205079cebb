/* Data sets: labelled images, split for training and validation. */
#ifndef WHET_DATASET_H
#define WHET_DATASET_H

#include <whet/status.h>

WHET_BEGIN

typedef struct whet_dataset whet_dataset;

typedef enum whet_split { WHET_SPLIT_TRAIN = 0, WHET_SPLIT_VALIDATION = 1 } whet_split;

typedef struct whet_dataset_options {
    size_t struct_size;
    /* With no validation folder, this share of each class is held out: 0.2 by default, 0 for none,
     * 1 for all. */
    double validation_fraction;
    uint64_t seed; /* chooses which */
} whet_dataset_options;

WHET_API void whet_dataset_options_init(whet_dataset_options *options, size_t size);

/* Opens a directory that holds train/ and val/, each with a folder per class, or the class folders
 * alone. Classes are sorted by name. Images are read only when they are used. */
WHET_API whet_status whet_dataset_open(whet_dataset **out, const char *directory,
                                       const whet_dataset_options *options);
WHET_API void whet_dataset_free(whet_dataset *dataset);

WHET_API size_t whet_dataset_count(const whet_dataset *dataset, whet_split split);
WHET_API size_t whet_dataset_class_count(const whet_dataset *dataset);

/* whet_dataset_class_count names, which live as long as the data set. */
WHET_API const char *const *whet_dataset_classes(const whet_dataset *dataset);

WHET_END

#endif
