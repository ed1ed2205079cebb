/* Copying a source graph with changes. */
#ifndef WH_GRAPH_REWRITE_H
#define WH_GRAPH_REWRITE_H

#include "graph/graph.h"

/* Any field may be left at zero. */
typedef struct wh_rewriting {
    const wh_resize *resizes;
    size_t count;
    bool (*keeps)(const whet_value *leaf);
    /* Returns whether it has dealt with a node. `map` is as in wh_emit_copy. */
    bool (*node)(void *user, whet_graph *graph, const wh_node *node, whet_value **map);
    void *user;
} wh_rewriting;

whet_status wh_graph_rewrite(whet_graph **out, const whet_graph *source, const wh_rewriting *how);

#endif
