/* Sizes that depend on the data. A suppression's result has room for all that it may keep, and a
 * count of those that it did keep. The count follows the axis through later nodes, and the outputs
 * are cut to it after each run. */
#ifndef WH_ONNX_COUNTS_H
#define WH_ONNX_COUNTS_H

#include "onnx/operators/operators.h"

/* Takes one of a node's results. Refuses a node that would read the positions past the count. */
wh_term *wh_follow_count(wh_call *call, const wh_onnx_operator *op, wh_term *result);

#endif
