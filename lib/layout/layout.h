/* The layout pass. */
#ifndef WH_LAYOUT_LAYOUT_H
#define WH_LAYOUT_LAYOUT_H

#include "backend.h"

/* Gives every value its strides and buffer, with images in `layout`, and inserts a copy wherever a
 * kernel would not accept what it is given. Constants also get their identities. */
void wh_assign_layout(whet_graph *graph, const wh_backend *backend, whet_layout layout);

#endif
