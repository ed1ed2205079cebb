/* The table itself: each task's row, by its public number. */
#include "tasks/task.h"

static const wh_task none = {.name = "none"};

static const wh_task *const tasks[] = {
    [WHET_TASK_NONE] = &none,
    [WHET_TASK_CLASSIFY] = &wh_task_classify,
    [WHET_TASK_MULTI_LABEL] = &wh_task_multi_label,
    [WHET_TASK_SEGMENT] = &wh_task_segment,
    [WHET_TASK_DETECT] = &wh_task_detect,
    [WHET_TASK_REGRESS] = &wh_task_regress,
    [WHET_TASK_ANOMALY] = &wh_task_anomaly,
};

_Static_assert(WH_COUNT(tasks) <= WH_MAX_TASKS, "raise WH_MAX_TASKS");

const wh_task *wh_task_of(whet_task task)
{
    return (size_t)task < WH_COUNT(tasks) ? tasks[task] : NULL;
}

bool wh_is_task(whet_task task)
{
    return wh_task_of(task) && wh_task_of(task) != &none;
}

whet_task wh_task_for_head(wh_task_head head, bool independent_classes)
{
    for (size_t i = 0; i < WH_COUNT(tasks); i++)
        if (tasks[i]->head == head && tasks[i]->independent_classes == independent_classes)
            return (whet_task)i;
    return WHET_TASK_NONE;
}
