/* The kernel of a host node, which is the same for every backend. */
#ifndef WH_RUNTIME_HOST_NODE_H
#define WH_RUNTIME_HOST_NODE_H

#include "runtime/device.h"

/* As a backend's `prepare`. */
whet_status wh_prepare_host_node(const whet_device *device, const wh_group *group, wh_kernel **out);

#endif
