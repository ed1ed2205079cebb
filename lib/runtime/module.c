/* Finds and loads a module. */
#include "runtime/module.h"

#include "build_id.h"
#include "core/os/file.h"
#include "core/os/library.h"

#include <string.h>

static bool is_module(char *path, const char *directory, int length, const char *below,
                      const char *file)
{
    return snprintf(path, PATH_MAX, "%.*s/%s%s", length, directory, below, file) < PATH_MAX &&
           wh_is_file(path);
}

static bool find_module(const char *directory, const char *file, char *path)
{
    static const char anchor = 0;
    const char *library = wh_library_path(&anchor);
    if (!directory && strchr(library, '/')) {
        int length = (int)(strrchr(library, '/') - library);
        if (is_module(path, library, length, "whet/", file) ||
            is_module(path, library, length, "", file))
            return true;
    }
    return is_module(path, directory ? directory : WH_MODULE_DIRECTORY, PATH_MAX, "", file);
}

whet_status wh_load_module(const wh_module *module, const char *directory, const void **table)
{
    char path[PATH_MAX];
    if (!find_module(directory, module->file, path))
        return WH_FAIL(WHET_UNSUPPORTED, "%s is not available: there is no %s; %s", module->title,
                       path, module->if_missing);
    /* Asking for the driver first spares a machine without one from mapping large libraries. */
    if (module->driver && !wh_library_exists(module->driver))
        return WH_FAIL(WHET_UNSUPPORTED, "%s is not available: %s (%s)", module->title,
                       module->no_driver, wh_library_error());
    const char *const *build = wh_library_symbol(wh_library_open(path), module->entry);
    if (!build)
        return WH_FAIL(WHET_UNSUPPORTED, "%s is not available: %s; %s", module->title,
                       wh_library_error(), module->if_unfit);
    if (strcmp(*build, WH_BUILD_ID) != 0)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "%s is of build %s, and this library of %s; install both from one build",
                       path, *build, WH_BUILD_ID);
    *table = build;
    return WHET_OK;
}

whet_status wh_load_mpi(const char *directory, const wh_mpi_module **table)
{
    static const wh_module mpi = {
        .title = "MPI",
        .file = "whet_mpi.so",
        .entry = "whet_mpi_module",
        .if_missing = "install libopenmpi-dev, and build whet again",
        .if_unfit = "the MPI library must be the one that whet was built with",
    };
    const void *found;
    WH_TRY(wh_load_module(&mpi, directory, &found));
    *table = found;
    return WHET_OK;
}
