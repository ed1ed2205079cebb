/* Teams: the replicas of a device list, or of several processes, and tensors shared among them.
 * A trainer has a team of its own; these are its operations, for use on other tensors. */
#ifndef WHET_TEAM_H
#define WHET_TEAM_H

#include <whet/device.h>
#include <whet/tensor.h>

WHET_BEGIN

typedef struct whet_team whet_team;

/* Starts a thread for each further device, and tests the path between them. Once a replica has
 * failed or stalled, every call on the team fails; a new one can be made from a device list. */
WHET_API whet_status whet_team_create(whet_team **out, whet_device *device);
WHET_API void whet_team_free(whet_team *team);

/* How many replicas are in this process: the length of the arrays below. */
WHET_API size_t whet_team_size(const whet_team *team);

/* Splits a host tensor along its first axis over all replicas, and loads this process's parts on
 * their devices. The first parts get any rows that are over; an empty one has a shape[0] of 0. They
 * last until the next call of this function. */
WHET_API whet_status whet_team_split_and_load(whet_team *team, const whet_tensor *tensor,
                                              whet_tensor *shards);

typedef enum whet_reduction {
    WHET_REDUCTION_SUM = 0,
    WHET_REDUCTION_MEAN = 1,
    WHET_REDUCTION_BROADCAST = 2 /* the first replica's values */
} whet_reduction;

/* Overwrites each replica's f32 tensor, in host memory or on its own device, with the same result.
 */
WHET_API whet_status whet_team_reduce(whet_team *team, whet_reduction reduction,
                                      const whet_tensor *tensors);

WHET_END

#endif
