/* Finds the files that whet cannot read, and the images that need more than bytes. */
#include "data/inspect.h"

#include "core/parallel.h"

#include <stdio.h>

enum { SAMPLED_IMAGES = 6 };

typedef enum verdict { UNKNOWN, SHALLOW, DEEP, UNREADABLE } verdict;

typedef struct inspector {
    const whet_dataset *dataset;
    const wh_sample_list *samples;
    uint8_t *verdicts;
} inspector;

static whet_status judge_file(void *user, size_t index)
{
    const inspector *job = user;
    wh_image_header header;
    whet_status status = wh_read_image_header(&header, job->samples->items[index].path);
    job->verdicts[index] = status == WHET_OK         ? (header.deep ? DEEP : SHALLOW)
                           : status == WHET_IO_ERROR ? UNKNOWN
                                                     : UNREADABLE;
    return status == WHET_OUT_OF_MEMORY ? status : WHET_OK;
}

static void count_verdicts(wh_inspection *found, const inspector *job)
{
    for (size_t i = 0; i < job->samples->count; i++) {
        found->images += job->verdicts[i] != UNKNOWN;
        found->deep += job->verdicts[i] == DEEP;
        if (job->verdicts[i] != UNREADABLE || found->unreadable++ > 0)
            continue;
        found->first_status =
            wh_read_image_header(&(wh_image_header){0}, job->samples->items[i].path);
        snprintf(found->first_reason, sizeof found->first_reason, "%s", whet_last_error());
    }
}

/* Reads a few of the images whose values could be wrong for their levels. */
static whet_status read_some(wh_inspection *found, const inspector *job,
                             const whet_preprocessing *preprocessing)
{
    const whet_dataset *dataset = job->dataset;
    bool any_will_do = !dataset->images_are_files || wh_has_levels(preprocessing);
    size_t step = job->samples->count / SAMPLED_IMAGES + 1;
    for (size_t i = 0, next = 0; i < job->samples->count; i++) {
        if (i < next || (!any_will_do && job->verdicts[i] != DEEP))
            continue;
        next = i + step;
        wh_example example = {.view = &(wh_view){.choose = wh_choose_smallest}};
        whet_status status = dataset->read(dataset, &job->samples->items[i], &example);
        if (status == WHET_OK) {
            job->verdicts[i] = example.image->dtype == WHET_U8 ? SHALLOW : DEEP;
            wh_add_to_range(&found->range, example.image, preprocessing);
        }
        wh_example_release(&example);
        if (status == WHET_OUT_OF_MEMORY)
            return status;
    }
    return WHET_OK;
}

whet_status wh_inspect_images(wh_inspection *found, const whet_dataset *dataset, unsigned splits,
                              const whet_preprocessing *preprocessing)
{
    *found = (wh_inspection){0};
    for (int split = 0; split < WH_SPLITS; split++) {
        inspector job = {.dataset = dataset, .samples = &dataset->splits[split]};
        if (!(splits >> split & 1) || job.samples->count == 0)
            continue;
        WH_NEW(job.verdicts, job.samples->count);
        whet_status status =
            dataset->images_are_files
                ? wh_parallel_for(job.samples->count, dataset->threads, judge_file, &job)
                : WHET_OK;
        if (status == WHET_OK && found->range.count == 0)
            status = read_some(found, &job, preprocessing);
        count_verdicts(found, &job);
        free(job.verdicts);
        WH_TRY(status);
    }
    return WHET_OK;
}

whet_status wh_check_readable(const wh_inspection *found)
{
    if (found->unreadable == 0 || found->first_status == WHET_OK)
        return WHET_OK;
    return WH_FAIL(found->first_status,
                   "%s; %zu of %zu images cannot be read, and --skip-bad (in C, skip_bad) leaves "
                   "%s out",
                   found->first_reason, found->unreadable, found->images,
                   found->unreadable == 1 ? "it" : "them");
}
