/* Turning the rows of lists into samples. */
#include "data/layouts/lists/rows.h"

#include "data/layouts/classes.h"
#include "data/layouts/lists/fields.h"
#include "data/layouts/lists/numbers.h"
#include "data/layouts/lists/repeats.h"

typedef struct row_reader {
    wh_reading *reading;
    wh_finder *finder;
    const char *delimiters;
    bool by_folder; /* the folders in a list's paths give the splits */
    /* The first row outside the test split with no label, and the first with several. */
    const wh_list *odd_lists[2];
    uint32_t odd_rows[2];
} row_reader;

static bool has_labels(const wh_list *list)
{
    for (size_t i = 0; i < list->columns.count; i++)
        if (list->columns.items[i].chosen)
            return true;
    return false;
}

static whet_status choose_delimiters(row_reader *job, const wh_list *lists, size_t count)
{
    json_t *cells = json_object();
    bool plural = false;
    for (const wh_list *list = lists; list < lists + count; list++) {
        const wh_column *columns = list->columns.items;
        if (list->columns.ticked || list->columns.numbers || !has_labels(list))
            continue;
        for (size_t i = 0; i < list->columns.count; i++)
            plural |= columns[i].chosen &&
                      wh_has_word(columns[i].heading, "labels tags classes categories");
        for (const wh_row *row = list->table.body; cells && row < list->table.end; row++) {
            char *cell = row->cells;
            for (size_t i = 0; i < row->width; i++, cell = wh_next_cell(cell))
                if (columns[i].chosen && !json_object_get(cells, cell))
                    wh_json_set(&cells, cell, json_true());
        }
    }
    whet_status status = cells ? wh_choose_delimiters(&job->delimiters, job->reading, cells, plural)
                               : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    json_decref(cells);
    return status;
}

static whet_status find_image(const row_reader *job, const wh_list *list, const wh_row *row,
                              wh_sample *sample)
{
    const wh_table *table = &list->table;
    whet_dataset *dataset = job->reading->dataset;
    const char *name = wh_cell(row, table->path_column);
    if (!*name)
        return WH_FAIL(WHET_BAD_FILE, "there is no path in column %zu", table->path_column + 1);
    wh_found found;
    WH_TRY(
        wh_table_find(table, job->finder, &found, wh_row_split(table, &list->columns, row), name));
    if (found.rival)
        return WH_FAIL(WHET_BAD_FILE, "'%s' could be %s or %s; give its path, with its ending",
                       name, found.path, found.rival);
    if (!found.path && !dataset->skip_bad)
        return WH_FAIL(WHET_BAD_FILE,
                       "there is no file %s; --skip-bad (in C, skip_bad) leaves such rows out",
                       table->by_name ? name : found.direct);
    if (!found.path)
        wh_find_by_path(job->finder, &found, table->folder, name);
    sample->path = found.path && found.path != found.direct
                       ? found.path
                       : wh_pool_text(&dataset->pool, found.direct);
    return sample->path ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status add_row(row_reader *job, const wh_list *list, const wh_row *row)
{
    whet_dataset *dataset = job->reading->dataset;
    const wh_column *columns = list->columns.items;
    wh_sample sample = {0};
    WH_TRY(find_image(job, list, row, &sample));
    if (list->columns.numbers)
        WH_TRY(wh_add_numbers(dataset, &sample, &list->table, columns, row));
    char *cell = row->cells;
    for (size_t i = 0; !list->columns.numbers && i < row->width; i++, cell = wh_next_cell(cell)) {
        if (columns[i].chosen && !list->columns.ticked)
            WH_TRY(wh_add_labels(job->reading, &sample, cell, job->delimiters));
        else if (columns[i].chosen && wh_is_yes(cell))
            WH_TRY(wh_add_named_label(dataset, job->reading->known, &sample, columns[i].heading));
    }
    int split = wh_row_split(&list->table, &list->columns, row);
    if (job->by_folder)
        split = wh_split_in_path(dataset, sample.path);
    dataset->has_training_split |= split == WHET_SPLIT_TRAIN;
    split = WH_MAX(split, WHET_SPLIT_TRAIN);
    /* Ticks that are all "no" are an answer, and an empty cell may be an oversight. */
    bool several = sample.label_count > 1 || (sample.label_count == 0 && list->columns.ticked);
    bool decides = split != WHET_SPLIT_TEST || job->by_folder || !dataset->has_training_split;
    if (sample.label_count != 1 && decides && !job->odd_lists[several]) {
        job->odd_lists[several] = list;
        job->odd_rows[several] = row->number;
    }
    return WH_PUSH(dataset->splits[split], sample) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* One list for all may keep its images in train/ and val/. */
static whet_status has_split_folders(bool *result, const row_reader *job, const wh_list *list)
{
    unsigned splits = 0;
    *result = false;
    if (list->table.split != WH_NO_SPLIT || list->columns.split_column != SIZE_MAX)
        return WHET_OK;
    for (const wh_row *row = list->table.body; row < list->table.end; row++) {
        wh_found found;
        WH_TRY(wh_table_find(&list->table, job->finder, &found, WH_NO_SPLIT,
                             wh_cell(row, list->table.path_column)));
        int split = found.path ? wh_split_in_path(job->reading->dataset, found.path) : 0;
        if (split == WH_NO_SPLIT)
            return WHET_OK;
        splits |= (unsigned)(found.path != NULL) << split;
    }
    *result = (splits & 1U << WHET_SPLIT_TRAIN) && splits > 1;
    return WHET_OK;
}

static whet_status add_rows(row_reader *job, const wh_list *list)
{
    if (list->columns.numbers)
        WH_TRY(
            wh_in_context(wh_name_numbers(job->reading, list->columns.items, list->columns.count),
                          list->table.path));
    WH_TRY(has_split_folders(&job->by_folder, job, list));
    for (const wh_row *row = list->table.body; row < list->table.end; row++) {
        whet_status status = add_row(job, list, row);
        if (status != WHET_OK)
            return WH_FAIL(status, "%s, row %u: %s", list->table.path, row->number,
                           whet_last_error());
    }
    return WHET_OK;
}

/* Where images have one label each, test images with none or several cannot be scored. */
static whet_status drop_odd_tests(whet_dataset *dataset)
{
    wh_sample_list *tests = &dataset->splits[WHET_SPLIT_TEST];
    size_t count = tests->count;
    tests->count = 0;
    for (size_t i = 0; i < count; i++)
        if (tests->items[i].label_count == 1)
            tests->items[tests->count++] = tests->items[i];
    return tests->count == count
               ? WHET_OK
               : wh_note(dataset, "%zu test images without exactly one label are left out",
                         count - tests->count);
}

static whet_status settle_task(const row_reader *job)
{
    whet_dataset *dataset = job->reading->dataset;
    if (job->odd_lists[1] && wh_task_of(job->reading->options->task)->one_label)
        return WH_FAIL(WHET_BAD_FILE, "%s, row %u has no label or several; leave out --task",
                       job->odd_lists[1]->table.path, job->odd_rows[1]);
    if (job->odd_lists[1])
        dataset->task = WHET_TASK_MULTI_LABEL;
    WH_TRY(wh_join_repeats(job->reading));
    if (!wh_task_of(dataset->task)->one_label)
        return WHET_OK;
    if (job->odd_lists[0])
        return WH_FAIL(WHET_BAD_FILE,
                       "%s, row %u has no label, and no row has several; label it, or if it shows "
                       "none of the classes, pass --multi-label (in C, multi_label)",
                       job->odd_lists[0]->table.path, job->odd_rows[0]);
    return drop_odd_tests(dataset);
}

/* Warns of columns that were read, but perhaps not as they were meant. */
static whet_status check_columns(wh_reading *reading, const wh_list *list)
{
    enum { MANY_VALUES = 20 };
    whet_dataset *dataset = reading->dataset;
    wh_name_list unticked = {0};
    for (size_t i = 0; i < dataset->classes.count; i++)
        if (wh_is_one_of(dataset->classes.items[i], strlen(dataset->classes.items[i]),
                         "na n/a #n/a nan null"))
            WH_TRY(
                wh_warn(dataset,
                        "'%s' is read as a class; if it marks images without a label, take their "
                        "rows out",
                        dataset->classes.items[i]));
    for (size_t i = 0; i < list->columns.count; i++) {
        const wh_column *column = &list->columns.items[i];
        if (!column->chosen)
            continue;
        if (list->columns.ticked && !json_object_get(reading->known, column->heading))
            wh_list_name(&unticked, column->heading);
        if (2 * column->decimals > column->filled && !wh_wants_labels(reading))
            return wh_warn(dataset,
                           "column %zu holds mostly decimals, and is read as classes since some "
                           "cells are no numbers; pass --task regress to predict the numbers, or "
                           "--task classify",
                           i + 1);
        if (!list->columns.ticked && !list->columns.headed && *column->heading &&
            column->integers == column->filled && !wh_wants_labels(reading) &&
            dataset->classes.count >= WH_MIN((size_t)MANY_VALUES, WH_MAX(column->filled / 2, 8)))
            return wh_warn(dataset,
                           "each of the %zu numbers under '%s' is read as a class; pass --task "
                           "regress for regression, or --task classify if that is meant",
                           dataset->classes.count, column->heading);
    }
    return unticked.count ? wh_warn(dataset,
                                    "these classes have no training images, and are left out: %s; "
                                    "add some",
                                    unticked.text)
                          : WHET_OK;
}

whet_status wh_add_lists(wh_reading *reading, wh_finder *finder, wh_list *lists, size_t count)
{
    row_reader job = {.reading = reading, .finder = finder};
    WH_TRY(choose_delimiters(&job, lists, count));
    for (const wh_list *list = lists; list < lists + count; list++) {
        /* A competition's test list has no labels. */
        if (!has_labels(list) && list > lists && list->table.split == WHET_SPLIT_TEST)
            continue;
        whet_status status = has_labels(list) ? add_rows(&job, list) : WHET_OK;
        if (status == WHET_OK && (!has_labels(list) || reading->dataset->classes.count == 0))
            status = WH_FAIL(WHET_BAD_FILE,
                             "%s lists no labelled images; each row is a path, then its labels",
                             list->table.path);
        WH_TRY(wh_end_split(reading, list->table.split, list->table.path, status));
    }
    if (lists->columns.numbers) {
        reading->dataset->task = WHET_TASK_REGRESS;
        reading->dataset->classes_are_listed = true;
        return wh_join_repeats(reading);
    }
    WH_TRY(check_columns(reading, lists));
    return settle_task(&job);
}
