/* oneDNN's engine, and kernels made of its primitives. Scratchpads come from the planned workspace,
 * since oneDNN's own are tied to the thread that made the primitive. */
#include "backend_cpu/onednn/kernel.h"

#include "core/os/thread.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

static whet_status from_dnnl(dnnl_status_t status)
{
    if (status == dnnl_success)
        return WHET_OK;
    whet_status own = status == dnnl_out_of_memory   ? WHET_OUT_OF_MEMORY
                      : status == dnnl_unimplemented ? WHET_UNSUPPORTED
                                                     : WHET_INTERNAL_ERROR;
    return WH_FAIL(own, "oneDNN failed: %s", wh_onednn.status2str(status));
}

whet_status wh_dnnl_kernel_status(const wh_dnnl_kernel *kernel)
{
    return from_dnnl(kernel->status);
}

static whet_status open_engine(wh_cpu *cpu)
{
    if (!cpu->dnnl)
        WH_NEW(cpu->dnnl, 1);
    return cpu->dnnl->engine ? WHET_OK
                             : from_dnnl(wh_onednn.engine_create(&cpu->dnnl->engine, dnnl_cpu, 0));
}

bool wh_dnnl_is_ordinary(const wh_window *window)
{
    bool ordinary = true;
    for (int axis = 0; axis < 2; axis++) {
        int size = window->size[axis];
        int extent = (size - 1) * window->dilation[axis] + 1;
        ordinary &= window->stride[axis] <= WH_MAX(size, 2) &&
                    (window->stride[axis] == 1 || window->dilation[axis] == 1) &&
                    WH_MAX(extent, window->stride[axis]) <= window->input[axis] &&
                    WH_MAX(window->before[axis], window->after[axis]) <= extent / 2;
    }
    return ordinary;
}

static bool has_amx;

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

void wh_dnnl_close(wh_dnnl *dnnl)
{
    if (dnnl && dnnl->engine)
        wh_onednn.engine_destroy(dnnl->engine);
    free(dnnl);
}

static dnnl_status_t run_step(const wh_dnnl_kernel *kernel, const wh_dnnl_step *step,
                              const wh_launch_context *context)
{
    for (int i = 0; i < step->count; i++) {
        wh_dnnl_place place = step->places[i];
        void *data = place.kind == WH_AT_ADDRESS ? context->addresses[place.index]
                     : place.kind == WH_PACKED   ? kernel->packed->data
                                                 : (char *)context->workspace + place.index;
        dnnl_status_t status = wh_onednn.memory_set_data_handle(step->arguments[i].memory, data);
        if (status != dnnl_success)
            return status;
    }
    return wh_onednn.primitive_execute(step->primitive, kernel->stream, step->count,
                                       step->arguments);
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const wh_dnnl_kernel *kernel = (wh_dnnl_kernel *)base;
    for (int i = 0; i < kernel->step_count; i++)
        WH_TRY(from_dnnl(run_step(kernel, &kernel->steps[i], context)));
    return from_dnnl(wh_onednn.stream_wait(kernel->stream));
}

static void drop_steps(wh_dnnl_kernel *kernel)
{
    for (int i = 0; i < kernel->step_count; i++) {
        for (int j = 0; j < kernel->steps[i].count; j++)
            wh_onednn.memory_destroy(kernel->steps[i].arguments[j].memory);
        wh_onednn.primitive_destroy(kernel->steps[i].primitive);
    }
    memset(kernel->steps, 0, sizeof kernel->steps);
    kernel->step_count = 0;
    kernel->base.workspace_size = 0;
}

static void release(wh_kernel *base)
{
    wh_dnnl_kernel *kernel = (wh_dnnl_kernel *)base;
    kernel->cpu->dnnl_kernels--;
    drop_steps(kernel);
    wh_packed_release(kernel->cpu, kernel->packed);
    for (int i = 0; i < kernel->layout_count; i++)
        wh_dnnl_layout_free(kernel->layouts[i]);
    if (kernel->attributes)
        wh_onednn.primitive_attr_destroy(kernel->attributes);
    if (kernel->stream)
        wh_onednn.stream_destroy(kernel->stream);
    free(kernel);
}

static bool create_attributes(wh_dnnl_kernel *kernel, dnnl_primitive_attr_t *attributes)
{
    return WH_DNNL(kernel, wh_onednn.primitive_attr_create(attributes)) &&
           WH_DNNL(kernel, wh_onednn.primitive_attr_set_scratchpad_mode(*attributes,
                                                                        dnnl_scratchpad_mode_user));
}

whet_status wh_dnnl_kernel_create(wh_cpu *cpu, const wh_group *group, wh_kernel **out)
{
    WH_TRY(open_engine(cpu));
    WH_TRY(wh_kernel_create(out, sizeof(wh_dnnl_kernel), run));
    wh_dnnl_kernel *kernel = (wh_dnnl_kernel *)*out;
    kernel->base.release = release;
    kernel->cpu = cpu;
    cpu->dnnl_kernels++;
    kernel->group = group;
    if (WH_DNNL(kernel, wh_onednn.stream_create(&kernel->stream, cpu->dnnl->engine,
                                                dnnl_stream_default_flags)))
        create_attributes(kernel, &kernel->attributes);
    return wh_dnnl_kernel_status(kernel);
}

wh_dnnl_layout wh_dnnl_add_layout(wh_dnnl_kernel *kernel, const wh_shape *shape, whet_dtype dtype,
                                  dnnl_format_tag_t tag)
{
    wh_dnnl_layout layout = wh_dnnl_layout_create(shape, dtype, tag);
    if (layout)
        kernel->layouts[kernel->layout_count++] = layout;
    else
        kernel->status = dnnl_out_of_memory;
    return layout;
}

wh_dnnl_place wh_dnnl_reserve(wh_dnnl_kernel *kernel, wh_dnnl_const_layout layout)
{
    wh_dnnl_place place = {WH_IN_WORKSPACE, kernel->base.workspace_size};
    kernel->base.workspace_size += wh_align(wh_onednn.memory_desc_get_size(layout));
    return place;
}

void wh_dnnl_add_argument(wh_dnnl_kernel *kernel, int role, wh_dnnl_const_layout layout,
                          wh_dnnl_place place)
{
    dnnl_memory_t memory;
    if (!WH_DNNL(kernel, wh_onednn.memory_create(&memory, layout, kernel->cpu->dnnl->engine,
                                                 DNNL_MEMORY_NONE)))
        return;
    wh_dnnl_step *step = &kernel->steps[kernel->step_count - 1];
    step->arguments[step->count] = (dnnl_exec_arg_t){role, memory};
    step->places[step->count++] = place;
}

void wh_dnnl_add_step(wh_dnnl_kernel *kernel, const_dnnl_primitive_desc_t descriptor)
{
    if (!WH_DNNL(kernel, wh_onednn.primitive_create(&kernel->steps[kernel->step_count].primitive,
                                                    descriptor)))
        return;
    kernel->step_count++;
    wh_dnnl_const_layout scratchpad =
        wh_onednn.primitive_desc_query_md(descriptor, dnnl_query_scratchpad_md, 0);
    if (scratchpad && wh_onednn.memory_desc_get_size(scratchpad) > 0)
        wh_dnnl_add_argument(kernel, DNNL_ARG_SCRATCHPAD, scratchpad,
                             wh_dnnl_reserve(kernel, scratchpad));
}

void wh_dnnl_add_reorder(wh_dnnl_kernel *kernel, wh_dnnl_const_layout from, wh_dnnl_place source,
                         wh_dnnl_const_layout to, wh_dnnl_place destination)
{
    dnnl_engine_t engine = kernel->cpu->dnnl->engine;
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_primitive_desc_t descriptor;
    if (create_attributes(kernel, &attributes) &&
        WH_DNNL(kernel, wh_onednn.reorder_primitive_desc_create(&descriptor, from, engine, to,
                                                                engine, attributes))) {
        wh_dnnl_add_step(kernel, descriptor);
        wh_dnnl_add_argument(kernel, DNNL_ARG_FROM, from, source);
        wh_dnnl_add_argument(kernel, DNNL_ARG_TO, to, destination);
        wh_onednn.primitive_desc_destroy(descriptor);
    }
    if (attributes)
        wh_onednn.primitive_attr_destroy(attributes);
}

whet_status wh_dnnl_pack(wh_dnnl_kernel *kernel, const wh_prepare_request *request, int input,
                         wh_dnnl_const_layout from, wh_dnnl_const_layout to)
{
    bool empty;
    WH_TRY(wh_packed_acquire(kernel->cpu, request->group->in[input], wh_dnnl_layout_hash(to),
                             wh_onednn.memory_desc_get_size(to), &kernel->packed, &empty));
    if (!empty)
        return WHET_OK;
    wh_dnnl_add_reorder(kernel, from, wh_dnnl_address(input), to, (wh_dnnl_place){WH_PACKED, 0});
    wh_launch_context context = {.addresses = request->addresses,
                                 .workspace = wh_allocate_aligned(kernel->base.workspace_size)};
    if (!context.workspace)
        return WHET_OUT_OF_MEMORY;
    if (WH_DNNL(kernel, run_step(kernel, &kernel->steps[0], &context)))
        kernel->status = wh_onednn.stream_wait(kernel->stream);
    free(context.workspace);
    drop_steps(kernel);
    return wh_dnnl_kernel_status(kernel);
}
