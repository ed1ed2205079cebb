/* A kernel made of oneDNN primitives that run in turn. Like a graph, it remembers its first error.
 */
#ifndef WH_BACKEND_CPU_ONEDNN_KERNEL_H
#define WH_BACKEND_CPU_ONEDNN_KERNEL_H

#include "backend_cpu/kernels.h"
#include "backend_cpu/onednn/compat.h"

enum { WH_DNNL_STEPS = 2, WH_DNNL_ARGUMENTS = 4, WH_DNNL_LAYOUTS = 4 };

typedef struct wh_dnnl {
    dnnl_engine_t engine;
} wh_dnnl;

/* Where an argument's memory is when the kernel runs. */
typedef struct wh_dnnl_place {
    enum { WH_AT_ADDRESS, WH_IN_WORKSPACE, WH_PACKED } kind;
    size_t index; /* among the launch's addresses, or bytes into the workspace */
} wh_dnnl_place;

typedef struct wh_dnnl_step {
    dnnl_primitive_t primitive;
    int count;
    dnnl_exec_arg_t arguments[WH_DNNL_ARGUMENTS];
    wh_dnnl_place places[WH_DNNL_ARGUMENTS];
} wh_dnnl_step;

typedef struct wh_dnnl_kernel {
    wh_kernel base;
    wh_cpu *cpu;
    const wh_group *group;
    dnnl_status_t status;
    dnnl_stream_t stream;
    dnnl_primitive_attr_t attributes; /* for the main primitive */
    int layout_count;
    wh_dnnl_layout layouts[WH_DNNL_LAYOUTS];
    int step_count;
    wh_dnnl_step steps[WH_DNNL_STEPS];
    wh_packed *packed;
} wh_dnnl_kernel;

/* Makes a call only while all is well, and keeps its status. */
#define WH_DNNL(kernel, call) \
    ((kernel)->status == dnnl_success && ((kernel)->status = (call)) == dnnl_success)

whet_status wh_dnnl_kernel_create(wh_cpu *cpu, const wh_group *group, wh_kernel **out);
whet_status wh_dnnl_kernel_status(const wh_dnnl_kernel *kernel);

/* A layout that lives as long as the kernel. */
wh_dnnl_layout wh_dnnl_add_layout(wh_dnnl_kernel *kernel, const wh_shape *shape, whet_dtype dtype,
                                  dnnl_format_tag_t tag);
wh_dnnl_place wh_dnnl_reserve(wh_dnnl_kernel *kernel, wh_dnnl_const_layout layout);

/* Adds a step, then arguments to the latest step. */
void wh_dnnl_add_step(wh_dnnl_kernel *kernel, const_dnnl_primitive_desc_t descriptor);
void wh_dnnl_add_argument(wh_dnnl_kernel *kernel, int role, wh_dnnl_const_layout layout,
                          wh_dnnl_place place);
void wh_dnnl_add_reorder(wh_dnnl_kernel *kernel, wh_dnnl_const_layout from, wh_dnnl_place source,
                         wh_dnnl_const_layout to, wh_dnnl_place destination);

/* Finds or makes the packed form of a constant input. Call it before adding any step. */
whet_status wh_dnnl_pack(wh_dnnl_kernel *kernel, const wh_prepare_request *request, int input,
                         wh_dnnl_const_layout from, wh_dnnl_const_layout to);

static inline wh_dnnl_place wh_dnnl_address(int index)
{
    return (wh_dnnl_place){WH_AT_ADDRESS, (size_t)index};
}

/* Whether a window fits inside its image, skips no pixels beyond a stride of 2, and is padded by at
 * most half. Several of oneDNN 2.6's bf16 kernels crash or give NaN for other windows. */
bool wh_dnnl_is_ordinary(const wh_window *window);

#endif
