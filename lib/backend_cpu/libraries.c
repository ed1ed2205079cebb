/* For the doctor: the libraries that the CPU's kernels come from. */
#include "backend_cpu/backends.h"

#include <cblas.h>
#include <stdio.h>
#ifdef HAVE_DNNL
#include <dnnl.h>
#endif

void wh_cpu_libraries(wh_take_library take, void *user)
{
    char version[40] = "";
#ifdef HAVE_DNNL
    const dnnl_version_t *dnnl = dnnl_version();
    snprintf(version, sizeof version, "%d.%d.%d", dnnl->major, dnnl->minor, dnnl->patch);
    take(user, "oneDNN", version,
         dnnl->cpu_runtime == DNNL_RUNTIME_OMP
             ? NULL
             : "it does not use OpenMP, so it ignores the thread count; install a build that does");
#else
    take(user, "oneDNN", NULL,
         "grouped convolutions on the CPU are slow; install libdnnl-dev, and build "
         "whet again");
#endif
    sscanf(openblas_get_config(), "OpenBLAS %39s", version);
    take(user, "OpenBLAS", version,
         openblas_get_parallel() != OPENBLAS_THREAD
             ? NULL
             : "its own threads compete with OpenMP's; install libopenblas-openmp-dev, and build "
               "whet again");
}
