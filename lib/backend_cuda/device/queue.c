/* Queues: two streams, pinned uploads, and capture into CUDA graphs. */
#include "backend_cuda/device/gpu.h"

#include <stdatomic.h>

static whet_status start_queue(wh_queue *queue)
{
    for (int lane = 0; lane < WH_LANES; lane++) {
        WH_CUDA(cuStreamCreate, &queue->own[lane], CU_STREAM_NON_BLOCKING);
        queue->lanes[lane] = lane == 0 && queue->callers ? queue->callers : queue->own[lane];
    }
    for (int i = 0; i < WH_MARKS; i++)
        WH_CUDA(cuEventCreate, &queue->marks[i], CU_EVENT_DISABLE_TIMING);
    for (int i = 0; i < WH_STAGING_SLOTS; i++)
        WH_CUDA(cuEventCreate, &queue->staged[i], CU_EVENT_DISABLE_TIMING);
    queue->staging = atomic_exchange(&queue->gpu->spare_staging, NULL);
    if (!queue->staging)
        WH_CUDA(cuMemAllocHost, (void **)&queue->staging,
                (size_t)WH_STAGING_SLOTS * WH_STAGING_SIZE);
    return WHET_OK;
}

whet_status wh_queue_create(void *device, void *stream, void **out)
{
    wh_queue *queue;
    WH_NEW(queue, 1);
    queue->gpu = device;
    queue->callers = stream;
    *out = queue;
    return start_queue(queue);
}

void wh_queue_free(void *opaque)
{
    wh_queue *queue = opaque;
    if (queue->staging) {
        wh_queue_wait(queue);
        char *surplus = atomic_exchange(&queue->gpu->spare_staging, queue->staging);
        if (surplus)
            cuMemFreeHost(surplus);
    }
    for (int i = 0; i < WH_STAGING_SLOTS && queue->staged[i]; i++)
        cuEventDestroy(queue->staged[i]);
    for (int i = 0; i < WH_MARKS && queue->marks[i]; i++)
        cuEventDestroy(queue->marks[i]);
    for (int lane = 0; lane < WH_LANES && queue->own[lane]; lane++)
        cuStreamDestroy(queue->own[lane]);
    free(queue);
}

/* The host waits only when it is a whole ring ahead of the GPU. */
static whet_status upload(wh_queue *queue, char *to, const char *from, size_t size)
{
    for (size_t done = 0; done < size; done += WH_STAGING_SIZE) {
        size_t part = WH_MIN(size - done, (size_t)WH_STAGING_SIZE);
        int slot = queue->next_slot;
        char *pinned = queue->staging + (size_t)slot * WH_STAGING_SIZE;
        queue->next_slot = (slot + 1) % WH_STAGING_SLOTS;
        if (queue->communicator)
            WH_TRY(wh_nccl_await(queue->communicator, queue->staged[slot], NULL));
        WH_CUDA(cuEventSynchronize, queue->staged[slot]);
        memcpy(pinned, from + done, part);
        WH_CUDA(cuMemcpyHtoDAsync, (CUdeviceptr)(to + done), pinned, part, queue->lanes[0]);
        WH_CUDA(cuEventRecord, queue->staged[slot], queue->lanes[0]);
    }
    return WHET_OK;
}

whet_status wh_queue_copy(void *opaque, wh_copy_kind kind, void *to, const void *from, size_t size)
{
    wh_queue *queue = opaque;
    if (kind == WH_TO_DEVICE)
        return upload(queue, to, from, size);
    /* A host pointer that is passed off as the device's must be an error, not a fault. */
    unsigned memory_type;
    if (cuPointerGetAttribute(&memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)from) ==
        CUDA_ERROR_INVALID_VALUE)
        return WH_FAIL(WHET_INVALID_ARGUMENT,
                       "data that is marked WHET_MEMORY_DEVICE is not memory that the GPU knows");
    if (kind == WH_WITHIN_DEVICE)
        return wh_cuda_status(
            cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, size, queue->lanes[0]),
            "cuMemcpyAsync");
    /* A copy to pageable memory waits with no deadline. */
    if (queue->communicator)
        WH_TRY(wh_queue_wait(queue));
    WH_CUDA(cuMemcpyDtoHAsync, to, (CUdeviceptr)from, size, queue->lanes[0]);
    return wh_queue_wait(queue);
}

whet_status wh_queue_fill(void *opaque, void *memory, int byte, size_t size)
{
    return wh_cuda_status(cuMemsetD8Async((CUdeviceptr)memory, (unsigned char)byte, size,
                                          ((wh_queue *)opaque)->lanes[0]),
                          "cuMemsetD8Async");
}

whet_status wh_queue_wait(void *opaque)
{
    const wh_queue *queue = opaque;
    if (queue->communicator)
        WH_TRY(wh_nccl_await(queue->communicator, NULL, queue->lanes[0]));
    /* The side lane is normally joined by now, but not after a run that failed half-way. */
    for (int lane = 0; lane < WH_LANES; lane++)
        WH_CUDA(cuStreamSynchronize, queue->lanes[lane]);
    return WHET_OK;
}

whet_status wh_queue_mark(void *opaque, int lane, int mark)
{
    const wh_queue *queue = opaque;
    return wh_cuda_status(cuEventRecord(queue->marks[mark], queue->lanes[lane]), "cuEventRecord");
}

whet_status wh_queue_await(void *opaque, int lane, int mark)
{
    const wh_queue *queue = opaque;
    return wh_cuda_status(cuStreamWaitEvent(queue->lanes[lane], queue->marks[mark], 0),
                          "cuStreamWaitEvent");
}

/* The caller's stream is never captured, and the mode leaves the host's other threads free. */
whet_status wh_queue_capture_begin(void *opaque)
{
    wh_queue *queue = opaque;
    WH_CUDA(cuStreamBeginCapture, queue->own[0], CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    queue->lanes[0] = queue->own[0];
    return WHET_OK;
}

whet_status wh_queue_capture_end(void *opaque, void **recording)
{
    wh_queue *queue = opaque;
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CUresult result = cuStreamEndCapture(queue->own[0], &graph);
    if (queue->callers)
        queue->lanes[0] = queue->callers;
    if (recording && result == CUDA_SUCCESS)
        result = cuGraphInstantiateWithFlags(&executable, graph, 0);
    if (graph)
        cuGraphDestroy(graph);
    if (!recording)
        return WHET_OK;
    *recording = executable;
    WH_TRY(wh_cuda_status(result, "capturing a CUDA graph"));
    return wh_cuda_status(cuGraphUpload(executable, queue->lanes[0]), "cuGraphUpload");
}

whet_status wh_queue_replay(void *opaque, void *recording)
{
    return wh_cuda_status(cuGraphLaunch(recording, ((wh_queue *)opaque)->lanes[0]),
                          "cuGraphLaunch");
}

void wh_recording_free(void *recording)
{
    cuGraphExecDestroy(recording);
}
