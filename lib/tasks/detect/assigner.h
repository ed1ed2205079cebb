/* Decides which object, if any, each position of a dense head is to find. */
#ifndef WH_TASKS_DETECT_ASSIGNER_H
#define WH_TASKS_DETECT_ASSIGNER_H

#include "ops/ops.h"

/* The columns of a position's assignment, after its object's box. The class is -1 for the
 * background. The quality is the score to aim at, or -1 where the class's score is not judged. */
enum { WH_ASSIGNED_CLASS = 4, WH_ASSIGNED_QUALITY, WH_ASSIGNED_COLUMNS };

/* [N, A, WH_ASSIGNED_COLUMNS], from a dense head's outputs and the target. */
whet_value *wh_assign_objects(whet_graph *graph, whet_value *logits, whet_value *boxes,
                              whet_value *anchors, whet_value *objects);

#endif
