/* The host's kernels, and the state that they share. */
#ifndef WH_BACKEND_CPU_KERNELS_H
#define WH_BACKEND_CPU_KERNELS_H

#include "backend.h"

typedef struct wh_cpu {
    const wh_host *host;
    struct wh_dnnl *dnnl; /* NULL on `ref`, and in a build without oneDNN */
} wh_cpu;

typedef whet_status (*wh_cpu_prepare)(wh_cpu *cpu, const wh_prepare_request *request,
                                      wh_kernel **out);

bool wh_ref_has_kernel(const wh_node *node);
whet_status wh_ref_prepare(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);

whet_status wh_cpu_prepare_region(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_cpu_prepare_pool(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);

whet_status wh_cpu_prepare_concat(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_cpu_prepare_resample(wh_cpu *cpu, const wh_prepare_request *request,
                                    wh_kernel **out);

#ifdef HAVE_DNNL
/* Adds oneDNN's version and precisions to `info`. */
whet_status wh_dnnl_open(wh_cpu *cpu, wh_device_info *info);
void wh_dnnl_close(struct wh_dnnl *dnnl);
whet_status wh_dnnl_prepare_conv(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);
whet_status wh_dnnl_prepare_matmul(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out);
#endif

#endif
