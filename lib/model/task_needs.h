/* All that a model's graph and head need to know about a task. */
#ifndef WH_MODEL_TASK_NEEDS_H
#define WH_MODEL_TASK_NEEDS_H

#include <whet/model.h>

/* Whether a caller's number is a task, or WHET_TASK_NONE. */
static inline bool wh_is_known_task(whet_task task)
{
    return (unsigned)task <= WHET_TASK_SEGMENT;
}

/* Whether the head gives a map, [N, C, H, W], in place of one vector per image, [N, C]. */
static inline bool wh_labels_pixels(whet_task task)
{
    return task == WHET_TASK_SEGMENT;
}

/* Whether each class is scored alone by a sigmoid, in place of a softmax over all of them. */
static inline bool wh_has_independent_classes(whet_task task)
{
    return task == WHET_TASK_MULTI_LABEL;
}

/* The task of a model that says nothing of it, from the form of its head. */
static inline whet_task wh_task_of_head(bool per_pixel, bool independent_classes)
{
    return per_pixel             ? WHET_TASK_SEGMENT
           : independent_classes ? WHET_TASK_MULTI_LABEL
                                 : WHET_TASK_CLASSIFY;
}

#endif
