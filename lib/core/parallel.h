/* A loop whose turns run on several threads. */
#ifndef WH_CORE_PARALLEL_H
#define WH_CORE_PARALLEL_H

#include "core/error.h"

typedef whet_status (*wh_loop_body)(void *user, size_t index);

/* Calls `body` for each index below `count`. A failure ends the loop, and that of the lowest index
 * is the one returned, with its message. */
whet_status wh_parallel_for(size_t count, int threads, wh_loop_body body, void *user);

#endif
