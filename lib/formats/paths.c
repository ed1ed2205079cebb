/* The files that a model is spread over: where they may lie, and which have been read. */
#include "formats/paths.h"

#include "core/os/file.h"

#include <errno.h>
#include <string.h>

bool wh_leaves_directory(const char *path)
{
    return *path == '/' || strncmp(path, "../", 3) == 0 || strstr(path, "/../");
}

whet_status wh_note_file(json_t *files, const char *path)
{
    /* Resolved now, since the host may change its directory later. */
    char resolved[PATH_MAX];
    if (!files)
        return WHET_OK;
    if (!wh_resolve_path(path, resolved))
        return WH_FAIL(WHET_IO_ERROR, "cannot find %s: %s", path, strerror(errno));
    return json_object_set_new_nocheck(files, resolved, json_true()) == 0
               ? WHET_OK
               : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
}

bool wh_is_noted(json_t *files, const char *path)
{
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at))
        if (wh_is_same_file(json_object_iter_key(at), path))
            return true;
    return false;
}
