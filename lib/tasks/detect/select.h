/* From a detector's output for one image to its detections. */
#ifndef WH_TASKS_DETECT_SELECT_H
#define WH_TASKS_DETECT_SELECT_H

#include "tasks/task.h"

/* A row of a detector's output, and of what is selected from it. */
typedef struct wh_detection {
    float box[4];
    float score;
    float class;
} wh_detection;

enum { WH_DETECTION_COLUMNS = sizeof(wh_detection) / sizeof(float) };

typedef struct wh_candidates {
    const wh_detection *rows; /* in the input's pixels, in any order */
    size_t count;
    bool overlap; /* an object has several, so all but its best must be suppressed */
} wh_candidates;

/* The name of the output that holds such rows. */
static inline const char *wh_candidates_name(bool overlap)
{
    return overlap ? "candidates" : "detections";
}

whet_status wh_find_candidates(wh_candidates *found, const wh_named_tensors *outputs,
                               size_t sample);

/* Lists at most `limit` detections that reach the threshold, best first, in the pixels of the image
 * that `fit` took to the input. The caller frees them. */
whet_status wh_select_detections(wh_detection **out, size_t *count, const wh_candidates *from,
                                 double threshold, size_t limit, const wh_affine *fit);

#endif
