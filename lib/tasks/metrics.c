/* Every task has its own score and the loss. The table adds others. */
#include "tasks/metrics.h"

#include "core/text.h"

#include <math.h>
#include <string.h>

static const struct {
    const wh_task *task; /* NULL for all */
    wh_criterion criterion;
} others[] = {
    {&wh_task_classify, {{"top5", "top-5 accuracy"}, false}},
    {&wh_task_classify, {{"balanced_accuracy", "balanced accuracy"}, false}},
    {&wh_task_classify, {{"macro_f1", "macro F1"}, false}},
    {&wh_task_multi_label, {{"macro_f1", "macro F1"}, false}},
    {&wh_task_segment, {{"pixel_accuracy", "pixel accuracy"}, false}},
    {&wh_task_segment, {{"macro_f1", "macro F1"}, false}},
    {&wh_task_detect, {{"map50", "AP50"}, false}},
    {&wh_task_detect, {{"map75", "AP75"}, false}},
    {&wh_task_detect, {{"f1", "F1"}, false}},
    {&wh_task_regress, {{"mae", "mean absolute error"}, true}},
    {&wh_task_regress, {{"rmse", "root mean squared error"}, true}},
    {NULL, {{WH_VALIDATION_LOSS, "validation loss"}, true}},
};

whet_status wh_find_criterion(wh_criterion *found, const wh_task *task, const char *name)
{
    *found = (wh_criterion){task->score, false};
    if (!name || !*name || strcmp(name, task->score.key) == 0)
        return WHET_OK;
    wh_name_list names = {0};
    wh_list_name(&names, task->score.key);
    for (size_t i = 0; i < WH_COUNT(others); i++) {
        if (others[i].task && others[i].task != task)
            continue;
        *found = others[i].criterion;
        if (strcmp(strcmp(name, "loss") == 0 ? WH_VALIDATION_LOSS : name, found->metric.key) == 0)
            return WHET_OK;
        wh_list_name(&names, found->metric.key);
    }
    return WH_FAIL(WHET_INVALID_ARGUMENT,
                   "the task '%s' has no metric '%s' for --best (in C, best_metric); it has %s",
                   task->name, name, names.text);
}

bool wh_is_better(const wh_criterion *criterion, double score, double other)
{
    return isnan(other)                 ? !isnan(score)
           : criterion->lower_is_better ? score < other
                                        : score > other;
}
