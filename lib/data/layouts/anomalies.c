/* Good and anomalous images: MVTec AD's layout, folders such as ok/ and scratched/, or good images
 * alone. An anomalous image may have a mask of its defects. */
#include "core/random.h"
#include "data/layouts/layouts.h"
#include "tasks/anomaly.h"

#include <inttypes.h>

#define GOOD_WORDS "good ok okay normal nominal pass passed"
#define NEGATIONS "no not non n"

typedef struct sorting {
    wh_reading *reading;
    const wh_folder *level;
    bool names_good; /* some folder's name says that its images are good */
    json_t *masks;   /* their places in `mask_paths`, by key_of */
    wh_text_list mask_paths;
    wh_name_list folders[WH_VERDICTS];
} sorting;

static bool is_named_good(const wh_reading *reading, const wh_folder *folder)
{
    const char *name = wh_last_part(folder->path);
    if (reading->options->labels)
        return strcmp(name, reading->options->labels) == 0;
    return wh_has_word(name, GOOD_WORDS) && !wh_has_word(name, NEGATIONS);
}

/* What the names of a folder, and of those above it within the data, say of its images. */
typedef struct kind {
    bool are_masks;
    bool are_good;
    const wh_folder *named; /* the highest that is not named for a split or a content; or NULL */
} kind;

static kind kind_of(const sorting *job, const wh_folder *folder)
{
    kind found = {0};
    for (; folder != job->level; folder = folder->parent) {
        found.are_masks |= folder->name.content == WH_MASKS;
        found.are_good |= is_named_good(job->reading, folder);
        found.named = wh_is_layout_name(&folder->name) ? found.named : folder;
    }
    return found;
}

typedef struct key {
    char text[24];
} key;

/* An image shares it with its mask: test/crack/7.png, and ground_truth/crack/7_mask.png. */
static key key_of(const kind *folder, const char *path)
{
    const char *name = wh_last_part(path);
    key found;
    snprintf(found.text, sizeof found.text, "%" PRIx64,
             wh_mix(folder->named ? folder->named->name.subject : 0,
                    wh_read_name(name, wh_stem_length(name)).subject));
    return found;
}

static bool is_mask(const kind *folder, const char *path)
{
    const char *name = wh_last_part(path);
    return folder->are_masks || wh_has_word(name, "mask");
}

static whet_status survey(void *user, wh_folder *folder)
{
    sorting *job = user;
    kind own = kind_of(job, folder);
    job->names_good |= own.are_good && folder->images.count;
    for (size_t i = 0; i < folder->images.count; i++) {
        const char *path = folder->images.items[i];
        if (is_mask(&own, path) &&
            (json_object_set_new(job->masks, key_of(&own, path).text,
                                 json_integer((json_int_t)job->mask_paths.count)) != 0 ||
             !WH_PUSH(job->mask_paths, path)))
            return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    }
    return WHET_OK;
}

static whet_status add_images(void *user, wh_folder *folder)
{
    sorting *job = user;
    whet_dataset *dataset = job->reading->dataset;
    kind own = kind_of(job, folder);
    int split = wh_split_of(folder) == WH_NO_SPLIT ? WHET_SPLIT_TRAIN : wh_split_of(folder);
    /* Loose images to train on are good. Nothing says what loose test images are. */
    bool is_good = own.are_good || !job->names_good || !own.named;
    if (own.are_masks || (split == WHET_SPLIT_TEST && is_good && !own.are_good))
        return WHET_OK;
    if (own.named && folder->images.count)
        wh_list_name(&job->folders[!is_good], wh_short_path(dataset, folder->path));
    for (size_t i = 0; i < folder->images.count; i++) {
        wh_sample sample = {.path = folder->images.items[i]};
        if (is_mask(&own, sample.path))
            continue;
        const json_t *mask = json_object_get(job->masks, key_of(&own, sample.path).text);
        if (mask && !is_good)
            sample.mask = job->mask_paths.items[json_integer_value(mask)];
        WH_TRY(wh_add_label(dataset, &sample, is_good ? WH_GOOD : WH_ANOMALOUS));
        if (!WH_PUSH(dataset->splits[split], sample))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

static whet_status read_with_defects(const whet_dataset *dataset, const wh_sample *sample,
                                     wh_example *example)
{
    if (!sample->mask)
        return wh_image_load(&example->image, sample->path, example->view);
    example->view = NULL;
    WH_TRY(wh_image_load(&example->image, sample->path, NULL));
    whet_image *drawn;
    WH_TRY(wh_image_load(&drawn, sample->mask, NULL));
    whet_status status = wh_in_context(wh_take_defects(example, drawn), sample->mask);
    whet_image_free(drawn);
    return status;
}

/* Without --task, only MVTec AD's layout is evidence: train/ has one folder, of good images, and
 * test/ has others. */
static bool is_mvtec(const wh_reading *reading, const wh_folder *level)
{
    const wh_folder *train = wh_find_folder(level, "train");
    const wh_folder *test = wh_find_folder(level, "test");
    return train && test && train->folders.count == 1 && train->images.count == 0 &&
           is_named_good(reading, train->folders.items[0]) && test->folders.count > 1 &&
           !wh_find_folder(level, "val valid validation");
}

static whet_status describe(const sorting *job)
{
    whet_dataset *dataset = job->reading->dataset;
    const char *asked = job->reading->options->labels;
    WH_REQUIRE(job->names_good || !asked, "%s has no folder '%s' with images, which --labels names",
               dataset->root, asked);
    if (job->folders[WH_ANOMALOUS].count)
        return wh_note(dataset, "anomalous, and never learnt from: %s",
                       job->folders[WH_ANOMALOUS].text);
    if (job->names_good || job->folders[WH_GOOD].count < 2)
        return WHET_OK;
    return wh_warn(dataset,
                   "no folder is named 'good' or 'ok', so the images in all of %s count as good; "
                   "if only one holds good images, name it with --labels",
                   job->folders[WH_GOOD].text);
}

whet_status wh_read_anomalies(wh_reading *reading, wh_folder *level)
{
    whet_dataset *dataset = reading->dataset;
    if (reading->file || (!wh_finds_anomalies(dataset->task) && !is_mvtec(reading, level)))
        return WHET_OK;
    sorting job = {reading, level, .masks = json_object()};
    whet_status status = wh_walk(&reading->tree, level, survey, &job);
    if (status == WHET_OK)
        status = wh_walk(&reading->tree, level, add_images, &job);
    json_decref(job.masks);
    free(job.mask_paths.items);
    if (status != WHET_OK || wh_sample_count(dataset) == 0)
        return status;
    dataset->task = WHET_TASK_ANOMALY;
    dataset->read = read_with_defects;
    dataset->classes_are_listed = true;
    for (int i = 0; i < WH_VERDICTS; i++)
        WH_TRY(wh_add_class(dataset, wh_verdict_names[i]));
    return describe(&job);
}
