/* Data sets in RecordIO files. Opening follows the records' lengths, since an .idx has no labels.
 */
#include "data/layouts/classes.h"
#include "data/layouts/layouts.h"
#include "formats/recordio.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static whet_status in_record(whet_status status, const wh_sample *sample)
{
    return status == WHET_OK ? status
                             : WH_FAIL(status, "%s, the record at byte %" PRIu64 ": %s",
                                       sample->path, sample->place, whet_last_error());
}

static whet_status read_record(const whet_dataset *dataset, const wh_sample *sample,
                               wh_example *example)
{
    wh_input input;
    wh_record record = {0};
    whet_status opened = wh_input_open(&input, sample->path, SIZE_MAX);
    whet_status status =
        opened == WHET_OK ? wh_record_read(&record, &input, sample->place, true) : opened;
    wh_input_close(&input);
    if (status == WHET_OK)
        status = wh_image_decode(&example->image, record.image, record.image_size, example->view);
    free(record.bytes);
    return opened == WHET_OK ? in_record(status, sample) : opened;
}

/* One number names a class. Several are a 0 or 1 for each class. */
static whet_status add_labels(whet_dataset *dataset, json_t *known, wh_sample *sample,
                              const wh_record *record)
{
    bool several = record->label_count > 1;
    if (several)
        dataset->task = WHET_TASK_MULTI_LABEL;
    for (uint32_t i = 0; i < record->label_count; i++) {
        float label = record->labels[i];
        if (several ? label != 0 && label != 1
                    : !(fabsf(label) <= 0x1p24F && label == rintf(label)))
            return WH_FAIL(WHET_UNSUPPORTED,
                           "it has the label %g; whet takes one whole number, or a 0 or 1 for each "
                           "class, and not boxes or measurements",
                           label);
        char name[16];
        snprintf(name, sizeof name, "%d", several ? (int)i : (int)label);
        if (!several || label == 1)
            WH_TRY(wh_add_named_label(dataset, known, sample, name));
    }
    return WHET_OK;
}

static whet_status add_file(whet_dataset *dataset, json_t *known, const char *path,
                            wh_sample_list *samples)
{
    wh_input input;
    wh_record record = {0};
    whet_status status = wh_input_open(&input, path, SIZE_MAX);
    if (status == WHET_OK && input.size == 0)
        status = WH_FAIL(WHET_BAD_FILE, "%s is empty", path);
    /* Test images must not change what the others teach. */
    bool needs_one_label = samples == &dataset->splits[WHET_SPLIT_TEST] &&
                           wh_sample_count(dataset) > 0 && wh_task_of(dataset->task)->one_label;
    while (status == WHET_OK && record.next < input.size) {
        wh_sample sample = {.path = path, .place = record.next};
        status = wh_record_read(&record, &input, sample.place, false);
        if (status == WHET_OK && needs_one_label && record.label_count > 1)
            status =
                WH_FAIL(WHET_BAD_FILE, "it has several labels, where the other files' have one");
        if (status == WHET_OK)
            status = add_labels(dataset, known, &sample, &record);
        if (in_record(status, &sample) == WHET_OK && !WH_PUSH(*samples, sample))
            status = WHET_OUT_OF_MEMORY;
    }
    free(record.bytes);
    wh_input_close(&input);
    if (status == WHET_OK && dataset->classes.count == 0)
        return WH_FAIL(WHET_BAD_FILE, "no record in %s has a label", path);
    return status;
}

whet_status wh_read_records(wh_reading *reading, wh_folder *level)
{
    static const char *const names[WH_SPLITS] = {"train.rec training.rec",
                                                 "val.rec valid.rec validation.rec", "test.rec"};
    whet_dataset *dataset = reading->dataset;
    for (int split = 0; split < WH_SPLITS; split++) {
        const char *path = !reading->file ? wh_find_file(level, names[split])
                           : split == WHET_SPLIT_TRAIN && wh_has_ending(reading->file, ".rec")
                               ? reading->file
                               : NULL;
        if (!path)
            continue;
        dataset->read = read_record;
        dataset->images_are_files = false;
        dataset->has_training_split |= split == WHET_SPLIT_TRAIN && !reading->file;
        whet_status status = add_file(dataset, reading->known, path, &dataset->splits[split]);
        WH_TRY(wh_end_split(reading, split, path, status));
    }
    if (reading->options->task != WHET_TASK_NONE && reading->options->task != dataset->task)
        return WH_FAIL(WHET_BAD_FILE, "the records have several labels each; leave out --task");
    return WHET_OK;
}
