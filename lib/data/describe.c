/* Saying what was understood of a data set, and what about it may spoil a model. */
#include "data/describe.h"

#include "core/text.h"

enum { SHOWN_CLASSES = 24, SHOWN_UNUSED = 8, MEASURED_IMAGES = 9 };

typedef struct description {
    const whet_dataset *dataset;
    size_t (*counts)[WH_SPLITS]; /* by class: the images that have it */
    json_t *lines;
    json_t *warnings;
} description;

/* A segmenter's callbacks give no labels. */
static bool has_counts(const whet_dataset *dataset)
{
    return !(wh_task_of(dataset->task)->masks && dataset->source.read);
}

static void count_classes(const description *job)
{
    for (int split = 0; split < WH_SPLITS; split++) {
        const wh_sample_list *samples = &job->dataset->splits[split];
        for (size_t i = 0; i < samples->count; i++)
            for (uint32_t j = 0; j < samples->items[i].label_count; j++)
                job->counts[wh_labels_of(job->dataset, &samples->items[i])[j]][split]++;
    }
}

static json_t *classes_json(const description *job)
{
    json_t *classes = json_array();
    for (size_t i = 0; classes && i < job->dataset->classes.count; i++) {
        json_t *row = json_pack("{ss}", "name", job->dataset->classes.items[i]);
        for (int split = 0; split < WH_SPLITS; split++)
            wh_json_set(&row, wh_split_key(split),
                        has_counts(job->dataset) ? json_integer((json_int_t)job->counts[i][split])
                                                 : json_null());
        wh_json_append(&classes, row);
    }
    return classes;
}

static void say_row(description *job, const size_t *counts, const char *name)
{
    char figures[WH_SPLITS * 24] = "";
    for (int split = 0; split < WH_SPLITS; split++) {
        char *end = figures + strlen(figures);
        if (job->dataset->splits[split].count && counts)
            snprintf(end, 24, "%8zu", counts[split]);
        else if (job->dataset->splits[split].count)
            snprintf(end, 24, "%8s", wh_split_key(split));
    }
    wh_json_say(&job->lines, "%s  %s", figures, name);
}

static void say_classes(description *job)
{
    const whet_dataset *dataset = job->dataset;
    size_t totals[WH_SPLITS];
    for (int split = 0; split < WH_SPLITS; split++)
        totals[split] = dataset->splits[split].count;
    say_row(job, NULL, "images");
    size_t shown = dataset->classes.count > SHOWN_CLASSES ? SHOWN_CLASSES - 4 : SHOWN_CLASSES;
    for (size_t i = 0; has_counts(dataset) && i < WH_MIN(dataset->classes.count, shown); i++)
        say_row(job, job->counts[i], dataset->classes.items[i]);
    char total[80] = "in all";
    if (dataset->classes.count > shown)
        snprintf(total, sizeof total, "in all, with %zu more classes",
                 dataset->classes.count - shown);
    say_row(job, totals, total);
    if (dataset->held_out && totals[WHET_SPLIT_TRAIN])
        wh_json_say(&job->lines, "the validation images were held out at random, by the seed");
}

static json_t *say_unused(description *job)
{
    const whet_dataset *dataset = job->dataset;
    json_t *list = json_array();
    for (size_t i = 0; i < dataset->unused.count; i++) {
        const wh_unused *own = &dataset->unused.items[i];
        wh_json_append(&list, json_pack("{so sI sI}", "path", wh_json_bytes(own->path), "images",
                                        (json_int_t)own->images, "files", (json_int_t)own->files));
        if (i == SHOWN_UNUSED)
            wh_json_say(&job->lines, "unused: %zu more files or folders",
                        dataset->unused.count - i);
        if (i >= SHOWN_UNUSED)
            continue;
        if (own->path[strlen(own->path) - 1] != '/')
            wh_json_say(&job->lines, "unused: %s", own->path);
        if (own->images)
            wh_json_say(&job->lines, "unused: %zu image%s in %s", own->images,
                        own->images == 1 ? "" : "s", own->path);
        if (own->files && own->path[strlen(own->path) - 1] == '/')
            wh_json_say(&job->lines, "unused: %zu file%s without an image's ending in %s",
                        own->files, own->files == 1 ? "" : "s", own->path);
    }
    if (dataset->skipped.count)
        wh_json_say(&job->lines, "unused: %zu that cannot be read", dataset->skipped.count);
    return list;
}

/* The smallest and the largest of a few. One that cannot be read is met again, and reported, later.
 */
static void say_sizes(description *job)
{
    const whet_dataset *dataset = job->dataset;
    const wh_sample_list *samples = dataset->splits;
    while (samples->count == 0 && samples < &dataset->splits[WHET_SPLIT_TEST])
        samples++;
    int64_t sizes[2][2] = {{0}};
    size_t step = samples->count / MEASURED_IMAGES + 1;
    size_t measured = 0;
    for (size_t i = 0; !dataset->source.read && i < samples->count; i += step) {
        wh_view view = {.choose = wh_choose_smallest};
        wh_example example = {.view = &view};
        if (dataset->read(dataset, &samples->items[i], &example) == WHET_OK) {
            int64_t width = view.reducible ? view.width : example.image->width;
            int64_t height = view.reducible ? view.height : example.image->height;
            for (int largest = 0; largest < 2; largest++)
                if (!measured ||
                    (width * height > sizes[largest][0] * sizes[largest][1]) == largest)
                    memcpy(sizes[largest], (int64_t[]){width, height}, sizeof sizes[largest]);
            measured++;
        }
        wh_example_release(&example);
    }
    if (measured && memcmp(sizes[0], sizes[1], sizeof sizes[0]) == 0)
        wh_json_say(&job->lines, "size: %dx%d, in a sample of %zu", (int)sizes[0][0],
                    (int)sizes[0][1], measured);
    else if (measured)
        wh_json_say(&job->lines, "size: from %dx%d to %dx%d, in a sample of %zu", (int)sizes[0][0],
                    (int)sizes[0][1], (int)sizes[1][0], (int)sizes[1][1], measured);
}

static void say_values(description *job, bool for_training)
{
    const whet_dataset *dataset = job->dataset;
    wh_value_summary *values = wh_allocate(dataset->classes.count, sizeof *values);
    if (!values) {
        wh_json_append(&job->lines, NULL);
        return;
    }
    wh_name_list constant = {0};
    wh_summarise_values(values, dataset, WHET_SPLIT_TRAIN);
    for (size_t i = 0; i < dataset->classes.count; i++) {
        if (values[i].count && i < SHOWN_CLASSES)
            wh_json_say(&job->lines, "%s: from %g to %g in training, with a mean of %g",
                        dataset->classes.items[i], values[i].lowest, values[i].highest,
                        values[i].mean);
        if (values[i].count && values[i].lowest == values[i].highest)
            wh_list_name(&constant, dataset->classes.items[i]);
    }
    if (constant.count && for_training)
        wh_json_say(&job->warnings,
                    "these values are the same in all training images, so there is nothing to "
                    "learn: %s; name the right columns with --labels",
                    constant.text);
    free(values);
}

static void say_depths(description *job, const wh_inspection *images)
{
    char warning[WH_MESSAGE_SIZE];
    const wh_value_range *range = &images->range;
    if (images->deep)
        wh_json_say(&job->lines, "depth: %zu of %zu images%s have over 8 bits, which are kept",
                    images->deep, images->images,
                    job->dataset->images_are_files ? "" : " in a sample");
    if (range->count > range->not_finite)
        wh_json_say(&job->lines,
                    "pixels: %g to %g in a sample; black is %g and white %g (--levels)",
                    range->lowest, range->highest, range->levels.black, range->levels.white);
    if (wh_doubt_range(warning, range))
        wh_json_say(&job->warnings, "%s", warning);
    if (wh_check_readable(images) != WHET_OK)
        wh_json_say(&job->warnings, "%s", whet_last_error());
}

static void warn_of_classes(description *job)
{
    const whet_dataset *dataset = job->dataset;
    const wh_task *task = wh_task_of(dataset->task);
    size_t validating = dataset->splits[WHET_SPLIT_VALIDATION].count;
    wh_name_list lacking[2] = {{0}};
    for (size_t i = 0; has_counts(dataset) && i < dataset->classes.count; i++) {
        if (job->counts[i][WHET_SPLIT_TRAIN] == 0)
            wh_list_name(&lacking[0], dataset->classes.items[i]);
        else if (validating && job->counts[i][WHET_SPLIT_VALIDATION] == 0)
            wh_list_name(&lacking[1], dataset->classes.items[i]);
    }
    if (lacking[0].count)
        wh_json_say(&job->warnings,
                    "these classes have no training images, and cannot be learnt: %s; add some%s",
                    lacking[0].text,
                    task->masks ? ", or check the masks' values and --ignore-label"
                                : ", or check the names' spelling");
    if (lacking[1].count)
        wh_json_say(&job->warnings,
                    "these classes have no validation images, so the score says nothing of them: "
                    "%s; add images of them",
                    lacking[1].text);
    if (validating == 0)
        wh_json_say(&job->warnings, "there are no validation images, so nothing shows whether the "
                                    "model works; add images, or a val/ folder");
    if (dataset->classes.count == 1 && !task->independent_classes)
        wh_json_say(&job->warnings,
                    "the data has the one class '%s', and a model learns by telling classes apart; "
                    "add images of another",
                    dataset->classes.items[0]);
}

json_t *wh_describe_dataset(const whet_dataset *dataset, const wh_inspection *images,
                            bool for_training)
{
    description job = {.dataset = dataset,
                       .counts = wh_allocate(dataset->classes.count, sizeof *job.counts)};
    if (!job.counts)
        return NULL;
    job.lines = json_array();
    job.warnings = json_array();
    const char *task = wh_task_of(dataset->task)->name;
    static const char *const nouns[2][2] = {{"class", "classes"}, {"value", "values"}};
    count_classes(&job);
    wh_json_say(&job.lines, "layout: %s; task: %s; %zu %s", dataset->layout, task,
                dataset->classes.count,
                nouns[wh_predicts_numbers(dataset->task)][dataset->classes.count != 1]);
    for (size_t i = 0; i < dataset->notes.count; i++)
        wh_json_say(&job.lines, "%s", dataset->notes.items[i]);
    say_classes(&job);
    if (wh_predicts_numbers(dataset->task))
        say_values(&job, for_training);
    json_t *unused = say_unused(&job);
    say_sizes(&job);
    say_depths(&job, images);
    for (size_t i = 0; i < dataset->warnings.count; i++)
        wh_json_say(&job.warnings, "%s", dataset->warnings.items[i]);
    if (for_training && dataset->splits[WHET_SPLIT_TRAIN].count &&
        !wh_finds_anomalies(dataset->task))
        warn_of_classes(&job);
    json_t *all = json_pack("{ss ss}", "layout", dataset->layout, "task", task);
    for (int split = 0; split < WH_SPLITS; split++)
        wh_json_set(&all, wh_split_key(split),
                    json_integer((json_int_t)dataset->splits[split].count));
    wh_json_set(&all, "held_out", json_boolean(dataset->held_out));
    wh_json_set(&all, "classes", classes_json(&job));
    wh_json_set(&all, "unused", unused);
    wh_json_set(&all, "warnings", job.warnings);
    wh_json_set(&all, "summary", job.lines);
    free(job.counts);
    return all;
}

whet_status whet_dataset_describe(char **json, const whet_dataset *dataset)
{
    WH_CLEAR_OUT(json);
    WH_NOT_NULL(dataset);
    wh_inspection images;
    WH_TRY(wh_inspect_images(&images, dataset, ~0U, &(whet_preprocessing){0}));
    return wh_json_finish(json, wh_describe_dataset(dataset, &images, true));
}
