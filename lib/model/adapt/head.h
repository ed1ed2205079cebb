/* Finding the layers that give a graph's logits, and what their weights keep when they are resized.
 */
#ifndef WH_MODEL_HEAD_H
#define WH_MODEL_HEAD_H

#include "model/kinds/kind.h"

/* The linear or convolution node that gives the graph's first output, perhaps through a resize to
 * the image's size; or NULL. A detector may have one for each of its maps, and this is the last. */
const wh_node *wh_find_head(const whet_graph *graph);

/* Lists the weights and biases of the head and of any auxiliary head, with their shapes for this
 * many classes. */
#define WH_MAX_HEAD_WEIGHTS 16
size_t wh_head_resizes(const whet_graph *graph, size_t classes, wh_resize *resizes);

/* Copies the classes that a change keeps from a head's old weight or bias into the new one, which
 * differs only along `axis`. A single map's one row becomes zeros and that row, which give the same
 * two classes. Returns `fresh`, which may be NULL. */
wh_blob *wh_keep_classes(wh_blob *fresh, const wh_blob *old, int axis, bool is_bias,
                         const wh_head_change *change);

#endif
