/* A data set: class names, the samples of each split, and how to read one. */
#ifndef WH_DATASET_H
#define WH_DATASET_H

#include "core/file.h"
#include "data/decode.h"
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
    const whet_dataset_source *lender;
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
    int mask_size[2];  /* the first one's width and height */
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

/* ---- For the files that each read one layout ---- */

/* An empty data set. Finishing skips bad images, holds out a split, and hands it out or frees it.
 */
whet_status wh_dataset_start(whet_dataset **out, whet_dataset_options *known,
                             const whet_dataset_options *callers);
whet_status wh_dataset_finish(whet_dataset **out, whet_dataset *dataset,
                              const whet_dataset_options *options, whet_status status);

/* In skip_bad.c. Takes out the samples that cannot be read, and the classes that only they had. */
whet_status wh_drop_bad_samples(whet_dataset *dataset, int threads);
/* Whether the data set is to go on without a file that gave this status. */
bool wh_may_skip(const whet_dataset *dataset, whet_status status);

enum { WH_USUAL_IGNORE_LABEL = 255, WH_MAX_MASK_CLASSES = 4096 };

/* In masks.c. Turns a mask's values into classes, in place; `name` is for the message. */
whet_status wh_classify_mask(const whet_dataset *dataset, const char *name, whet_image *mask);
/* The option's value, or for a negative one the default that suits the named classes. */
int wh_ignore_label(const whet_dataset *dataset, int option);

/* Adds a label to a sample, which must be the last that was given any. */
whet_status wh_add_label(whet_dataset *dataset, wh_sample *sample, int32_t label);

/* Likewise by name. `known` maps names to classes, and a new name becomes a new class. */
whet_status wh_add_named_label(whet_dataset *dataset, json_t *known, wh_sample *sample,
                               const char *name);

/* Puts the classes in order: by value if all are numbers, else by name. */
whet_status wh_sort_classes(whet_dataset *dataset);

/* Reads a UTF-8 text file into the data set's pool. */
whet_status wh_read_text(whet_dataset *dataset, const char *path, char **text);

typedef struct wh_listing {
    wh_text_list folders; /* whole paths, sorted, in the data set's pool */
    wh_text_list images;
    wh_text_list others;
} wh_listing;

/* In listing.c. A listing starts zeroed, and is released even after a failure. */
whet_status wh_list_directory(whet_dataset *dataset, const char *path, wh_listing *found);
void wh_listing_release(wh_listing *found);
/* Appends every image at or below a directory. */
whet_status wh_list_images(whet_dataset *dataset, const char *path, wh_text_list *images);
bool wh_is_image_name(const char *name);
/* Whether `length` bytes of text are one of the words, which spaces part, in any case. */
bool wh_is_one_of(const char *text, size_t length, const char *words);
/* The path whose last part is one of the words in `names`, then `ending`, in any case; or NULL. */
const char *wh_find_named(const wh_text_list *paths, const char *names, const char *ending);

/* By whet_split. */
extern const char *const wh_split_names[2];

whet_status wh_open_class_folders(whet_dataset *dataset, const char *directory,
                                  const wh_listing *root);
/* Leaves the data set empty where the directory has no folders of images and masks. */
whet_status wh_open_masks(whet_dataset *dataset, const wh_listing *root, int ignore_label);
/* A file per split. Either may be NULL. */
whet_status wh_open_lists(whet_dataset *dataset, const char *const *paths);
whet_status wh_open_records(whet_dataset *dataset, const char *const *paths);

#endif
