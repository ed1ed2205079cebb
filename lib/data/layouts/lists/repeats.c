/* Images that a list names more than once: for each of their labels, by mistake, or in two splits.
 */
#include "data/layouts/lists/repeats.h"

#include "core/random.h"

/* Fewer images than one in this many with two labels look like mistakes, not like the task. */
enum { RARE = 20 };

typedef struct mention {
    uint64_t path; /* its hash */
    uint32_t split;
    uint32_t index;
} mention;

typedef struct repeats {
    whet_dataset *dataset;
    mention *mentions; /* sorted, so that those of an image in a split are a run */
    size_t count;
    size_t images;
    wh_name_list relabelled;
    wh_name_list copied;
    wh_name_list leaked;
} repeats;

static int by_path(const void *left, const void *right)
{
    const mention *a = left;
    const mention *b = right;
    if (a->path != b->path)
        return a->path < b->path ? -1 : 1;
    return a->split != b->split ? (int)a->split - (int)b->split : a->index < b->index ? -1 : 1;
}

static wh_sample *sample_of(const repeats *job, size_t index)
{
    return &job->dataset->splits[job->mentions[index].split].items[job->mentions[index].index];
}

static size_t end_of_run(const repeats *job, size_t start)
{
    size_t end = start + 1;
    while (end < job->count && job->mentions[end].path == job->mentions[start].path &&
           job->mentions[end].split == job->mentions[start].split)
        end++;
    return end;
}

static bool have_same_labels(const whet_dataset *dataset, const wh_sample *a, const wh_sample *b)
{
    return a->label_count == b->label_count &&
           (!a->label_count || memcmp(wh_labels_of(dataset, a), wh_labels_of(dataset, b),
                                      a->label_count * sizeof(int32_t)) == 0);
}

static void find_repeats(repeats *job)
{
    for (size_t start = 0, end; start < job->count; start = end) {
        end = end_of_run(job, start);
        const char *name = wh_short_path(job->dataset, sample_of(job, start)->path);
        bool differ = false;
        for (size_t i = start + 1; i < end; i++)
            differ |= !have_same_labels(job->dataset, sample_of(job, start), sample_of(job, i));
        differ &= !wh_predicts_numbers(job->dataset->task);
        job->images++;
        if (end > start + 1)
            wh_list_name(differ ? &job->relabelled : &job->copied, name);
        if (end < job->count && job->mentions[end].path == job->mentions[start].path &&
            job->mentions[start].split == WHET_SPLIT_TRAIN)
            wh_list_name(&job->leaked, name);
    }
}

/* An image's first row gets the labels of all. */
static whet_status join_rows(const repeats *job)
{
    whet_dataset *dataset = job->dataset;
    for (size_t start = 0, end; start < job->count; start = end) {
        end = end_of_run(job, start);
        wh_sample joined = {.path = sample_of(job, start)->path};
        for (size_t i = start; i < end; i++) {
            wh_sample *row = sample_of(job, i);
            for (uint32_t j = 0; j < row->label_count; j++)
                WH_TRY(wh_add_label(dataset, &joined, wh_labels_of(dataset, row)[j]));
            row->path = NULL;
        }
        *sample_of(job, start) = joined;
    }
    for (int split = 0; split < WH_SPLITS; split++) {
        wh_sample_list *samples = &dataset->splits[split];
        size_t kept = 0;
        for (size_t i = 0; i < samples->count; i++)
            if (samples->items[i].path)
                samples->items[kept++] = samples->items[i];
        samples->count = kept;
    }
    dataset->task = WHET_TASK_MULTI_LABEL;
    return wh_note(dataset, "the rows of one image are joined: each gives one of its labels");
}

static whet_status judge(repeats *job, const whet_dataset_options *options)
{
    whet_dataset *dataset = job->dataset;
    find_repeats(job);
    if (job->leaked.count)
        WH_TRY(wh_warn(dataset,
                       "scores will be too high, as some images are listed for training and in "
                       "another split too: %s; take them out of one",
                       job->leaked.text));
    bool may_join = options->task == WHET_TASK_NONE && RARE * job->relabelled.count >= job->images;
    if (job->relabelled.count && (may_join || !wh_task_of(dataset->task)->one_label))
        return join_rows(job);
    if (job->relabelled.count)
        WH_TRY(wh_warn(dataset,
                       "some images are listed again with another label: %s; correct that, or pass "
                       "--task multi-label (in C, task) if they have both",
                       job->relabelled.text));
    if (job->copied.count && dataset->splits[WHET_SPLIT_VALIDATION].count == 0)
        return wh_warn(dataset,
                       "some images are listed twice, and so may be both trained and validated "
                       "on: %s; list each once",
                       job->copied.text);
    return WHET_OK;
}

whet_status wh_join_repeats(wh_reading *reading)
{
    repeats job = {.dataset = reading->dataset};
    WH_NEW(job.mentions, wh_sample_count(job.dataset));
    for (uint32_t split = 0; split < WH_SPLITS; split++)
        for (uint32_t i = 0; i < job.dataset->splits[split].count; i++)
            job.mentions[job.count++] =
                (mention){wh_hash_text(0, job.dataset->splits[split].items[i].path), split, i};
    qsort(job.mentions, job.count, sizeof *job.mentions, by_path);
    whet_status status = judge(&job, reading->options);
    free(job.mentions);
    return status;
}
