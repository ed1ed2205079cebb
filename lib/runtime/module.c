/* Finds and loads the CUDA module. It is never unloaded: CUDA's libraries do not survive that. */
#include "build_id.h"
#include "core/file.h"
#include "runtime/device.h"

#include <dlfcn.h>
#include <limits.h>

#define MODULE_FILE "whet_cuda.so"

static bool is_module(char *path, const char *directory, int length, const char *below)
{
    return snprintf(path, PATH_MAX, "%.*s/%s" MODULE_FILE, length, directory, below) < PATH_MAX &&
           wh_is_file(path);
}

static whet_status find_module(const char *directory, char *path)
{
    static const char anchor = 0;
    Dl_info library;
    if (!directory && dladdr(&anchor, &library) && strchr(library.dli_fname, '/')) {
        int length = (int)(strrchr(library.dli_fname, '/') - library.dli_fname);
        if (is_module(path, library.dli_fname, length, "whet/") ||
            is_module(path, library.dli_fname, length, ""))
            return WHET_OK;
    }
    const char *last = directory ? directory : WH_MODULE_DIRECTORY;
    if (is_module(path, last, PATH_MAX, ""))
        return WHET_OK;
#ifdef HAVE_CUDA
    return WH_FAIL(WHET_UNSUPPORTED,
                   "CUDA is not available: %s has no " MODULE_FILE
                   "; install it there, or set the module directory",
                   last);
#else
    return WH_FAIL(WHET_UNSUPPORTED, "CUDA is not available: this whet was built without it; "
                                     "install the CUDA toolkit and cuDNN 9, and build again");
#endif
}

whet_status wh_load_cuda_backend(const char *directory, const wh_backend **backend)
{
    char path[PATH_MAX];
    WH_TRY(find_module(directory, path));
    /* Asking for the driver first spares a machine without one from mapping cuDNN and cuBLAS. */
    if (!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE))
        return WH_FAIL(WHET_UNSUPPORTED, "CUDA is not available: no NVIDIA driver was found (%s)",
                       dlerror());
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const wh_backend *table = module ? dlsym(module, WH_MODULE_ENTRY) : NULL;
    if (!table)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "CUDA is not available: %s; the driver, cuDNN 9, cuBLAS and NVRTC must fit "
                       "the toolkit that whet was built with",
                       dlerror());
    if (strcmp(table->build, WH_BUILD_ID) != 0)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "%s is of build %s, and this library of %s; install both from one build",
                       path, table->build, WH_BUILD_ID);
    *backend = table;
    return WHET_OK;
}
