/* A data set: class names, the samples of each split, and how to read one. */
#ifndef WH_DATASET_H
#define WH_DATASET_H

#include "data/decode/decode.h"
#include "tasks/task.h"

#include <whet/dataset.h>

#include <jansson.h>
#include <string.h>

typedef struct wh_sample {
    const char *path;
    const char *mask;
    uint64_t place; /* a record's offset, a callback's index or a synthetic image's key */
    /* Its classes, in the data set's `labels`. */
    uint32_t first_label;
    uint32_t label_count;
} wh_sample;

typedef WH_LIST(wh_sample) wh_sample_list;
typedef WH_LIST(const char *) wh_text_list;

/* A sample as it was read. Zero it to start, and release it even after a failure. */
typedef struct wh_example {
    whet_image *image;
    whet_image *mask; /* u16 classes and WH_IGNORED, of the image's size; NULL for other tasks */
    wh_view *view;    /* the caller's, if part of the image will do */
    const whet_dataset_source *lender; /* the callbacks that `lent` goes back to, or NULL */
    whet_sample lent;
} wh_example;

struct whet_dataset {
    wh_pool pool;
    whet_task task;
    wh_text_list classes;
    bool classes_are_listed;  /* rather than collected from the samples' labels */
    wh_sample_list splits[2]; /* by whet_split */
    WH_LIST(int32_t) labels;
    whet_status (*read)(const whet_dataset *dataset, const wh_sample *sample, wh_example *example);

    whet_dataset_source source; /* `read` is NULL unless callbacks give the images */
    bool skip_bad;
    wh_text_list skipped;

    /* Segmentation. */
    int ignore_label;
    bool binary_masks; /* 255 stands for class 1 */
    int mask_size[2];  /* the first mask's width and height */
};

static inline void wh_example_release(wh_example *example)
{
    whet_image_free(example->image);
    whet_image_free(example->mask);
    if (example->lender && example->lender->release)
        example->lender->release(example->lender->user, &example->lent);
}

static inline const int32_t *wh_labels_of(const whet_dataset *dataset, const wh_sample *sample)
{
    return dataset->labels.items + sample->first_label;
}

/* `mask` is the example's, or NULL where only the labels are wanted. */
static inline wh_annotation wh_annotation_of(const whet_dataset *dataset, const wh_sample *sample,
                                             const whet_image *mask, const int32_t *model_classes)
{
    return (wh_annotation){.labels = sample->label_count ? wh_labels_of(dataset, sample) : NULL,
                           .label_count = sample->label_count,
                           .mask = mask,
                           .model_classes = model_classes};
}

/* Differs between data sets with other classes or training samples, wherever they are stored. */
uint64_t wh_dataset_fingerprint(const whet_dataset *dataset);

/* ---- Building the list of classes ---- */

/* Adds a label to a sample, which must be the last that was given any. */
whet_status wh_add_label(whet_dataset *dataset, wh_sample *sample, int32_t label);

/* Likewise by name. `known` maps names to classes, and a new name becomes a new class. */
whet_status wh_add_named_label(whet_dataset *dataset, json_t *known, wh_sample *sample,
                               const char *name);

/* Puts the classes in order: by value if all are numbers, else by name. */
whet_status wh_sort_classes(whet_dataset *dataset);

#endif
