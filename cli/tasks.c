/* What the command must know of a task before the library has reported anything about it. */
#include "cli.h"

static const task_traits traits[] = {
    [WHET_TASK_NONE] = {.synthetic_task = WHET_TASK_CLASSIFY, .predict_batch = 32},
    [WHET_TASK_CLASSIFY] = {.synthetic_task = WHET_TASK_CLASSIFY, .predict_batch = 32},
    [WHET_TASK_MULTI_LABEL] = {.synthetic_task = WHET_TASK_MULTI_LABEL,
                               .multi_label = true,
                               .predict_batch = 32},
    [WHET_TASK_SEGMENT] = {.synthetic_task = WHET_TASK_SEGMENT,
                           .predict_batch = 4,
                           .draw = write_mask},
    [WHET_TASK_DETECT] = {.synthetic_task = WHET_TASK_DETECT,
                          .boxes = true,
                          .predict_batch = 8,
                          .draw = write_boxes},
    [WHET_TASK_REGRESS] = {.synthetic_task = WHET_TASK_REGRESS,
                           .numbers = true,
                           .predict_batch = 32},
    [WHET_TASK_ANOMALY] = {.synthetic_task = WHET_TASK_ANOMALY,
                           .verdicts = true,
                           .predict_batch = 4,
                           .draw = write_verdict},
};

/* A newer library may have tasks that this command does not know. */
const task_traits *traits_of(whet_task task)
{
    return &traits[(size_t)task < COUNT(traits) ? task : WHET_TASK_NONE];
}
