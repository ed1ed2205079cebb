/* Times kernels as they will run: in a CUDA graph, where the host's share of a launch is gone. */
#include "backend_cuda/autotune/timer.h"

#include "backend_cuda/prebuilt/prebuilt.h"

enum { RUNS = 3, MAX_OPERANDS = 2 * WH_MAX_REGISTERS };

static size_t extent_of(const whet_value *value)
{
    return (size_t)wh_strided_offset(&value->shape, value->strides,
                                     wh_shape_count(&value->shape) - 1) +
           1;
}

static whet_status fill_operands(wh_gpu *gpu, const wh_group *group, char *memory, void **addresses,
                                 CUstream stream)
{
    for (int i = 0; i < group->in_count + group->out_count; i++) {
        const whet_value *operand = wh_group_operand(group, i);
        addresses[i] = memory;
        memory += wh_align(extent_of(operand) * wh_dtype_size(operand->dtype));
        if (i < group->in_count && (wh_is_half(operand->dtype) || operand->dtype == WHET_F32))
            WH_TRY(
                wh_fill_with_noise(gpu, addresses[i], operand->dtype, extent_of(operand), stream));
    }
    return WHET_OK;
}

static whet_status record(wh_kernel *kernel, const wh_launch_context *context, void **recording)
{
    WH_TRY(kernel->run(kernel, context));
    WH_TRY(wh_queue_capture_begin(context->queue));
    whet_status status = WHET_OK;
    for (int i = 0; status == WHET_OK && i < RUNS; i++)
        status = kernel->run(kernel, context);
    whet_status ended = wh_queue_capture_end(context->queue, status == WHET_OK ? recording : NULL);
    return status == WHET_OK ? ended : status;
}

/* The first replay keeps the GPU busy while the host starts the second. */
static whet_status time_recording(void *recording, const wh_launch_context *context,
                                  CUevent *events, float *milliseconds)
{
    for (int i = 0; i < 2; i++) {
        WH_TRY(wh_queue_replay(context->queue, recording));
        WH_CUDA(cuEventRecord, events[i], wh_stream_of(context));
    }
    WH_CUDA(cuEventSynchronize, events[1]);
    WH_CUDA(cuEventElapsedTime, milliseconds, events[0], events[1]);
    *milliseconds /= RUNS;
    return WHET_OK;
}

static whet_status time_all(wh_kernel *const *kernels, int count, const wh_launch_context *context,
                            CUevent *events, float *milliseconds, int *timed)
{
    WH_CUDA(cuEventCreate, &events[0], CU_EVENT_DEFAULT);
    WH_CUDA(cuEventCreate, &events[1], CU_EVENT_DEFAULT);
    for (; *timed < count; ++*timed) {
        void *recording = NULL;
        whet_status status = record(kernels[*timed], context, &recording);
        if (status == WHET_OK)
            status = time_recording(recording, context, events, &milliseconds[*timed]);
        if (recording)
            wh_recording_free(recording);
        WH_TRY(status);
    }
    return WHET_OK;
}

whet_status wh_time_kernels(wh_gpu *gpu, const wh_prepare_request *request,
                            wh_kernel *const *kernels, int count, float *milliseconds, int *timed)
{
    *timed = 0;
    const wh_group *group = request->group;
    size_t workspace = 0;
    for (int i = 0; i < count; i++)
        workspace = WH_MAX(workspace, wh_align(kernels[i]->workspace_size));
    size_t size = workspace;
    for (int i = 0; i < group->in_count + group->out_count; i++)
        size += wh_align(extent_of(wh_group_operand(group, i)) *
                         wh_dtype_size(wh_group_operand(group, i)->dtype));
    void *addresses[MAX_OPERANDS];
    wh_launch_context context = {request->queue, 0, addresses, NULL};
    WH_TRY(gpu->host->allocate(gpu->host->device, size, &context.workspace));
    CUevent events[2] = {NULL, NULL};
    whet_status status = fill_operands(gpu, group, (char *)context.workspace + workspace, addresses,
                                       wh_stream_of(&context));
    if (status == WHET_OK)
        status = time_all(kernels, count, &context, events, milliseconds, timed);
    for (int i = 0; i < 2 && events[i]; i++)
        cuEventDestroy(events[i]);
    gpu->host->release(gpu->host->device, context.workspace, size);
    return status;
}
