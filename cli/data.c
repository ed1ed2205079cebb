/* Opening DATA, and the command that only says how it was understood. */
#include "cli.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SYNTHETIC_IMAGES = 256, SYNTHETIC_CLASSES = 10 };

bool is_synthetic(const char *name)
{
    return (strcmp(name, "synthetic") == 0 || strncmp(name, "synthetic:", 10) == 0) &&
           access(name, F_OK) != 0;
}

static int open_synthetic_data(job *work, const char *name, whet_task task)
{
    char *rest = (char *)name + strlen("synthetic");
    size_t count = *rest == ':' ? strtoul(rest + 1, &rest, 10) : SYNTHETIC_IMAGES;
    size_t classes = *rest == ',' ? strtoul(rest + 1, &rest, 10) : SYNTHETIC_CLASSES;
    if (*rest)
        return usage_error("'%s' is not of the form synthetic:IMAGES,CLASSES", name);
    if (task == WHET_TASK_NONE)
        task = traits_of(whet_model_task(work->model))->synthetic_task;
    return exit_for(whet_dataset_synthetic(&work->data, task, count, classes, work->given.seed));
}

static void list_skipped(const job *work)
{
    size_t skipped = 0;
    for (const char *reason; (reason = whet_dataset_skipped(work->data, skipped)); skipped++)
        failure("skipped: %s", reason);
    size_t all = skipped;
    for (whet_split split = WHET_SPLIT_TRAIN; split <= WHET_SPLIT_TEST; split++)
        all += whet_dataset_count(work->data, split);
    if (skipped > 0)
        failure("warning: left out %zu of %zu images", skipped, all);
}

int open_data(job *work, const char *name, double fraction)
{
    const arguments *given = &work->given;
    whet_task task = given->multi_label ? WHET_TASK_MULTI_LABEL : (whet_task)given->task;
    if (given->task && given->task != (int)task)
        return usage_error("--multi-label goes with no other --task");
    if (is_synthetic(name))
        return open_synthetic_data(work, name, task);
    whet_dataset_options options;
    whet_dataset_options_init(&options, sizeof options);
    options.seed = given->seed;
    options.ignore_label = given->ignore_label;
    const task_traits *own = traits_of(whet_model_task(work->model));
    options.task = !task && (own->numbers || own->verdicts) ? whet_model_task(work->model) : task;
    options.multi_label = own->multi_label;
    options.labels = given->labels;
    options.encoding = given->encoding;
    if (fraction >= 0)
        options.validation_fraction = fraction;
    options.skip_bad = given->skip_bad;
    options.threads = given->threads;
    TRY(whet_dataset_open(&work->data, name, &options));
    if (!work->device || whet_device_rank(work->device) == 0)
        list_skipped(work);
    return EXIT_DONE;
}

int command_data(job *work)
{
    char *text;
    TRY_EXIT(open_data(work, work->given.operands[0], -1));
    TRY(whet_dataset_describe(&text, work->data));
    TRY_EXIT(keep_report(work, text));
    size_t index;
    const json_t *line;
    if (work->given.json) {
        print_json(json_incref(work->report));
    } else {
        json_array_foreach (json_object_get(work->report, "summary"), index, line) {
            print_plain(json_string_value(line));
            putchar('\n');
        }
        const task_traits *task = traits_of(whet_dataset_task(work->data));
        printf("finetune scales images to the model's size, and trains on %s\n",
               task->numbers || task->verdicts ? "each whole, without crops or flips"
               : task->boxes                   ? "random crops, mosaics, colours and flips"
                                               : "random crops and flips");
        fflush(stdout);
    }
    json_array_foreach (json_object_get(work->report, "warnings"), index, line)
        failure("warning: %s", json_string_value(line));
    return EXIT_DONE;
}
