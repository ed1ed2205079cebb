/* An executor's settings and its queue. */
#include "runtime/executor.h"

#include <stdio.h>

whet_status wh_executor_open(wh_executor *executor, whet_device *device, bool training,
                             void *stream)
{
    WH_TRY(wh_refuse_if_forked());
    executor->device = wh_device_retain(device);
    executor->precision = wh_device_precision(device, training);
    executor->lowering.asymmetric_padding = device->info.asymmetric_padding;
    executor->lowering.strided_dilation = device->info.strided_dilation;
    executor->lowering.fuses_attention = device->backend->fuses_attention;
    executor->lowering.device = device->state;
    executor->lowering.any_head_size = device->info.any_head_size;
    executor->lowering.upsampled_loss = device->info.upsampled_loss;
    executor->fuse = true;
    executor->tuning.trains = training;
    executor->tuning.algorithm = device->forced_algorithm;
    intptr_t saved = wh_device_enter(device);
    return wh_device_leave(device, saved,
                           device->backend->queue_create(device->state, stream, &executor->queue));
}

void wh_executor_expect_few_runs(wh_executor *executor)
{
    executor->tuning.untuned = !executor->device->options.always_tune;
}

whet_graph *wh_executor_graph(wh_executor *executor)
{
    whet_graph *graph;
    executor->lowering.fused_attention =
        executor->device->info.fused_attention >> executor->precision & 1;
    if (whet_graph_create(&graph) == WHET_OK)
        graph->lowering = &executor->lowering;
    return graph;
}

whet_value *wh_input_like(whet_graph *graph, const whet_tensor *tensor)
{
    wh_shape shape = wh_tensor_shape(tensor);
    whet_value *input = wh_leaf(graph, WH_INPUT, "the input", tensor->dtype, &shape);
    if (input)
        input->layout = wh_tensor_layout(tensor);
    return input;
}

whet_status wh_executor_copy(wh_executor *executor, wh_copy_kind kind, void *to, const void *from,
                             size_t size)
{
    whet_device *device = executor->device;
    WH_TRY(wh_refuse_if_forked());
    intptr_t saved = wh_device_enter(device);
    return wh_device_leave(device, saved,
                           device->backend->copy(executor->queue, kind, to, from, size));
}

whet_status wh_executor_fill(wh_executor *executor, void *memory, int byte, size_t size)
{
    whet_device *device = executor->device;
    WH_TRY(wh_refuse_if_forked());
    intptr_t saved = wh_device_enter(device);
    return wh_device_leave(device, saved,
                           device->backend->fill(executor->queue, memory, byte, size));
}

whet_status wh_executor_wait(wh_executor *executor)
{
    whet_device *device = executor->device;
    WH_TRY(wh_refuse_if_forked());
    intptr_t saved = wh_device_enter(device);
    return wh_device_leave(device, saved, device->backend->wait(executor->queue));
}

typedef struct gathering {
    float *plain;
    const char *strided;
    whet_dtype dtype;
    const wh_shape *shape;
    const int64_t *strides;
    int pieces; /* of the first axis */
} gathering;

static void gather_piece(void *user, int index)
{
    const gathering *job = user;
    wh_shape part = *job->shape;
    int64_t first = part.dim[0] * index / job->pieces;
    part.dim[0] = part.dim[0] * (index + 1) / job->pieces - first;
    wh_gather(job->plain + first * wh_shape_span(&part, 1, part.rank),
              job->strided + (size_t)(first * job->strides[0]) * wh_dtype_size(job->dtype),
              job->dtype, &part, job->strides);
}

/* On a GPU, reordering the weights on one thread would take longer than a short epoch. */
static void gather(whet_device *device, gathering job)
{
    enum { PIECE_SIZE = 1 << 16 };
    int64_t pieces = WH_MIN(wh_shape_count(job.shape) / PIECE_SIZE, job.shape->dim[0]);
    job.pieces = (int)pieces;
    if (pieces > 1)
        wh_run_pieces(&device->pool, job.pieces, gather_piece, &job);
    else
        wh_gather(job.plain, job.strided, job.dtype, job.shape, job.strides);
}

whet_status wh_executor_read(wh_executor *executor, float *plain, const void *memory,
                             whet_dtype dtype, const wh_shape *shape, const int64_t *strides)
{
    if (executor->device->info.host_memory) {
        gather(executor->device, (gathering){plain, memory, dtype, shape, .strides = strides});
        return WHET_OK;
    }
    size_t size = (size_t)(wh_strided_offset(shape, strides, wh_shape_count(shape) - 1) + 1) *
                  wh_dtype_size(dtype);
    void *raw = wh_allocate_aligned(size);
    if (!raw)
        return WHET_OUT_OF_MEMORY;
    whet_status status = wh_executor_copy(executor, WH_TO_HOST, raw, memory, size);
    if (status == WHET_OK)
        gather(executor->device, (gathering){plain, raw, dtype, shape, .strides = strides});
    free(raw);
    return status;
}
