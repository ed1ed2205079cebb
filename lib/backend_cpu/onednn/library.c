/* Loads oneDNN, and tells what it can do on this CPU. */
#include "backend_cpu/onednn/library.h"

#include "backend_cpu/onednn/kernel.h"
#include "core/os/thread.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

struct wh_dnnl_functions wh_onednn;
static wh_library_fault fault;
static bool has_amx;

static void bind_functions(void)
{
    fault = wh_library_bind(WH_LIBRARY_FILE("dnnl", DNNL_VERSION_MAJOR),
                            WH_DNNL_FUNCTIONS(WH_FUNCTION_NAME), &wh_onednn);
    if (!*fault.text)
        wh_dnnl_silence();
}

const char *wh_dnnl_load(void)
{
    static wh_once once = WH_ONCE_INIT;
    wh_call_once(&once, bind_functions);
    return *fault.text ? fault.text : NULL;
}

/* The CPU is asked first, so that only one with AMX loads the library for this. An instruction
 * set's code includes the bits of those that it extends. */
static void look_for_amx(void)
{
#ifdef __x86_64__
    enum { AMX_BF16 = 1 << 22 };
    unsigned bits[4] = {0};
    __get_cpuid_count(7, 0, &bits[0], &bits[1], &bits[2], &bits[3]);
    has_amx = bits[3] & AMX_BF16 && !wh_dnnl_load() &&
              (wh_onednn.get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_amx) ==
                  dnnl_cpu_isa_avx512_core_amx;
#endif
}

/* oneDNN 2's AMX weight gradient hangs on wide images, whatever the window. */
bool wh_dnnl_uses_amx(const wh_window *window, bool for_conv_weights)
{
    static wh_once once = WH_ONCE_INIT;
    wh_call_once(&once, look_for_amx);
    return has_amx && wh_dnnl_is_ordinary(window) && !(for_conv_weights && DNNL_VERSION_MAJOR < 3);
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
