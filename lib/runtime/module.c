/* Finds and loads the CUDA and MPI modules. They are never unloaded: their libraries do not survive
 * that. */
#include "build_id.h"
#include "core/os/file.h"
#include "runtime/device.h"

#include <dlfcn.h>
#include <limits.h>

static bool is_module(char *path, const char *directory, int length, const char *below,
                      const char *file)
{
    return snprintf(path, PATH_MAX, "%.*s/%s%s", length, directory, below, file) < PATH_MAX &&
           wh_is_file(path);
}

static bool find_module(const char *directory, const char *file, char *path)
{
    static const char anchor = 0;
    Dl_info library;
    if (!directory && dladdr(&anchor, &library) && strchr(library.dli_fname, '/')) {
        int length = (int)(strrchr(library.dli_fname, '/') - library.dli_fname);
        if (is_module(path, library.dli_fname, length, "whet/", file) ||
            is_module(path, library.dli_fname, length, "", file))
            return true;
    }
    return is_module(path, directory ? directory : WH_MODULE_DIRECTORY, PATH_MAX, "", file);
}

static whet_status check_build(const char *path, const char *build)
{
    if (strcmp(build, WH_BUILD_ID) != 0)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "%s is of build %s, and this library of %s; install both from one build",
                       path, build, WH_BUILD_ID);
    return WHET_OK;
}

static whet_status find_cuda_module(const char *directory, char *path)
{
    if (find_module(directory, "whet_cuda.so", path))
        return WHET_OK;
#ifdef HAVE_CUDA
    return WH_FAIL(
        WHET_UNSUPPORTED,
        "CUDA is not available: there is no %s; install it there, or set the module directory",
        path);
#else
    return WH_FAIL(WHET_UNSUPPORTED, "CUDA is not available: this whet was built without it; "
                                     "install the CUDA toolkit and cuDNN 9, and build again");
#endif
}

bool wh_has_gpu_driver(void)
{
    return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE) != NULL;
}

whet_status wh_load_cuda_backend(const char *directory, const wh_backend **backend)
{
    char path[PATH_MAX];
    WH_TRY(find_cuda_module(directory, path));
    /* Asking for the driver first spares a machine without one from mapping cuDNN and cuBLAS. */
    if (!wh_has_gpu_driver())
        return WH_FAIL(WHET_UNSUPPORTED, "CUDA is not available: no NVIDIA driver was found (%s)",
                       dlerror());
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const wh_backend *table = module ? dlsym(module, WH_MODULE_ENTRY) : NULL;
    if (!table)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "CUDA is not available: %s; the driver, cuDNN 9, cuBLAS and NVRTC must fit "
                       "the toolkit that whet was built with",
                       dlerror());
    WH_TRY(check_build(path, table->build));
    *backend = table;
    return WHET_OK;
}

whet_status wh_load_mpi(const char *directory, const wh_mpi_module **module)
{
    char path[PATH_MAX];
    if (!find_module(directory, "whet_mpi.so", path))
        return WH_FAIL(
            WHET_UNSUPPORTED,
            "MPI is not available: there is no %s; install libopenmpi-dev, and build whet again",
            path);
    void *loaded = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const wh_mpi_module *table = loaded ? dlsym(loaded, "whet_mpi_module") : NULL;
    if (!table)
        return WH_FAIL(WHET_UNSUPPORTED, "MPI is not available: %s", dlerror());
    WH_TRY(check_build(path, table->build));
    *module = table;
    return WHET_OK;
}
