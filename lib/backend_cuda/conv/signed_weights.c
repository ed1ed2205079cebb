/* Launches kernels/implicit_gemm_tma.cuh's sign_weights. */
#include "backend_cuda/conv/signed_weights.h"

#include "ops/layers/integer.h"

static whet_status convert(wh_signed_weights *weights, const wh_launch_context *context)
{
    void *given = context->addresses[1];
    return wh_jit_launch(
        &weights->kernel, context,
        (void *[]){&given, &weights->words, &weights->zero, &weights->memory, &weights->offsets});
}

whet_status wh_signed_weights_prepare(wh_signed_weights *weights, const wh_conv_task *task,
                                      CUmodule module)
{
    const wh_host *host = task->gpu->host;
    const whet_value *given = task->conv->in[1];
    int64_t filters = given->shape.dim[0];
    size_t bytes = wh_align(wh_bytes(WHET_U8, &given->shape));
    *weights = (wh_signed_weights){.words = (int)task->depth / 2,
                                   .zero = wh_input_zero(task->conv->nodes[0]),
                                   .is_constant = given->constant,
                                   .size = bytes + (size_t)filters * sizeof(int)};
    wh_grid grid = {{filters / WH_PACK, 1, 1}, .threads = {WH_WARP, WH_PACK}};
    WH_TRY(wh_jit_prepare(&weights->kernel, task->gpu, module, "sign_weights", grid));
    WH_TRY(host->allocate(host->device, weights->size, &weights->memory));
    weights->offsets = (int *)((char *)weights->memory + bytes);
    wh_launch_context context = {task->request->queue, .addresses = task->request->addresses};
    if (weights->is_constant)
        WH_TRY(convert(weights, &context));
    return WHET_OK;
}

whet_status wh_signed_weights_refresh(wh_signed_weights *weights, const wh_launch_context *context)
{
    return weights->is_constant ? WHET_OK : convert(weights, context);
}

void wh_signed_weights_release(wh_signed_weights *weights)
{
    if (!weights->memory)
        return;
    const wh_host *host = weights->kernel.gpu->host;
    host->release(host->device, weights->memory, weights->size);
}
