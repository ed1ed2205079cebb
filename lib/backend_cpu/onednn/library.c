/* Loads oneDNN. */
#include "backend_cpu/onednn/library.h"

#include "backend_cpu/kernels.h"
#include "core/os/process.h"
#include "core/os/thread.h"

struct wh_dnnl_functions wh_onednn;
static wh_library_fault fault;

static void bind_functions(void)
{
    fault = wh_library_bind(WH_LIBRARY_FILE("dnnl", DNNL_VERSION_MAJOR),
                            WH_DNNL_FUNCTIONS(WH_FUNCTION_NAME), &wh_onednn);
#if DNNL_VERSION_MAJOR >= 3
    /* It would print its errors to the host's stdout. */
    if (!*fault.text && !wh_environment("ONEDNN_VERBOSE") && !wh_environment("DNNL_VERBOSE"))
        wh_onednn.set_verbose(0);
#endif
}

const char *wh_dnnl_load(void)
{
    static wh_once once = WH_ONCE_INIT;
    wh_call_once(&once, bind_functions);
    return *fault.text ? fault.text : NULL;
}

void wh_dnnl_report(wh_take_library take, void *user)
{
    char text[40];
    if (wh_dnnl_load()) {
        take(user, "oneDNN", NULL, WH_WITHOUT_DNNL);
        return;
    }
    const dnnl_version_t *version = wh_onednn.version();
    snprintf(text, sizeof text, "%d.%d.%d", version->major, version->minor, version->patch);
    take(user, "oneDNN", text,
         version->cpu_runtime == DNNL_RUNTIME_OMP
             ? NULL
             : "it does not use OpenMP, so it ignores the thread count; install a build that does");
}
