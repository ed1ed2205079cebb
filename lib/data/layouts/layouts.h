/* The layouts on disk. Each reader fills an empty data set, or leaves it empty if the files are not
 * laid out its way, and sets the task if the files show one. */
#ifndef WH_DATA_LAYOUTS_H
#define WH_DATA_LAYOUTS_H

#include "data/layouts/tree.h"

/* A data set that is being opened. */
typedef struct wh_reading {
    whet_dataset *dataset;
    const whet_dataset_options *options;
    wh_tree tree;
    const char *file;  /* the path that was given, if it is a file's and not the root's */
    json_t *known;     /* for wh_add_named_label */
    wh_text_list used; /* the files that were read, other than images */
} wh_reading;

static inline whet_status wh_mark_used(wh_reading *reading, const char *path)
{
    return WH_PUSH(reading->used, path) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* Takes the status of reading a split's file. A test file that cannot be used need not stop
 * training, so it is left out with a warning. */
static inline whet_status wh_end_split(wh_reading *reading, int split, const char *path,
                                       whet_status status)
{
    whet_dataset *dataset = reading->dataset;
    if (status == WHET_OK)
        return wh_mark_used(reading, path);
    if (split != WHET_SPLIT_TEST || (status != WHET_BAD_FILE && status != WHET_UNSUPPORTED))
        return status;
    dataset->splits[split].count = 0;
    return wh_sample_count(dataset)
               ? wh_warn(dataset, "the test split is left out: %s", whet_last_error())
               : status;
}

/* Whether the caller has said that images have labels, whatever else the files may show. */
static inline bool wh_wants_labels(const wh_reading *reading)
{
    const wh_task *task = wh_task_of(reading->options->task);
    return wh_is_task(reading->options->task) && !task->masks && !task->boxes;
}

/* Whether an annotation file's path holds what --labels gives, if that is set. */
static inline bool wh_is_asked_for(const wh_reading *reading, const char *path)
{
    const char *asked = reading->options->labels;
    return !asked || strstr(wh_short_path(reading->dataset, path), asked);
}

/* `level` is the root, or a folder in which all the images lie. */
typedef whet_status (*wh_layout_reader)(wh_reading *reading, wh_folder *level);

whet_status wh_read_anomalies(wh_reading *reading, wh_folder *level);
whet_status wh_read_masks(wh_reading *reading, wh_folder *level);
whet_status wh_read_records(wh_reading *reading, wh_folder *level);
whet_status wh_read_lists(wh_reading *reading, wh_folder *level);
whet_status wh_read_boxes(wh_reading *reading, wh_folder *level);
whet_status wh_read_class_folders(wh_reading *reading, wh_folder *level);

/* Whether the folders in `level` would make two or more classes, with names fit for them. */
bool wh_has_class_folders(const wh_reading *reading, wh_folder *level);

/* Lists the files that no sample reads. */
whet_status wh_find_unused(wh_reading *reading);

#endif
