/* A data set: class names, the samples of each split, and how to read one. */
#ifndef WH_DATASET_H
#define WH_DATASET_H

#include "data/decode/decode.h"
#include "tasks/task.h"

#include <whet/dataset.h>

#include <jansson.h>
#include <string.h>

enum { WH_SPLITS = WHET_SPLIT_TEST + 1 };

typedef struct wh_sample {
    const char *path;
    const char *mask;
    uint64_t place; /* a record's offset, a callback's index or a synthetic image's key */
    /* Its classes, or those in its mask, in the data set's `labels`. */
    uint32_t first_label;
    uint32_t label_count;
    uint32_t mask_checksum;
    uint32_t drawing; /* in the data set's `drawings`, where it has them */
    /* Detection: its objects in the data set's `objects`, and its upright image's size. Its labels
     * are the classes of those objects. */
    uint32_t first_object;
    uint32_t object_count;
    int width;
    int height;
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

/* Files at or below a path that no sample reads. */
typedef struct wh_unused {
    const char *path;
    size_t images;
    size_t files; /* other than images */
} wh_unused;

struct whet_dataset {
    wh_pool pool;
    whet_task task;
    wh_text_list classes;
    bool classes_are_listed;          /* rather than collected from the samples' labels */
    wh_sample_list splits[WH_SPLITS]; /* by whet_split */
    WH_LIST(int32_t) labels;
    WH_LIST(float) values; /* regression: one beside each of the labels */
    WH_LIST(wh_object) objects;
    whet_status (*read)(const whet_dataset *dataset, const wh_sample *sample, wh_example *example);

    whet_dataset_source source; /* `read` is NULL unless callbacks give the images */
    bool images_are_files;      /* each at its sample's path */
    int threads;                /* for reading all of them */
    bool skip_bad;
    wh_text_list skipped;

    /* What was understood. */
    const char *layout;
    const char *root;        /* the directory that the files are in, or NULL */
    bool has_training_split; /* the files themselves say which images are for training */
    bool held_out;           /* the validation split was drawn from the training images */
    wh_text_list notes;
    wh_text_list warnings;
    WH_LIST(wh_unused) unused;

    /* Segmentation. */
    int ignore_label;
    const struct wh_mask_code *mask_code; /* NULL where masks hold class numbers */
    const struct wh_drawing *drawings;    /* NULL unless the masks are given as polygons */
    double *class_pixels;                 /* in the training masks; NULL where not counted */
    int mask_size[2];                     /* the first mask's width and height */
};

/* "train", "val" or "test"; and "training", "validation" or "test". */
const char *wh_split_key(whet_split split);
const char *wh_split_title(whet_split split);

static inline size_t wh_sample_count(const whet_dataset *dataset)
{
    return dataset->splits[0].count + dataset->splits[1].count + dataset->splits[2].count;
}

/* A path as it is from the data set's directory, if it is in there. */
const char *wh_short_path(const whet_dataset *dataset, const char *path);

/* Each adds a sentence to what was understood. */
whet_status wh_note(whet_dataset *dataset, const char *format, ...) WH_PRINTF(2, 3);
whet_status wh_warn(whet_dataset *dataset, const char *format, ...) WH_PRINTF(2, 3);

static inline void wh_example_release(wh_example *example)
{
    whet_image_free(example->image);
    whet_image_free(example->mask);
    if (example->lender && example->lender->release)
        example->lender->release(example->lender->user, &example->lent);
}

/* An error if the sample's boxes are for an image of another size. */
static inline whet_status wh_check_sample_size(const wh_sample *sample, int width, int height)
{
    if (!sample->width || (sample->width == width && sample->height == height))
        return WHET_OK;
    return WH_FAIL(WHET_BAD_FILE, "%s is %dx%d, and its boxes are for an image of %dx%d",
                   sample->path, width, height, sample->width, sample->height);
}

/* In defects.c. Gives an example that has its image a mask of 1 for a defect, and otherwise 0. */
whet_status wh_take_defects(wh_example *example, const whet_image *drawn);

static inline const int32_t *wh_labels_of(const whet_dataset *dataset, const wh_sample *sample)
{
    return dataset->labels.items + sample->first_label;
}

/* `mask` is the example's, or NULL where only the labels are wanted. */
static inline wh_annotation wh_annotation_of(const whet_dataset *dataset, const wh_sample *sample,
                                             const whet_image *mask, const int32_t *model_classes)
{
    return (wh_annotation){
        .labels = sample->label_count ? wh_labels_of(dataset, sample) : NULL,
        .label_count = sample->label_count,
        .values = dataset->values.count ? dataset->values.items + sample->first_label : NULL,
        .mask = mask,
        .objects = sample->object_count ? dataset->objects.items + sample->first_object : NULL,
        .object_count = sample->object_count,
        .model_classes = model_classes};
}

typedef struct wh_value_summary {
    size_t count;
    double mean;
    double deviation;
    double lowest;
    double highest;
} wh_value_summary;

/* Fills a zeroed one for each class, from a split's measurements. */
void wh_summarise_values(wh_value_summary *by_class, const whet_dataset *dataset, whet_split split);

/* Differs between data sets with other classes or training samples, wherever they are stored. */
uint64_t wh_dataset_fingerprint(const whet_dataset *dataset);

/* Adds a label to a sample, which must be the last that was given any. */
whet_status wh_add_label(whet_dataset *dataset, wh_sample *sample, int32_t label);

/* Likewise adds a measurement, with the label that names it. NaN adds nothing. */
whet_status wh_add_value(whet_dataset *dataset, wh_sample *sample, int32_t label, double value);

/* Likewise adds an object and its label, with the box cut to the sample's image. A box that is left
 * without an area is not added. */
whet_status wh_add_object(whet_dataset *dataset, wh_sample *sample, wh_object object);

/* Adds a class with a copy of the name. */
whet_status wh_add_class(whet_dataset *dataset, const char *name);

#endif
