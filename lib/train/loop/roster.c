/* A run's roster of images, and comparing a data set with it. */
#include "train/loop/roster.h"

#include "core/os/file.h"
#include "core/random.h"
#include "core/search.h"
#include "model/files/config.h"
#include "model/files/open.h"

#include <inttypes.h>

#define OTHER_DATA "the checkpoint's run had other training images, validation images or labels: "
#define REMEDY "; resume with the data as it was, or fine-tune the checkpoint into a new directory"

static const char *const tensor_names[] = {WH_STATE_PREFIX "data/train",
                                           WH_STATE_PREFIX "data/val"};

typedef struct entry {
    uint64_t name;
    uint64_t labels;
} entry;

/* The file and its folder name an image wherever the data set has been moved to. */
static entry entry_of(const whet_dataset *data, const wh_sample *sample)
{
    const char *path = wh_short_path(data, sample->path);
    const char *name = wh_last_part(path);
    for (name -= name > path; name > path && name[-1] != '/';)
        name--;
    uint64_t labels = sample->mask_checksum;
    const float *values = wh_annotation_of(data, sample, NULL, NULL).values;
    for (uint32_t i = 0; i < sample->label_count; i++)
        labels += wh_hash_text(values ? wh_hash(0, &values[i], sizeof *values) : 0,
                               data->classes.items[wh_labels_of(data, sample)[i]]);
    for (uint32_t i = 0; i < sample->object_count; i++) {
        const wh_object *object = &data->objects.items[sample->first_object + i];
        labels += wh_hash(wh_hash_text(object->kind, data->classes.items[object->label]),
                          object->box, sizeof object->box);
    }
    return (entry){wh_mix(wh_hash_text(0, name), sample->place), labels};
}

static size_t count_of(const wh_roster *roster, int split)
{
    return (size_t)roster->splits[split]->shape.dim[0];
}

whet_status wh_roster_take(wh_roster *roster, const whet_dataset *data)
{
    for (int split = 0; split < 2; split++) {
        const wh_sample_list *samples = &data->splits[split];
        roster->splits[split] = wh_blob_create(WHET_I64, &WH_SHAPE((int64_t)samples->count, 2));
        if (!roster->splits[split])
            return WHET_OUT_OF_MEMORY;
        for (size_t i = 0; i < samples->count; i++)
            ((entry *)roster->splits[split]->data)[i] = entry_of(data, &samples->items[i]);
    }
    return WHET_OK;
}

whet_status wh_roster_store(const wh_roster *roster, wh_checkpoint *checkpoint)
{
    for (int split = 0; split < 2; split++)
        WH_TRY(wh_blob_list_add(&checkpoint->tensors, tensor_names[split], roster->splits[split]));
    return WHET_OK;
}

json_t *wh_data_note(const whet_dataset *data)
{
    return json_sprintf("%016" PRIx64, wh_dataset_fingerprint(data));
}

/* An image as it is now. A split that whet drew is drawn anew once a file has gone, so there an
 * image may stand for one of either split. */
typedef struct candidate {
    entry entry; /* first, for wh_lower_bound to find its name */
    const wh_sample *sample;
    int split;
    bool taken;
} candidate;

typedef struct matching {
    const whet_dataset *data;
    candidate *candidates;
    size_t count;
} matching;

static int by_name(const void *left, const void *right)
{
    const candidate *a = left;
    const candidate *b = right;
    if (a->entry.name != b->entry.name)
        return a->entry.name < b->entry.name ? -1 : 1;
    return a->split != b->split ? a->split - b->split : a->sample < b->sample ? -1 : 1;
}

/* Gives NULL for an image that has gone. */
static whet_status find(const wh_sample **sample, const matching *job, entry wanted, int split)
{
    size_t low = wh_lower_bound(job->candidates, job->count, sizeof *job->candidates, wanted.name);
    const candidate *relabelled = NULL;
    *sample = NULL;
    for (; low < job->count && job->candidates[low].entry.name == wanted.name; low++) {
        candidate *own = &job->candidates[low];
        if (own->taken || (own->split != split && !job->data->held_out))
            continue;
        own->taken = own->entry.labels == wanted.labels;
        if (own->taken) {
            *sample = own->sample;
            return WHET_OK;
        }
        relabelled = own;
    }
    WH_REQUIRE(!relabelled, OTHER_DATA "the %s of %s has changed" REMEDY,
               relabelled->sample->mask    ? "mask"
               : relabelled->sample->width ? "annotation"
                                           : "label",
               relabelled->sample->path);
    return WHET_OK;
}

/* A training image that has gone is stood in for by its neighbour, so that batches stay as they
 * were. */
static whet_status restore_split(wh_roster *roster, const matching *job, int split, size_t *gone)
{
    wh_sample_list *samples = &roster->restored.splits[split];
    size_t owed = 0;
    for (size_t i = 0; i < count_of(roster, split); i++) {
        const wh_sample *sample;
        WH_TRY(find(&sample, job, ((const entry *)roster->splits[split]->data)[i], split));
        *gone += !sample;
        owed += split == WHET_SPLIT_TRAIN || sample;
        const wh_sample *last = samples->count ? &samples->items[samples->count - 1] : NULL;
        wh_sample next = sample ? *sample : last ? *last : (wh_sample){0};
        for (; next.path && owed > 0; owed--)
            if (!WH_PUSH(*samples, next))
                return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

static whet_status restore(wh_roster *roster, matching *job, size_t *gone)
{
    const whet_dataset *data = job->data;
    for (int split = 0; split < 2; split++)
        for (const wh_sample *sample = data->splits[split].items;
             sample && sample < data->splits[split].items + data->splits[split].count; sample++)
            job->candidates[job->count++] =
                (candidate){entry_of(data, sample), sample, split, false};
    qsort(job->candidates, job->count, sizeof *job->candidates, by_name);
    WH_TRY(restore_split(roster, job, WHET_SPLIT_TRAIN, gone));
    size_t gone_from_training = *gone;
    WH_TRY(restore_split(roster, job, WHET_SPLIT_VALIDATION, gone));
    for (size_t i = 0; i < job->count; i++)
        WH_REQUIRE(job->candidates[i].taken,
                   OTHER_DATA "%s is new, or has moved to another class or split" REMEDY,
                   job->candidates[i].sample->path);
    size_t all = count_of(roster, 0) + count_of(roster, 1);
    WH_REQUIRE(*gone <= 1 + all / 10 && roster->restored.splits[WHET_SPLIT_TRAIN].count,
               OTHER_DATA "%zu of its %zu images are gone" REMEDY, *gone, all);
    WH_REQUIRE(*gone == gone_from_training || data->held_out || data->skip_bad,
               OTHER_DATA "%zu validation images are gone; pass --skip-bad (in C, skip_bad) to go "
                          "on without them",
               *gone - gone_from_training);
    return WHET_OK;
}

/* Checkpoints of 0.1.0 have only a hash of the classes and of the training images' names. */
static whet_status compare_note(const wh_checkpoint *checkpoint, const whet_dataset *data)
{
    json_t *note = wh_data_note(data);
    if (!note)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    bool same = json_equal(note, json_object_get(json_object_get(checkpoint->note, "run"), "data"));
    json_decref(note);
    WH_REQUIRE(same, "the checkpoint's run had other training images or classes; resume with the "
                     "same data, and the same --seed if that made its split");
    return WHET_OK;
}

whet_status wh_roster_resume(wh_roster *roster, const wh_checkpoint *checkpoint,
                             const whet_dataset **data, size_t *gone)
{
    *gone = 0;
    if (!wh_blob_list_find(&checkpoint->tensors, tensor_names[0])) {
        WH_TRY(compare_note(checkpoint, *data));
        return wh_roster_take(roster, *data);
    }
    for (int split = 0; split < 2; split++) {
        const wh_named_blob *saved = wh_blob_list_find(&checkpoint->tensors, tensor_names[split]);
        if (!saved || saved->blob->dtype != WHET_I64 || saved->blob->shape.rank != 2 ||
            saved->blob->shape.dim[1] != 2)
            return WH_FAIL(WHET_BAD_FILE, "the checkpoint's record of its images is damaged");
        roster->splits[split] = wh_blob_retain(saved->blob);
    }
    roster->restored = **data;
    roster->restored.splits[0] = roster->restored.splits[1] = (wh_sample_list){0};
    matching job = {.data = *data};
    WH_NEW(job.candidates, wh_sample_count(*data));
    whet_status status = restore(roster, &job, gone);
    free(job.candidates);
    *data = &roster->restored;
    return status;
}

void wh_roster_release(wh_roster *roster)
{
    for (int split = 0; split < 2; split++) {
        wh_blob_release(roster->splits[split]);
        free(roster->restored.splits[split].items);
    }
}
