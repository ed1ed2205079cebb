/* Data sets: labelled images, split for training and validation. */
#ifndef WHET_DATASET_H
#define WHET_DATASET_H

#include <whet/model.h>
#include <whet/status.h>

WHET_BEGIN

typedef struct whet_dataset whet_dataset;

typedef enum whet_split {
    WHET_SPLIT_TRAIN = 0,
    WHET_SPLIT_VALIDATION = 1,
    WHET_SPLIT_TEST = 2 /* fine-tuning never looks at it */
} whet_split;

typedef struct whet_dataset_options {
    size_t struct_size;
    /* With no validation folder, this share of each class is held out: 0.2 by default, 0 for none,
     * 1 for all. */
    double validation_fraction;
    uint64_t seed; /* chooses which */
    /* The value in a mask that marks pixels to leave out. Negative (the default): 255, unless the
     * masks are black and white, or a few grey levels, of which 255 is then one. */
    int ignore_label;
    bool multi_label; /* even where every image has exactly one label */
    /* Read every image once while opening, and leave out those that are missing, damaged or of an
     * unsupported format. Without this, the first such image is an error when it is reached. */
    bool skip_bad;
    int threads;          /* for that reading, and for masks; 0: one per available core */
    const char *encoding; /* of lists and class names, as iconv calls it. NULL: UTF-8 */
    /* Where the files leave doubt, these two settle it. The first names a list's columns, by
     * heading or by number from 1, with commas between; or the folder or suffix of the masks. */
    const char *labels;
    whet_task task; /* WHET_TASK_NONE (the default): as the files show */
} whet_dataset_options;

WHET_API void whet_dataset_options_init(whet_dataset_options *options, size_t size);

/* Opens a directory of class folders, or of images with masks, boxes or CSV lists; or a list or
 * RecordIO file. docs/data.md shows the layouts. Masks are all read now, and images when they are
 * used. */
WHET_API whet_status whet_dataset_open(whet_dataset **out, const char *path,
                                       const whet_dataset_options *options);

/* One image of a data set that callbacks give. whet zeroes it, and may add fields at the end. */
typedef struct whet_sample {
    whet_image image;    /* in host memory; or, in its place, */
    const void *encoded; /* the bytes of an image file */
    size_t encoded_size;
    whet_image mask;   /* for segmentation: grey u8 or u16 class numbers, of the image's size. For
                        * anomalies it may mark the defects, which only evaluation reads */
    const char *error; /* why `read` failed, for the message */
    void *handle;      /* yours, for `release` */
    /* For detection: the image's objects, which may be none. Every image is read once for these
     * while the data set is made. */
    const whet_box *boxes;
    size_t box_count;
} whet_sample;

typedef struct whet_dataset_source {
    size_t struct_size;
    whet_task task;
    const char *const *classes;
    size_t class_count;
    size_t count;            /* images to train on */
    size_t validation_count; /* images whose indices follow those. With 0, a share is held out */
    /* Writes an image's class numbers, at most class_count, and returns how many. It is called once
     * for each image while the data set is made, and not for segmentation or detection. For
     * anomalies, 0 is good and 1 anomalous; NULL makes all good, and `classes` is not read. */
    size_t (*labels)(void *user, size_t index, int32_t *labels);
    /* Called on whet's threads, several at once. Nothing is copied: what the sample points to must
     * last until `release`, which follows each `read` on the same thread, and may be NULL. */
    whet_status (*read)(void *user, size_t index, whet_sample *sample);
    void (*release)(void *user, whet_sample *sample);
    void *user;
    /* For regression, in place of `labels`: writes class_count numbers, which `classes` names. One
     * that was not measured is NaN. */
    void (*values)(void *user, size_t index, float *values);
} whet_dataset_source;

WHET_API void whet_dataset_source_init(whet_dataset_source *source, size_t size);

/* Makes a data set of images that your program holds, or fetches. The class names are copied. */
WHET_API whet_status whet_dataset_create(whet_dataset **out, const whet_dataset_source *source,
                                         const whet_dataset_options *options);

/* Synthetic images that a network can learn, for smoke tests: `count` to train on, and a quarter as
 * many for validation. */
WHET_API whet_status whet_dataset_synthetic(whet_dataset **out, whet_task task, size_t count,
                                            size_t classes, uint64_t seed);
WHET_API void whet_dataset_free(whet_dataset *dataset);

WHET_API whet_task whet_dataset_task(const whet_dataset *dataset);
WHET_API size_t whet_dataset_count(const whet_dataset *dataset, whet_split split);
WHET_API size_t whet_dataset_class_count(const whet_dataset *dataset);

/* whet_dataset_class_count names, which live as long as the data set. */
WHET_API const char *const *whet_dataset_classes(const whet_dataset *dataset);

/* JSON of what was understood: layout, task, train, val, test, held_out, classes: [{name, train,
 * val, test}], unused: [{path, images, files}] and warnings; and summary, the same as lines of
 * text. Fine-tuning and evaluation log it too. Free with whet_text_free. */
WHET_API whet_status whet_dataset_describe(char **json, const whet_dataset *dataset);

/* Why an image was left out under skip_bad, with its path. NULL past the last. */
WHET_API const char *whet_dataset_skipped(const whet_dataset *dataset, size_t index);

WHET_END

#endif
