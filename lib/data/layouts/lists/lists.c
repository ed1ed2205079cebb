/* Data sets listed in CSV or TSV files: finds the lists, and weighs them against class folders. */
#include "data/layouts/lists/rows.h"

enum { MAX_CANDIDATES = 24 };

typedef struct list_search {
    wh_reading *reading;
    wh_finder finder;
    size_t candidate_count;
    wh_table candidates[MAX_CANDIDATES];
    size_t count;
    wh_list lists[WH_SPLITS];
} list_search;

static bool is_list_name(const char *path)
{
    return wh_has_ending(path, ".csv") || wh_has_ending(path, ".tsv");
}

static void add_candidates(list_search *job, const wh_folder *folder, bool is_level)
{
    for (size_t i = 0; i < folder->others.count && job->candidate_count < MAX_CANDIDATES; i++) {
        const char *name = wh_last_part(folder->others.items[i]);
        size_t length = wh_stem_length(name);
        if (!is_list_name(name) || wh_has_word(name, "submission predictions predicted results"))
            continue;
        int split = wh_read_name(name, length).split;
        job->candidates[job->candidate_count++] = (wh_table){
            folder->others.items[i], folder, split != WH_NO_SPLIT ? split : wh_split_of(folder),
            .required = is_level && wh_usual_split(name, length) != WH_NO_SPLIT};
    }
}

/* Lists lie beside the images' folders, in each split's, or in one of their own. */
static void find_candidates(list_search *job, const wh_folder *level)
{
    const char *file = job->reading->file;
    if (file) {
        job->candidates[0] = (wh_table){file, level, WH_NO_SPLIT, .required = true};
        job->candidate_count = is_list_name(file);
        return;
    }
    add_candidates(job, level, true);
    for (size_t i = 0; i < level->folders.count; i++) {
        const wh_folder *inner = level->folders.items[i];
        if (wh_is_layout_name(&inner->name) || !wh_holds_images(inner))
            add_candidates(job, inner, false);
    }
}

static bool is_named_for_labels(const wh_table *table)
{
    return wh_has_word(wh_last_part(table->path), "label labels class classes truth");
}

/* Of two lists for a split, train.csv goes first, and then one that is named for its labels. */
static int rank_of(const wh_table *table)
{
    return 2 * table->required + is_named_for_labels(table);
}

static void release_list(wh_list *list)
{
    wh_table_release(&list->table);
    free(list->columns.items);
    *list = (wh_list){0};
}

/* Opens the one candidate for a split that names images. `also` is a second split to accept. */
static whet_status open_best(list_search *job, wh_table *best, int split, int also)
{
    for (int rank = 3; rank >= 0 && !best->body; rank--) {
        for (size_t i = 0; i < job->candidate_count; i++) {
            wh_table table = job->candidates[i];
            if ((table.split != split && table.split != also) || rank_of(&table) != rank ||
                (best->body && best->required))
                continue;
            whet_status status = wh_table_open(&table, job->reading, &job->finder);
            if (status == WHET_OK && table.body && best->body)
                status = WH_FAIL(WHET_BAD_FILE,
                                 "both %s and %s list the images; give the right one in place of "
                                 "the directory",
                                 best->path, table.path);
            if (status == WHET_OK && table.body)
                *best = table;
            else
                wh_table_release(&table);
            WH_TRY(status);
        }
    }
    return WHET_OK;
}

static whet_status open_lists(list_search *job)
{
    for (int split = 0; split < WH_SPLITS; split++) {
        wh_list *list = &job->lists[job->count];
        whet_status status = open_best(job, &list->table, split, split ? split : WH_NO_SPLIT);
        if (status == WHET_OK && list->table.body)
            status = wh_choose_columns(&list->columns, job->reading, &list->table,
                                       job->count ? &job->lists[0].columns : NULL);
        if (status == WHET_OK && list->table.body) {
            job->count++;
            continue;
        }
        release_list(list);
        if (status != WHET_OK &&
            (split != WHET_SPLIT_TEST || !job->count || status == WHET_OUT_OF_MEMORY))
            return status;
        if (status != WHET_OK)
            WH_TRY(wh_warn(job->reading->dataset, "the test split is left out: %s",
                           whet_last_error()));
    }
    return WHET_OK;
}

/* Whether the images of each class are those of one folder, so that the list adds nothing. */
static whet_status repeats_folders(bool *result, whet_dataset *dataset)
{
    const wh_sample_list *samples = &dataset->splits[WHET_SPLIT_TRAIN];
    const char **homes = wh_pool_allocate(&dataset->pool, dataset->classes.count, sizeof *homes);
    json_t *folders = json_object();
    *result = wh_task_of(dataset->task)->one_label;
    for (size_t i = 0; homes && folders && *result && i < samples->count; i++) {
        const char *path = samples->items[i].path;
        int32_t label = *wh_labels_of(dataset, &samples->items[i]);
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", (int)(wh_last_part(path) - path), path);
        if (homes[label])
            *result = strncmp(homes[label], folder, strlen(folder)) == 0;
        else if (json_object_get(folders, folder))
            *result = false;
        else if (json_object_set_new_nocheck(folders, folder, json_true()) != 0)
            homes = NULL;
        else
            homes[label] = path;
    }
    bool failed = !homes || !folders;
    json_decref(folders);
    return failed ? WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory") : WHET_OK;
}

static void forget_lists(wh_reading *reading, whet_task task)
{
    whet_dataset *dataset = reading->dataset;
    for (int split = 0; split < WH_SPLITS; split++)
        dataset->splits[split].count = 0;
    dataset->classes.count = dataset->labels.count = dataset->values.count = reading->used.count =
        0;
    dataset->notes.count = dataset->warnings.count = 0;
    dataset->has_training_split = dataset->classes_are_listed = false;
    dataset->task = task;
    json_object_clear(reading->known);
}

/* Beside class folders, a list may be just notes on their images. It is followed if it says that it
 * holds labels, and they are other ones. */
static whet_status weigh_against_folders(list_search *job, whet_task task, whet_status status)
{
    whet_dataset *dataset = job->reading->dataset;
    const wh_list *list = &job->lists[0];
    if (status == WHET_OUT_OF_MEMORY || (status == WHET_OK && job->count == 0))
        return status;
    bool same = false;
    if (status == WHET_OK)
        WH_TRY(repeats_folders(&same, dataset));
    if (status == WHET_OK && !same && !list->columns.numbers &&
        dataset->splits[WHET_SPLIT_TRAIN].count &&
        (list->columns.headed || is_named_for_labels(&list->table)))
        return wh_warn(dataset,
                       "the labels are those in %s, not the names of the images' folders; move the "
                       "list away to use those",
                       list->table.path);
    forget_lists(job->reading, task);
    if (same)
        return WHET_OK;
    if (status != WHET_OK)
        return wh_warn(dataset, "the folders are the classes, as a list beside them is unclear: %s",
                       whet_last_error());
    if (list->columns.numbers)
        return wh_warn(dataset,
                       "the folders are the classes, though %s has numbers for the images; to "
                       "predict those, pass --task regress (in C, task)",
                       list->table.path);
    return wh_warn(dataset,
                   "the folders are the classes, though %s lists the images too; if that has the "
                   "labels, name their column with --labels (in C, labels)",
                   list->table.path);
}

whet_status wh_read_lists(wh_reading *reading, wh_folder *level)
{
    list_search *job;
    WH_NEW(job, 1);
    job->reading = reading;
    job->finder.tree = &reading->tree;
    find_candidates(job, level);
    bool required = reading->options->labels || wh_predicts_numbers(reading->options->task);
    for (size_t i = 0; i < job->candidate_count; i++)
        required |= job->candidates[i].required && job->candidates[i].split != WHET_SPLIT_TEST;
    whet_task task = reading->dataset->task;
    whet_status status = open_lists(job);
    if (status == WHET_OK && job->count)
        status = wh_add_lists(reading, &job->finder, job->lists, job->count);
    wh_folder *innermost = level;
    for (wh_folder *inner = level; inner && inner->folders.count; inner = wh_only_folder(inner))
        innermost = inner;
    if (!required && job->candidate_count && wh_has_class_folders(reading, innermost))
        status = weigh_against_folders(job, task, status);
    for (size_t i = 0; i < job->count; i++)
        release_list(&job->lists[i]);
    free(job->finder.images.items);
    free(job);
    return status;
}
