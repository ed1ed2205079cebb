/* Launches the kernels of kernels.cu. */
#include "backend_cuda/gpu.h"
#include "backend_cuda/kernels.h"

#include <stdio.h>

enum { WIDE_PACK = 8 };

typedef struct flat_kernel {
    wh_kernel base;
    CUfunction function;
    int64_t threads;
    int places[3]; /* which of the launch's addresses each pointer argument is, or -1 for null */
    union {
        wh_window_arguments window;
        wh_top_k_arguments top_k;
    } arguments;
} flat_kernel;

whet_status wh_find_function(const wh_gpu *gpu, const char *stem, whet_dtype dtype, int width,
                             CUfunction *function)
{
    char name[64];
    snprintf(name, sizeof name, "%s_%s_%d", stem, wh_dtype_name(dtype), width);
    return wh_cuda_status(cuModuleGetFunction(function, gpu->kernels, name), name);
}

whet_status wh_launch_flat(CUfunction function, int64_t count, CUstream stream, void **arguments)
{
    WH_CUDA(cuLaunchKernel, function, (unsigned)wh_divide_up(count, WH_BLOCK_THREADS), 1, 1,
            WH_BLOCK_THREADS, 1, 1, 0, stream, arguments, NULL);
    return WHET_OK;
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    flat_kernel *kernel = (flat_kernel *)base;
    void *pointers[3];
    for (int i = 0; i < 3; i++)
        pointers[i] = kernel->places[i] < 0 ? NULL : context->addresses[kernel->places[i]];
    void *arguments[] = {&kernel->arguments, &pointers[0], &pointers[1], &pointers[2]};
    return wh_launch_flat(kernel->function, kernel->threads, wh_stream_of(context), arguments);
}

whet_status wh_gpu_prepare_window(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(flat_kernel), run));
    flat_kernel *kernel = (flat_kernel *)*out;
    const wh_group *group = request->group;
    const char *name = group->nodes[0]->op->name;
    const wh_shape *read = &group->in[0]->shape;
    const wh_shape *written = &group->out[0]->shape;
    int channels = group->out[0]->layout == WHET_LAYOUT_CHANNELS_LAST ? (int)written->dim[1] : 1;
    int width = channels % WIDE_PACK == 0 ? WIDE_PACK : 1;
    kernel->threads = wh_shape_count(written) / width;
    kernel->arguments.window = (wh_window_arguments){
        .window = *(const wh_window *)group->nodes[0]->attributes,
        .maximum = strstr(name, "max") != NULL,
        .packs = channels / width,
        .read = {(int)read->dim[2], (int)read->dim[3]},
        .written = {(int)written->dim[2], (int)written->dim[3]},
        .count = (unsigned)kernel->threads,
    };
    /* The winning taps are a second input or a second output, if they are there at all. */
    kernel->places[1] = group->in_count;
    kernel->places[2] = group->in_count == 2 ? 1 : group->out_count == 2 ? 2 : -1;
    const char *stem = strstr(name, "gradient") ? "pool_gradient"
                       : strstr(name, "pool")   ? "pool"
                                                : name;
    return wh_find_function(gpu, stem, group->out[0]->dtype, width, &kernel->function);
}

whet_status wh_gpu_prepare_top_k(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(flat_kernel), run));
    flat_kernel *kernel = (flat_kernel *)*out;
    const whet_value *x = request->group->in[0];
    const wh_top_k *top = request->group->nodes[0]->attributes;
    kernel->threads = wh_shape_count(&x->shape) / x->shape.dim[top->axis];
    kernel->arguments.top_k =
        (wh_top_k_arguments){(unsigned)kernel->threads, (int)x->shape.dim[top->axis],
                             (int)wh_shape_span(&x->shape, top->axis + 1, x->shape.rank), top->k};
    kernel->places[1] = 1;
    kernel->places[2] = 2;
    return wh_find_function(gpu, "top_k", x->dtype, 1, &kernel->function);
}
