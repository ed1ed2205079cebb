/* The files that a model is spread over: where they may lie, and which have been read. */
#ifndef WH_FORMATS_PATHS_H
#define WH_FORMATS_PATHS_H

#include "core/json.h"

/* Whether a path that one file gives for another is absolute, or has a "..". */
bool wh_leaves_directory(const char *path);

/* `files` is a JSON object, used as a set of paths. Noting in NULL does nothing. */
whet_status wh_note_file(json_t *files, const char *path);

/* Whether the path leads to one of them, through links too. */
bool wh_is_noted(json_t *files, const char *path);

#endif
