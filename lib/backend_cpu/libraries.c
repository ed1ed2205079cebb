/* The CPU's optional libraries: what happens without them, and what the doctor says of them. */
#include "backend_cpu/kernels.h"
#include "backend_cpu/ref/blas.h"

whet_status wh_cpu_prepare_by_library(wh_cpu *cpu, const wh_prepare_request *request,
                                      wh_kernel **out)
{
#ifdef HAVE_DNNL
    const char *fault = wh_dnnl_load();
    if (!fault)
        return (wh_opcode_of(request->group) == WH_OP_MATMUL
                    ? wh_dnnl_prepare_matmul
                    : wh_dnnl_prepare_conv)(cpu, request, out);
#else
    const char *fault = "this whet was built without it";
#endif
    if (!cpu->warned_of_dnnl)
        cpu->host->log(cpu->host->device, WHET_LOG_WARNING,
                       "%s and layers like it are slow without oneDNN (%s)",
                       request->group->nodes[0]->name, fault);
    cpu->warned_of_dnnl = true;
    return wh_ref_prepare(cpu, request, out);
}

void wh_cpu_libraries(void *device, wh_take_library take, void *user)
{
#ifdef HAVE_DNNL
    wh_dnnl_report(take, user);
#else
    take(user, "oneDNN", NULL, WH_WITHOUT_DNNL ", and build whet again");
#endif
    wh_blas_report(take, user);
}
