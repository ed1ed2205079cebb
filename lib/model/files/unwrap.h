/* Finding the network among tensors that a training script saved from a module around it. */
#ifndef WH_MODEL_UNWRAP_H
#define WH_MODEL_UNWRAP_H

#include "formats/safetensors.h"

#include <string.h>
#include <whet/model.h>

/* Whether the options ask to leave out the head that the weights have. */
bool wh_drops_head(const whet_model_options *options);

/* Leaves the network's tensors under its own names, and drops a training script's counters. What
 * else the wrapper holds, such as a head, goes to `outside`. A file with several networks is
 * refused unless the options choose one. */
whet_status wh_unwrap(wh_blob_list *tensors, wh_blob_list *outside,
                      const whet_model_options *options);

/* In each name with this start, the first `part` is replaced. A list ends with a row of NULLs. */
typedef struct wh_renaming {
    const char *start;
    const char *part;
    const char *replacement;
} wh_renaming;

whet_status wh_restore_name(wh_named_blob *tensor, const wh_renaming *row);

/* Whether the first `length` characters of a name match one of the shell patterns, which end with
 * NULL. */
bool wh_part_matches(const char *part, size_t length, const char *const *patterns);

static inline bool wh_starts_with(const char *name, const char *start)
{
    return strncmp(name, start, strlen(start)) == 0;
}

#endif
