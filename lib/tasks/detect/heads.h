/* The kinds of detection head. Each is known by an output that only it has, and gives the task its
 * candidates and its loss. Every head has "logits" first. The target is "objects". */
#ifndef WH_TASKS_DETECT_HEADS_H
#define WH_TASKS_DETECT_HEADS_H

#include "tasks/task.h"

typedef struct wh_detection_head {
    const char *evidence; /* the name of that output */
    bool overlap;         /* as in wh_candidates */
    /* Of the outputs' shapes. The next two are called only once it has passed. */
    whet_status (*check)(const wh_task_values *values);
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

/* A box for each query, as in DETR. Its boxes are a centre and a size, as shares of the input.
 *   "logits"     [N, Q, C]
 *   "pred_boxes" [N, Q, 4]
 *   "no_object"  [N, Q, 1]        optional: a further logit, for a softmax in place of sigmoids
 *   "set_logits" [N, S, Q, C]     the sets that have a loss; with "no_object", C + 1
 *   "set_boxes"  [N, S, Q, 4]
 *   "corners"    [N, L, Q, 4 * B] optional: logits of where each edge lies, for the first L - 1
 *                                 sets, and last for their teacher
 *   "references" [N, Q, 4]        with "corners": the boxes that those refine
 *   "bins"       [B]              likewise: an edge's distance from the centre, over the size */
extern const wh_detection_head wh_set_head;

#endif
