/* The kinds of detection head. Each is known by an output that only it has, and gives the task its
 * candidates and its loss. Every head has "logits" first. The target is "objects". */
#ifndef WH_TASKS_DETECT_HEADS_H
#define WH_TASKS_DETECT_HEADS_H

#include "tasks/task.h"

typedef struct wh_detection_head {
    const char *evidence; /* the name of that output */
    bool overlap;         /* as in wh_candidates */
    /* [N, K, 6], as rows of wh_detection. */
    whet_value *(*candidates)(whet_graph *graph, const wh_task_values *values);
    wh_losses (*losses)(whet_graph *graph, const wh_task_values *values,
                        const wh_loss_options *options);
} wh_detection_head;

/* A box from every position of a few feature maps, as in YOLO. Its outputs are:
 *   "logits"     [N, A, C]
 *   "boxes"      [N, A, 4]        x0, y0, x1, y1 in the input's pixels
 *   "anchors"    [1, A, 4]        each position's centre, and its strides across and down
 *   "objectness" [N, A, 1]        optional: a logit whose sigmoid multiplies every score
 *   "distances"  [N, A, 4, bins]  optional: logits of how many strides away each edge is */
extern const wh_detection_head wh_dense_head;

/* The generalised IoU (Rezatofighi et al., 2019) of two [..., 4], as [..., 1]. */
whet_value *wh_generalised_iou(whet_graph *graph, whet_value *a, whet_value *b);

#endif
